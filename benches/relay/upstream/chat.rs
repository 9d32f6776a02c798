//! The server as a client of the direct door.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::Ipv4Addr;

use anyhow::ensure;
use serde_json::Value;
use tokio::net::TcpStream;

use super::Prepared;
use crate::message::{self, DIRECT_TOKEN, excerpt};
use crate::wire::Wire;

/// Idle connections, by port.
#[derive(Default)]
pub(super) struct Doors(RefCell<HashMap<u16, Wire>>);

impl Doors {
    /// The response to the tool call `id`.
    pub(super) async fn complete(&self, id: &str, prepared: &Prepared, port: u16) -> anyhow::Result<String> {
        let idle = self.0.borrow_mut().remove(&port);
        let mut wire = match idle {
            Some(wire) => wire,
            None => Wire::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?)?,
        };
        let body = prepared.prompt.as_deref().unwrap_or_default();
        let head = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {DIRECT_TOKEN}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        wire.write(&[&head, body]).await?;
        wire.head().await?;
        let reply = wire.rest_of_body().await?;
        let text = &serde_json::from_slice::<Value>(&reply)?["choices"][0]["message"]["content"];
        ensure!(*text == prepared.answer, "a wrong completion: {}", excerpt(&reply));
        self.0.borrow_mut().insert(port, wire);
        Ok(message::result(id, &prepared.result))
    }
}
