//! What the file says of one agent's use of one server.

use std::collections::BTreeMap;
use std::time::Duration;

use super::typical::Typical;
use crate::config::{Config, Direct, Rules};
use crate::domain::{Allow, Name, Row, SamplingRules, Stage, Who};

pub(super) struct OfServer {
    /// `None` if the file does not list the server.
    pub(super) rules: Option<Rules>,
    pub(super) direct: Option<Direct>,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) typical: Typical,
}

impl OfServer {
    pub(super) fn new(config: &Config, who: &Who) -> Self {
        let server = config.servers.get(&who.server);
        Self {
            rules: server.map(|server| config.rules_for(&who.namespace, &who.agent, server)),
            direct: server
                .map_or(Some(Direct { background: true, token: None }), |server| server.direct.clone()),
            labels: config.labels(&who.namespace, &who.agent),
            typical: Typical::default(),
        }
    }

    pub(super) fn rules_for(&self, config: &Config, row: &Row) -> SamplingRules {
        let overridden = row.overridden.then_some(row.mode);
        match &self.rules {
            Some(rules) => rules.for_request(rules.mode_in_force(overridden)),
            None => config.bound(&row.who, sidecars_rules(config, row), overridden),
        }
    }
}

/// As far as the row shows them.
fn sidecars_rules(config: &Config, row: &Row) -> SamplingRules {
    let asked_of = |stage| {
        row.decisions
            .iter()
            .filter(|decided| decided.stage == stage)
            .map(|decided| decided.approver.clone())
            .collect::<Vec<_>>()
    };
    let (mut approvers, mut models) = (asked_of(Stage::Prompt), Vec::new());
    approvers.extend(approvers.is_empty().then(|| Name::nearest("unknown")));
    models.extend(row.all_attempts().iter().map(|attempt| attempt.model.clone()));
    models.extend(config.models.keys().filter(|_| row.model.is_none()).cloned());
    SamplingRules {
        mode: row.mode,
        max_tokens: row.max_tokens_applied.and_then(|tokens| tokens.try_into().ok()).unwrap_or(u32::MAX),
        timeout: Duration::from_mins(5),
        models,
        approvers,
        reviewers: asked_of(Stage::Answer),
        allow: if row.setting.as_deref() == Some("allow") {
            Vec::new()
        } else {
            vec![Allow::Tools, Allow::Images, Allow::Audio]
        },
        is_screened: false,
    }
}
