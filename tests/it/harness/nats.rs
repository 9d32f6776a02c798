//! A real NATS server, and the test as one of its workers.

use std::path::Path;
use std::time::Duration;

use async_nats::{Client, Request, Subject, Subscriber};
use futures::StreamExt;
use futures::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::Command;
use tokio::time::timeout;

use super::link::Link;
use super::process::Process;
use super::{closed_port, eventually, http, in_repo, tool, within};

/// The oldest version that Sluice supports.
pub(crate) const OLDEST: &str = "bin/oldest-nats-server";
/// The latest release, which the chart runs.
pub(crate) const NEWEST: &str = "bin/newest-nats-server";
/// The one on `PATH`, or else the latest release.
const DEFAULT: &str = "bin/nats-server";

/// Two rounds of votes, with room for a busy machine.
const ELECTION: Duration = Duration::from_secs(25);
const RESTARTS: usize = 3;

pub(crate) struct Nats {
    pub(crate) url: String,
    /// In a cluster.
    pub(crate) name: String,
    /// In a cluster.
    monitor: String,
    pub(crate) process: Process,
    program: &'static str,
    folder: TempDir,
    /// Keeps the ports ours across a restart.
    ports: Vec<TcpSocket>,
    /// To each node of its cluster, if that can be partitioned.
    routes: Vec<Link>,
}

impl Nats {
    pub(crate) async fn start() -> Self {
        Self::with("").await
    }

    /// `settings` are lines of the server's own config.
    pub(crate) async fn with(settings: &str) -> Self {
        Self::of(chosen_version(), settings).await
    }

    /// On `deploy/nats.conf`, with a copy of `sidecar` as `other`. Each password is its user's name.
    pub(crate) async fn with_least_rights() -> Self {
        let shipped = std::fs::read_to_string(in_repo("deploy/nats.conf")).unwrap();
        let accounts = &shipped[shipped.find("accounts {").unwrap()..];
        let sidecar = &accounts[accounts.find("{user: sidecar").unwrap()..accounts.rfind(']').unwrap()];
        let other =
            sidecar.replace("sidecar", "other").replace("SIDECAR", "OTHER").replace("triage", "other");
        let users = ["keeper", "operator", "console", "model", "screen", "sidecar", "other"];
        let passwords = users.map(|user| format!("{}_PASSWORD: {user}\n", user.to_uppercase())).concat();
        Self::with(
            &(passwords + &accounts.replace(sidecar, &format!("{sidecar}{other}")).replace("8GB", "64MB")),
        )
        .await
    }

    pub(crate) async fn of(program: &'static str, settings: &str) -> Self {
        let (folder, (socket, port)) = (TempDir::new().unwrap(), closed_port());
        let store = store_settings(folder.path(), "");
        std::fs::write(
            folder.path().join("nats.conf"),
            format!("listen: 127.0.0.1:{port}\n{store}\n{settings}"),
        )
        .unwrap();
        Self {
            url: format!("nats://127.0.0.1:{port}"),
            name: String::new(),
            monitor: String::new(),
            process: launch(program, &folder).await,
            program,
            folder,
            ports: vec![socket],
            routes: Vec::new(),
        }
    }

    /// Three nodes.
    pub(crate) async fn cluster() -> Vec<Self> {
        Self::cluster_of(chosen_version(), false).await
    }

    /// With `has_links`, the nodes tell nobody their addresses, so that nothing goes round a link.
    pub(crate) async fn cluster_of(program: &'static str, has_links: bool) -> Vec<Self> {
        let ports = [(); 3].map(|()| closed_port());
        let urls: Vec<_> = ports.iter().map(|(_, port)| format!("nats://127.0.0.1:{port}")).collect();
        let node = async |(socket, port): (TcpSocket, u16)| {
            let links = join_all(urls.iter().filter(|_| has_links).map(|url| Link::to(url))).await;
            let (nowhere_socket, nowhere) = closed_port();
            let routes = match has_links {
                true => {
                    let urls: Vec<_> = links.iter().map(|link| &link.url).collect();
                    format!("routes: {urls:?}, no_advertise: true, advertise: '127.0.0.1:{nowhere}'")
                }
                false => format!("routes: {urls:?}"),
            };
            let cluster = format!("cluster {{ name: test, listen: 127.0.0.1:{port}, {routes} }}");
            let (name, (monitor_socket, monitor)) = (format!("node{port}"), closed_port());
            let settings = format!("server_name: {name}\nhttp: 127.0.0.1:{monitor}\n{cluster}");
            let mut node = Self::of(program, &settings).await;
            (node.name, node.monitor, node.routes) = (name, format!("http://127.0.0.1:{monitor}"), links);
            node.ports.extend([socket, monitor_socket, nowhere_socket]);
            node
        };
        let mut nodes = join_all(ports.map(node)).await;
        Self::await_leaders(&mut nodes).await;
        nodes
    }

    /// Cuts one node off from the others, or joins it again. Its clients still reach it.
    pub(crate) fn set_partitioned(nodes: &[Self], alone: usize, is_cut: bool) {
        let links = nodes.iter().map(|node| &node.routes[alone]).chain(&nodes[alone].routes);
        links.for_each(|link| link.set_silent(is_cut));
    }

