//! The agent's end of stdio.

use anyhow::ensure;
use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

use crate::stage::Process;

const PIPE_BYTES: usize = 64 << 10;

pub(super) struct StdioLink {
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
}

impl StdioLink {
    pub(super) fn attach(process: &mut Process) -> anyhow::Result<Self> {
        let (stdin, stdout) = process.take_pipes()?;
        Ok(Self { stdin, stdout: BufReader::with_capacity(PIPE_BYTES, stdout) })
    }

    pub(super) async fn send(&mut self, message: &str) -> anyhow::Result<()> {
        Ok(self.stdin.write_all([message, "\n"].concat().as_bytes()).await?)
    }

    pub(super) async fn receive(&mut self) -> anyhow::Result<Bytes> {
        let mut line = Vec::new();
        self.stdout.read_until(b'\n', &mut line).await?;
        ensure!(line.pop() == Some(b'\n'), "the process closed its stdout");
        Ok(line.into())
    }
}
