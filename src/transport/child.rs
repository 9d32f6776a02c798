//! A server that is a child process, spoken to over its stdin and stdout.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::process::{self, ChildStderr, ChildStdout};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::child_routes::{Routes, Sharing};
use super::{Body, Event, Fault, Head, Launch, Reply, Upstream, lines, parse_counted, watchdog};
use crate::domain::Name;
use crate::limits::queue::{self, Receiver, Sender};
use crate::limits::{Account, Accounts};
use crate::mcp::{Frame, Kind, Outline};
use crate::telemetry::logs::SERVER_OUTPUT;

/// How long a child has to exit after its stdin closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
const LOG_LINE_LIMIT: usize = 16 << 10;
/// How far the child may run ahead with messages that answer no request.
const UNASKED_BYTES: usize = 128 << 10;
/// That queue, and the buffers of its pipes.
const CHILD_BYTES: usize = 320 << 10;
/// Its pipes, and the handle by which it is waited for.
const CHILD_DESCRIPTORS: usize = 4;

/// All that is needed to start one server's children.
pub struct Children {
    pub server: Name,
    pub launch: Launch,
    /// Of one message.
    pub limit: usize,
    pub accounts: Accounts,
}

pub struct Child {
    routes: Arc<Routes>,
    stdin: Sender<Bytes>,
    unasked: Mutex<Option<Receiver<Result<Event, Fault>>>>,
    stop: DropGuard,
}

impl Children {
    /// `tasks` holds the child's supervisor until its whole group has ended.
    pub fn start(
        self: &Arc<Self>,
        sharing: Sharing,
        more_env: &[(&str, String)],
        tasks: &TaskTracker,
    ) -> Result<Child, Fault> {
        let permits = self.accounts.try_take(CHILD_BYTES, CHILD_DESCRIPTORS);
        let permits = permits.map_err(|shortage| Fault::Unreachable(shortage.to_string()))?;
        let unwatched = |error| Fault::Unreachable(format!("Sluice's watchdog does not start: {error}"));
        watchdog::start().map_err(unwatched)?;
        let process = self.launch.command(more_env).spawn().map_err(|error| {
            Fault::Unreachable(format!("`{}` does not start: {error}", self.launch.program))
        })?;
        let group = process.id().map(|id| Pid::from_raw(id.cast_signed()));
        let group = group.ok_or_else(|| Fault::Exited("ended at once".into()))?;
        let watched = watchdog::watch(group).map_err(unwatched)?;

        let (stdin, to_write) = queue::channel(self.limit);
        let (unasked, to_listen) = queue::channel(UNASKED_BYTES);
        let routes = Arc::new(Routes::new(sharing, self.limit, stdin.clone(), unasked));
        let stop = CancellationToken::new();
        let supervised = supervise(self.clone(), process, group, to_write, routes.clone(), stop.clone());
        tasks.spawn(async move {
            let _until_it_ends = (permits, watched);
            supervised.await;
        });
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
    children: Arc<Children>,
    mut process: process::Child,
    group: Pid,
    to_write: Receiver<Bytes>,
    routes: Arc<Routes>,
    stop: CancellationToken,
) {
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (process.stdin.take(), process.stdout.take(), process.stderr.take())
    else {
        return routes.end("could not be given its pipes".into());
    };
    let server = &children.server;
    let writer = tokio::spawn(lines::write(stdin, to_write));
    let mut logger = tokio::spawn(log_stderr(stderr, server.clone()));
    let mut reader = tokio::spawn(read_stdout(stdout, routes.clone(), children.clone()));
    let all_read = tokio::select! {
        _ = &mut reader => true,
        _ = process.wait() => false,
        () = stop.cancelled() => false,
    };
    writer.abort();
    // The whole group, because `npx` or a shell leaves the real server a grandchild.
    let _ = timeout(GRACE, process.wait()).await;
    let _ = killpg(group, Signal::SIGTERM);
    let _ = timeout(GRACE, async { tokio::join!(process.wait(), &mut logger) }).await;
    let _ = killpg(group, Signal::SIGKILL);
    let status = process.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
    // Its last words may be a result.
    if !all_read && timeout(GRACE, &mut reader).await.is_err() {
        reader.abort();
    }
    // A descendant that has left the group may keep the pipe open for ever.
    logger.abort();
    if !stop.is_cancelled() {
        tracing::warn!(%server, status, "the server's process ended");
    }
    routes.end(format!("ended ({status})"));
}

async fn read_stdout(stdout: ChildStdout, routes: Arc<Routes>, children: Arc<Children>) {
    let memory = &children.accounts.memory;
    let mut lines = lines::read(stdout, children.limit, memory);
    while let Some(Ok(line)) = lines.next().await {
        match line {
            Err((cause, message_id)) => routes.unreadable(cause, message_id).await,
            // Anything like JSON may be a piece of a message, and hold a prompt.
            Ok(text) if !text.contains(&b'{') && !text.starts_with(b"\"") => {
                log(&children.server, "stdout", &text)
            }
            Ok(text) => match parse_counted(text.clone(), memory) {
                Ok(message) => {
                    for frame in message.into_frames() {
                        routes.deliver(frame).await;
                        consume_budget().await;
                    }
                }
                Err(cause) => routes.unreadable(cause, Outline::of(&text)).await,
            },
        }
    }
}

async fn log_stderr(stderr: ChildStderr, server: Name) {
    let mut lines = lines::read(stderr, LOG_LINE_LIMIT, &Account::unlimited());
    while let Some(Ok(line)) = lines.next().await {
        log(&server, "stderr", line.as_deref().unwrap_or(b"(a line too long to log)"));
    }
}

fn log(server: &Name, stream: &str, text: &[u8]) {
    let line = String::from_utf8_lossy(&text[..text.len().min(LOG_LINE_LIMIT)]);
    tracing::info!(target: SERVER_OUTPUT, %server, stream, line = &*line, "the server wrote");
}
