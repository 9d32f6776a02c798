//! The server on stdin and stdout.

use std::io::{BufRead, Write, stdin};
use std::os::fd::AsFd;

use anyhow::bail;

use super::{Action, Server};
use crate::message::Message;

/// Serves until stdin ends.
pub(crate) fn serve() -> anyhow::Result<()> {
    let server = Server::default();
    // `Stdout` would search each reply for line ends.
    let mut stdout = std::fs::File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    for line in stdin().lock().split(b'\n') {
        let line = line?;
        let Message { id: Some(id), method: Some(method), params, .. } = Message::parse(&line)? else {
            continue;
        };
        match server.handle(id.get(), method, &params.unwrap_or_default()) {
            Action::Respond(_, response) => stdout.write_all((response + "\n").as_bytes())?,
            _ => bail!("this work is served only over HTTP"),
        }
    }
    Ok(())
}
