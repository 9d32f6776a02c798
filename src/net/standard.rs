//! This process's own stdin and stdout.
//!
//! Tokio's go through a blocking thread, which doubles the cost of a call. An agent gives pipes or
//! sockets, which can be polled; only a terminal or a file needs the thread.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use socket2::{SockRef, Type};
use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::time::sleep;

pub fn stdin() -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
    let file = io::stdin().as_fd().try_clone_to_owned()?;
    Ok(match socket(&file) {
        Some(socket) => Box::new(socket?),
        None => pipe::Receiver::from_owned_fd(file)
            .map_or_else(|_| Box::new(tokio::io::stdin()) as _, |pipe| Box::new(pipe) as _),
    })
}

pub fn stdout() -> io::Result<Box<dyn AsyncWrite + Send + Unpin>> {
    let file = io::stdout().as_fd().try_clone_to_owned()?;
    Ok(match socket(&file) {
        Some(socket) => Box::new(socket?),
        None => pipe::Sender::from_owned_fd(file)
            .map_or_else(|_| Box::new(tokio::io::stdout()) as _, |pipe| Box::new(pipe) as _),
    })
}

/// Returns when nobody reads stdout any more, which is never if it is a file.
pub async fn stdout_closed() -> io::Result<()> {
    let file = io::stdout().as_fd().try_clone_to_owned()?;
    let (socket, pipe) = (socket(&file).transpose()?, pipe::Sender::from_owned_fd(file));
    loop {
        let state = match (&socket, &pipe) {
            (Some(socket), _) => socket.ready(Interest::WRITABLE).await?,
            (_, Ok(pipe)) => pipe.ready(Interest::WRITABLE).await?,
            _ => std::future::pending().await,
        };
        if state.is_write_closed() {
            return Ok(());
        }
        // Tokio can wait until a file is writable or closed, but not for the second alone.
        sleep(Duration::from_millis(100)).await;
    }
}

/// Node's "pipes" are sockets.
fn socket(file: &OwnedFd) -> Option<io::Result<UnixStream>> {
    let socket = SockRef::from(file);
    let open = || socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(file.try_clone()?.into()));
    (socket.r#type().ok()? == Type::STREAM).then(open)
}
