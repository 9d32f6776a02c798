//! The real processes: three NATS nodes, two of each role, two sidecars, and a third with all embedded.

use std::time::Duration;

use futures::future::join_all;
use tokio::sync::Mutex;

use super::hostile::SERVER as HOSTILE;
use super::journal::{FORBIDDEN, Rules, UNSCREENED};
use super::part::{Part, export_log};
use super::rogue::{MAX_TOKENS as ROGUE_TOKENS, NAME as ROGUE};
use crate::harness::eventually;
use crate::harness::nats::Nats;

/// Long enough for a job to be offered again after its worker's 6 s of silence.
pub(super) const TIMEOUT: Duration = Duration::from_secs(8);
/// Tokens, which is about ten calls.
pub(super) const CAP: u64 = 11_000;
pub(super) const MEMORY_MIB: usize = 128;
/// The last of the sidecars.
pub(super) const EMBEDDED: usize = 2;

/// A fault holds the lock of what it hits, so two on the same parts take turns.
pub(super) struct Fleet {
    pub(super) nodes: Mutex<Vec<Nats>>,
    pub(super) keepers: Mutex<Vec<Part>>,
    pub(super) workers: Mutex<Vec<Part>>,
    pub(super) approvers: Mutex<Vec<Part>>,
    pub(super) consoles: Mutex<Vec<Part>>,
    pub(super) sidecars: [Mutex<Part>; 3],
}

impl Fleet {
    pub(super) async fn start(
        nats: &'static str,
        [server, hostile]: [&str; 2],
        provider: &str,
        waves: usize,
    ) -> Self {
        let (nodes, file) = (Nats::cluster_of(nats, true).await, file([server, hostile], provider, waves));
        let pair = async |name: &str, args| {
            join_all((0..2).map(|replica| Part::start(format!("{name}-{replica}"), args, &file, &nodes)))
                .await
        };
        let (keepers, workers, approvers, consoles, sidecars, embedded) = tokio::join!(
            pair("keeper", &["serve", "keeper"]),
            pair("worker", &["serve", "model"]),
            pair("screen", &["serve", "screen"]),
            pair("console", &["serve", "console"]),
            pair("sidecar", &["proxy"]),
            Part::start("embedded".into(), &["proxy"], &file, &[]),
        );
        let sidecars: Vec<_> = sidecars.into_iter().chain([embedded]).map(Mutex::new).collect();
        Self {
            nodes: nodes.into(),
            keepers: keepers.into(),
            workers: workers.into(),
            approvers: approvers.into(),
            consoles: consoles.into(),
            sidecars: sidecars.try_into().ok().unwrap(),
        }
    }

    pub(super) fn parts(&mut self) -> impl Iterator<Item = &mut Part> {
        let roles = [&mut self.keepers, &mut self.workers, &mut self.approvers, &mut self.consoles];
        roles.into_iter().flat_map(Mutex::get_mut).chain(self.sidecars.iter_mut().map(Mutex::get_mut))
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        for node in self.nodes.get_mut() {
            export_log(&format!("{}.log", node.name), &node.process.output());
        }
    }
}

fn file([server, hostile]: [&str; 2], provider: &str, waves: usize) -> String {
    let capped = || (0..waves).map(|wave| Rules::Capped(wave).server());
    let capped_servers: String = capped().map(|name| format!("  {name}: {{url: '{server}'}}\n")).collect();
    let caps: String = capped()
        .map(|name| {
            format!("  - {{name: {name}, match: {{server: {name}}}, window: month, tokens: {CAP}}}\n")
        })
        .collect();
    format!(
        "defaults: {{sampling: auto, timeout: {TIMEOUT:?}}}
limits: {{memory: {MEMORY_MIB}MiB}}
models:
  small: {{provider: openai, model: small-1, baseUrl: '{provider}/v1', concurrency: 256}}
screen:
  rules:
    forbidden: {{pattern: {FORBIDDEN}, action: deny}}
    unscreened: {{pattern: {UNSCREENED}, action: redact}}
servers:
  {HOSTILE}: {{url: '{hostile}', sampling: off}}
  {ROGUE}: {{url: '{server}', maxTokens: {ROGUE_TOKENS}}}
  auto: {{url: '{server}'}}
  screened: {{url: '{server}', sampling: approve, approvers: [screen], reviewers: [screen]}}
  reviewed: {{url: '{server}', sampling: approve, approvers: [screen, console]}}
{capped_servers}
budgets:
  - {{name: all, window: month, tokens: 1000000000000}}
{caps}"
    )
}

/// The node that leads the keeper's log.
pub(super) async fn leader(nodes: &[Nats]) -> usize {
    let mut leader = None;
    eventually("the log to have a leader", async || {
        let info = nodes[0].ask_jetstream("STREAM.INFO.SLUICE_LOG").await.unwrap_or_default();
        leader = nodes.iter().position(|node| info["cluster"]["leader"] == node.name);
        leader.is_some()
    })
    .await;
    leader.unwrap()
}

/// While NATS is down both believe that they are, and then either will do.
pub(super) fn leading_keeper(keepers: &[Part]) -> usize {
    keepers.iter().position(|keeper| keeper.sluice().is_leading_keeper()).unwrap_or_default()
}
