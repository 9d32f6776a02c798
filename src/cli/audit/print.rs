//! Records as a table, as JSON or as CSV.

use std::io::{BufWriter, Write, stdout};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::bookmark::Bookmark;
use crate::cli::table::{self, Table};
use crate::domain::{Action, Name, Scope};
use crate::protocol::{Record, Stored};

const TEXTS: [&str; 7] = ["time", "id", "agent", "server", "tool", "outcome", "model"];
const NUMBERS: [&str; 4] = ["input", "output", "usd", "ms"];
/// In CSV, every field of a record's JSON that is not among those follows them.
const FIELDS: [&str; 47] = [
    "cursor",
    "event",
    "namespace",
    "labels",
    "user",
    "call",
    "numberInCall",
    "lastInRound",
    "possibleCalls",
    "candidates",
    "door",
    "api",
    "mode",
    "overridden",
    "reason",
    "cause",
    "setting",
    "messages",
    "maxTokensRequested",
    "maxTokensApplied",
    "shape",
    "admissionTime",
    "inputTokens",
    "outputTokens",
    "cachedTokens",
    "estimated",
    "costUsd",
    "estimatedUsd",
    "attempts",
    "decisions",
    "durationMs",
    "traceId",
    "count",
    "action",
    "by",
    "until",
    "sampling",
    "answers",
    "grant",
    "file",
    "changed",
    "digests",
    "budget",
    "measure",
    "used",
    "limit",
    "resets",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Table,
    Json,
    Csv,
}

pub(super) struct Printer {
    format: Format,
    has_begun: bool,
    widths: Vec<usize>,
}

#[derive(Serialize)]
struct WithCursor<'a> {
    #[serde(flatten)]
    record: &'a Record,
    cursor: String,
}

impl<'a> From<&'a Stored> for WithCursor<'a> {
    fn from(stored: &'a Stored) -> Self {
        Self { record: &stored.1, cursor: Bookmark::from(stored).to_string() }
    }
}

impl Printer {
    pub(super) fn new(format: Format) -> Self {
        Self { format, has_begun: false, widths: Vec::new() }
    }

    pub(super) fn print(&mut self, records: &[Stored]) -> Result<()> {
        let mut out = BufWriter::new(stdout().lock());
        match self.format {
            Format::Json => records
                .iter()
                .try_for_each(|stored| table::write_json(&mut out, &WithCursor::from(stored)))?,
            Format::Csv => {
                let mut table = Table::new(TEXTS.iter().chain(&NUMBERS).chain(&FIELDS), &[]);
                for stored in records {
                    let json = serde_json::to_value(WithCursor::from(stored))?;
                    table
                        .add(self.cells(&stored.1).into_iter().chain(FIELDS.map(|field| cell(&json[field]))));
                }
                table.write_csv(&mut out, !std::mem::replace(&mut self.has_begun, true))?;
            }
            Format::Table if records.is_empty() => {}
            Format::Table => {
                let mut table = Table::new(TEXTS, &NUMBERS);
                records.iter().for_each(|Stored(_, record)| table.add(self.cells(record)));
                table.write_more(&mut out, &mut self.widths)?;
            }
        }
        Ok(out.flush()?)
    }

    fn cells(&self, record: &Record) -> Vec<String> {
        fn text(value: Option<impl ToString>) -> String {
            value.map_or_default(|value| value.to_string())
        }
        let is_csv = self.format == Format::Csv;
        let id = record.id().chars().take(if is_csv { usize::MAX } else { 8 }).collect();
        let mut cells = vec![format!("{:.0}", record.time()), id];
        match record {
            Record::Sampling(row) => {
                let about = if row.estimated && !is_csv { "~" } else { "" };
                let tokens = |count: Option<u64>| text(count.map(|count| format!("{about}{count}")));
                let times = row.count.map_or_default(|count| format!(" ({count} requests)"));
                let outcome =
                    row.reason.map_or(row.outcome.to_string(), |reason| format!("refused: {reason}{times}"));
                cells.extend([
                    format!("{}/{}", row.who.namespace, row.who.agent),
                    row.who.server.to_string(),
                    text(row.tool.as_ref()),
                    outcome,
                ]);
                cells.extend([
                    text(row.model.as_ref()),
                    tokens(row.input_tokens),
                    tokens(row.output_tokens),
                    text(row.cost_usd),
                    row.duration_ms.to_string(),
                ]);
            }
            Record::Control(change) => {
                let mut tool = String::new();
                let action = match &change.action {
                    Action::Stop { .. } => "stopped".into(),
                    Action::AcceptStore => "store accepted".into(),
                    Action::RestoreStore => "store restored".into(),
                    Action::Resume => "resumed".into(),
                    Action::SetMode { sampling, .. } => format!("set to {sampling}"),
                    Action::ClearMode => "override cleared".into(),
                    Action::Grant { tool: granted, until, .. } => {
                        tool = granted.clone().unwrap_or_else(|| "*".into());
                        format!("granted until {until:.0}")
                    }
                    Action::Revoke { grant } => format!("grant {grant:.8} revoked"),
                };
                let user = change.scope.user.as_ref().map_or_default(|user| format!("user {user} "));
                cells.extend(
                    names(&change.scope)
                        .into_iter()
                        .chain([tool, format!("{user}{action} by {}", change.by)]),
                );
            }
            Record::Settings(change) => {
                let what = format!("{} changed in {}", change.changed.join(", "), change.file);
                cells.extend(["*/*".into(), "*".into(), String::new(), what]);
            }
            Record::Budget(warning) => {
                let what = format!(
                    "budget {} at {:.0}%",
                    warning.budget,
                    (warning.used / warning.limit * 100.0).floor()
                );
                cells.extend(names(&warning.share).into_iter().chain([String::new(), what]));
            }
        }
        cells.resize(TEXTS.len() + NUMBERS.len(), String::new());
        cells
    }
}

/// The cells of the agent and the server.
fn names(scope: &Scope) -> [String; 2] {
    let part = |name: &Option<Name>| name.as_deref().unwrap_or("*").to_owned();
    [format!("{}/{}", part(&scope.namespace), part(&scope.agent)), part(&scope.server)]
}

/// A list or an object stays JSON.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
