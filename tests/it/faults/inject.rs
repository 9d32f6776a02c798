//! Brings a fault about, holds it for its length, and heals it.

use std::time::Instant;

use futures::future::join_all;
use nix::sys::signal::Signal;

use super::fleet::{self, EMBEDDED};
use super::journal::{End, Ending, Outage, Request};
use super::part::{Part, export_log};
use super::plan::{Fault, Kind, Target};
use super::provider::Behavior;
use super::run::Run;
use super::server::Server;
use crate::harness::nats::Nats;

/// A process that a fault can hit.
trait Killable {
    fn signal(&self, signal: Signal);
    async fn kill(&mut self);
    async fn restart(&mut self);
}

impl Run {
    pub(super) async fn suffer(&self, fault: Fault) {
        self.journal.ticks(fault.delay).await;
        match fault.kind {
            Kind::Kill(target) | Kind::Freeze(target) | Kind::Silence(target) | Kind::StepClock(target) => {
                self.hit(target, fault).await
            }
            Kind::SilenceSidecar => {
                self.disturb(&[&mut *self.fleet.sidecars[fault.replica].lock().await], fault).await
            }
            Kind::StepSidecarClocks => {
                let mut sidecar = self.fleet.sidecars[fault.replica].lock().await;
                self.disturb(&[&mut sidecar, &mut *self.fleet.sidecars[EMBEDDED].lock().await], fault).await
            }
            Kind::Partition => self.partition(fault).await,
            Kind::RestartServer => self.restart_server(fault).await,
            Kind::RestartSidecar => {
                let mut sidecar = self.fleet.sidecars[fault.replica].lock().await;
                self.during_outage(End::Sidecar(fault.replica), self.interrupt(vec![&mut *sidecar], fault))
                    .await;
            }
            Kind::ProviderStalls => self.break_provider(Behavior::Stalling, fault).await,
            Kind::ProviderResets => self.break_provider(Behavior::Resetting, fault).await,
            Kind::ProviderLimits => self.break_provider(Behavior::Limiting, fault).await,
            Kind::StateDirFills | Kind::StateDirIsReadOnly => self.block_writes(fault).await,
        }
    }

    async fn hit(&self, target: Target, fault: Fault) {
        let mut parts = match target {
            Target::Workers => self.fleet.workers.lock().await,
            Target::Approvers => self.fleet.approvers.lock().await,
            Target::Consoles => self.fleet.consoles.lock().await,
            Target::LeadingKeeper | Target::BothKeepers => self.fleet.keepers.lock().await,
            Target::NatsLeader | Target::AllNats => {
                let mut nodes = self.fleet.nodes.lock().await;
                let only =
                    if target == Target::NatsLeader { Some(fleet::leader(&nodes).await) } else { None };
                self.interrupt(chosen(&mut nodes, only), fault).await;
                return Nats::await_leaders(&mut nodes).await;
            }
        };
        let only = match target {
            Target::LeadingKeeper => Some(fleet::leading_keeper(&parts)),
            Target::BothKeepers => None,
            _ => (!fault.hits_both).then_some(fault.replica),
        };
        match fault.kind {
            Kind::Kill(_) | Kind::Freeze(_) => self.interrupt(chosen(&mut parts, only), fault).await,
            _ => self.disturb(&chosen(&mut parts, only), fault).await,
        }
    }

    /// The processes go on running.
    async fn disturb(&self, parts: &[&mut Part], fault: Fault) {
        let set = |is_on: bool| {
            for part in parts {
                match fault.kind {
                    Kind::Silence(_) | Kind::SilenceSidecar => part.set_silent(is_on),
                    _ => drop(part.config.set_clock(fault.seconds * i64::from(is_on))),
                }
            }
        };
        set(true);
        self.journal.ticks(fault.length).await;
        set(false);
    }

    async fn partition(&self, fault: Fault) {
        let mut nodes = self.fleet.nodes.lock().await;
        let leader = fleet::leader(&nodes).await;
        Nats::set_partitioned(&nodes, leader, true);
        self.journal.ticks(fault.length).await;
        Nats::set_partitioned(&nodes, leader, false);
        Nats::await_leaders(&mut nodes).await;
    }

    async fn interrupt(&self, mut targets: Vec<&mut impl Killable>, fault: Fault) {
        if let Kind::Freeze(_) = fault.kind {
            targets.iter().for_each(|target| target.signal(Signal::SIGSTOP));
            self.journal.ticks(fault.length).await;
            targets.iter().for_each(|target| target.signal(Signal::SIGCONT));
        } else {
            join_all(targets.iter_mut().map(|target| target.kill())).await;
            self.journal.ticks(fault.length).await;
            join_all(targets.iter_mut().map(|target| target.restart())).await;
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

    async fn break_provider(&self, behavior: Behavior, fault: Fault) {
        let _turn = self.provider_port.lock().await;
        self.provider.behavior.send_replace(behavior);
        let felt =
            self.journal.next_request("a call to the provider", |request| !request.model_calls.is_empty());
        tokio::join!(felt, self.journal.ticks(fault.length));
        self.provider.behavior.send_replace(Behavior::Normal);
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

impl Killable for Part {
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

impl Killable for Nats {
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
