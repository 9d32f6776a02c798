//! The keeper as a role of `sluice serve`, with the pipeline that it runs for sidecars.

use std::sync::Arc;

use async_nats::Client;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::hooks::Hooks;
use super::sidecar::CONTROLS_OVER_NATS;
use crate::broker::{self, Election, JobMemory};
use crate::config::{Live, Nats};
use crate::gate::{Allowances, BudgetQueues, ControlsView, LocalPipeline, Spool, Untrusted, reported_rows};
use crate::keeper::{self, KeeperSettings};
use crate::protocol::subjects::{ClientRole, JobKind};
use crate::protocol::{ControlsQuery, Keeper};
use crate::store::JetStream;
use crate::telemetry::{Metrics, spans};

pub(super) struct SharedKeeper {
    pub(super) keeper: Keeper,
    /// For the store and the election, so that neither waits behind prompts.
    pub(super) client: Client,
    pub(super) spool: Spool,
    election: Election,
    allowances: Allowances,
    controls: ControlsView,
}

impl SharedKeeper {
    pub(super) async fn start(
        nats: &Nats,
        settings: watch::Receiver<Arc<KeeperSettings>>,
        metrics: &Metrics,
        stop: &CancellationToken,
        tasks: &TaskTracker,
    ) -> anyhow::Result<Self> {
        let client = broker::connect(nats, &ClientRole::Keeper, None).await?;
        let election = Election::join(client.clone(), stop.clone(), tasks).await?;
        let store = Arc::new(JetStream::new(client.clone(), nats.replicas));
        let keeper = keeper::start(store, settings, election.leadership(), metrics.keeper()?);
        let asked = election.stepping_down(keeper.clone());
        let (spool, allowances) = (Spool::start(asked.clone(), metrics.clone()), Allowances::default());
        let changes = broker::control_changes(&client).await?;
        let controls =
            ControlsView::follow(keeper.clone(), ControlsQuery::default, changes, CONTROLS_OVER_NATS);
        broker::serve_keeper(
            client.clone(),
            asked.clone(),
            reported_rows(asked, spool.clone(), allowances.clone(), controls.clone()),
            &election,
            stop.clone(),
            tasks,
        );
        Ok(Self { keeper, client, spool, election, allowances, controls })
    }

    /// `jobs` is the connection for prompts and answers.
    pub(super) async fn serve_pipeline(
        &self,
        live: &Live,
        hooks: &Hooks,
        jobs: Client,
        memory: JobMemory,
        stop: &CancellationToken,
        tasks: &TaskTracker,
    ) -> anyhow::Result<()> {
        let pipeline = LocalPipeline {
            config: live.clone(),
            approvers: spans::offers(hooks.before(broker::approvers(jobs.clone()).await?)),
            models: spans::offers(broker::workers(jobs.clone(), JobKind::Model)),
            keeper: self.election.stepping_down(self.keeper.clone()),
            controls: self.controls.clone(),
            spool: self.spool.clone(),
            budget_queues: BudgetQueues::default(),
        };
        broker::serve_pipeline(
            jobs,
            Arc::new(Untrusted::new(pipeline, self.allowances.clone())),
            self.election.clone(),
            memory,
            stop.clone(),
            tasks.clone(),
        )
        .await
    }
}
