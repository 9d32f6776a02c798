//! `sluice status`, `stop`, `resume` and `mode`.

use std::io::{Write, stdout};

use anyhow::Result;
use serde_json::json;

use super::table::{self, Table, plain};
use crate::app::Operator;
use crate::domain::{Action, Change, Controls, Scope};

pub(super) async fn status(operator: &Operator, json: bool) -> Result<()> {
    let (status, workers) = tokio::join!(operator.keeper.status(), operator.workers());
    let (status, mut out) = (status?, stdout().lock());
    if json {
        let mut report = serde_json::to_value(&status)?;
        report["workers"] =
            workers.iter().map(|(name, found)| json!({"name": name, "up": found.is_ok()})).collect();
        return table::write_json(&mut out, &report);
    }
    writeln!(out, "Store: {}, with {} model calls in flight", plain(&status.store), status.in_flight)?;
    for (name, found) in workers {
        writeln!(out, "Worker for {name}: {}", found.unwrap_or_else(|fault| format!("DOWN, {fault}")))?;
    }
    show(&status.controls)?;
    if status.budgets.is_empty() {
        // Without a broker, budgets are known only from the file.
        let is_unknown = operator.config.nats.is_none() && operator.config.servers.is_empty();
        let note = if is_unknown {
            "To see budgets, name their config file with -c."
        } else {
            "No budget is configured."
        };
        return Ok(writeln!(out, "{note}")?);
    }
    writeln!(out, "\nBudgets count what servers ask for, and not the agents' own model calls.")?;
    let mut table = Table::new(["budget", "for", "counts", "resets"], &["used", "limit", "full"]);
    for budget in &status.budgets {
        let texts = [
            budget.name.to_string(),
            budget.scope.to_string(),
            budget.measure.to_string(),
            budget.resets.to_string(),
        ];
        table.add(texts.into_iter().chain([
            budget.used.to_string(),
            budget.limit.to_string(),
            format!("{:.0}%", (budget.ratio() * 100.0).floor()),
        ]));
    }
    Ok(table.write(&mut out)?)
}

pub(super) async fn change(
    operator: &Operator,
    action: Action,
    scope: Scope,
    reason: Option<String>,
) -> Result<()> {
    let servers = &operator.config.servers;
    if let Some(name) =
        scope.server.as_ref().filter(|name| !servers.is_empty() && !servers.contains_key(*name))
    {
        eprintln!("warning: the file has no server named `{name}`");
    }
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map(|user| user.name);
    let by = user.unwrap_or_else(|| format!("uid {}", nix::unistd::getuid()));
    show(&operator.keeper.change(Change::new(action, scope, by, reason)).await?)
}

fn show(controls: &Controls) -> Result<()> {
    let mut out = stdout().lock();
    for change in controls.stops.iter().chain(&controls.modes).chain(&controls.grants) {
        let what = match &change.action {
            Action::SetMode { sampling, until: Some(until) } => format!("Mode {sampling} until {until:.0}"),
            Action::SetMode { sampling, until: None } => format!("Mode {sampling}"),
            Action::Grant { tool, answers, until } => format!(
                "Grant {:.8} of {} in {} until {until:.0}",
                change.id,
                if *answers { "prompts and answers" } else { "prompts" },
                tool.as_deref().unwrap_or("any tool"),
            ),
            _ => "STOPPED".into(),
        };
        let why = change.reason.as_ref().map_or_default(|reason| format!(": {reason}"));
        writeln!(
            out,
            "{}",
            plain(&format!("{what} for {}, by {} at {:.0}{why}", change.scope, change.by, change.time))
        )?;
    }
    let note = if controls.stops.is_empty() {
        "Nothing is stopped."
    } else {
        "A stop ends what servers ask of models. Tool calls, and the agents' own model calls, go on."
    };
    Ok(writeln!(out, "{note}")?)
}
