//! `sluice status`, `stop`, `resume` and `mode`.

use std::io::{Write, stdout};

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::json;

use super::table::{self, Table, plain};
use crate::app::Operator;
use crate::domain::{Action, Change, Controls, Scope};
use crate::protocol::Changed;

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
    let size = status.size.map_or_default(|size| {
        let part = size
            .used_ratio()
            .map_or_default(|ratio| format!(", which is {:.0}% of its room", (ratio * 100.0).floor()));
        format!("It holds {:.1} MB{part}. ", size.bytes as f64 / 1e6)
    });
    writeln!(out, "{size}{}", use_by_proxies(status.last_used))?;
    status.problem.iter().try_for_each(|problem| writeln!(out, "PROBLEM: {}", plain(problem)))?;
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
            budget.counting.as_ref().map_or_else(
                || budget.scope.to_string(),
                |counting| match budget.scope.is_everything() {
                    true => counting.clone(),
                    false => format!("{}, within {counting}", budget.scope),
                },
            ),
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
    let sets = matches!(action, Action::Stop { .. } | Action::SetMode { .. });
    let Changed { controls, unmatched, last_used, problem } =
        operator.keeper.change(by_this_user(action, scope, reason)).await?;
    show(&controls)?;
    writeln!(stdout(), "Store: {}. {}", plain(&operator.reached), use_by_proxies(last_used))?;
    problem.iter().try_for_each(|problem| writeln!(stdout(), "PROBLEM: {}", plain(problem)))?;
    match unmatched.filter(|_| sets) {
        Some(why) => bail!("it is in force, but matches nothing known: {why}"),
        None => Ok(()),
    }
}

pub(super) fn by_this_user(action: Action, scope: Scope, reason: Option<String>) -> Change {
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map(|user| user.name);
    Change::new(action, scope, user.unwrap_or_else(|| format!("uid {}", nix::unistd::getuid())), reason)
}

fn use_by_proxies(last: Option<Timestamp>) -> String {
    last.map_or("No proxy has used it.".into(), |time| format!("A proxy last used it at about {time:.0}."))
}

pub(super) fn show(controls: &Controls) -> Result<()> {
    let mut out = stdout().lock();
    for change in controls.all() {
        let what = match &change.action {
            Action::SetMode { sampling, until: Some(until) } => format!("Mode {sampling} until {until:.0}"),
            Action::SetMode { sampling, until: None } => format!("Mode {sampling}"),
            Action::Grant { tool, answers, until } => format!(
                "Grant {:.8} of {} in {} until {until:.0}",
                change.id,
                if *answers { "prompts and answers" } else { "prompts" },
                tool.as_deref().unwrap_or("any tool"),
            ),
            Action::Stop { until: Some(until) } => format!("STOPPED until {until:.0}"),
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
