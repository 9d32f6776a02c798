//! The error of settings that cannot be used.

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

    /// What is left of the settings, so that the faults of their policy can be reported in the same go.
    pub fn rest(&self) -> Option<&Config> {
        self.rest.as_deref()
    }

    /// The rest of the settings, if they leave no doubt which store is meant.
    pub fn take_for_store(&mut self) -> Option<Config> {
        let is_clear = !self.list.may_concern("nats") && !self.list.may_concern("stateDir");
        self.rest.take_if(|_| is_clear).map(|rest| *rest)
    }
}
