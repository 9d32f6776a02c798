//! What operators set at run time: stops, overrides of a server's mode, and standing grants.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Mode, Origin, Reason, Refusal, Scope, Stage, Who};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    Stop {
        #[serde(skip_serializing_if = "Option::is_none")]
        until: Option<Timestamp>,
    },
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
    /// Goes on with the store as it is, although another or a further one has been seen.
    AcceptStore,
    RestoreStore,
}

impl Action {
    /// When it lapses by itself.
    pub fn until(&self) -> Option<Timestamp> {
        match *self {
            Self::Stop { until } | Self::SetMode { until, .. } => until,
            Self::Grant { until, .. } => Some(until),
            _ => None,
        }
    }

    pub fn until_mut(&mut self) -> Option<&mut Timestamp> {
        match self {
            Self::Stop { until } | Self::SetMode { until, .. } => until.as_mut(),
            Self::Grant { until, .. } => Some(until),
            _ => None,
        }
    }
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
            Action::Stop { .. } => (&mut self.stops, true),
            Action::Resume => (&mut self.stops, false),
            Action::SetMode { .. } => (&mut self.modes, true),
            Action::ClearMode => (&mut self.modes, false),
            Action::Grant { .. } => return self.grants.push(change.clone()),
            Action::Revoke { grant } => return self.grants.retain(|earlier| earlier.id != *grant),
            Action::AcceptStore | Action::RestoreStore => return,
        };
        let lifts_all = change.action == Action::Resume && change.scope.is_everything();
        // One that outlasts the new one stays beneath it, and is in force again afterwards.
        let outlasts =
            |earlier: &Change| change.action.until().is_some_and(|until| !earlier.has_lapsed(until));
        list.retain(|earlier| (earlier.scope != change.scope || outlasts(earlier)) && !lifts_all);
        list.extend(is_set.then(|| change.clone()));
    }

    /// For one from a backup. A stop or an override that was set since then, as after a loss, stays as it is.
    pub fn restore(&mut self, change: &Change) {
        if self.all().any(|other| other.id == change.id) {
            return;
        }
        let is_newer = |other: &&Change| other.scope == change.scope && other.time > change.time;
        let newer: Vec<_> = self.stops.iter().chain(&self.modes).filter(is_newer).cloned().collect();
        std::iter::once(change).chain(&newer).for_each(|change| self.apply(change));
    }

    pub fn all(&self) -> impl Iterator<Item = &Change> {
        self.stops.iter().chain(&self.modes).chain(&self.grants)
    }

    /// For a request that may be for any of `users`. The server learns neither who stopped it, nor why, nor
    /// a user's name.
    pub fn stop(&self, who: &Who, users: &[&str], now: impl Fn() -> Timestamp) -> Option<Refusal> {
        let is_in_force = |stop: &&Change| stop.scope.covers_any(who, users) && !stop.has_lapsed(now());
        let Change { id, scope, by, time, .. } = self.stops.iter().find(is_in_force)?;
        let stopped = if scope.user.is_some() { "this call's user".into() } else { scope.to_string() };
        let refusal =
            Refusal::new(Reason::Stopped, format!("an operator has stopped sampling for {stopped}"));
        Some(refusal.by(format!("stop:{id:.8}")).with_detail(format!("stop {id:.8}, by {by} at {time:.0}")))
    }

    /// The mode of the narrowest override, and among those of the latest.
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

    /// A grant for a request that may belong to any of `origins`, and so needs all their tools.
    pub fn grant(&self, who: &Who, origins: &[Origin], stage: Stage, now: Timestamp) -> Option<&Change> {
        self.grants.iter().find(|grant| {
            let Action::Grant { tool, answers, .. } = &grant.action else { return false };
            grant.scope.covers(who)
                && !grant.has_lapsed(now)
                && (stage == Stage::Prompt || *answers)
                && tool.as_ref().is_none_or(|tool| {
                    !origins.is_empty() && origins.iter().all(|origin| origin.tool == *tool)
                })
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
        self.action.until().is_some_and(|until| until <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Name;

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
            let tools: Vec<_> =
                tools.iter().map(|tool| Origin { tool: tool.to_string(), user: None }).collect();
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
