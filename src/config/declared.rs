//! What a file declares, against which the names in its sections are checked.

use indexmap::IndexMap;

use super::fault_list::FaultList;
use super::hints::suggest;
use super::{CONSOLE_APPROVER, Model, SCREEN_APPROVER, USER_APPROVER};
use crate::domain::Name;

pub(super) struct Declared<'a> {
    pub(super) models: &'a IndexMap<Name, Model>,
    pub(super) has_nats: bool,
    pub(super) has_console: bool,
}

impl Declared<'_> {
    pub(super) fn check_model_name(&self, key: &str, model: &Name, faults: &mut FaultList) {
        if !self.models.contains_key(model) && !faults.was_written(&format!("models.{model}")) {
            faults.add(
                key,
                format!(
                    "no model is named `{model}`; {}",
                    suggest(model, self.models.keys().map(|name| &**name))
                ),
            );
        }
    }

    pub(super) fn default_approver(&self) -> Name {
        Name::nearest(if self.has_console { CONSOLE_APPROVER } else { USER_APPROVER })
    }

    pub(super) fn check_approver(&self, key: &str, name: &Name, faults: &mut FaultList) {
        match &**name {
            _ if self.has_nats || faults.was_written("nats") => {}
            USER_APPROVER | SCREEN_APPROVER => {}
            CONSOLE_APPROVER if faults.was_written("console") => {}
            CONSOLE_APPROVER => faults.add(key, "no console is set up; add `console: {}` to the file"),
            _ => faults.add(key, format!("`{name}` is not built in, so its worker needs `nats`")),
        }
    }
}
