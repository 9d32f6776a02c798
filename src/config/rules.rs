//! What a server may ask for: the keys of `defaults`, which each server can set too.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::SCREEN_APPROVER;
use super::declared::Declared;
use super::fault_list::FaultList;
use super::values::Period;
use crate::domain::{Allow, Mode, ModelKind, Name, SamplingRules};

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub mode: Mode,
    pub max_tokens: u32,
    pub max_per_call: u32,
    pub max_embeddings_per_call: u32,
    pub timeout: Duration,
    pub models: Vec<Name>,
    pub approvers: Vec<Name>,
    pub reviewers: Vec<Name>,
    pub allow: Vec<Allow>,
    pub elicitation: Elicitation,
    pub max_elicitations_per_call: u32,
    pub roots: Option<Vec<String>>,
    pub protocol: Protocol,
    pub has_notices: bool,
}

impl Default for Rules {
    fn default() -> Self {
        let (unset, models) = (RuleKeys::default(), IndexMap::new());
        let declared = Declared { models: &models, hooks: Vec::new(), has_nats: false, has_console: false };
        unset.resolve("", &unset, &declared, &mut FaultList::default())
    }
}

impl Rules {
    /// An operator's override, or else the file's mode. A server with no model cannot be turned on.
    pub fn mode_in_force(&self, overridden: Option<Mode>) -> Mode {
        overridden.filter(|_| !self.models.is_empty()).unwrap_or(self.mode)
    }

    pub fn for_request(&self, mode: Mode) -> SamplingRules {
        SamplingRules {
            mode,
            max_tokens: self.max_tokens,
            timeout: self.timeout,
            models: self.models.clone(),
            approvers: self.approvers.clone(),
            reviewers: self.reviewers.clone(),
            allow: self.allow.clone(),
            is_screened: self.is_screened(),
        }
    }

    /// A server in `auto` mode may have approvers from `defaults`, and asks none of them.
    pub fn is_screened(&self) -> bool {
        self.mode != Mode::Auto && self.approvers.iter().any(|name| &**name == SCREEN_APPROVER)
    }

    /// How many such requests one call may make.
    pub fn quota(&self, kind: ModelKind) -> u32 {
        match kind {
            ModelKind::Completion => self.max_per_call,
            ModelKind::Embedding => self.max_embeddings_per_call,
        }
    }

    pub fn uses(&self, model: &Name) -> bool {
        self.mode != Mode::Off && self.models.contains(model)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Elicitation {
    Pass,
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Auto,
    Legacy,
    Modern,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Switch {
    On,
    Off,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct RuleKeys {
    /// off refuses every request; auto answers; approve asks the approvers first. Default: off.
    pub(super) sampling: Option<Mode>,
    /// The most tokens in one answer. A request for more is cut down to this. Default: 1024.
    #[schemars(range(min = 1))]
    pub(super) max_tokens: Option<u32>,
    /// Sampling requests in one call, refused ones included. Default: 5.
    pub(super) max_per_call: Option<u32>,
    /// Requests for embeddings in one call, each with any number of texts. Default: 100.
    max_embeddings_per_call: Option<u32>,
    /// One deadline for a request, reviews included. Default: 5m.
    pub(super) timeout: Option<Period>,
    /// The models that may answer. Default: the first of each kind under `models`.
    pub(super) models: Option<Vec<Name>>,
    /// Who must allow a prompt, in turn, in approve mode. Default: [console] if that is set, or [user].
    pub(super) approvers: Option<Vec<Name>>,
    /// Who must allow an answer, in turn, in either mode. Default: nobody.
    reviewers: Option<Vec<Name>>,
    /// What a prompt may hold besides text. Default: nothing.
    pub(super) allow: Option<Vec<Allow>>,
    /// Whether the server's forms reach the agent, or are declined. Default: pass.
    elicitation: Option<Elicitation>,
    /// Forms in one call; more are declined. Default: 10.
    max_elicitations_per_call: Option<u32>,
    /// file:// URIs with which Sluice answers roots/list, in place of the agent's.
    roots: Option<Vec<String>>,
    /// legacy makes agents that speak both eras fall back to the handshake. modern lets those that
    /// speak only the modern era discover a legacy server. Default: auto.
    pub(super) protocol: Option<Protocol>,
    /// Whether a tool's result says so if some of its requests were refused. Default: on.
    notices: Option<Switch>,
}

impl RuleKeys {
    /// Checks the keys that are written at `key`.
    pub(super) fn check(&self, key: &str, defaults: &Self, declared: &Declared<'_>, faults: &mut FaultList) {
        declared.check_names(key, &self.models, &self.approvers, &self.reviewers, faults);
        let mode = self.sampling.or(defaults.sampling);
        if mode == Some(Mode::Auto) && self.approvers.as_ref().is_some_and(|approvers| !approvers.is_empty())
        {
            faults.add(
                &format!("{key}.approvers"),
                "`sampling: auto` asks no approver; set `sampling: approve`, or remove them",
            );
        }
        for root in self.roots.iter().flatten().filter(|root| !root.starts_with("file://")) {
            faults.add(&format!("{key}.roots"), format!("{root:?} is not a URI such as file:///data"));
        }
    }

    /// A server's own keys, over the defaults.
    pub(super) fn resolve(
        &self,
        key: &str,
        defaults: &Self,
        declared: &Declared<'_>,
        faults: &mut FaultList,
    ) -> Rules {
        self.check(key, defaults, declared, faults);
        macro_rules! set {
            ($field:ident) => {
                self.$field.as_ref().or(defaults.$field.as_ref()).cloned()
            };
        }
        // A peer's own model shares the agent's context, so it is never a default.
        let first_of = |kind| {
            let mut models = declared.models.iter();
            models
                .find(|(_, model)| model.kind == kind && model.provider.ask_kind().is_none())
                .map(|(name, _)| name.clone())
        };
        let first_models: Vec<_> =
            [ModelKind::Completion, ModelKind::Embedding].into_iter().filter_map(first_of).collect();
        let rules = Rules {
            mode: set!(sampling).unwrap_or_default(),
            max_tokens: set!(max_tokens).unwrap_or(1024),
            max_per_call: set!(max_per_call).unwrap_or(5),
            max_embeddings_per_call: set!(max_embeddings_per_call).unwrap_or(100),
            timeout: set!(timeout).map_or(Duration::from_mins(5), |period| period.0),
            models: set!(models).unwrap_or_else(|| first_models.clone()),
            approvers: set!(approvers).unwrap_or_else(|| vec![declared.default_approver()]),
            reviewers: set!(reviewers).unwrap_or_default(),
            allow: set!(allow).unwrap_or_default(),
            elicitation: set!(elicitation).unwrap_or(Elicitation::Pass),
            max_elicitations_per_call: set!(max_elicitations_per_call).unwrap_or(10),
            roots: set!(roots),
            protocol: set!(protocol).unwrap_or(Protocol::Auto),
            has_notices: set!(notices) != Some(Switch::Off),
        };
        let models_rejected = first_models.is_empty()
            && (faults.has_under("models")
                || faults.has_under("--model")
                || faults.has_under("--embedding-model"));
        if rules.mode != Mode::Off && rules.models.is_empty() && !models_rejected {
            faults.add(
                key,
                format!("`sampling: {}` needs a model; add one under `models`, or pass --model", rules.mode),
            );
        }
        if rules.mode == Mode::Approve && rules.approvers.is_empty() {
            faults.add(&format!("{key}.approvers"), "`sampling: approve` needs at least one approver");
        }
        rules
    }
}
