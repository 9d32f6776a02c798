//! The agent's end of Streamable HTTP.

use std::net::SocketAddr;

use anyhow::{Context, bail, ensure};
use bytes::{Bytes, BytesMut};
use tokio::net::TcpStream;
use url::{Position, Url};

use crate::message::{Era, LEGACY_VERSION, MODERN_VERSION, excerpt};
use crate::wire::{Head, Wire};

pub(super) struct HttpLink {
    address: SocketAddr,
    /// Every request's head, from after its method.
    common_head: String,
    has_session: bool,
    wire: Wire,
    /// For responses, while `wire` carries the call's stream.
    aside: Option<Wire>,
    is_sse: bool,
    unread_events: BytesMut,
}

impl HttpLink {
    pub(super) async fn connect(url: &Url, era: Era) -> anyhow::Result<Self> {
        let socket = TcpStream::connect(&url.socket_addrs(|| None)?[..]).await;
        let socket = socket.with_context(|| format!("cannot connect to {url}"))?;
        let (path, host) = (&url[Position::BeforePath..], url.authority());
        let version = if era == Era::Legacy { LEGACY_VERSION } else { MODERN_VERSION };
        Ok(Self {
            address: socket.peer_addr()?,
            common_head: format!(
                " {path} HTTP/1.1\r\nhost: {host}\r\naccept: application/json, text/event-stream\r\n\
                 mcp-protocol-version: {version}\r\n"
            ),
            has_session: false,
            wire: Wire::new(socket)?,
            aside: None,
            is_sse: false,
            unread_events: BytesMut::new(),
        })
    }

    pub(super) async fn post(&mut self, headers: &str, message: &str) -> anyhow::Result<()> {
        let head = post(&mut self.wire, &self.common_head, headers, message).await?;
        if let Some(session) = head.session.filter(|_| !self.has_session) {
            self.common_head += &format!("mcp-session-id: {session}\r\n");
            self.has_session = true;
        }
        self.is_sse = head.is_sse;
        Ok(())
    }

    pub(super) async fn post_aside(&mut self, message: &str) -> anyhow::Result<()> {
        let wire = match &mut self.aside {
            Some(wire) => wire,
            none => none.insert(Wire::new(TcpStream::connect(self.address).await?)?),
        };
        post(wire, &self.common_head, "", message).await?;
        wire.rest_of_body().await.map(drop)
    }

    /// The next message of the reply. An event's data is taken to be one line.
    pub(super) async fn receive(&mut self) -> anyhow::Result<Bytes> {
        if !self.is_sse {
            return Ok(self.wire.rest_of_body().await?.freeze());
        }
        let mut searched = 0;
        loop {
            let Some(at) = memchr::memchr(b'\n', &self.unread_events[searched..]) else {
                searched = self.unread_events.len();
                self.unread_events.unsplit(self.wire.piece().await?.context("the stream ended early")?);
                continue;
            };
            let line = self.unread_events.split_to(searched + at + 1).freeze();
            match line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
                Some(data) if !data.is_empty() => return Ok(line.slice_ref(data)),
                _ => searched = 0,
            }
        }
    }

    /// Reads to the end of the reply, so that the connection can be used again.
    pub(super) async fn finish(&mut self) -> anyhow::Result<()> {
        self.unread_events = BytesMut::new();
        self.wire.rest_of_body().await.map(drop)
    }

    pub(super) async fn listen(&mut self) -> anyhow::Result<()> {
        self.wire.write(&["GET", &self.common_head, "\r\n"]).await?;
        ensure!(successful_head(&mut self.wire).await?.is_sse, "GET did not open a stream");
        Ok(())
    }

    pub(super) async fn end_session(&mut self) -> anyhow::Result<()> {
        if self.has_session {
            self.wire.write(&["DELETE", &self.common_head, "\r\n"]).await?;
            // A server is free to refuse.
            self.wire.head().await?;
        }
        Ok(())
    }
}

async fn post(wire: &mut Wire, common_head: &str, headers: &str, message: &str) -> anyhow::Result<Head> {
    let (framing, length) = ("content-type: application/json\r\ncontent-length: ", message.len().to_string());
    wire.write(&["POST", common_head, headers, framing, &length, "\r\n\r\n", message]).await?;
    successful_head(wire).await
}

async fn successful_head(wire: &mut Wire) -> anyhow::Result<Head> {
    let head = wire.head().await?;
    if !head.first_line.starts_with("HTTP/1.1 2") {
        bail!("{}: {}", head.first_line, excerpt(&wire.rest_of_body().await?));
    }
    Ok(head)
}
