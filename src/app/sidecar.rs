//! Connects the gate to its workers and its keeper: over NATS, or directly in the same process.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use tokio::sync::watch;

use super::models::{Models, in_process};
use super::{console, embedded_keeper, screen};
use crate::broker;
use crate::config::{CONSOLE_APPROVER, Config, Live, SCREEN_APPROVER};
use crate::console::Console;
use crate::domain::Name;
use crate::gate::{ControlsView, Gate, MergedRefusals, Spool, Waiting};
use crate::keeper::KeeperSettings;
use crate::limits::Capacity;
use crate::protocol::subjects::{ClientRole, JobKind};
use crate::protocol::{Decision, Workers};
use crate::telemetry::{Metrics, spans};

/// Over NATS a change is broadcast, and this only covers one that was missed.
const CONTROLS_OVER_NATS: Duration = Duration::from_secs(5);
/// Processes that share a SQLite file have no other way to hear of a stop.
const CONTROLS_EMBEDDED: Duration = Duration::from_millis(400);

pub(super) struct Sidecar {
    pub(super) gate: Arc<Gate>,
    embedded: Option<Embedded>,
}

/// The settings of the services that run inside the proxy.
struct Embedded {
    models: watch::Sender<Models>,
    keeper_settings: watch::Sender<Arc<KeeperSettings>>,
    approvers: watch::Sender<HashMap<&'static str, Workers<Decision>>>,
    console: OnceLock<Arc<Console>>,
}

impl Sidecar {
    pub(super) async fn start(live: &Live, metrics: &Metrics) -> anyhow::Result<Self> {
        let sidecar = Self::without_console(live, metrics).await?;
        if let Some(embedded) = &sidecar.embedded
            && let Some(console) = Console::new(live, sidecar.gate.keeper.clone())?
        {
            let approver =
                console::embed(&console, &live.now(), metrics, sidecar.gate.memory.open_account())?;
            embedded.approvers.send_modify(|all| drop(all.insert(CONSOLE_APPROVER, approver)));
            let _ = embedded.console.set(console);
        }
        Ok(sidecar)
    }

    pub(super) async fn without_console(live: &Live, metrics: &Metrics) -> anyhow::Result<Self> {
        let config = live.now();
        let namespace = config.namespace.resolve_name().context("namespace")?;
        let agent = config.agent.resolve_name().context("agent")?;
        let mut embedded = None;
        let (approvers, models, keeper, changes, period) = match &config.nats {
            Some(nats) => {
                let client = broker::connect(
                    nats,
                    &ClientRole::Sidecar(namespace.clone(), agent.clone()),
                    Some(metrics.broker_connected()?),
                )
                .await?;
                let (approvers, models) = (
                    broker::approvers(client.clone()).await?,
                    broker::workers(client.clone(), JobKind::Model),
                );
                (
                    approvers,
                    models,
                    broker::keeper(client.clone()),
                    broker::control_changes(&client).await?,
                    CONTROLS_OVER_NATS,
                )
            }
            None => {
                let (models, keeper_settings) = Embedded::settings(&Models::default(), &config, metrics)?;
                let services = embedded.insert(Embedded {
                    models: watch::Sender::new(models),
                    keeper_settings: watch::Sender::new(keeper_settings),
                    approvers: watch::Sender::new(
                        [(SCREEN_APPROVER, screen::service(live.clone(), metrics))].into(),
                    ),
                    console: OnceLock::new(),
                });
                let models = in_process(services.models.subscribe(), |models, name| {
                    Some(models.0.get(name)?.1.clone())
                });
                let approvers =
                    in_process(services.approvers.subscribe(), |all, name| all.get(&**name).cloned());
                (
                    approvers,
                    models,
                    embedded_keeper::start(services.keeper_settings.subscribe(), true, metrics)?,
                    stream::pending().boxed(),
                    CONTROLS_EMBEDDED,
                )
            }
        };
        metrics.name_agent(&namespace, &agent)?;
        let keeper = metrics.reach(keeper)?;
        let gate = Gate {
            controls: ControlsView::follow(keeper.clone(), namespace.clone(), agent.clone(), changes, period),
            spool: Spool::start(keeper.clone(), namespace.clone(), agent.clone(), metrics.clone()),
            config: live.clone(),
            metrics: metrics.clone(),
            waiting: Waiting::default(),
            memory: Capacity::new(config.limits.memory.0),
            merged: MergedRefusals::default(),
            namespace,
            agent,
            approvers: spans::offers(approvers),
            models: spans::offers(models),
            keeper,
        };
        Ok(Self { gate: gate.into(), embedded })
    }

    /// Returns the step that puts the new settings in force, which cannot fail.
    pub(super) fn prepare(&self, config: &Arc<Config>) -> anyhow::Result<impl FnOnce()> {
        let prepared = self.embedded.as_ref().map(|embedded| {
            anyhow::Ok((embedded, Embedded::settings(&embedded.models.borrow(), config, &self.gate.metrics)?))
        });
        let prepared = prepared.transpose()?;
        let console = self.embedded.as_ref().and_then(|embedded| embedded.console.get());
        let console = console.map(|console| console.prepare(config)).transpose()?;
        Ok(move || {
            console.into_iter().for_each(|apply| apply());
            if let Some((embedded, (models, keeper_settings))) = prepared {
                embedded.models.send_replace(models);
                embedded.keeper_settings.send_replace(keeper_settings);
            }
        })
    }
}

impl Embedded {
    fn settings(
        old: &Models,
        config: &Arc<Config>,
        metrics: &Metrics,
    ) -> anyhow::Result<(Models, Arc<KeeperSettings>)> {
        let in_use = |name: &Name| config.servers.values().any(|server| server.rules.uses(name));
        Ok((old.updated(config, metrics, in_use)?, KeeperSettings::new(config.clone())?.into()))
    }
}
