//! The setting or the command that would change a refusal.

use crate::config::Config;
use crate::domain::{Reason, Row};

pub(super) fn of(row: &Row, reason: Reason, config: &Config) -> String {
    let (server, setting) = (&row.who.server, row.setting.as_deref().unwrap_or_default());
    let key = |name: &str| match config.tightening_entry(&row.who, name) {
        Some(entry) => format!(
            "`{name}` of `{entry}` under `agents` (and `servers.{server}.{name}` if that is as strict)"
        ),
        None => format!("`servers.{server}.{name}`"),
    };
    let (kind, name) = setting.split_once([':', '.']).unwrap_or((setting, ""));
    match (reason, kind) {
        (_, "override") => format!(
            "run `sluice mode --clear --server {server}`, with the agent that `sluice status` shows for the override"
        ),
        (Reason::Off, _) => format!(
            "set {} to auto or approve, or for now run `sluice mode auto --server {server} --for 1h`",
            key("sampling")
        ),
        (Reason::Stopped, _) => {
            "run `sluice resume` with the scope that `sluice status` shows for the stop".into()
        }
        (Reason::NoCall, _) => format!(
            "a server may ask only while a call is open; at the direct door, {} lifts that",
            key("direct.background")
        ),
        (Reason::Quota, _) | (_, "maxPerCall") => {
            let least = row
                .last_in_round
                .or(row.number_in_call)
                .map_or_default(|number| format!(" to {number} or more"));
            let name = if setting.is_empty() { "maxPerCall" } else { setting };
            format!("raise {}{least}; `sluice advise` suggests a value", key(name))
        }
        (_, "allow") | (Reason::Tools, "") => {
            let needs: Vec<_> =
                row.shape.iter().flat_map(|shape| &shape.needs).map(ToString::to_string).collect();
            format!(
                "add {} to {}",
                if needs.is_empty() { "tools".into() } else { needs.join(" and ") },
                key("allow")
            )
        }
        (_, "accepts") => format!("give {} a model whose `accepts` has what the prompt needs", key("models")),
        (_, "agents") => {
            format!("list `{server}` under `agents` for {}/{}", row.who.namespace, row.who.agent)
        }
        (_, "screen") => format!("change the `action` of `{setting}`"),
        (_, "hooks") => format!("mend the endpoint of `{setting}`"),
        (_, "limits") => format!("raise `{setting}`"),
        (Reason::Budget, "models") => format!("set `{setting}`, or its `priceAs`"),
        (Reason::Budget, _) if setting == "budgets" => format!("add a budget that matches server `{server}`"),
        (Reason::Budget, _) => {
            let budget = if name.is_empty() { "the budget".into() } else { format!("budget `{name}`") };
            format!(
                "raise {budget}, wait until it resets, or lower {}, all of which a request reserves; `sluice replay` tries a new file first",
                key("maxTokens")
            )
        }
        (_, "models") if name.is_empty() => format!("give {} a model that can answer it", key("models")),
        (Reason::Policy, _) if name.is_empty() => "add a `permit` for it to the `policyFile`".into(),
        (Reason::Policy, _) => format!("edit policy `{name}` in the `policyFile`"),
        (Reason::NoWorker | Reason::NoApprover, _) => format!(
            "start what `sluice check --connect` finds missing, or change {}",
            key(if reason == Reason::NoWorker { "models" } else { "approvers" })
        ),
        (Reason::ModelError, _) => format!(
            "run `sluice check --connect`, and read the model worker's log; a second model in {} is tried when the first fails",
            key("models")
        ),
        (Reason::Denied, _) | (_, "approvers") => {
            format!("ask whoever denied it, or change {}", key("approvers"))
        }
        (Reason::AnswerDenied, _) => format!("ask whoever denied it, or change {}", key("reviewers")),
        (Reason::Timeout, _) => format!("raise {}", key("timeout")),
        (Reason::Invalid | Reason::Content | Reason::Tools | Reason::TooLarge, _) => {
            "no setting allows it; the server must send something else".into()
        }
        (Reason::Cancelled, _) => {
            "the agent or the server gave up on it; if that was a timeout of theirs, raise it".into()
        }
        (Reason::Overloaded | Reason::Unavailable | Reason::Lost, _) => {
            "run `sluice status`, and read the keeper's log for that time".into()
        }
    }
}
