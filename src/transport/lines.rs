//! The stdio framing: one message a line.

use std::io;
use std::pin::Pin;
use std::task::{Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::task::coop;
use tokio_util::codec::{Decoder, FramedRead};

use super::partial::{Partial, Skipped};
use crate::limits::Account;
use crate::limits::queue::{MemorySize, Receiver};
use crate::mcp::{MAX_ID_BYTES, Unreadable};

/// As much as a pipe holds.
const READ_BYTES: usize = 64 << 10;

/// A line that is skipped was never held.
pub type Line = Result<Bytes, Skipped>;

impl MemorySize for Skipped {
    fn memory_size(&self) -> usize {
        MAX_ID_BYTES
    }
}

/// The lines that are not blank, without their ends, counted against `memory`.
pub fn read<R: AsyncRead + Unpin>(
    source: R,
    limit: usize,
    memory: &Account,
) -> impl Stream<Item = io::Result<Line>> + use<R> {
    let mut lines =
        FramedRead::with_capacity(source, Lines { limit, partial: Partial::new(memory) }, READ_BYTES);
    stream::poll_fn(move |context| {
        loop {
            // One read can hold thousands of lines, blank ones too, and the relay shares this thread.
            ready!(coop::poll_proceed(context)).made_progress();
            match ready!(Pin::new(&mut lines).poll_next(context)) {
                Some(Ok(Ok(line))) if line.is_empty() => {}
                other => return Poll::Ready(other),
            }
        }
    })
}

/// Writes each item as a line until the queue ends. Lines that wait together share one write.
pub async fn write(sink: impl AsyncWrite + Unpin, mut lines: Receiver<Bytes>) -> io::Result<()> {
    let mut sink = BufWriter::new(sink);
    while let Some(first) = lines.next().await {
        let mut next = Some(first);
        while let Some(line) = next {
            sink.write_all(&line).await?;
            sink.write_all(b"\n").await?;
            next = lines.next().now_or_never().flatten();
        }
        sink.flush().await?;
    }
    Ok(())
}

struct Lines {
    limit: usize,
    partial: Partial,
}

impl Lines {
    fn end_line(&mut self) -> Line {
        self.partial.take().map(|line| line.slice_ref(line.trim_prefix("\u{feff}".as_bytes()).trim_ascii()))
    }
}

impl Decoder for Lines {
    type Item = Line;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        let end = memchr::memchr(b'\n', buffer);
        let piece = &buffer[..end.unwrap_or(buffer.len())];
        if self.partial.bytes().len() + piece.len() > self.limit {
            self.partial.skip(Unreadable::TooLarge(self.limit));
        }
        if !piece.is_empty() {
            self.partial.push(piece);
        }
        buffer.advance(end.map_or(buffer.len(), |end| end + 1));
        if buffer.is_empty() {
            buffer.reserve(READ_BYTES);
        }
        Ok(end.map(|_| self.end_line()))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        Ok(self.decode(buffer)?.or_else(|| self.partial.has_begun().then(|| self.end_line())))
    }
}
