//! The error of settings that cannot be used.

use std::path::Path;

use super::Config;
use super::fault_list::FaultList;

/// Everything that is wrong with some settings, a line for each fault.
#[derive(Debug, thiserror::Error)]
#[error("{list}")]
pub struct Faults {
    list: FaultList,
    /// The settings that are left without the faulty ones, if the text could be read at all.
    rest: Option<Box<Config>>,
}

impl Faults {
    pub(super) fn new(list: FaultList, rest: Option<Config>) -> Self {
        Self { list, rest: rest.map(Box::new) }
    }

    /// So that its faults can be reported in the same go.
    pub fn policy_file(&self) -> Option<&Path> {
        self.rest.as_ref()?.policy_file.as_deref()
    }

    /// The rest of the settings, if they leave no doubt which store is meant.
    pub fn take_for_store(&mut self) -> Option<Config> {
        let is_clear = !self.list.may_concern("nats") && !self.list.may_concern("stateDir");
        self.rest.take_if(|_| is_clear).map(|rest| *rest)
    }
}
