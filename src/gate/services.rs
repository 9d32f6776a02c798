//! What all requests of one sidecar share.

use std::sync::Arc;

use super::{ControlsView, MergedRefusals, Spool, Waiting};
use crate::config::{Live, Rules};
use crate::domain::{Mode, Name, Who};
use crate::limits::Capacity;
use crate::protocol::Pipeline;
use crate::telemetry::Metrics;

pub struct Gate {
    pub config: Live,
    pub namespace: Name,
    pub agent: Name,
    pub pipeline: Arc<dyn Pipeline>,
    pub controls: ControlsView,
    pub spool: Spool,
    pub metrics: Metrics,
    pub waiting: Waiting,
    /// `limits.memory`, in which each server has an account.
    pub memory: Capacity,
    pub merged: MergedRefusals,
}

impl Gate {
    /// An operator's override, or else the file's mode.
    pub fn mode(&self, server: &Name, rules: &Rules) -> Mode {
        rules.mode_in_force(self.controls.mode(&self.who(server)))
    }

    pub fn who(&self, server: &Name) -> Who {
        Who { namespace: self.namespace.clone(), agent: self.agent.clone(), server: server.clone() }
    }
}
