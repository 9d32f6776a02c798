//! One run, from the first process to what is stored.

use std::sync::Arc;
use std::time::Instant;

use futures::future::join_all;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::agents::Agents;
use super::fleet::{EMBEDDED, Fleet, MEMORY_MIB};
use super::journal::{Journal, Request, Rules, Seen};
use super::plan::Plan;
use super::port::Port;
use super::provider::Provider;
use super::server::Server;
use super::stored::Stored;
use super::{hostile, people, rogue};
use crate::harness::eventually;
use crate::harness::hostile::Hostile;
use crate::harness::resources::peak_mib;

/// Of the load, by sidecar.
const SHARES: [f64; 3] = [0.35, 0.35, 0.3];

pub(super) struct Run {
    pub(super) plan: Plan,
    pub(super) journal: Arc<Journal>,
    pub(super) fleet: Fleet,
    pub(super) server: Mutex<Port>,
    pub(super) provider: Arc<Provider>,
    pub(super) provider_port: Mutex<Port>,
    agents: Arc<Agents>,
    people: JoinSet<()>,
    abuse: JoinSet<()>,
}

impl Run {
    /// Returns once the load is flowing.
    pub(super) async fn start(nats: &'static str, plan: Plan) -> Self {
        let journal = Arc::new(Journal::default());
        let (server, provider) = (Port::serving(Server::new(&journal)), Provider::new(&journal));
        let provider_port = Port::serving(provider.clone());
        let hostile = Hostile::start().await;
        let mut fleet =
            Fleet::start(nats, [&server.url, &hostile.url], &provider_port.url, plan.wave_count()).await;

        let sidecars: Vec<_> = fleet.sidecars.iter_mut().map(|sidecar| &*sidecar.get_mut()).collect();
        let consoles = fleet.consoles.get_mut().iter().chain([sidecars[EMBEDDED]]).enumerate();
        let people = consoles
            .map(|(seat, console)| people::attend(journal.clone(), console.console_url.clone(), seat))
            .collect();
        let mut abuse: JoinSet<_> =
            sidecars.iter().map(|sidecar| hostile::keep_calling(sidecar.mcp_url.clone())).collect();
        abuse.spawn(rogue::keep_trying(fleet.nodes.get_mut().iter().map(|node| node.url.clone()).collect()));
        let rates = SHARES.map(|share| share * plan.requests_a_second());
        let load: Vec<_> = sidecars.iter().map(|sidecar| sidecar.mcp_url.clone()).zip(rates).collect();
        let agents = Agents::start(&journal, &load, plan.seed);

        let (server, provider_port) = (server.into(), provider_port.into());
        let run = Self { plan, journal, fleet, server, provider, provider_port, agents, people, abuse };
        run.recovered().await;
        run
    }

    pub(super) async fn suffer_all(&self) {
        let began = Instant::now();
        for (number, wave) in (1..).zip(&self.plan.waves) {
            let kinds: Vec<_> = wave.iter().map(|fault| (fault.kind, fault.length)).collect();
            eprintln!("{:>4.0?} {:>6} requests, wave {number}: {kinds:?}", began.elapsed(), self.sent());
            self.journal.seen().waves.push(Instant::now());
            join_all(wave.iter().map(|fault| self.suffer(*fault))).await;
            self.recovered().await;
            while self.sent() < self.plan.requests * number / self.plan.waves.len() {
                self.journal.next_request("the load to go on", |_| true).await;
            }
        }
    }

    /// Waits until each sidecar has answered a new request that needs every role.
    pub(super) async fn recovered(&self) {
        let answers_again = async |sidecar| {
            let is_proof = |request: &Request| {
                request.route.sidecar == sidecar
                    && request.route.rules == Rules::Reviewed
                    && request.was_answered()
            };
            self.journal.next_request(&format!("sidecar {sidecar} to answer"), is_proof).await
        };
        join_all((0..SHARES.len()).map(answers_again)).await;
    }

    pub(super) async fn finish(&mut self) -> (Seen, Stored) {
        self.come_to_rest().await;
        let stored = Stored::after_a_crash(&mut self.fleet).await;
        (std::mem::take(&mut *self.journal.seen()), stored)
    }

    /// Ends the load, and waits until all that it left open is stored.
    pub(super) async fn come_to_rest(&mut self) {
        self.agents.stop().await;
        tokio::join!(self.people.shutdown(), self.abuse.shutdown());
        for sidecar in self.fleet.sidecars.iter_mut().map(Mutex::get_mut) {
            let is_at_rest = async || {
                sidecar.sluice().metric("sluice_audit_backlog", &[]).await == 0.0
                    && sidecar.config.json(&["status"]).await[0]["inFlight"] == 0
            };
            eventually("every request to be closed", is_at_rest).await;
            assert!(peak_mib(sidecar.sluice()) < (MEMORY_MIB + 64) as f64);
        }
    }

    fn sent(&self) -> usize {
        self.journal.seen().requests.len()
    }
}
