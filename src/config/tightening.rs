//! Rules that hold for some agents on top of a server's own. They can only make those stricter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::declared::Declared;
use super::fault_list::FaultList;
use super::{Bounds, Period, Rules};
use crate::domain::{Allow, Mode, Name, SamplingRules};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct Tightening {
    /// The stricter of this and the server's own counts.
    sampling: Option<Mode>,
    /// The lower of this and the server's own counts.
    #[schemars(range(min = 1))]
    max_tokens: Option<u32>,
    /// The lower of this and the server's own counts.
    max_per_call: Option<u32>,
    /// The lower of this and the server's own counts.
    max_embeddings_per_call: Option<u32>,
    /// The shorter of this and the server's own counts.
    timeout: Option<Period>,
    /// Only these of the server's models.
    models: Option<Vec<Name>>,
    /// Only this of what the server allows.
    allow: Option<Vec<Allow>>,
    /// With `sampling: approve`, who is asked after any approvers that the server asks anyway.
    approvers: Option<Vec<Name>>,
    /// Who is asked after the server's own reviewers.
    reviewers: Option<Vec<Name>>,
}

impl Tightening {
    pub(super) fn bounds(&self) -> Bounds {
        Bounds {
            mode: self.sampling,
            max_tokens: self.max_tokens,
            timeout: self.timeout.map(|period| period.0),
            models: self.models.clone(),
            allow: self.allow.clone(),
            approvers: self.approvers.clone(),
            reviewers: self.reviewers.clone().unwrap_or_default(),
        }
    }

    pub(super) fn apply(&self, rules: Rules) -> Rules {
        let SamplingRules { mode, max_tokens, timeout, models, approvers, reviewers, allow, .. } =
            self.bounds().apply(rules.for_request(rules.mode), None);
        let lower = |own: Option<u32>, servers: u32| own.unwrap_or(servers).min(servers);
        let max_per_call = lower(self.max_per_call, rules.max_per_call);
        let max_embeddings_per_call = lower(self.max_embeddings_per_call, rules.max_embeddings_per_call);
        Rules {
            mode,
            max_tokens,
            max_per_call,
            max_embeddings_per_call,
            timeout,
            models,
            approvers,
            reviewers,
            allow,
            ..rules
        }
    }

    pub(super) fn sets(&self, key: &str) -> bool {
        match key {
            "sampling" => self.sampling.is_some(),
            "maxTokens" => self.max_tokens.is_some(),
            "maxPerCall" => self.max_per_call.is_some(),
            "maxEmbeddingsPerCall" => self.max_embeddings_per_call.is_some(),
            "timeout" => self.timeout.is_some(),
            "models" => self.models.is_some(),
            "allow" => self.allow.is_some(),
            "approvers" => self.approvers.is_some(),
            "reviewers" => self.reviewers.is_some(),
            _ => false,
        }
    }

    /// A limit of its own that is above the server's, and so has no effect.
    pub(super) fn looser_key(&self, rules: &Rules) -> Option<&'static str> {
        let limits = [
            ("maxTokens", self.max_tokens, rules.max_tokens),
            ("maxPerCall", self.max_per_call, rules.max_per_call),
            ("maxEmbeddingsPerCall", self.max_embeddings_per_call, rules.max_embeddings_per_call),
        ];
        limits.into_iter().find(|(_, own, servers)| *own > Some(*servers)).map(|(key, ..)| key)
    }

    pub(super) fn check(&self, key: &str, declared: &Declared<'_>, faults: &mut FaultList) {
        declared.check_names(key, &self.models, &self.approvers, &self.reviewers, faults);
        if self.sampling == Some(Mode::Auto) {
            faults.add(
                &format!("{key}.sampling"),
                "an agent's entry can only tighten a server's rules; write `approve` or `off`",
            );
        }
        match &self.approvers {
            Some(approvers) if approvers.is_empty() => {
                faults.add(&format!("{key}.approvers"), "needs at least one approver")
            }
            Some(_) if self.sampling != Some(Mode::Approve) => {
                faults.add(&format!("{key}.approvers"), "needs `sampling: approve` beside it")
            }
            _ => {}
        }
    }
}
