//! An HTTP endpoint that approves prompts or reviews answers.

use std::path::{Path, PathBuf};

use http::HeaderName;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::fault_list::FaultList;
use super::values::within;
use super::{CONSOLE_APPROVER, SCREEN_APPROVER, Template, USER_APPROVER};

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Hook {
    /// Gets each job in a POST, and replies with a decision.
    pub url: Template,
    /// Headers for every request, such as Authorization.
    #[serde(default)]
    pub headers: IndexMap<String, Template>,
    /// PEM certificates to trust for `url`, in place of the system's.
    pub ca_file: Option<PathBuf>,
}

impl Hook {
    pub(super) fn secrets(&self) -> impl Iterator<Item = &Template> {
        self.headers.values().chain([&self.url])
    }

    pub(super) fn resolve(&mut self, name: &str, folder: &Path, faults: &mut FaultList) {
        let key = format!("hooks.{name}");
        if [CONSOLE_APPROVER, SCREEN_APPROVER, USER_APPROVER].contains(&name) {
            faults.add(&key, format!("`{name}` is a built-in approver; give the hook another name"));
        }
        if let Some(fault) = self.url.fault(Template::resolve_url) {
            faults.add(&format!("{key}.url"), fault);
        }
        for header in self.headers.keys().filter(|header| header.parse::<HeaderName>().is_err()) {
            faults.add(&format!("{key}.headers"), format!("{header:?} is not the name of a header"));
        }
        self.ca_file = self.ca_file.as_ref().map(|path| within(folder, path));
    }
}
