//! Who the agents are, which servers each may use, and under which rules.

use std::collections::BTreeMap;

use anyhow::Error;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::AgentPattern;
use super::declared::Declared;
use super::fault_list::FaultList;
use super::hints::suggest;
use super::tightening::Tightening;
use crate::domain::Name;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Access {
    /// A list of names, or a section with stricter rules for each name.
    servers: Servers,
    /// For policies, budgets, audit rows and `sluice usage --by label:KEY`.
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(flatten)]
    rules: Tightening,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Servers {
    Names(Vec<Name>),
    WithRules(IndexMap<Name, Tightening>),
}

/// The entries of `agents`, the least specific first.
#[derive(Debug, PartialEq)]
pub(super) struct Agents(Vec<(AgentPattern, Access)>);

/// The namespace and the agent that a Kubernetes service account is, for the injector and the keeper alike.
///
/// Kubernetes allows no `_` in a name, so no two accounts become one agent; for the same reason a name
/// that is too long is refused, not cut.
pub fn identity(namespace: &str, account: &str) -> anyhow::Result<(Name, Name)> {
    Ok((namespace.parse().map_err(Error::msg)?, account.replace('.', "_").parse().map_err(Error::msg)?))
}

impl Agents {
    /// `servers` are those of the file.
    pub(super) fn new(
        written: IndexMap<String, Access>,
        servers: &[&str],
        declared: &Declared<'_>,
        faults: &mut FaultList,
    ) -> Self {
        let mut entries = Vec::new();
        for (name, access) in written {
            let key = format!("agents.{name}");
            access.check(&key, servers, declared, faults);
            match name.parse::<AgentPattern>() {
                Ok(pattern) if name.contains('/') => entries.push((pattern, access)),
                _ => faults.add(
                    &key,
                    "must be two names with a slash between them, as in support/triage or sales/*",
                ),
            }
        }
        // Ties go by the text, since Helm does not keep the order of keys.
        entries.sort_by_key(|(pattern, _)| (pattern.specificity(), pattern.clone()));
        Self(entries)
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &AgentPattern> {
        self.0.iter().map(|(pattern, _)| pattern)
    }

    pub(super) fn has(&self, namespace: &str, agent: &str) -> bool {
        self.matching(namespace, agent).next().is_some()
    }

    /// The most specific entry decides.
    pub(super) fn allows(&self, namespace: &str, agent: &str, server: &Name) -> bool {
        self.matching(namespace, agent)
            .next_back()
            .is_some_and(|access| access.servers().any(|own| own == server))
    }

    /// Those of every entry that matches. A more specific one wins.
    pub(super) fn labels(&self, namespace: &str, agent: &str) -> BTreeMap<String, String> {
        self.matching(namespace, agent).flat_map(|access| access.labels.clone()).collect()
    }

    /// Each key and value that some agent has.
    pub(super) fn all_labels(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().flat_map(|(_, access)| &access.labels)
    }

    /// Those of every entry that matches, so that an agent's own entry lifts none of its team's rules.
    pub(super) fn tightenings(&self, namespace: &str, agent: &str, server: &Name) -> Vec<&Tightening> {
        self.matching(namespace, agent).flat_map(|access| access.tightenings(server)).collect()
    }

    pub(super) fn own_tightenings(
        &self,
        entry: &AgentPattern,
        server: &Name,
    ) -> impl Iterator<Item = &Tightening> {
        self.0
            .iter()
            .filter(move |(pattern, _)| pattern == entry)
            .flat_map(|(_, access)| access.tightenings(server))
    }

    fn matching(&self, namespace: &str, agent: &str) -> impl DoubleEndedIterator<Item = &Access> {
        self.0.iter().filter(move |(pattern, _)| pattern.matches(namespace, agent)).map(|(_, access)| access)
    }
}

impl Access {
    fn servers(&self) -> Box<dyn Iterator<Item = &Name> + '_> {
        match &self.servers {
            Servers::Names(names) => Box::new(names.iter()),
            Servers::WithRules(rules) => Box::new(rules.keys()),
        }
    }

    fn tightenings(&self, server: &Name) -> impl Iterator<Item = &Tightening> {
        let of_server = if let Servers::WithRules(rules) = &self.servers { rules.get(server) } else { None };
        std::iter::once(&self.rules).chain(of_server).filter(|rules| **rules != Tightening::default())
    }

    fn check(&self, key: &str, servers: &[&str], declared: &Declared<'_>, faults: &mut FaultList) {
        for server in self.servers() {
            if !servers.contains(&&**server) && !faults.was_written(&format!("servers.{server}")) {
                let hint = suggest(server, servers.iter().copied());
                faults.add(&format!("{key}.servers"), format!("no server is named `{server}`; {hint}"));
            }
        }
        self.rules.check(key, declared, faults);
        if let Servers::WithRules(rules) = &self.servers {
            rules.iter().for_each(|(server, rules)| {
                rules.check(&format!("{key}.servers.{server}"), declared, faults)
            });
        }
    }
}
