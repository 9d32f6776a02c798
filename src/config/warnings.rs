//! Settings that load, but are unlikely to do what their writer meant.
//!
//! None is a fault, since a keeper's file need not list every server that sidecars bring to it.

use std::path::Path;

use super::{Budget, Config, Endpoint, Server, agents};
use crate::domain::{Mode, Scope};

impl Config {
    pub fn warnings(&self) -> Vec<String> {
        let of_budget = |budget: &Budget| {
            let name = budget.name.clone();
            self.doubts_about(budget).into_iter().map(move |doubt| format!("budget {name}: {doubt}"))
        };
        let of_servers = self.servers.values().filter_map(|server| unsplit_command(server));
        of_servers.chain(self.budgets.iter().flat_map(of_budget)).collect()
    }

    fn doubts_about(&self, budget: &Budget) -> Vec<String> {
        let mut matched: Vec<_> =
            self.servers.values().filter(|server| self.may_match(budget, server)).collect();
        if matched.is_empty() && !self.servers.is_empty() {
            return vec![format!("it limits nothing, since nothing in this file is {}", budget.matches)];
        }
        matched.retain(|server| server.rules.mode != Mode::Off);

        let mut doubts = Vec::new();
        for (name, model) in &self.models {
            let is_used = matched.iter().any(|server| server.rules.uses(name));
            if is_used && budget.usd.is_some() && model.price.is_none() {
                doubts.push(format!("it counts USD, so model `{name}` is refused until it has a `price`"));
            }
        }
        for Server { name, rules, .. } in matched.into_iter().map(|server| &**server) {
            if budget.tokens.is_some_and(|limit| (1..=rules.max_tokens.into()).contains(&limit)) {
                doubts.push(format!(
                    "a request of server `{name}` for all its `maxTokens`, {}, can never fit",
                    rules.max_tokens
                ));
            }
            if let Some(fallback) = budget.fallback.as_ref().filter(|model| !rules.uses(model)) {
                doubts.push(format!(
                    "server `{name}` cannot fall back to `{fallback}`, which is not in its `models`"
                ));
            }
        }
        doubts
    }

    fn may_match(&self, budget: &Budget, server: &Server) -> bool {
        let by_a_listed_agent = self.agents.as_ref().is_none_or(|listed| {
            let users = listed.iter().filter(|(_, access)| access.servers.contains(&server.name));
            let mut users = users.filter_map(|(key, _)| agents::split(key));
            users.any(|(namespace, agent)| budget.matches.overlaps(&Scope::of_agent(&namespace, &agent)))
        });
        by_a_listed_agent && budget.matches.server.as_ref().is_none_or(|name| *name == server.name)
    }
}

/// It does not quote the command, whose arguments may hold a key.
fn unsplit_command(server: &Server) -> Option<String> {
    let Endpoint::Command(command) = &server.endpoint else { return None };
    let program = command.program.resolve().ok()?;
    let folder = command.cwd.as_deref().unwrap_or(Path::new(""));
    (program.contains(' ') && !folder.join(&program).exists()).then(|| {
        format!(
            "server {}: its command has a space and is no file; give the program and each argument apart",
            server.name
        )
    })
}
