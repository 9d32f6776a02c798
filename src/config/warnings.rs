//! Settings that load, but are unlikely to do what their writer meant.
//!
//! None is a fault, since a keeper's file need not list every server that sidecars bring to it.

use std::path::Path;

use super::{
    Budget, BudgetMatch, Config, Endpoint, Model, Per, SCREEN_APPROVER, ScreenRule, Server, ServerUse,
};
use crate::domain::{Mode, Stage};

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
        let of_entries = self.server_uses().into_iter().filter_map(|each| self.loosening(&each));
        of_servers
            .chain(self.budgets.iter().flat_map(of_budget))
            .chain(of_entries)
            .chain(self.unused_reviews())
            .collect()
    }

    /// A number under `agents` that is above the server's own was most likely meant to allow more.
    fn loosening(&self, ServerUse { agent, server, rules }: &ServerUse<'_>) -> Option<String> {
        let written = self.agents.as_ref()?.tightenings(&agent.namespace, &agent.agent, &server.name);
        let key = written.iter().find_map(|tightening| tightening.looser_key(&server.rules));
        key.filter(|_| rules.mode != Mode::Off).map(|key| {
            format!(
                "agent {agent}: its `{key}` is above that of server `{}`, whose own still holds",
                server.name
            )
        })
    }

    /// The screen's rules that no request would reach.
    fn unused_reviews(&self) -> Vec<String> {
        if self.servers.is_empty() {
            return Vec::new();
        }
        let all = self.all_rules();
        let is_screened = |stage| {
            all.iter().any(|(_, rules)| match stage {
                Stage::Prompt => rules.is_screened(),
                Stage::Answer => rules.reviewers.iter().any(|name| &**name == SCREEN_APPROVER),
            })
        };
        let of_rule = |rule: &ScreenRule| {
            let stages = [Stage::Prompt, Stage::Answer].into_iter();
            let is_used = stages.filter(|stage| rule.only.is_none_or(|only| only == *stage)).any(is_screened);
            let remedy = match rule.only {
                Some(Stage::Answer) => "`reviewers: [screen]`",
                _ => "`sampling: approve` and `approvers: [screen]`",
            };
            (rule.is_written && !is_used)
                .then(|| format!("screen.rules.{}: no server uses it; give one {remedy}", rule.name))
        };
        self.screen.rules.iter().filter_map(of_rule).collect()
    }

    fn doubts_about(&self, budget: &Budget, is_priced: fn(&Model) -> bool) -> Vec<String> {
        let mut matched: Vec<_> =
            self.servers.values().filter(|server| self.may_match(&budget.matches, server)).collect();
        if matched.is_empty() && !self.servers.is_empty() {
            return vec![format!("it limits nothing, since nothing in this file is {}", budget.matches)];
        }
        matched.retain(|server| server.rules.mode != Mode::Off);

        let is_in_vain = |part: &BudgetMatch| {
            !self.servers.is_empty() && !self.servers.values().any(|server| self.may_match(part, server))
        };
        let in_vain = budget.matches.alternatives().into_iter().filter(is_in_vain);
        let mut doubts: Vec<_> = in_vain.map(|part| format!("nothing in this file is {part}")).collect();
        if budget.per == Per::User && matched.iter().any(|server| server.user.is_none()) {
            doubts.push("it is for each user, but without `user` all calls share one allowance".into());
        }
        for (name, model) in self.models.iter().filter(|(name, _)| budget.matches.has_model(name)) {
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
