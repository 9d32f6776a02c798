//! `sluice serve`: the roles that sidecars reach over NATS.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use async_nats::Client;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::hooks::Hooks;
use super::models::Models;
use super::reload::Reloader;
use super::screen::ScreenWorker;
use super::shared_keeper::SharedKeeper;
use super::shutdown::LAST_ROWS;
use super::{Shutdown, console, direct_service, kubernetes, start_admin};
use crate::broker::{self, Execution, JobMemory, Worker};
use crate::config::{Config, Provider, SCREEN_APPROVER, Source};
use crate::domain::Name;
use crate::keeper::KeeperSettings;
use crate::protocol::subjects::{ClientRole, JobKind};
use crate::telemetry::Metrics;

const HEALTH_CHECK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// Asks the workers for each request, and holds stops, policy, budgets and the audit record
    Keeper,
    /// Answers model jobs. The only role that reads provider keys
    Model,
    /// Denies, redacts or escalates prompts and answers, by patterns
    Screen,
    /// Serves the web page and API where people review requests
    Console,
    /// Adds a sidecar to each labelled Kubernetes pod
    Injector,
    /// Serves the direct door alone, for servers that many agents share. It runs only when named, and by itself
    Direct,
}

/// With no role named, runs all that the file calls for.
pub async fn run(
    source: Source,
    roles: &[Role],
    admin: Option<SocketAddr>,
    shutdown: Shutdown,
) -> anyhow::Result<()> {
    let (reloader, live) =
        if roles == [Role::Direct] { Reloader::load_for_proxy(source)? } else { Reloader::load(source)? };
    if roles == [Role::Injector] {
        return kubernetes::run_injector(reloader, &live, admin, shutdown).await;
    }
    if roles.contains(&Role::Direct) {
        ensure!(
            roles.len() == 1,
            "`sluice serve direct` has a sidecar's rights, so it runs with no other role"
        );
        return direct_service::run(reloader, &live, admin, shutdown).await;
    }
    let config = live.now();
    let nats = config.nats.as_ref().context(
        "`sluice serve` needs `nats` or --nats; without a broker, `sluice proxy` runs the workers itself",
    )?;
    let runs = |role| roles.is_empty() || roles.contains(&role);
    let keeper_settings = runs(Role::Keeper)
        .then(|| KeeperSettings::new(config.clone()))
        .transpose()?
        .map(|keeper_settings| watch::Sender::new(Arc::new(keeper_settings)));
    let metrics = Metrics::new()?;
    let hooks = runs(Role::Keeper).then(|| Hooks::new(&config, &metrics)).transpose()?;
    let first_models =
        runs(Role::Model).then(|| Models::default().updated(&config, &metrics, |_| true)).transpose()?;
    let has_models = first_models.as_ref().is_some_and(|models| !models.0.is_empty());
    ensure!(
        has_models || !roles.contains(&Role::Model),
        "no model is configured for a worker to serve; add one under `models`, or pass --model"
    );
    ensure!(
        config.console.is_some() || !roles.contains(&Role::Console),
        "no console is set up; add `console: {{}}` to the file"
    );

    let (tasks, stop) = (TaskTracker::new(), shutdown.begun.clone());
    let client = broker::connect(nats, &ClientRole::Worker, Some(metrics.broker_connected()?)).await?;
    let memory = JobMemory::new(config.limits.memory.0);
    let mut workers = ModelWorkers {
        memory: memory.clone(),
        client: client.clone(),
        tasks: tasks.clone(),
        stop: stop.clone(),
        models: Models::default(),
        serving: HashMap::new(),
    };
    workers.replace(first_models.unwrap_or_default()).await?;
    let mut screen = ScreenWorker::new(
        client.clone(),
        live.clone(),
        &metrics,
        memory.clone(),
        stop.clone(),
        tasks.clone(),
    );
    let runs_screen = |config: &Config| {
        roles.contains(&Role::Screen) || roles.is_empty() && config.names_approver(SCREEN_APPROVER)
    };
    screen.run_if(runs_screen(&config)).await?;
    let console = match runs(Role::Console) && config.console.is_some() {
        true => {
            console::serve(&live, nats, &metrics, client.clone(), memory.clone(), stop.clone(), &tasks)
                .await?
        }
        false => None,
    };
    let mut keeper = None;
    if let Some((keeper_settings, hooks)) = keeper_settings.as_ref().zip(hooks.as_ref()) {
        let started = SharedKeeper::start(nats, keeper_settings.subscribe(), &metrics, &stop, &tasks).await?;
        keeper.insert(started).serve_pipeline(&live, hooks, client.clone(), memory, &stop, &tasks).await?;
    }

    let callout = if runs(Role::Keeper) { kubernetes::start_callout(&live, &stop).await? } else { None };
    if roles.contains(&Role::Injector) || (roles.is_empty() && config.injector.is_some()) {
        kubernetes::start_injector(&live, &metrics, &stop, &tasks)?;
    }

    let store_is_open = Arc::new(AtomicBool::new(keeper.is_none()));
    let (broker, begun, is_open) = (client.clone(), stop.clone(), store_is_open.clone());
    let awaited = move || {
        let lacks = [
            (begun.is_cancelled(), "shutting down"),
            (!broker::is_connected(&broker), "not connected to NATS"),
            (!callout.iter().all(broker::is_connected), "the auth callout is not connected to NATS"),
            (!is_open.load(Ordering::Relaxed), "the store is not open"),
        ];
        lacks.into_iter().find_map(|(is_so, what)| is_so.then_some(what))
    };
    let admin = admin.map(|address| start_admin(address, metrics.clone(), Arc::new(awaited))).transpose()?;
    tracing::info!(admin, "started");

    let reload = reloader.follow(&metrics, async |config: &Arc<Config>| {
        let new_settings =
            keeper_settings.as_ref().map(|_| KeeperSettings::new(config.clone())).transpose()?;
        let console = console.as_ref().map(|console| console.prepare(config)).transpose()?;
        let new_hooks = hooks.as_ref().map(|hooks| hooks.prepare(config, &metrics)).transpose()?;
        if runs(Role::Model) {
            workers.replace(workers.models.updated(config, &metrics, |_| true)?).await?;
        }
        screen.run_if(runs_screen(config)).await?;
        console.into_iter().for_each(|apply| apply());
        new_hooks.into_iter().for_each(|apply| apply());
        keeper_settings
            .as_ref()
            .zip(new_settings)
            .map(|(keeper_settings, new)| keeper_settings.send_replace(new.into()));
        Ok(())
    });
    stop.run_until_cancelled(async {
        tokio::join!(reload, watch_health(&client, keeper.as_ref(), &store_is_open, admin))
    })
    .await;
    tasks.close();
    shutdown.drain(tasks.wait()).await;
    if let Some(keeper) = &keeper {
        let _ = tokio::time::timeout(LAST_ROWS, keeper.spool.emptied()).await;
    }
    let clients = keeper.iter().map(|keeper| &keeper.client).chain([&client]);
    for client in clients.filter(|client| broker::is_connected(client)) {
        shutdown.drain(client.flush()).await;
    }
    Ok(())
}

