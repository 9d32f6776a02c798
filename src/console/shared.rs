//! Without a broker, the proxies of one user reach the one that holds the console by a Unix socket.
//!
//! Each review has a connection: the job, then a decision, then the proxy's acknowledgement. Closing it
//! withdraws the review. `sluice console` asks on the same socket for the link that logs in, so no token
//! outlives its process.

use std::fmt;
use std::fs::DirBuilder;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use futures::{FutureExt, SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use tower::{ServiceExt, service_fn};

use crate::broker::{AckError, PendingDecision};
use crate::config::CONSOLE_APPROVER;
use crate::domain::Name;
use crate::limits::{Account, json_cost};
use crate::protocol::{Decision, Job, Offer, Taken, Undelivered, Workers};

/// How long a missing host, or a silent proxy, is waited for.
const PEER_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(250);
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// Well within a usual limit of descriptors, which the host needs for its MCP traffic.
const MAX_CLIENTS: usize = 512;
const LINK_REQUEST: &str = "link";
const SOCKET_PREFIX: &str = "console-";
const SOCKET_SUFFIX: &str = ".sock";

/// Where a running console is.
#[derive(Serialize, Deserialize)]
pub struct Link {
    pub url: String,
    /// `None` if the file names the users, who have tokens of their own.
    pub token: Option<String>,
}

type CurrentLink = Arc<dyn Fn() -> Option<Link> + Send + Sync>;

impl fmt::Display for Link {
    /// A browser sends the fragment to no server.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)?;
        self.token.iter().try_for_each(|token| write!(f, "#token={token}"))
    }
}

/// The consoles that this user's proxies serve from the store in `folder`: the one at `port`, or all.
pub async fn running_consoles(folder: &Path, port: Option<SocketAddr>) -> Vec<Link> {
    let is_wanted = |name: &str| match port {
        Some(port) => name == socket_name(port),
        None => name.starts_with(SOCKET_PREFIX) && name.ends_with(SOCKET_SUFFIX),
    };
    let sockets = folder.read_dir().into_iter().flatten().flatten();
    let links =
        sockets.filter(|socket| socket.file_name().to_str().is_some_and(is_wanted)).map(async |socket| {
            let ask = async {
                let mut connection = Connection::new(UnixStream::connect(socket.path()).await.ok()?)?;
                connection.send(&LINK_REQUEST).await?;
                connection.receive().await
            };
            timeout(PEER_TIMEOUT, ask).await.ok()?
        });
    join_all(links).await.into_iter().flatten().collect()
}

fn socket_name(port: SocketAddr) -> String {
    format!("{SOCKET_PREFIX}{}-{}{SOCKET_SUFFIX}", port.ip(), port.port())
}

pub struct SharedConsole {
    socket: PathBuf,
    inbox: Workers<PendingDecision>,
    is_host: AtomicBool,
    /// For the reviews of other proxies.
    memory: Account,
}

impl SharedConsole {
    pub fn new(
        folder: &Path,
        port: SocketAddr,
        inbox: Workers<PendingDecision>,
        memory: Account,
    ) -> Arc<Self> {
        let socket = folder.join(socket_name(port));
        Arc::new(Self { socket, inbox, is_host: false.into(), memory })
    }

    /// The console as this proxy's approver, wherever it is just now.
    pub fn approver(self: &Arc<Self>) -> Workers<Decision> {
        let shared = self.clone();
        Workers::new(service_fn(move |offer| shared.clone().ask(offer)))
    }

