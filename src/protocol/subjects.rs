//! The NATS subjects on which Sluice's parts reach each other. `docs/workers.md` gives the public ones.
//!
//! Who sent a message is read from its subject, since that is what the broker checks rights on.

use std::fmt::Display;

use crate::domain::{Name, Who};

/// Operators' requests to the keeper.
pub const ADMIN: &str = "sluice.admin";
/// Says only that something has changed, so that one agent learns nothing of another's controls.
pub const CONTROLS: &str = "sluice.controls";
/// Where a console says that it has connected.
pub const CONSOLES: &str = "sluice.consoles";
/// The heartbeats by which keepers elect a leader.
pub const ELECTION: &str = "sluice.keepers";
pub const QUEUE_GROUP: &str = "sluice";

const KEEPER: &str = "sluice.keeper";

/// A sidecar's requests to the keeper.
pub fn keeper(namespace: impl Display, agent: impl Display) -> String {
    format!("{KEEPER}.{namespace}.{agent}")
}

/// The namespace and the agent in a subject of [`keeper`].
pub fn keeper_sender(subject: &str) -> Option<(Name, Name)> {
    let (namespace, agent) = subject.strip_prefix(KEEPER)?.strip_prefix('.')?.split_once('.')?;
    Some((namespace.parse().ok()?, agent.parse().ok()?))
}

/// A sidecar's messages about one request, to the keeper that runs its pipeline. Any part may be a wildcard.
pub fn run(keeper: impl Display, verb: impl Display, who: impl Display) -> String {
    format!("sluice.run.{keeper}.{verb}.{who}")
}

/// The verb in a subject of [`run`].
pub fn run_verb(subject: &str) -> Option<&str> {
    subject.split('.').nth(3)
}

/// Whether a worker may have an acknowledgement sent there. The keeper sends it, and may also write to the
/// store and to every other part of Sluice.
pub fn is_workers_inbox(subject: &str) -> bool {
    !subject.starts_with('$') && !subject.starts_with("sluice.")
}

/// All replies about one agent's requests are under this, which ends with a dot.
pub fn reply_prefix(namespace: &Name, agent: &Name) -> String {
    format!("sluice.reply.{namespace}.{agent}.")
}

/// Whose connection it is. Each has replies sent under a prefix of its own, so that plain subject
/// rights can keep them apart.
#[derive(Clone)]
pub enum ClientRole {
    /// Of this namespace and agent.
    Sidecar(Name, Name),
    Operator,
    Keeper,
    Worker,
}

impl ClientRole {
    pub fn inbox(&self) -> String {
        match self {
            Self::Sidecar(namespace, agent) => reply_prefix(namespace, agent) + "keeper",
            Self::Operator => "sluice.inbox.operator".into(),
            Self::Keeper => "sluice.inbox.keeper".into(),
            // The default of every NATS client, and so of users' own workers.
            Self::Worker => "_INBOX".into(),
        }
    }

    pub fn owns(&self, reply_subject: &str) -> bool {
        reply_subject.strip_prefix(&self.inbox()).is_some_and(|rest| rest.starts_with('.'))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    Review,
    Model,
}

impl JobKind {
    /// `name` is the worker's. It and `who` may be wildcards.
    pub fn subject(self, name: impl Display, who: impl Display) -> String {
        match self {
            Self::Review => format!("sluice.review.{name}.{who}"),
            Self::Model => format!("sluice.model.{name}.{who}"),
        }
    }

    /// A new one, scoped by agent and by kind, so that plain publish rights say who may answer what.
    pub fn reply_subject(self, name: &Name, who: &Who) -> String {
        let (prefix, random) = (reply_prefix(&who.namespace, &who.agent), crate::mcp::build::token());
        match self {
            Self::Review => prefix + "review." + name + "." + &random,
            Self::Model => prefix + "model." + &random,
        }
    }
}
