//! `sluice replay` and `sluice advise`.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::reach::{connect, reach};
use super::settings::Settings;
use super::table::{self, Table};
use crate::config::Source;
use crate::domain::Usd;
use crate::replay::{Change, Report, Tally};
use crate::{advice, app, replay};

pub(super) async fn replay(settings: Settings, since: Timestamp, json: bool) -> Result<()> {
    let source = Source::from(settings);
    ensure!(source.file.is_some(), "name the file to try with -c");
    let operator = connect(app::check::load(&source)?, &source).await?;
    let report = replay::run(&operator.keeper, operator.config.clone(), since).await?;
    if json { table::write_json(&mut stdout(), &as_json(&report, since)) } else { print(&report, since) }
}

pub(super) async fn advise(settings: Settings, since: Timestamp) -> Result<()> {
    let operator = reach(settings).await?;
    match advice::run(&operator.keeper, &operator.config, since).await? {
        Some(advice) => write!(stdout(), "{advice}")?,
        None => eprintln!("No request has been recorded since {since:.0}."),
    }
    Ok(())
}

fn print(report: &Report, since: Timestamp) -> Result<()> {
    let (Report { all, changes, assumptions }, mut out) = (report, stdout().lock());
    let changed = if changes.is_empty() { "none".into() } else { report.changed().to_string() };
    writeln!(out, "Of {} requests since {since:.0}, {changed} would end differently.", all.requests)?;
    match all.cost == all.recorded_cost {
        true => writeln!(out, "The cost would stay at {} USD.", all.cost)?,
        false => writeln!(
            out,
            "The cost would go from {} to {} USD ({}).",
            all.recorded_cost,
            all.cost,
            signed(all)
        )?,
    }
    if !changes.is_empty() {
        let mut table =
            Table::new(["agent", "server", "cause", "was", "would be", "example"], &["requests", "usd"]);
        for (Change { agent, server, cause, was, would_be }, (tally, id)) in changes {
            let cells = [
                agent as &dyn ToString,
                server,
                cause,
                was,
                would_be,
                &format!("{id:.8}"),
                &tally.requests,
                &signed(tally),
            ];
            table.add(cells.map(ToString::to_string));
        }
        writeln!(out)?;
        table.write(&mut out)?;
    }
    if !assumptions.is_empty() {
        writeln!(out, "\nWhat it had to assume, and how often:")?;
    }
    Ok(assumptions.iter().try_for_each(|(assumption, times)| writeln!(out, "{times:>8}  {assumption}"))?)
}

fn signed(Tally { cost, recorded_cost, .. }: &Tally) -> String {
    format!("{}{}", if cost < recorded_cost { '-' } else { '+' }, Usd(cost.0.abs_diff(recorded_cost.0)))
}

fn as_json(report: &Report, since: Timestamp) -> Value {
    let change =
        |(Change { agent, server, cause, was, would_be }, (tally, id)): (&Change, &(Tally, String))| {
            json!({
                "agent": agent,
                "server": server,
                "cause": cause,
                "was": was.to_string(),
                "wouldBe": would_be.to_string(),
                "requests": tally.requests,
                "costChangeUsd": tally.cost_change(),
                "example": id,
            })
        };
    let assumptions = report
        .assumptions
        .iter()
        .map(|(assumption, times)| json!({"text": assumption.to_string(), "count": times}));
    json!({
        "since": since,
        "requests": report.all.requests,
        "changed": report.changed(),
        "recordedCostUsd": report.all.recorded_cost,
        "costUsd": report.all.cost,
        "costChangeUsd": report.all.cost_change(),
        "changes": report.changes.iter().map(change).collect::<Value>(),
        "assumptions": assumptions.collect::<Value>(),
    })
}
