//! What a file declares, against which the names in its sections are checked.

use indexmap::IndexMap;

use super::fault_list::FaultList;
use super::hints::suggest;
use super::{CONSOLE_APPROVER, Model, SCREEN_APPROVER, USER_APPROVER};
use crate::domain::Name;

pub(super) struct Declared<'a> {
    pub(super) models: &'a IndexMap<Name, Model>,
    pub(super) hooks: Vec<&'a str>,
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

    /// The lists of a section that has rules.
    pub(super) fn check_names(
        &self,
        key: &str,
        models: &Option<Vec<Name>>,
        approvers: &Option<Vec<Name>>,
        reviewers: &Option<Vec<Name>>,
        faults: &mut FaultList,
    ) {
        for model in models.iter().flatten() {
            self.check_model_name(&format!("{key}.models"), model, faults);
        }
        for (list, names) in [("approvers", approvers), ("reviewers", reviewers)] {
            for name in names.iter().flatten() {
                if &**name == USER_APPROVER && list == "reviewers" {
                    faults.add(&format!("{key}.{list}"), "`user` is shown no answer, so cannot review one");
                }
                self.check_approver(&format!("{key}.{list}"), name, faults);
            }
        }
    }

    pub(super) fn default_approver(&self) -> Name {
        Name::nearest(if self.has_console { CONSOLE_APPROVER } else { USER_APPROVER })
    }

    pub(super) fn check_approver(&self, key: &str, name: &Name, faults: &mut FaultList) {
        match &**name {
            _ if self.has_nats || faults.was_written("nats") => {}
            USER_APPROVER | SCREEN_APPROVER => {}
            _ if faults.was_written(&format!("hooks.{name}")) => {}
            CONSOLE_APPROVER if faults.was_written("console") => {}
            CONSOLE_APPROVER => faults.add(key, "no console is set up; add `console: {}` to the file"),
            _ if self.hooks.is_empty() => faults.add(
                key,
                format!("`{name}` is not built in, so its worker needs `nats`, or an entry under `hooks`"),
            ),
            _ => faults.add(
                key,
                format!("no hook is named `{name}`; {}", suggest(name, self.hooks.iter().copied())),
            ),
        }
    }
}
