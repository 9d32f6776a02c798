//! What all runs of the pipeline in one process share.

use crate::config::Live;
use crate::domain::Who;
use crate::gate::{ControlsView, Spool};
use crate::limits::KeyedSemaphore;
use crate::protocol::{Decision, Keeper, ModelReply, Workers};

/// Of a server's requests that wait for room in a budget, so many keep asking the keeper.
const MAX_POLLING: u32 = 32;

pub struct LocalPipeline {
    pub config: Live,
    pub approvers: Workers<Decision>,
    pub models: Workers<ModelReply>,
    /// In this process.
    pub keeper: Keeper,
    pub controls: ControlsView,
    pub spool: Spool,
    pub budget_queues: BudgetQueues,
}

pub struct BudgetQueues(pub(super) KeyedSemaphore<Who>);

impl Default for BudgetQueues {
    fn default() -> Self {
        Self(KeyedSemaphore::new(MAX_POLLING))
    }
}