/// Says once that the process is ready, and then keeps trying the store.
async fn watch_health(
    client: &Client,
    keeper: Option<&SharedKeeper>,
    store_is_open: &AtomicBool,
    admin: Option<String>,
) {
    // Subscriptions go ahead of the flush, which waits for the first connection.
    let _ = client.flush().await;
    let mut was_ready = false;
    loop {
        let is_open = match keeper {
            Some(shared) => shared.keeper.status().await.is_ok(),
            None => true,
        };
        store_is_open.store(is_open, Ordering::Relaxed);
        if is_open && !std::mem::replace(&mut was_ready, true) {
            tracing::info!(admin, "ready");
        }
        tokio::time::sleep(if was_ready { HEALTH_CHECK } else { HEALTH_CHECK / 10 }).await;
    }
}

struct ModelWorkers {
    memory: JobMemory,
    client: Client,
    tasks: TaskTracker,
    stop: CancellationToken,
    models: Models,
    /// Dropping one ends its subscription, and lets its jobs finish.
    serving: HashMap<Name, DropGuard>,
}

impl ModelWorkers {
    /// A changed model's new subscription begins before its old one ends.
    async fn replace(&mut self, models: Models) -> anyhow::Result<()> {
        for (name, (settings, service)) in &models.0 {
            if self.models.0.get(name).is_none_or(|(old, _)| old != settings) {
                let execution = match settings.provider {
                    Provider::Echo => Execution::Immediate,
                    _ => Execution::LongRunning { concurrency: settings.concurrency as usize },
                };
                let stop = self.stop.child_token();
                let worker = Worker {
                    client: self.client.clone(),
                    kind: JobKind::Model,
                    name: name.clone(),
                    execution,
                    service: service.clone(),
                    memory: self.memory.clone(),
                };
                worker.start(stop.clone(), &self.tasks).await?;
                self.serving.insert(name.clone(), stop.drop_guard());
            }
        }
        self.serving.retain(|name, _| models.0.contains_key(name));
        self.models = models;
        Ok(())
    }
}
