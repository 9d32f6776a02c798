//! Brings a fault about, holds it for its length, and heals it.

use std::time::Instant;

use futures::future::join_all;
use nix::sys::signal::Signal;

use super::fleet::{self, EMBEDDED};
use super::journal::{End, Ending, Outage, Request};
use super::part::{Part, export_log};
use super::plan::{Fault, Kind, Victim};
use super::provider::Mood;
use super::run::Run;
use super::server::Server;
use crate::harness::nats::Nats;

/// A process that a fault can hit.
trait Mortal {
    fn signal(&self, signal: Signal);
    async fn kill(&mut self);
    async fn restart(&mut self);
}

impl Run {
    pub(super) async fn suffer(&self, fault: Fault) {
        self.journal.ticks(fault.delay).await;
        match fault.kind {
            Kind::Kill(victim) | Kind::Freeze(victim) => self.hit(victim, fault).await,
            Kind::RestartServer => self.restart_server(fault).await,
            Kind::RestartSidecar => {
                let mut sidecar = self.fleet.sidecars[fault.replica].lock().await;
                self.during_outage(End::Sidecar(fault.replica), self.strike(vec![&mut *sidecar], fault))
                    .await;
            }
            Kind::ProviderStalls => self.upset_provider(Mood::Stalling, fault).await,
            Kind::ProviderResets => self.upset_provider(Mood::Resetting, fault).await,
            Kind::ProviderLimits => self.upset_provider(Mood::Limiting, fault).await,
            Kind::StateDirFills | Kind::StateDirIsReadOnly => self.block_writes(fault).await,
        }
    }

    async fn hit(&self, victim: Victim, fault: Fault) {
        let mut parts = match victim {
            Victim::Workers => self.fleet.workers.lock().await,
            Victim::Approvers => self.fleet.approvers.lock().await,
            Victim::Consoles => self.fleet.consoles.lock().await,
            Victim::KeeperInCharge | Victim::BothKeepers => self.fleet.keepers.lock().await,
            Victim::NatsLeader | Victim::AllNats => {
                let mut nodes = self.fleet.nodes.lock().await;
                let only =
                    if victim == Victim::NatsLeader { Some(fleet::leader(&nodes).await) } else { None };
                self.strike(chosen(&mut nodes, only), fault).await;
                return Nats::await_leaders(&mut nodes).await;
            }
        };
        let only = match victim {
            Victim::KeeperInCharge => Some(fleet::keeper_in_charge(&parts)),
            Victim::BothKeepers => None,
            _ => (!fault.hits_both).then_some(fault.replica),
        };
        self.strike(chosen(&mut parts, only), fault).await;
    }

    async fn strike(&self, mut victims: Vec<&mut impl Mortal>, fault: Fault) {
        if let Kind::Freeze(_) = fault.kind {
            victims.iter().for_each(|victim| victim.signal(Signal::SIGSTOP));
            self.journal.ticks(fault.length).await;
            victims.iter().for_each(|victim| victim.signal(Signal::SIGCONT));
        } else {
            join_all(victims.iter_mut().map(|victim| victim.kill())).await;
            self.journal.ticks(fault.length).await;
            join_all(victims.iter_mut().map(|victim| victim.restart())).await;
        }
    }

    async fn restart_server(&self, fault: Fault) {
        let mut port = self.server.lock().await;
        let restart = async {
            port.crash().await;
            // Kept short, since no other fault has any traffic to hit meanwhile.
            self.journal.ticks(fault.length / 10).await;
            port.serve(Server::new(&self.journal));
        };
        self.during_outage(End::Server, restart).await;
    }

    async fn upset_provider(&self, mood: Mood, fault: Fault) {
        let _turn = self.provider_port.lock().await;
        self.provider.mood.send_replace(mood);
        let felt =
            self.journal.next_request("a call to the provider", |request| !request.model_calls.is_empty());
        tokio::join!(felt, self.journal.ticks(fault.length));
        self.provider.mood.send_replace(Mood::Well);
    }

    async fn block_writes(&self, fault: Fault) {
        let mut sidecar = self.fleet.sidecars[EMBEDDED].lock().await;
        if fault.kind == Kind::StateDirFills {
            // SQLite reuses its write-ahead log from the start, so some write is cut off half way.
            let log_size = sidecar.database().with_extension("db-wal").metadata().unwrap().len();
            sidecar.set_file_limit(Some(log_size / 8 + 1)).await;
        } else {
            let restart = async {
                sidecar.kill().await;
                sidecar.restart_with_file_limit(Some(0)).await;
            };
            self.during_outage(End::Sidecar(EMBEDDED), restart).await;
        }
        let unavailable = Ending::Refused("unavailable".into());
        let is_refused =
            |request: &Request| request.route.sidecar == EMBEDDED && request.ending() == Some(&unavailable);
        tokio::join!(
            self.journal.next_request("a write to fail", is_refused),
            self.journal.ticks(fault.length)
        );
        sidecar.set_file_limit(None).await;
    }

    async fn during_outage(&self, of: End, outage: impl Future<Output = ()>) {
        let began = Instant::now();
        outage.await;
        self.journal.seen().outages.push(Outage { of, during: began..Instant::now() });
    }
}

fn chosen<T>(all: &mut [T], only: Option<usize>) -> Vec<&mut T> {
    match only {
        Some(index) => vec![&mut all[index]],
        None => all.iter_mut().collect(),
    }
}

impl Mortal for Part {
    fn signal(&self, signal: Signal) {
        self.process().signal(signal);
    }

    async fn kill(&mut self) {
        Part::kill(self).await;
    }

    async fn restart(&mut self) {
        Part::restart(self).await;
    }
}

impl Mortal for Nats {
    fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    async fn kill(&mut self) {
        self.process.kill().await;
        export_log(&format!("{}.log", self.name), &self.process.output());
    }

    async fn restart(&mut self) {
        Nats::restart(self).await;
    }
}
