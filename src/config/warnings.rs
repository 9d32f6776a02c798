//! Settings that load, but are unlikely to do what their writer meant.
//!
//! None is a fault, since a keeper's file need not list every server that sidecars bring to it.

use std::path::Path;

use super::{Budget, Config, Endpoint, Model, Server};
use crate::domain::Mode;

impl Config {
    pub fn warnings(&self) -> Vec<String> {
        self.doubts(|model| model.pricing().is_some())
    }

    /// Without reading the catalogue of prices, which would slow every start.
    pub fn quick_warnings(&self) -> Vec<String> {
        self.doubts(|model| model.price.is_some() || model.catalogue_key().is_some())
    }

    fn doubts(&self, is_priced: fn(&Model) -> bool) -> Vec<String> {
        let of_budget = |budget: &Budget| {
            let name = budget.name.clone();
            self.doubts_about(budget, is_priced)
                .into_iter()
                .map(move |doubt| format!("budget {name}: {doubt}"))
        };
        let of_servers = self.servers.values().filter_map(|server| unsplit_command(server));
        of_servers.chain(self.budgets.iter().flat_map(of_budget)).collect()
    }

    fn doubts_about(&self, budget: &Budget, is_priced: fn(&Model) -> bool) -> Vec<String> {
        let mut matched: Vec<_> =
            self.servers.values().filter(|server| self.may_match(budget, server)).collect();
        if matched.is_empty() && !self.servers.is_empty() {
            return vec![format!("it limits nothing, since nothing in this file is {}", budget.matches)];
        }
        matched.retain(|server| server.rules.mode != Mode::Off);

        let mut doubts = Vec::new();
        for (name, model) in &self.models {
            let is_used = matched.iter().any(|server| server.rules.uses(name));
            if is_used && budget.usd.is_some() && !is_priced(model) {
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
