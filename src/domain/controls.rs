//! What operators set at run time: stops, overrides of a server's mode, and standing grants.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Mode, Name, Reason, Refusal, Stage, Who};

/// Some agents' use of some servers. What is left out matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Scope {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<Name>,
}

impl Scope {
    pub fn covers(&self, who: &Who) -> bool {
        self.touches(&who.namespace, &who.agent)
            && self.server.as_ref().is_none_or(|server| *server == who.server)
    }

    /// Whether it covers this agent's use of any server.
    pub fn touches(&self, namespace: &Name, agent: &Name) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
            && self.agent.as_ref().is_none_or(|own| own == agent)
    }

    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("namespace", &self.namespace), ("agent", &self.agent), ("server", &self.server)];
        let parts: Vec<_> =
            parts.iter().filter_map(|(kind, name)| Some(format!("{kind} {}", name.as_ref()?))).collect();
        f.pad(&if parts.is_empty() { "everything".into() } else { parts.join(", ") })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    Stop,
    Resume,
    SetMode {
        sampling: Mode,
        until: Option<Timestamp>,
    },
    ClearMode,
    /// Allows in the console's place: prompts, and if it says so their answers. No tool means any.
    Grant {
        tool: Option<String>,
        answers: bool,
        until: Timestamp,
    },
    /// Ends the grant that has this id.
    Revoke {
        grant: String,
    },
}

/// One change of the controls. It is also the change's audit record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Chosen by whoever asks, so that asking twice changes nothing twice.
    pub id: String,
    pub time: Timestamp,
    #[serde(flatten)]
    pub action: Action,
    #[serde(flatten)]
    pub scope: Scope,
    pub by: String,
    pub reason: Option<String>,
}

impl Change {
    pub fn new(action: Action, scope: Scope, by: String, reason: Option<String>) -> Self {
        Self { id: crate::mcp::build::token(), time: Timestamp::now(), action, scope, by, reason }
    }
}

/// The changes that are in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Controls {
    pub stops: Vec<Change>,
    pub modes: Vec<Change>,
    #[serde(default)]
    pub grants: Vec<Change>,
}

impl Controls {
    pub fn apply(&mut self, change: &Change) {
        let (list, is_set) = match &change.action {
            Action::Stop => (&mut self.stops, true),
            Action::Resume => (&mut self.stops, false),
            Action::SetMode { .. } => (&mut self.modes, true),
            Action::ClearMode => (&mut self.modes, false),
            Action::Grant { .. } => {
                self.grants.retain(|earlier| !earlier.has_lapsed(change.time));
                return self.grants.push(change.clone());
            }
            Action::Revoke { grant } => return self.grants.retain(|earlier| earlier.id != *grant),
        };
        let lifts_all = change.action == Action::Resume && change.scope.is_everything();
        list.retain(|earlier| earlier.scope != change.scope && !lifts_all);
        list.extend(is_set.then(|| change.clone()));
    }

    /// The operator's reason stays with the operators.
    pub fn stop(&self, who: &Who) -> Option<Refusal> {
        let stop = self.stops.iter().find(|stop| stop.scope.covers(who))?;
        Some(Refusal::new(Reason::Stopped, format!("an operator has stopped sampling for {}", stop.scope)))
    }

    /// The mode of the narrowest override.
    pub fn mode(&self, who: &Who, now: impl Fn() -> Timestamp) -> Option<Mode> {
        let in_force =
            self.modes.iter().filter(|change| change.scope.covers(who) && !change.has_lapsed(now()));
        match in_force
            .max_by_key(|change| (change.scope.agent.is_some(), change.scope.namespace.is_some()))?
            .action
        {
            Action::SetMode { sampling, .. } => Some(sampling),
            _ => None,
        }
    }

    /// A grant for a request that may belong to a call of any of `tools`, and so needs them all.
    pub fn grant(&self, who: &Who, tools: &[String], stage: Stage, now: Timestamp) -> Option<&Change> {
        self.grants.iter().find(|grant| {
            let Action::Grant { tool, answers, .. } = &grant.action else { return false };
            grant.scope.covers(who)
                && !grant.has_lapsed(now)
                && (stage == Stage::Prompt || *answers)
                && tool.as_ref().is_none_or(|tool| !tools.is_empty() && tools.iter().all(|each| each == tool))
        })
    }

    /// Those that pass `test` and have not lapsed.
    pub fn filtered(&self, now: Timestamp, test: impl Fn(&Scope) -> bool) -> Self {
        let keep = |list: &[Change]| {
            list.iter().filter(|change| test(&change.scope) && !change.has_lapsed(now)).cloned().collect()
        };
        Self { stops: keep(&self.stops), modes: keep(&self.modes), grants: keep(&self.grants) }
    }
}

impl Change {
    fn has_lapsed(&self, now: Timestamp) -> bool {
        matches!(self.action, Action::SetMode { until: Some(until), .. } | Action::Grant { until, .. } if until <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_covers_only_its_scope_tool_stage_and_time() {
        let (now, name) = (Timestamp::now(), Name::nearest);
        let until = now + jiff::SignedDuration::from_hours(1);
        let action = Action::Grant { tool: Some("read".into()), answers: false, until };
        let scope = Scope { server: Some(name("docs")), ..Scope::default() };
        let mut controls = Controls::default();
        controls.apply(&Change::new(action, scope, "dana".into(), None));
        let covers = |server, tools: &[&str], stage, time| {
            let who = Who { namespace: name("support"), agent: name("triage"), server: name(server) };
            let tools: Vec<_> = tools.iter().map(ToString::to_string).collect();
            controls.grant(&who, &tools, stage, time).is_some()
        };
        assert!(covers("docs", &["read", "read"], Stage::Prompt, now));
        assert!(!covers("files", &["read"], Stage::Prompt, now));
        assert!(!covers("docs", &["read", "write"], Stage::Prompt, now));
        assert!(!covers("docs", &[], Stage::Prompt, now));
        assert!(!covers("docs", &["read"], Stage::Answer, now));
        assert!(!covers("docs", &["read"], Stage::Prompt, until));
    }
}
