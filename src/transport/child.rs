//! A server that is a child process, spoken to over its stdin and stdout.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::process::{self, ChildStderr, ChildStdout};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::child_routes::{Routes, Sharing};
use super::lines::{self, Line};
use super::{Body, Event, Fault, Head, Reply, Upstream};
use crate::config;
use crate::domain::Name;
use crate::limits::queue::{self, Receiver, Sender};
use crate::mcp::{Frame, Kind, Message, Outline, Unreadable};

/// How long a child has to exit after its stdin closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
const LOG_LINE_LIMIT: usize = 16 << 10;
/// A program needs these, even if the config happens to use one beside a secret.
const ORDINARY_VARIABLES: [&str; 8] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "PWD", "TMPDIR"];

/// How to start a server.
pub struct Launch {
    server: Name,
    program: String,
    args: Vec<String>,
    env: Vec<(OsString, OsString)>,
    cwd: Option<PathBuf>,
    limit: usize,
}

pub struct Child {
    routes: Arc<Routes>,
    stdin: Sender<Bytes>,
    unasked: Mutex<Option<Receiver<Result<Event, Fault>>>>,
    stop: DropGuard,
}

impl Launch {
    /// The child inherits Sluice's environment, since that is how an agent's file hands a wrapped
    /// server its settings, but for `secrets` and Sluice's own variables.
    pub fn new(
        server: &Name,
        command: &config::Command,
        secrets: &HashSet<String>,
        limit: usize,
    ) -> anyhow::Result<Self> {
        let is_ours = |name: &str| {
            (secrets.contains(name) && !ORDINARY_VARIABLES.contains(&name))
                || name.starts_with("SLUICE_")
                || (name.starts_with("OTEL_") && name.ends_with("_HEADERS"))
        };
        let mut env: Vec<_> =
            std::env::vars_os().filter(|(name, _)| !is_ours(&name.to_string_lossy())).collect();
        for (name, value) in &command.env {
            env.push((name.into(), value.resolve().with_context(|| format!("env.{name}"))?.into()));
        }
        Ok(Self {
            server: server.clone(),
            program: command.program.resolve().context("command")?,
            args: command
                .args
                .iter()
                .map(config::Template::resolve)
                .collect::<Result<_, _>>()
                .context("args")?,
            cwd: command.cwd.clone(),
            env,
            limit,
        })
    }

    /// `tasks` holds the child's supervisor until its whole group has ended.
    pub fn start(
        &self,
        sharing: Sharing,
        more_env: &[(&str, &str)],
        tasks: &TaskTracker,
    ) -> Result<Child, Fault> {
        let mut command = process::Command::new(&self.program);
        command.args(&self.args).env_clear().envs(self.env.iter().map(|(name, value)| (name, value)));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        command.envs(more_env.iter().copied());
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd);
        }
        let process = command
            .spawn()
            .map_err(|error| Fault::Unreachable(format!("`{}` does not start: {error}", self.program)))?;
        let (stdin, to_write) = queue::channel(self.limit);
        let (unasked, to_listen) = queue::channel(self.limit);
        let routes = Arc::new(Routes::new(sharing, self.limit, stdin.clone(), unasked));
        let stop = CancellationToken::new();
        tasks.spawn(supervise(
            process,
            to_write,
            routes.clone(),
            self.server.clone(),
            self.limit,
            stop.clone(),
        ));
        Ok(Child { routes, stdin, unasked: Mutex::new(Some(to_listen)), stop: stop.drop_guard() })
    }
}

#[async_trait]
impl Upstream for Child {
    async fn send(&self, frame: &Frame, _: &HeaderMap) -> Result<Reply, Fault> {
        if frame.kind() != Kind::Request {
            self.stdin.send(self.routes.outgoing(frame)?.line()).await;
            return Ok(Reply { head: StatusCode::ACCEPTED.into(), body: Body::Empty });
        }
        let (request, mut events) = self.routes.open(frame)?;
        self.stdin.send(request.line()).await;
        let body = match events.next().await.transpose()? {
            Some(Event { frame: Some(frame), .. }) if frame.is_response() => Body::Whole(frame),
            first => Body::Events(stream::iter(first.map(Ok)).chain(events).boxed()),
        };
        Ok(Reply { head: Head::default(), body })
    }

