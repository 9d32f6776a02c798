//! One server does its worst, and hurts neither the sidecar, nor the store, nor the server beside it.

mod connections;
mod floods;
mod memory;
mod shapes;

use super::asker::{Asker, asking};
use super::site::session;
use crate::harness::agent::Agent;
use crate::harness::hostile::Hostile;
use crate::harness::messages::done;
use crate::harness::resources::peak_mib;
use crate::harness::sluice::{Config, Sluice, under_limit};
use crate::harness::stage::{ECHO, Transport};
use crate::harness::within;

/// A quarter of the default, so that it is soon reached.
const MEMORY_MIB: usize = 128;
const MIB: usize = 1 << 20;
const DESCRIPTORS: usize = 4096;
const TOKEN: &str = "a-token-of-some-length";

/// A sidecar with the servers `hostile` and `calm`.
struct Neighbours {
    config: Config,
    sidecar: Sluice,
    calm: Asker,
    calm_agent: Agent,
}

impl Neighbours {
    /// `keys` are those of `hostile`.
    async fn start(keys: &str, models: &str) -> Self {
        let calm = Asker::start(Transport::Http).await;
        let config = Config::new(&format!(
            "stateDir: state\nservers:\n  hostile: {{{keys}}}\n  calm: {{{}, sampling: auto, models: [echo]}}\n{models}",
            calm.keys
        ));
        let mut command = under_limit(&config.command(&["proxy"]), &format!("--nofile={DESCRIPTORS}"));
        let sidecar =
            Sluice::start(command.env("SLUICE_CONTAINER_MEMORY", (2 * MEMORY_MIB * MIB).to_string())).await;
        Self { calm_agent: session(&sidecar, "calm").await, config, sidecar, calm }
    }

    async fn with_remote(rules: &str) -> (Self, Hostile) {
        let hostile = Hostile::start().await;
        (Self::start(&format!("url: '{}', {rules}", hostile.url), ECHO).await, hostile)
    }

    async fn with_child(script: &str) -> Self {
        Self::start(&format!("command: bash, args: [-c, {script:?}]"), ECHO).await
    }

    async fn hostile_agent(&self) -> Agent {
        session(&self.sidecar, "hostile").await
    }

    async fn used_mib(&self) -> f64 {
        self.sidecar.metric("sluice_memory_used_bytes", &["server=\"hostile\""]).await / MIB as f64
    }

    /// Call it while the abuse lasts. A relay that stalled for a second each time would not finish.
    async fn assert_unharmed(&mut self) {
        within("the other server's calls", async {
            for _ in 0..30 {
                self.calm_agent.send(asking(1, "x", 1000)).await;
                self.calm.expect(1, "answered").await;
                assert_eq!(self.calm_agent.receive().await["result"], done());
                assert_eq!(self.sidecar.admin("/healthz").await.status(), 200);
            }
        })
        .await;
        let peak = peak_mib(&self.sidecar);
        println!("peak memory: {peak:.0} MiB");
        assert!(peak < (MEMORY_MIB + 64) as f64, "{peak} MiB");
    }
}
