//! The route of each server, as the settings now have them.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bridge::Bridge;
use super::doors::direct::DirectCaller;
use super::driver::{Route, Setup};
use super::state::Front;
use crate::config::{Config, ListenToken};
use crate::domain::Name;
use crate::gate::Gate;
use crate::limits::{Accounts, Capacity};
use crate::net::descriptors;
use crate::transport::Secrets;

pub struct Relay {
    pub(super) gate: Arc<Gate>,
    front: Front,
    /// Where children find the direct door.
    door: Option<SocketAddr>,
    pub(super) routes: RwLock<HashMap<Name, Arc<Bridge>>>,
    /// Of servers that a reload has removed, until their open calls have ended.
    retired: Mutex<Vec<Arc<Bridge>>>,
    pub(super) listen_token: RwLock<Option<ListenToken>>,
    secrets: Mutex<Secrets>,
    descriptors: Capacity,
    tasks: TaskTracker,
    /// Ends the intake of every route, even of one that a reload adds afterwards.
    closing: CancellationToken,
}

impl Relay {
    /// Starts no process and opens no connection until the agent asks for something. Refuses new
    /// requests from the moment that `stop` is cancelled, so that it never disagrees with readiness.
    pub fn new(
        gate: Arc<Gate>,
        servers: &[Name],
        front: Front,
        door: Option<SocketAddr>,
        stop: &CancellationToken,
    ) -> anyhow::Result<Self> {
        let relay = Self {
            gate,
            front,
            door,
            routes: RwLock::default(),
            retired: Mutex::default(),
            listen_token: RwLock::default(),
            secrets: Mutex::default(),
            descriptors: Capacity::new(descriptors::for_servers()),
            tasks: TaskTracker::new(),
            closing: stop.child_token(),
        };
        relay.reload(&relay.gate.config.now(), servers)?;
        Ok(relay)
    }

    /// Serves `servers` as `config` has them, or changes nothing. Open calls and sessions go on.
    pub fn reload(&self, config: &Config, servers: &[Name]) -> anyhow::Result<()> {
        let (old, mut new, mut updates) = (self.routes.read().clone(), HashMap::new(), Vec::new());
        let (mut tokens, mut secrets) = (HashSet::new(), self.secrets.lock());
        let listen_token = config.listen_token.as_ref().filter(|_| self.front == Front::Http);
        let listen_token = listen_token.map(ListenToken::resolve).transpose().context("listenToken")?;
        secrets.variables.extend(config.secret_variables());
        secrets.values.extend(listen_token.as_ref().map(|token| token.expose().into()));
        for server in servers.iter().filter_map(|name| config.servers.get(name)) {
            let accounts = old
                .get(&server.name)
                .map_or_else(|| self.open_accounts(), |bridge| bridge.route.accounts.clone());
            let setup = Setup::new(server, config, &secrets, &accounts, self.door)
                .with_context(|| format!("servers.{}", server.name))?;
            ensure!(
                setup.direct_token.iter().all(|token| tokens.insert(token.clone())),
                "servers.{}: another server has the same `direct` token",
                server.name
            );
            let bridge =
                match old.get(&server.name).filter(|bridge| bridge.route.is_child == setup.is_child()) {
                    Some(bridge) => {
                        updates.push((&bridge.route, setup));
                        bridge.clone()
                    }
                    None => {
                        ensure!(
                            self.front == Front::Http || old.is_empty(),
                            "with --stdio, a change of server or of its transport needs a restart"
                        );
                        let (tasks, closing) = (self.tasks.clone(), self.closing.child_token());
                        let route =
                            Route::new(self.gate.clone(), setup, accounts, self.front, tasks, closing);
                        Arc::new(Bridge::new(route.into()))
                    }
                };
            new.insert(server.name.clone(), bridge);
        }
        updates.into_iter().for_each(|(route, setup)| route.update(setup));
        let is_removed = |bridge: &&Arc<Bridge>| {
            !new.get(&bridge.route.name).is_some_and(|kept| Arc::ptr_eq(kept, bridge))
        };
        self.retired
            .lock()
            .extend(old.values().filter(is_removed).inspect(|bridge| bridge.route.stop_intake()).cloned());
        (*self.routes.write(), *self.listen_token.write()) = (new, listen_token);
        Ok(())
    }

    fn open_accounts(&self) -> Accounts {
        Accounts { memory: self.gate.memory.open_account(), descriptors: self.descriptors.open_account() }
    }

    /// The server that has this token for the direct door.
    pub fn direct_caller(&self, token: &str) -> Option<DirectCaller> {
        self.all_routes().into_iter().find_map(|bridge| DirectCaller::with_token(bridge.route.clone(), token))
    }

    fn all_routes(&self) -> Vec<Arc<Bridge>> {
        self.routes.read().values().chain(self.retired.lock().iter()).cloned().collect()
    }

    /// Sends keep-alives, and expires what the agent has left behind. It never returns.
    pub async fn run_timers(&self) {
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            for bridge in self.all_routes() {
                let (route, now) = (&bridge.route, Instant::now());
                route.state().tick(now);
                bridge.tick(now);
                route.traffic.show_memory(route.accounts.memory.used());
            }
            let idle: Vec<_> = self.retired.lock().extract_if(.., |bridge| !bridge.is_busy()).collect();
            idle.iter().for_each(|bridge| bridge.close());
        }
    }

    /// Refuses new requests, and returns when those that are open have ended.
    pub async fn drain(&self) {
        self.closing.cancel();
        while self.all_routes().iter().any(|bridge| bridge.is_busy()) {
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Ends every session, and waits until requests are recorded and children are gone.
    pub async fn close(&self) {
        self.all_routes().iter().for_each(|bridge| bridge.close());
        self.tasks.close();
        self.tasks.wait().await;
    }
}
