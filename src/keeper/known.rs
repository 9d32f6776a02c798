//! The agents and servers whose proxies have used this store, so that a stop that misses them all is noticed.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::config::{Config, suggest};
use crate::domain::{Name, Scope, Who};

const MAX_AGENTS: usize = 16_384;
/// For each agent, whose sidecar can name any.
pub(super) const MAX_SERVERS: usize = 256;
/// How exact `last_used` is.
const PRECISION: SignedDuration = SignedDuration::from_mins(5);
/// An agent is noted again so often, and forgotten when it has not been for this long.
const RENEWAL: SignedDuration = SignedDuration::from_hours(24);
const KEPT: Duration = Duration::from_hours(24 * 90);
/// Characters of a hint, which may list every name.
const MAX_LISTED: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Known {
    pub(super) last_used: Option<Timestamp>,
    #[serde(with = "indexmap::map::serde_seq")]
    agents: IndexMap<(Name, Name), (Timestamp, BTreeSet<Name>)>,
}

impl Known {
    pub(super) fn note(&mut self, who: &Who, time: Timestamp) {
        self.last_used = Some(time);
        let key = (who.namespace.clone(), who.agent.clone());
        if self.agents.len() < MAX_AGENTS || self.agents.contains_key(&key) {
            let (seen, servers) = self.agents.entry(key).or_default();
            *seen = time;
            servers.extend((servers.len() < MAX_SERVERS).then(|| who.server.clone()));
        }
    }

    /// Whether noting it would add anything.
    pub(super) fn is_due(&self, who: &Who, now: Timestamp) -> bool {
        let is_older = |time: Timestamp, than| now.duration_since(time).abs() >= than;
        self.last_used.is_none_or(|time| is_older(time, PRECISION))
            || match self.agents.get(&(who.namespace.clone(), who.agent.clone())) {
                Some((seen, servers)) => {
                    is_older(*seen, RENEWAL) || !servers.contains(&who.server) && servers.len() < MAX_SERVERS
                }
                None => self.agents.len() < MAX_AGENTS,
            }
    }

    pub(super) fn forget_unseen(&mut self, settled: Timestamp) {
        self.agents.retain(|_, (seen, _)| seen.checked_add(KEPT).is_ok_and(|end| end > settled));
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (Who, Timestamp)> {
        self.agents.iter().flat_map(|((namespace, agent), (seen, servers))| {
            servers.iter().map(|server| {
                (Who { namespace: namespace.clone(), agent: agent.clone(), server: server.clone() }, *seen)
            })
        })
    }

    /// Why the scope matches nothing that the store or the file knows, if it does not.
    pub(super) fn mismatch(&self, scope: &Scope, config: &Config) -> Option<String> {
        let of_file = config.named_agents().into_iter().flat_map(|(namespace, agent)| {
            let servers = config.servers_of(&namespace, &agent).into_iter();
            servers.map(move |server| Who { namespace: namespace.clone(), agent: agent.clone(), server })
        });
        let known: Vec<_> = self.all().map(|(who, _)| who).chain(of_file).collect();
        // A file names its own agent, whichever store it points to.
        if known.is_empty() || self.agents.is_empty() && config.nats.is_none() {
            return Some(
                "no proxy has used this store; if yours use another, name their config file with -c".into(),
            );
        }
        if known.iter().any(|who| scope.covers(who)) {
            return None;
        }
        let unknown = |kind: &str, name: &Option<Name>, part: fn(&Who) -> &Name| {
            let names: BTreeSet<&str> = known.iter().map(|who| &**part(who)).collect();
            let name = name.as_ref().filter(|name| !names.contains(&***name))?;
            let hint = suggest(name, names);
            Some(format!("no {kind} is named `{name}`; {hint:.MAX_LISTED$}"))
        };
        unknown("namespace", &scope.namespace, |who| &who.namespace)
            .or_else(|| unknown("agent", &scope.agent, |who| &who.agent))
            .or_else(|| unknown("server", &scope.server, |who| &who.server))
            .or_else(|| Some(format!("no proxy has used {scope} together")))
    }
}
