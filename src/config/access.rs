//! What the settings say of one agent: its servers, its labels, its rules, and the budgets that count it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::tightening::Tightening;
use super::{AgentPattern, Bounds, Budget, BudgetMatch, Config, Endpoint, Rules, Server};
use crate::domain::{Mode, Name, SamplingRules, Who};

/// One entry of `agents` with one of its servers, and the rules that hold between them.
pub struct ServerUse<'a> {
    pub agent: AgentPattern,
    pub server: &'a Server,
    pub rules: Rules,
}

impl Config {
    /// Whether `agents` lets this agent use this server.
    pub fn allows(&self, who: &Who) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.allows(&who.namespace, &who.agent, &who.server))
    }

    /// Whether `agents` lists this agent, or is absent.
    pub fn knows(&self, namespace: &Name, agent: &Name) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.has(namespace, agent))
    }

    pub fn labels(&self, namespace: &str, agent: &str) -> BTreeMap<String, String> {
        self.agents.as_ref().map_or_default(|agents| agents.labels(namespace, agent))
    }

    /// Each key and value that some agent has.
    pub fn all_labels(&self) -> impl Iterator<Item = (&String, &String)> {
        self.agents.iter().flat_map(|agents| agents.all_labels())
    }

    /// The keys of `agents`. Without that section, any agent may exist.
    pub fn agent_patterns(&self) -> Option<Vec<&AgentPattern>> {
        Some(self.agents.as_ref()?.patterns().collect())
    }

    /// Whether a sidecar with a file of its own could get an answer for a server that this one lacks.
    pub fn serves_unlisted_servers(&self) -> bool {
        let is_open = self.nats.is_some() && self.unlisted_servers.mode != Some(Mode::Off);
        self.agents.is_none() && (self.servers.is_empty() || is_open)
    }

    /// The agents that the file names in full, which without `agents` is the one that it is for.
    pub fn named_agents(&self) -> Vec<(Name, Name)> {
        let names = self.listed_agents().into_iter().map(|pattern| pattern.names());
        names.filter_map(|(namespace, agent)| namespace.zip(agent)).collect()
    }

    /// The servers that this agent may use.
    pub fn servers_of(&self, namespace: &Name, agent: &Name) -> Vec<Name> {
        let who = |server: &Name| Who {
            namespace: namespace.clone(),
            agent: agent.clone(),
            server: server.clone(),
        };
        let relayed = self.servers.values().filter(|server| server.endpoint != Endpoint::DoorOnly);
        relayed.map(|server| server.name.clone()).filter(|server| self.allows(&who(server))).collect()
    }

    /// The server's rules, as `agents` tightens them for this agent.
    pub fn rules_for(&self, namespace: &str, agent: &str, server: &Server) -> Rules {
        let all = self.tightenings(namespace, agent, &server.name).into_iter();
        all.fold(server.rules.clone(), |rules, tightening| tightening.apply(rules))
    }

    /// Rules that have only the quotas which `agents` sets for this agent. `None` if it tightens nothing.
    pub fn agents_own_rules(&self, who: &Who) -> Option<Rules> {
        let all = self.tightenings(&who.namespace, &who.agent, &who.server);
        let unlimited =
            || Rules { max_per_call: u32::MAX, max_embeddings_per_call: u32::MAX, ..Rules::default() };
        (!all.is_empty()).then(|| all.iter().fold(unlimited(), |rules, tightening| tightening.apply(rules)))
    }

    /// The same settings for a proxy, whose servers have the rules of the agent that it serves.
    pub fn for_own_agent(mut self) -> Self {
        let Some((namespace, agent)) = self.own_agent() else { return self };
        let tightened = |server: &Arc<Server>| Server {
            rules: self.rules_for(&namespace, &agent, server),
            ..Server::clone(server)
        };
        self.servers =
            self.servers.iter().map(|(name, server)| (name.clone(), tightened(server).into())).collect();
        self
    }

    /// What a sidecar asks for, held to this file. An operator's override takes the place of its mode.
    pub fn bound(&self, who: &Who, asked: SamplingRules, overridden: Option<Mode>) -> SamplingRules {
        match self.servers.get(&who.server) {
            Some(server) => {
                Bounds::from(&self.rules_for(&who.namespace, &who.agent, server)).apply(asked, overridden)
            }
            None => self.unlisted_servers.apply(asked, overridden),
        }
    }

    /// Every use of a server that the file provides for.
    pub fn server_uses(&self) -> Vec<ServerUse<'_>> {
        let mut uses = Vec::new();
        for pattern in self.listed_agents() {
            let AgentPattern { namespace, agent } = &pattern;
            for server in self.servers.values() {
                if self.agents.as_ref().is_none_or(|agents| agents.allows(namespace, agent, &server.name)) {
                    let rules = self.rules_for(namespace, agent, server);
                    uses.push(ServerUse { agent: pattern.clone(), server, rules });
                }
            }
        }
        uses
    }

    /// The rules of each server, and those that `agents` makes of them.
    pub fn all_rules(&self) -> Vec<(&Server, Rules)> {
        let own = self.servers.values().map(|server| (&**server, server.rules.clone()));
        let uses = self.server_uses().into_iter().filter(|each| each.rules != each.server.rules);
        own.chain(uses.map(|each| (each.server, each.rules))).collect()
    }

    /// Whether any rules name this approver, for prompts or for answers.
    pub fn names_approver(&self, approver: &str) -> bool {
        let names =
            |rules: &Rules| rules.approvers.iter().chain(&rules.reviewers).any(|name| &**name == approver);
        self.all_rules().iter().any(|(_, rules)| names(rules))
    }

    /// Whether the budget counts some agent's use of the server.
    pub(super) fn may_match(&self, matches: &BudgetMatch, server: &Server) -> bool {
        let by_a_listed_agent = self.agents.as_ref().map_or(!matches.needs_labels(), |agents| {
            agents.patterns().any(|pattern @ AgentPattern { namespace, agent }| {
                agents.allows(namespace, agent, &server.name)
                    && matches.overlaps(pattern)
                    && matches.has_labels(&agents.labels(namespace, agent))
            })
        });
        by_a_listed_agent && matches.has_server(&server.name)
    }

    /// The models of this use that no budget counts.
    pub fn unbudgeted<'u>(&self, each: &'u ServerUse<'_>) -> Vec<&'u Name> {
        let AgentPattern { namespace, agent } = &each.agent;
        let labels = self.labels(namespace, agent);
        let is_counted = |model: &Name| {
            self.budgets.iter().any(|Budget { matches, .. }| {
                matches.has_agent(namespace, agent)
                    && matches.has_server(&each.server.name)
                    && matches.has_model(model)
                    && matches.has_labels(&labels)
            })
        };
        each.rules.models.iter().filter(|model| each.rules.uses(model) && !is_counted(model)).collect()
    }

    /// The most specific key of `agents` that sets this rule for `who`.
    pub fn tightening_entry(&self, who: &Who, rule: &str) -> Option<&AgentPattern> {
        let agents = self.agents.as_ref()?;
        let sets = |pattern: &AgentPattern| {
            agents.own_tightenings(pattern, &who.server).any(|rules| rules.sets(rule))
        };
        agents
            .patterns()
            .filter(|pattern| pattern.matches(&who.namespace, &who.agent) && sets(pattern))
            .last()
    }

    /// The keys of `agents` that tighten this server's rules for some agent.
    pub fn tightened_for(&self, server: &Name) -> Vec<AgentPattern> {
        let uses = self.server_uses().into_iter();
        uses.filter(|each| each.server.name == *server && each.rules != each.server.rules)
            .map(|each| each.agent)
            .collect()
    }

    fn own_agent(&self) -> Option<(Name, Name)> {
        self.namespace.resolve_name().ok().zip(self.agent.resolve_name().ok())
    }

    fn listed_agents(&self) -> Vec<AgentPattern> {
        let own = |(namespace, agent): (Name, Name)| AgentPattern {
            namespace: namespace.to_string(),
            agent: agent.to_string(),
        };
        match &self.agents {
            Some(agents) => agents.patterns().cloned().collect(),
            None => self.own_agent().into_iter().map(own).collect(),
        }
    }

    fn tightenings(&self, namespace: &str, agent: &str, server: &Name) -> Vec<&Tightening> {
        self.agents.as_ref().map_or_default(|agents| agents.tightenings(namespace, agent, server))
    }
}
