//! Real parts to start, and scripted peers for the faults that real ones will not show on demand.

pub(crate) mod agent;
pub(crate) mod clock;
pub(crate) mod hostile;
pub(crate) mod internet;
pub(crate) mod link;
pub(crate) mod messages;
pub(crate) mod nats;
pub(crate) mod nats_user;
pub(crate) mod peers;
pub(crate) mod process;
pub(crate) mod prometheus;
pub(crate) mod provider;
pub(crate) mod resources;
pub(crate) mod rogue;
pub(crate) mod server;
pub(crate) mod sluice;
pub(crate) mod stage;

use std::path::{Path, PathBuf};
use std::time::Duration;

/// Only a failing test waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) async fn within<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// For what gives no signal of its own, such as a metric or a process's end.
pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let mut tries = tokio::time::interval(Duration::from_millis(20));
    within(what, async {
        while !holds().await {
            tries.tick().await;
        }
    })
    .await;
}

pub(crate) fn in_repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Something that `scripts/setup` installs. A test that lacks it fails.
pub(crate) fn tool(path: &str) -> PathBuf {
    let path = std::env::var_os("SLUICE_TOOLS").map_or_else(|| in_repo(".tools"), PathBuf::from).join(path);
    assert!(path.exists(), "{} is missing; run scripts/setup", path.display());
    path
}

pub(crate) fn http() -> reqwest::Client {
    https_trusting([])
}

/// Not the system's roots, which take long to load.
pub(crate) fn https_trusting(roots: impl IntoIterator<Item = reqwest::Certificate>) -> reqwest::Client {
    ::sluice::net::tls::install_for_libraries();
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    client.tls_certs_only(roots).build().unwrap()
}

/// Serves on a free loopback port until the test ends, and returns the URL.
pub(crate) async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = axum::serve::ListenerExt::tap_io(listener, |socket| socket.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// For a test that opens more connections than the usual soft limit allows.
pub(crate) fn raise_file_limit() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard.min(65_536).max(soft), hard).unwrap();
}

/// A loopback port that refuses connections for as long as the socket is held.
pub(crate) fn closed_port() -> (tokio::net::TcpSocket, u16) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

#[track_caller]
pub(crate) fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
pub(crate) fn assert_lacks(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "did not expect {part:?} in:\n{text}");
}