    /// For the proxy that has got the console's port.
    pub fn host(&self, link: impl Fn() -> Option<Link> + Send + Sync + 'static) {
        self.is_host.store(true, Ordering::Relaxed);
        let listen = || {
            self.socket
                .parent()
                .map(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))
                .transpose()?;
            // Holding the port proves that the last host is gone.
            let _ = std::fs::remove_file(&self.socket);
            UnixListener::bind(&self.socket)
        };
        match listen() {
            Ok(listener) => drop(tokio::spawn(accept_clients(
                listener,
                self.inbox.clone(),
                self.memory.clone(),
                Arc::new(link),
            ))),
            Err(error) => {
                tracing::warn!(%error, socket = %self.socket.display(), "other proxies cannot share this console")
            }
        }
    }

    async fn ask(self: Arc<Self>, offer: Offer) -> Result<Decision, Undelivered> {
        let began = Instant::now();
        while !self.is_host.load(Ordering::Relaxed) {
            match UnixStream::connect(&self.socket).await.ok().and_then(Connection::new) {
                Some(connection) => match ask_host(connection, &offer).await {
                    Some(decision) => return Ok(decision),
                    None => return sleep(RETRY).then(async |()| Err(Undelivered::Lost)).await,
                },
                None if !offer.orphaned && began.elapsed() >= PEER_TIMEOUT => {
                    return Err(Undelivered::NoWorker);
                }
                None => sleep(RETRY).await,
            }
        }
        let PendingDecision { decision, ack } = self.inbox.clone().oneshot(offer.clone()).await?;
        in_time(&offer).await;
        let _ = ack.send(Ok(()));
        Ok(decision)
    }
}

/// Past the deadline the gate is about to refuse, and nobody may be told that they won.
async fn in_time(offer: &Offer) {
    if Instant::now() >= offer.deadline {
        std::future::pending().await
    }
}

async fn ask_host(mut connection: Connection, offer: &Offer) -> Option<Decision> {
    let timeout_ms = offer.deadline.saturating_duration_since(Instant::now()).as_millis() as u64;
    connection.send(&(Job { timeout_ms, ..offer.job.clone() }, offer.orphaned)).await?;
    let decision = connection.receive().await?;
    in_time(offer).await;
    connection.send(&true).await;
    Some(decision)
}

async fn accept_clients(
    listener: UnixListener,
    inbox: Workers<PendingDecision>,
    memory: Account,
    link: CurrentLink,
) {
    let slots = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(permit) = slots.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(
                answer(stream, inbox.clone(), memory.clone(), link.clone()).map(|_| drop(permit)),
            )),
            Err(_) => sleep(RETRY).await,
        }
    }
}

/// A review for which there is no memory is turned away, and its proxy offers it again.
async fn answer(
    stream: UnixStream,
    inbox: Workers<PendingDecision>,
    memory: Account,
    link: CurrentLink,
) -> Option<()> {
    let mut connection = Connection::new(stream)?;
    let message = timeout(PEER_TIMEOUT, connection.0.next()).await.ok()??.ok()?;
    if serde_json::from_slice::<&str>(&message).is_ok_and(|request| request == LINK_REQUEST) {
        return connection.send(&link()).await;
    }
    let _memory = memory.try_take(json_cost::of_job(&message)).ok()?;
    let (job, orphaned): (Job, bool) = serde_json::from_slice(&message).ok()?;
    drop(message);
    let deadline = Instant::now().checked_add(Duration::from_millis(job.timeout_ms))?;
    let (to, taken) = (Name::nearest(CONSOLE_APPROVER), Taken::default());
    let offer = Offer { to, job, deadline, traceparent: None, taken, orphaned };
    let PendingDecision { decision, ack } = tokio::select! {
        pending = inbox.oneshot(offer) => pending.ok()?,
        _ = connection.0.next() => return None,
        () = tokio::time::sleep_until(deadline) => return None,
    };
    let acknowledged = async {
        connection.send(&decision).await?;
        connection.receive::<bool>().await.map(drop)
    };
    ack.send(
        timeout(PEER_TIMEOUT, acknowledged)
            .await
            .map_or(Err(AckError::Unconfirmed), |given| given.ok_or(AckError::Ended)),
    )
    .ok()
}

struct Connection(Framed<UnixStream, LengthDelimitedCodec>);

impl Connection {
    /// Only to a process of the same user.
    fn new(stream: UnixStream) -> Option<Self> {
        let is_ours = stream.peer_cred().ok()?.uid() == nix::unistd::geteuid().as_raw();
        is_ours.then(|| {
            Self(LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_framed(stream))
        })
    }

    async fn send(&mut self, message: &impl Serialize) -> Option<()> {
        self.0.send(bytes::Bytes::from(serde_json::to_vec(message).ok()?)).await.ok()
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_slice(&self.0.next().await?.ok()?).ok()
    }
}