    async fn listen(&self, _: &HeaderMap, _: Option<&HeaderValue>) -> Result<Reply, Fault> {
        let events =
            self.unasked.lock().take().ok_or_else(|| Fault::Exited("has no stream to resume".into()))?;
        Ok(Reply { head: Head::default(), body: Body::Events(events.boxed()) })
    }

    async fn close(&self, _: &HeaderMap) -> Result<Reply, Fault> {
        self.stop.token().cancel();
        Ok(Reply { head: Head::default(), body: Body::Empty })
    }
}

async fn supervise(
    mut process: process::Child,
    to_write: Receiver<Bytes>,
    routes: Arc<Routes>,
    server: Name,
    limit: usize,
    stop: CancellationToken,
) {
    let (Some(stdin), Some(stdout), Some(stderr), Some(id)) =
        (process.stdin.take(), process.stdout.take(), process.stderr.take(), process.id())
    else {
        return routes.end("could not be given its pipes".into());
    };
    let group = Pid::from_raw(id.cast_signed());
    let writer = tokio::spawn(lines::write(stdin, to_write));
    let logger = tokio::spawn(log_stderr(stderr, server.clone()));
    let mut reader = tokio::spawn(read_stdout(stdout, routes.clone(), server.clone(), limit));
    let all_read = tokio::select! {
        _ = &mut reader => true,
        _ = process.wait() => false,
        () = stop.cancelled() => false,
    };
    writer.abort();
    // The whole group, because `npx` or a shell leaves the real server a grandchild.
    let _ = timeout(GRACE, process.wait()).await;
    let _ = killpg(group, Signal::SIGTERM);
    let _ = timeout(GRACE, async { tokio::join!(process.wait(), logger) }).await;
    let _ = killpg(group, Signal::SIGKILL);
    let status = process.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
    // Its last words may be a result.
    if !all_read && timeout(GRACE, &mut reader).await.is_err() {
        reader.abort();
    }
    if !stop.is_cancelled() {
        tracing::warn!(%server, status, "the server's process ended");
    }
    routes.end(format!("ended ({status})"));
}

async fn read_stdout(stdout: ChildStdout, routes: Arc<Routes>, server: Name, limit: usize) {
    let mut lines = lines::read(stdout, limit);
    while let Some(Ok(line)) = lines.next().await {
        match line {
            Line::TooLong(message_id) => routes.unreadable(Unreadable::TooLarge(limit), message_id).await,
            // Anything like JSON may be a piece of a message, and hold a prompt.
            Line::Whole(text) if !text.contains(&b'{') && !text.starts_with(b"\"") => {
                log(&server, "stdout", &text)
            }
            Line::Whole(text) => match Message::parse(text.clone()) {
                Ok(message) => {
                    for frame in message.into_frames() {
                        routes.deliver(frame).await;
                    }
                }
                Err(cause) => routes.unreadable(cause, Outline::of(&text)).await,
            },
        }
    }
}

async fn log_stderr(stderr: ChildStderr, server: Name) {
    let mut lines = lines::read(stderr, LOG_LINE_LIMIT);
    while let Some(Ok(line)) = lines.next().await {
        match line {
            Line::Whole(text) => log(&server, "stderr", &text),
            Line::TooLong(_) => log(&server, "stderr", b"(a line too long to log)"),
        }
        // One read can hold thousands of lines, and the relay shares this thread.
        tokio::task::coop::consume_budget().await;
    }
}

fn log(server: &Name, stream: &str, text: &[u8]) {
    let line = String::from_utf8_lossy(&text[..text.len().min(LOG_LINE_LIMIT)]);
    tracing::info!(target: "sluice::server_output", %server, stream, line = &*line, "the server wrote");
}
