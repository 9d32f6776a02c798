//! The socket of an outgoing connection. It counts the memory of the connection's buffer, and tells
//! whether all that was written to it has gone out.

use std::io::{Error, IoSlice, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};

use crate::limits::{Permit, Shortage};

pub(super) trait Io: Read + Write + Unpin + Send {}
impl<T: Read + Write + Unpin + Send> Io for T {}

pub(super) struct Socket {
    /// Boxed, so that thousands of plain connections do not each have room for TLS.
    io: Box<dyn Io>,
    pub(super) unsent: Unsent,
    memory: Permit,
    /// What `memory` is without the read buffer.
    fixed_bytes: usize,
    _descriptor: Permit,
}

/// hyper takes a request for sent once it is in its buffer.
#[derive(Clone, Default)]
pub(super) struct Unsent(Arc<AtomicBool>);

impl Unsent {
    pub(super) fn remains(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Socket {
    pub(super) fn new(io: Box<dyn Io>, (memory, _descriptor): (Permit, Permit)) -> Self {
        Self { io, unsent: Unsent::default(), fixed_bytes: memory.units(), memory, _descriptor }
    }

    fn writing(&mut self) -> Pin<&mut dyn Io> {
        self.unsent.0.store(true, Ordering::Relaxed);
        Pin::new(&mut *self.io)
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: ReadBufCursor<'_>,
    ) -> Poll<Result<()>> {
        // hyper's buffer grows when a server sends much at once, and a head can keep its predecessor alive.
        let bytes = self.fixed_bytes + 2 * into.remaining();
        self.memory.try_grow_to(bytes).map_err(|_| Error::other(Shortage::Memory))?;
        Pin::new(&mut self.io).poll_read(context, into)
    }
}

impl Write for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        self.writing().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        self.writing().poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let flushed = Pin::new(&mut self.io).poll_flush(context);
        self.unsent.0.store(flushed.is_pending(), Ordering::Relaxed);
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
