//! Just enough HTTP/1.1 for both ends. With a full library they would cost more than the proxy between them.

use anyhow::{Context, ensure};
use bytes::{Buf, BytesMut};
use memchr::memmem;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const READ_AHEAD: usize = 4096;
const LONGEST_HEAD: usize = 64 << 10;
const LONGEST_PIECE: usize = 64 << 20;

pub(crate) struct Wire {
    socket: TcpStream,
    unread: BytesMut,
    body: Body,
}

/// What is left of the current message.
#[derive(Clone, Copy)]
enum Body {
    Ended,
    Sized(usize),
    Chunked,
}

#[derive(Default)]
pub(crate) struct Head {
    pub(crate) first_line: String,
    pub(crate) session: Option<String>,
    pub(crate) is_sse: bool,
}

impl Wire {
    pub(crate) fn new(socket: TcpStream) -> anyhow::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self { socket, unread: BytesMut::new(), body: Body::Ended })
    }

    pub(crate) async fn write(&mut self, parts: &[&str]) -> anyhow::Result<()> {
        Ok(self.socket.write_all(parts.concat().as_bytes()).await?)
    }

    pub(crate) async fn head(&mut self) -> anyhow::Result<Head> {
        let text = self.until(b"\r\n\r\n").await?;
        let mut lines = str::from_utf8(&text)?.lines();
        let mut head = Head { first_line: lines.next().unwrap_or_default().into(), ..Head::default() };
        for (name, value) in lines.filter_map(|line| line.split_once(':')) {
            let (is, value) = (|wanted| name.eq_ignore_ascii_case(wanted), value.trim_ascii());
            if is("content-length") {
                self.body = Body::Sized(value.parse()?);
            } else if is("transfer-encoding") {
                self.body = Body::Chunked;
            } else if is("content-type") {
                head.is_sse = value.starts_with("text/event-stream");
            } else if is("mcp-session-id") {
                head.session = Some(value.into());
            }
        }
        Ok(head)
    }

    /// The next chunk, or all of a body that has a length.
    pub(crate) async fn piece(&mut self) -> anyhow::Result<Option<BytesMut>> {
        match std::mem::replace(&mut self.body, Body::Ended) {
            Body::Ended => Ok(None),
            Body::Sized(length) => self.take(length).await.map(Some),
            Body::Chunked => {
                let length = usize::from_str_radix(str::from_utf8(&self.until(b"\r\n").await?)?, 16)?;
                let chunk = self.take(length).await?;
                self.until(b"\r\n").await?;
                if length > 0 {
                    self.body = Body::Chunked;
                }
                Ok((length > 0).then_some(chunk))
            }
        }
    }

    pub(crate) async fn rest_of_body(&mut self) -> anyhow::Result<BytesMut> {
        let mut body = BytesMut::new();
        while let Some(piece) = self.piece().await? {
            body.unsplit(piece);
        }
        Ok(body)
    }

    async fn until(&mut self, end: &[u8]) -> anyhow::Result<BytesMut> {
        loop {
            if let Some(at) = memmem::find(&self.unread, end) {
                let text = self.unread.split_to(at);
                self.unread.advance(end.len());
                return Ok(text);
            }
            ensure!(self.unread.len() < LONGEST_HEAD, "the peer does not speak HTTP");
            self.fill(0).await?;
        }
    }

    async fn take(&mut self, length: usize) -> anyhow::Result<BytesMut> {
        ensure!(length <= LONGEST_PIECE, "a body of {length} bytes is too long");
        while self.unread.len() < length {
            self.fill(length - self.unread.len()).await?;
        }
        Ok(self.unread.split_to(length))
    }

    async fn fill(&mut self, wanted: usize) -> anyhow::Result<()> {
        self.unread.reserve(wanted + READ_AHEAD);
        let read = self.socket.read_buf(&mut self.unread).await.context("the connection broke")?;
        ensure!(read > 0, "the peer closed the connection");
        Ok(())
    }
}
