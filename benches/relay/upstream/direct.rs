//! The server as a client of the direct door.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::Ipv4Addr;

use anyhow::ensure;
use tokio::net::TcpStream;

use super::Prepared;
use crate::api::Api;
use crate::message::{self, DIRECT_TOKEN, excerpt};
use crate::wire::Wire;

/// Idle connections, by port.
#[derive(Default)]
pub(super) struct Doors(RefCell<HashMap<u16, Wire>>);

impl Doors {
    /// The response to the tool call `id`.
    pub(super) async fn complete(
        &self,
        id: &str,
        prepared: &Prepared,
        api: Api,
        port: u16,
    ) -> anyhow::Result<String> {
        let idle = self.0.borrow_mut().remove(&port);
        let mut wire = match idle {
            Some(wire) => wire,
            None => Wire::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?)?,
        };
        let body = prepared.prompt.as_deref().unwrap_or_default();
        let head = format!(
            "POST {} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {DIRECT_TOKEN}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n",
            api.path(),
            body.len()
        );
        wire.write(&[&head, body]).await?;
        wire.head().await?;
        let reply = wire.rest_of_body().await?;
        ensure!(api.is_right(&reply, &prepared.answer), "a wrong reply: {}", excerpt(&reply));
        self.0.borrow_mut().insert(port, wire);
        Ok(message::result(id, &prepared.result))
    }
}