    /// Waits until JetStream and each stream have a leader, and all nodes have joined. Nodes of NATS 2.10
    /// that start together now and then fail at either, and are then restarted, as an operator would.
    pub(crate) async fn await_leaders(nodes: &mut [Self]) {
        for _ in 0..RESTARTS {
            let formed = eventually("a cluster", async || {
                !join_all(nodes.iter().map(Self::has_leaders)).await.contains(&false)
                    && join_all(nodes.iter().map(Self::followers)).await.contains(&Some(nodes.len() - 1))
            });
            if timeout(ELECTION, formed).await.is_ok() {
                return;
            }
            eprintln!("NATS formed no cluster in {ELECTION:?}, so its nodes are restarted");
            join_all(nodes.iter_mut().map(|node| node.process.kill())).await;
            join_all(nodes.iter_mut().map(Self::restart)).await;
        }
        panic!("NATS forms no cluster");
    }

    async fn has_leaders(&self) -> bool {
        let Some(list) = self.ask_jetstream("STREAM.LIST").await else { return false };
        let mut streams = list["streams"].as_array().into_iter().flatten();
        list["missing"].is_null() && streams.all(|stream| stream["cluster"]["leader"].is_string())
    }

    /// Only the leader of JetStream lists them.
    async fn followers(&self) -> Option<usize> {
        let report = http().get(format!("{}/jsz", self.monitor)).send().await.ok()?;
        let report: Value = serde_json::from_slice(&report.bytes().await.ok()?).ok()?;
        Some(report["meta_cluster"]["replicas"].as_array()?.len())
    }

    /// `None` if it gives an error, or nothing for a second.
    pub(crate) async fn ask_jetstream(&self, what: &str) -> Option<Value> {
        let request = Request::new().timeout(Some(Duration::from_secs(1)));
        let client = async_nats::connect(&self.url).await.ok()?;
        let reply = client.send_request(format!("$JS.API.{what}"), request).await.ok()?;
        serde_json::from_slice(&reply.payload).ok().filter(|reply: &Value| reply["error"].is_null())
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) async fn restart(&mut self) {
        self.process = launch(self.program, &self.folder).await;
    }

    pub(crate) async fn restart_with_room(&mut self, size: &str) {
        self.process.kill().await;
        let file = self.folder().join("nats.conf");
        let store = store_settings(self.folder(), &format!("max_file_store: {size}"));
        // The last of two equal keys counts.
        std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + "\n" + &store).unwrap();
        self.restart().await;
    }

    pub(crate) async fn client(&self) -> Client {
        async_nats::connect(&self.url).await.unwrap()
    }

    pub(crate) async fn worker(&self, subject: &str) -> Worker {
        let client = self.client().await;
        let offers = client.queue_subscribe(subject.to_owned(), "sluice".into()).await.unwrap();
        // The server's "no responders" proves that it has the subscription.
        client.request("nobody", "".into()).await.unwrap_err();
        Worker { client, offers }
    }
}

/// For the tests that are not about a version. `SLUICE_TEST_NATS` is `oldest` or `newest`, if it is set.
pub(crate) fn chosen_version() -> &'static str {
    match std::env::var("SLUICE_TEST_NATS").as_deref() {
        Err(_) => DEFAULT,
        Ok("oldest") => OLDEST,
        Ok("newest") => NEWEST,
        Ok(other) => panic!("no NATS is called {other}"),
    }
}

fn store_settings(folder: &Path, more: &str) -> String {
    format!("jetstream {{ store_dir: {:?}, sync_interval: always, {more} }}", folder.join("store"))
}

async fn launch(program: &str, folder: &TempDir) -> Process {
    let process = Process::start(Command::new(tool(program)).arg("-c").arg(folder.path().join("nats.conf")));
    process.line_with("Server is ready").await;
    process
}

pub(crate) struct Worker {
    client: Client,
    offers: Subscriber,
}

pub(crate) struct Offer {
    pub(crate) job: Value,
    pub(crate) subject: Subject,
    pub(crate) reply_to: Subject,
    pub(crate) traceparent: Option<String>,
    client: Client,
}

impl Worker {
    /// For a subscription that only watches.
    pub(crate) async fn until(&mut self, payload: &str) {
        while within(payload, self.offers.next()).await.unwrap().payload != payload {}
    }

    pub(crate) async fn next(&mut self) -> Offer {
        let message = within("a job", self.offers.next()).await.unwrap();
        let traceparent =
            message.headers.as_ref().and_then(|headers| headers.get("traceparent")).map(ToString::to_string);
        let job = serde_json::from_slice(&message.payload).unwrap();
        Offer {
            job,
            subject: message.subject,
            reply_to: message.reply.unwrap(),
            traceparent,
            client: self.client.clone(),
        }
    }
}

impl Offer {
    /// Sends the reply as a request, and says whether the sidecar wanted it.
    pub(crate) async fn reply(&self, reply: Value) -> bool {
        let answer = self.client.request(self.reply_to.clone(), reply.to_string().into()).await;
        answer.is_ok_and(|answer| answer.payload == r#"{"ok":true}"#)
    }

    pub(crate) async fn tell(&self, reply: Value) {
        self.client.publish(self.reply_to.clone(), reply.to_string().into()).await.unwrap();
    }

    pub(crate) async fn working(&self) -> bool {
        self.reply(json!({"status": "working"})).await
    }

    pub(crate) async fn answer(&self, text: &str) -> bool {
        let answer = json!({"role": "assistant", "content": {"type": "text", "text": text}, "model": "test"});
        self.reply(json!({"answer": answer, "usage": {"inputTokens": 3, "outputTokens": 2}})).await
    }
}
