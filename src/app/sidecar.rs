//! Connects the gate to its pipeline and its keeper: over NATS, or directly in the same process.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use tokio::sync::watch;

use super::hooks::Hooks;
use super::models::{Models, in_process};
use super::{console, embedded_keeper, screen};
use crate::broker::{self, RemotePipeline};
use crate::config::{CONSOLE_APPROVER, Config, Live, SCREEN_APPROVER};
use crate::console::Console;
use crate::domain::{Name, Scope};
use crate::gate::{BudgetQueues, ControlsView, Gate, LocalPipeline, MergedRefusals, Spool, Waiting};
use crate::keeper::KeeperSettings;
use crate::limits::Capacity;
use crate::protocol::subjects::ClientRole;
use crate::protocol::{ControlsQuery, Decision, Keeper, Pipeline, Workers};
use crate::telemetry::{Metrics, spans};

/// Over NATS a change is broadcast, and this only covers one that was missed.
pub(super) const CONTROLS_OVER_NATS: Duration = Duration::from_secs(5);
/// Processes that share a SQLite file have no other way to hear of a stop.
const CONTROLS_EMBEDDED: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Serving,
    /// A file that is only being tried must neither trim the store nor leave a mark in it.
    Checking,
}

pub(super) struct Sidecar {
    pub(super) gate: Arc<Gate>,
    embedded: Option<Embedded>,
}

/// The settings of the services that run inside the proxy.
struct Embedded {
    keeper: Keeper,
    models: watch::Sender<Models>,
    keeper_settings: watch::Sender<Arc<KeeperSettings>>,
    approvers: watch::Sender<HashMap<&'static str, Workers<Decision>>>,
    hooks: Hooks,
    console: OnceLock<Arc<Console>>,
}

impl Sidecar {
    pub(super) async fn start(live: &Live, metrics: &Metrics) -> anyhow::Result<Self> {
        let sidecar = Self::without_console(live, metrics, Purpose::Serving).await?;
        if let Some(embedded) = &sidecar.embedded
            && let Some(console) = Console::new(live, embedded.keeper.clone())?
        {
            let approver =
                console::embed(&console, &live.now(), metrics, sidecar.gate.memory.open_account())?;
            embedded.approvers.send_modify(|all| drop(all.insert(CONSOLE_APPROVER, approver)));
            let _ = embedded.console.set(console);
        }
        Ok(sidecar)
    }

    pub(super) async fn without_console(
        live: &Live,
        metrics: &Metrics,
        purpose: Purpose,
    ) -> anyhow::Result<Self> {
        let config = live.now();
        let namespace = config.namespace.resolve_name().context("namespace")?;
        let agent = config.agent.resolve_name().context("agent")?;
        metrics.name_agent(&namespace, &agent)?;
        let follow = |keeper, changes, period| {
            let (keeper, live, namespace, agent) =
                (metrics.reach(keeper)?, live.clone(), namespace.clone(), agent.clone());
            let query = move || ControlsQuery {
                scope: Scope::of_agent(&namespace, &agent),
                servers: if purpose == Purpose::Serving {
                    live.now().servers_of(&namespace, &agent)
                } else {
                    Vec::new()
                },
                seen: None,
            };
            let spool = Spool::start(keeper.clone(), metrics.clone());
            anyhow::Ok((ControlsView::follow(keeper.clone(), query, changes, period), spool, keeper))
        };
        let (pipeline, controls, spool, embedded): (Arc<dyn Pipeline>, _, _, _) = match &config.nats {
            Some(nats) => {
                let role = ClientRole::Sidecar(namespace.clone(), agent.clone());
                let client = broker::connect(nats, &role, Some(metrics.broker_connected()?)).await?;
                let (keeper, changes) =
                    (broker::keeper(client.clone(), role.clone()), broker::control_changes(&client).await?);
                let (controls, spool, _) = follow(keeper, changes, CONTROLS_OVER_NATS)?;
                (Arc::new(RemotePipeline::new(client, role).await?), controls, spool, None)
            }
            None => {
                let embedded = Embedded::start(live, metrics, purpose)?;
                let (controls, spool, keeper) =
                    follow(embedded.keeper.clone(), stream::pending().boxed(), CONTROLS_EMBEDDED)?;
                let models = in_process(embedded.models.subscribe(), |models, name| {
                    Some(models.0.get(name)?.1.clone())
                });
                let approvers =
                    in_process(embedded.approvers.subscribe(), |all, name| all.get(&**name).cloned());
                let pipeline = LocalPipeline {
                    config: live.clone(),
                    approvers: spans::offers(embedded.hooks.before(approvers)),
                    models: spans::offers(models),
                    keeper,
                    controls: controls.clone(),
                    spool: spool.clone(),
                    budget_queues: BudgetQueues::default(),
                };
                (Arc::new(pipeline), controls, spool, Some(embedded))
            }
        };
        let gate = Gate {
            config: live.clone(),
            metrics: metrics.clone(),
            waiting: Waiting::default(),
            memory: Capacity::new(config.limits.memory.0),
            merged: MergedRefusals::default(),
            namespace,
            agent,
            pipeline,
            controls,
            spool,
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
        let hooks = self
            .embedded
            .as_ref()
            .map(|embedded| embedded.hooks.prepare(config, &self.gate.metrics))
            .transpose()?;
        Ok(move || {
            hooks.into_iter().for_each(|apply| apply());
            console.into_iter().for_each(|apply| apply());
            if let Some((embedded, (models, keeper_settings))) = prepared {
                embedded.models.send_replace(models);
                embedded.keeper_settings.send_replace(keeper_settings);
            }
        })
    }
}

impl Embedded {
    fn start(live: &Live, metrics: &Metrics, purpose: Purpose) -> anyhow::Result<Self> {
        let (models, keeper_settings) = Self::settings(&Models::default(), &live.now(), metrics)?;
        let keeper_settings = watch::Sender::new(keeper_settings);
        Ok(Self {
            keeper: embedded_keeper::start(
                keeper_settings.subscribe(),
                purpose == Purpose::Serving,
                metrics,
            )?,
            models: watch::Sender::new(models),
            keeper_settings,
            approvers: watch::Sender::new([(SCREEN_APPROVER, screen::service(live.clone(), metrics))].into()),
            hooks: Hooks::new(&live.now(), metrics)?,
            console: OnceLock::new(),
        })
    }

    fn settings(
        old: &Models,
        config: &Arc<Config>,
        metrics: &Metrics,
    ) -> anyhow::Result<(Models, Arc<KeeperSettings>)> {
        let in_use = |name: &Name| config.servers.values().any(|server| server.rules.uses(name));
        Ok((old.updated(config, metrics, in_use)?, KeeperSettings::new(config.clone())?.into()))
    }
}
