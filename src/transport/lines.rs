//! The stdio framing: one message a line.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio_util::codec::{Decoder, FramedRead};

use crate::limits::queue::{MemorySize, Receiver};
use crate::mcp::{MessageId, Outline};

pub enum Line {
    Whole(Bytes),
    /// It was skipped, never held.
    TooLong(MessageId),
}

impl MemorySize for Line {
    fn memory_size(&self) -> usize {
        if let Self::Whole(bytes) = self { bytes.memory_size() } else { size_of::<Self>() }
    }
}

/// The lines that are not blank, without their ends.
pub fn read<R: AsyncRead>(source: R, limit: usize) -> FramedRead<R, Lines> {
    FramedRead::new(source, Lines { limit, searched: 0, oversized: None })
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

pub struct Lines {
    limit: usize,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
    oversized: Option<Outline>,
}

impl Decoder for Lines {
    type Item = Line;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        loop {
            let end = memchr::memchr(b'\n', &buffer[self.searched..]).map(|found| self.searched + found);
            let mut length = end.unwrap_or(buffer.len());
            if length > self.limit || self.oversized.is_some() {
                self.oversized.get_or_insert_default().feed(&buffer[..length]);
                buffer.advance(std::mem::take(&mut length));
            }
            if end.is_none() {
                self.searched = length;
                return Ok(None);
            }
            self.searched = 0;
            let line = buffer.split_to(length + 1).freeze();
            if length > 1 << 16 {
                // Or the buffer would stay as large as the largest message so far.
                *buffer = BytesMut::from(&buffer[..]);
            }
            if let Some(outline) = self.oversized.take() {
                return Ok(Some(Line::TooLong(outline.finish())));
            }
            let text = line.trim_prefix("\u{feff}".as_bytes()).trim_ascii();
            if !text.is_empty() {
                return Ok(Some(Line::Whole(line.slice_ref(text))));
            }
        }
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        if (!buffer.is_empty() || self.oversized.is_some()) && !buffer.ends_with(b"\n") {
            buffer.extend_from_slice(b"\n");
        }
        self.decode(buffer)
    }
}
