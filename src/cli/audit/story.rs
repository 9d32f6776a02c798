//! `sluice audit --id`: what happened to one request, step by step.

use std::io::{Write, stdout};

use anyhow::Result;

use super::remedy;
use crate::cli::table::plain;
use crate::config::Config;
use crate::domain::{Attempt, AttemptOutcome, Decided, Row, Stage, Verdict};
use crate::protocol::Record;

type Line = (&'static str, String);

pub(super) fn print(record: &Record, config: &Config) -> Result<()> {
    let lines = match record {
        Record::Sampling(row) => story(row, config),
        Record::Budget(warning) => vec![("Warning", warning.to_string()), ("For", warning.share.to_string())],
        other => vec![("Record", serde_json::to_string(other)?)],
    };
    let mut out = stdout().lock();
    writeln!(out, "{} at {:.0}", plain(record.id()), record.time())?;
    Ok(lines.iter().try_for_each(|(label, text)| writeln!(out, "  {label:<10} {}", plain(text)))?)
}

fn story(row: &Row, config: &Config) -> Vec<Line> {
    let mut lines = vec![("Agent", format!("{}/{}", row.who.namespace, row.who.agent))];
    let users = row.users();
    if users != [""] {
        let users: Vec<_> = users.iter().map(|user| if user.is_empty() { "(none)" } else { user }).collect();
        lines.push(("User", users.join(" or ")));
    }
    let api = row.api.map_or_default(|api| format!(" ({api})"));
    lines.push(("Server", format!("{}, by the door `{}`{api}", row.who.server, row.door)));
    lines.extend(call(row).map(|text| ("Call", text)));
    lines.push((
        "Mode",
        format!("{}{}", row.mode, if row.overridden { ", by an operator's override" } else { "" }),
    ));
    lines.extend(prompt(row).map(|text| ("Prompt", text)));
    let decisions = |stage| row.decisions.iter().filter(move |decided| decided.stage == stage).map(decision);
    lines.extend(decisions(Stage::Prompt).map(|text| ("Approval", text)));
    lines.extend(row.all_attempts().iter().map(|each| ("Model", attempt(each))));
    lines.extend(decisions(Stage::Answer).map(|text| ("Review", text)));
    let times = row.count.map_or_default(|count| format!(", as were {count} like it in a flood"));
    let end = row.reason.map_or("answered".into(), |reason| format!("refused: {reason}"));
    lines.push(("Outcome", format!("{end}, after {} ms{times}", row.duration_ms)));
    lines.extend(row.cause.clone().map(|cause| ("Cause", cause)));
    lines.extend(row.reason.map(|reason| ("To change", remedy::of(row, reason, config))));
    lines
}

fn call(row: &Row) -> Option<String> {
    let tool = row.tool.as_ref().map(|tool| format!("of {tool}"));
    let number = row.number_in_call.map(|number| format!("in which this is request {number}"));
    let others = row.possible_calls.map(|count| format!("or any other of {count} that were open"));
    let parts: Vec<_> = [row.call.clone(), tool, others.or(number)].into_iter().flatten().collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn prompt(row: &Row) -> Option<String> {
    let (messages, requested) = (row.messages?, row.max_tokens_requested);
    let needs = row.shape.iter().flat_map(|shape| &shape.needs).map(|need| format!(", with {need}"));
    let size = row.shape.as_ref().map_or_default(|shape| format!(", {} bytes", shape.bytes));
    let cap = row
        .max_tokens_applied
        .filter(|cap| Some(*cap) != requested)
        .map_or_default(|cap| format!(", and got {cap} (maxTokens)"));
    let requested = requested.map_or("any number of".into(), |tokens| tokens.to_string());
    let plural = if messages == 1 { "" } else { "s" };
    Some(format!(
        "{messages} message{plural}{size}{}; it asked for {requested} tokens{cap}",
        needs.collect::<String>()
    ))
}

fn decision(Decided { approver, by, verdict, edited, rules, .. }: &Decided) -> String {
    let verdict = match verdict {
        Verdict::Allow => "allowed",
        Verdict::Deny => "denied",
        Verdict::Escalate => "escalated",
    };
    let by = by.as_ref().map_or_default(|by| format!(" ({by})"));
    let rules = if rules.is_empty() { String::new() } else { format!("; it matched {}", rules.join(", ")) };
    format!("{approver}{by} {}{verdict} it{rules}", if *edited { "edited and " } else { "" })
}

fn attempt(Attempt { model, outcome, cause, tokens, cost_usd, estimated, .. }: &Attempt) -> String {
    let what = match outcome {
        AttemptOutcome::Answered => "answered",
        AttemptOutcome::Failed => "gave no answer",
        AttemptOutcome::Lost => "was not heard from again",
        AttemptOutcome::Abandoned => "had not answered when the request ended",
        AttemptOutcome::Skipped => "was passed over",
    };
    let used = tokens.map_or_default(|tokens| {
        let cost = cost_usd.map_or_default(|cost| format!(", {cost} USD"));
        format!(
            "; {} tokens in, {} out{cost}{}",
            tokens.input,
            tokens.output,
            if *estimated { " (estimated)" } else { "" }
        )
    });
    format!("{model} {what}{}{used}", cause.as_ref().map_or_default(|cause| format!(": {cause}")))
}
