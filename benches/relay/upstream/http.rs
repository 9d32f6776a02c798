//! The server on Streamable HTTP.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpSocket;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::direct::Doors;
use super::tasks::Tasks;
use super::{Action, Prepared, Server, refuse};
use crate::message::{self, Era, Message, SAMPLING};
use crate::wire::{Head, Wire};
use crate::work::Reply;

/// Its log has these words, and then its address.
pub(crate) const READY: &str = "listening on ";

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const JSON_HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n";
const SSE_HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncache-control: no-cache\r\n\
                        transfer-encoding: chunked\r\n\r\n";
const LAST_CHUNK: &str = "0\r\n\r\n";

#[derive(Default)]
struct Endpoint {
    server: Server,
    tasks: Tasks,
    doors: Doors,
    last_number: Cell<u64>,
    /// Sampling requests that await their answer, by id.
    asked: RefCell<HashMap<String, oneshot::Sender<String>>>,
}

pub(crate) async fn serve(port: u16) -> anyhow::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket
        .bind((Ipv4Addr::LOCALHOST, port).into())
        .with_context(|| format!("cannot listen on port {port}"))?;
    let (listener, endpoint) = (socket.listen(4096)?, Rc::new(Endpoint::default()));
    eprintln!("{READY}{}", listener.local_addr()?);
    loop {
        let (mut wire, endpoint) = (Wire::new(listener.accept().await?.0)?, endpoint.clone());
        // A fault closes the connection, and so fails the agent's call.
        tokio::task::spawn_local(async move { while endpoint.exchange(&mut wire).await.is_ok() {} });
    }
}

impl Endpoint {
    async fn exchange(&self, wire: &mut Wire) -> anyhow::Result<()> {
        let head = wire.head().await?;
        let body = wire.rest_of_body().await?;
        match (head.first_line.split(' ').next(), &head.session) {
            (Some("POST"), _) => self.post(wire, &head, &body).await,
            // The stream stays open, and silent, until the client leaves.
            (Some("GET"), Some(_)) => wire.write(&[SSE_HEAD]).await,
            (Some("DELETE"), Some(_)) => write_status(wire, "200 OK").await,
            _ => write_status(wire, "405 Method Not Allowed").await,
        }
    }

    async fn post(&self, wire: &mut Wire, head: &Head, body: &[u8]) -> anyhow::Result<()> {
        let Message { id, method, params, result } = Message::parse(body)?;
        let (Some(id), Some(method)) = (id, method) else {
            if let Some(waiting) = id.and_then(|id| self.asked.borrow_mut().remove(id.get())) {
                let _ =
                    waiting.send(result.map_or_else(|| message::excerpt(body), |result| result.get().into()));
            }
            return write_status(wire, "202 Accepted").await;
        };
        let params = params.unwrap_or_default();
        let session = match (method, params.era(), &head.session) {
            ("initialize", ..) => format!("mcp-session-id: {:032x}\r\n", self.next_number()),
            (_, Era::Legacy, None) => return write_status(wire, "400 Bad Request").await,
            _ => String::new(),
        };
        let id = id.get();
        let action = match method {
            "tasks/get" | "tasks/update" => {
                let result = timeout(ANSWER_TIMEOUT, self.tasks.serve(&params)).await?;
                Action::Respond(
                    Reply::Json,
                    result.map_or_else(|fault| refuse(id, &fault), |result| message::result(id, &result)),
                )
            }
            _ => self.server.handle(id, method, &params),
        };
        let response = match action {
            Action::Respond(Reply::Json, response) => response,
            Action::Respond(Reply::Sse, response) => {
                return write_event(wire, SSE_HEAD, &response, LAST_CHUNK).await;
            }
            Action::Sample(prepared) => return self.sample(wire, id, &prepared).await,
            Action::BeginTask(prepared) => {
                message::result(id, &self.tasks.begin(self.next_number(), prepared))
            }
            Action::Direct(prepared, api, port) => {
                self.doors.complete(id, &prepared, api, port).await.unwrap_or_else(|fault| refuse(id, &fault))
            }
        };
        let length = response.len().to_string();
        wire.write(&[JSON_HEAD, &session, "content-length: ", &length, "\r\n\r\n", &response]).await
    }

    async fn sample(&self, wire: &mut Wire, call_id: &str, prepared: &Prepared) -> anyhow::Result<()> {
        let (id, (waiting, answered)) = (self.next_number().to_string(), oneshot::channel());
        let request = message::request(&id, SAMPLING, prepared.prompt.as_deref().unwrap_or_default());
        self.asked.borrow_mut().insert(id, waiting);
        write_event(wire, SSE_HEAD, &request, "").await?;
        let completion = timeout(ANSWER_TIMEOUT, answered).await??;
        write_event(wire, "", &prepared.conclude(call_id, &completion), LAST_CHUNK).await
    }

    fn next_number(&self) -> u64 {
        self.last_number.update(|number| number + 1);
        self.last_number.get()
    }
}

async fn write_status(wire: &mut Wire, status: &str) -> anyhow::Result<()> {
    wire.write(&["HTTP/1.1 ", status, "\r\ncontent-length: 0\r\n\r\n"]).await
}

async fn write_event(wire: &mut Wire, before: &str, message: &str, after: &str) -> anyhow::Result<()> {
    let (open, close) = ("event: message\ndata: ", "\n\n");
    let length = format!("{:x}\r\n", open.len() + message.len() + close.len());
    wire.write(&[before, &length, open, message, close, "\r\n", after]).await
}
