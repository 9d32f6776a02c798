//! `sluice audit`.

use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use super::scope::ScopeArgs;
use super::table::{self, Table};
use super::time::parse_time;
use crate::domain::{Action, Ending, Name, Reason};
use crate::protocol::{AuditQuery, Cursor, Keeper, Record};

const FOLLOW_PERIOD: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(super) struct Audit {
    #[command(flatten)]
    scope: ScopeArgs,
    /// Only this tool, prompt or resource
    #[arg(long)]
    tool: Option<String>,
    /// Only this model
    #[arg(long, value_name = "NAME")]
    model: Option<Name>,
    /// Only requests that ended so
    #[arg(long, ignore_case = true)]
    outcome: Option<Ending>,
    /// Only refusals with this code
    #[arg(long, ignore_case = true)]
    reason: Option<Reason>,
    /// The request whose id begins so
    #[arg(long)]
    id: Option<String>,
    /// From this time: 2h, 7d, 2027-01-31, or 2027-01-31T09:00Z. UTC unless it says otherwise
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Show the last N that match. Default: 50 in a table, and all with --json or --csv
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// The page before the one that printed this cursor
    #[arg(long, value_name = "CURSOR", conflicts_with = "follow")]
    before: Option<Cursor>,
    /// Go on printing records as they are stored
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    /// One JSON record a line
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Comma-separated values
    #[arg(long)]
    csv: bool,
}

struct Printer {
    json: bool,
    csv: bool,
    has_begun: bool,
    widths: Vec<usize>,
}

impl Audit {
    /// Always prints the oldest first, as `tail` does.
    pub(super) async fn run(self, keeper: &Keeper) -> Result<()> {
        let Self { scope, tool, model, outcome, reason, id, since, until, limit, before, follow, json, csv } =
            self;
        let mut query = AuditQuery {
            scope: scope.into(),
            tool,
            model,
            outcome,
            reason,
            id,
            since,
            until,
            ..AuditQuery::default()
        };
        let mut printer = Printer { json, csv, has_begun: false, widths: Vec::new() };
        let is_export = (json || csv) && !follow && before.is_none();
        if let Some(limit) = limit.or((!is_export).then_some(50)) {
            let (records, earlier, end) =
                last(keeper, AuditQuery { cursor: before, ..query.clone() }, limit).await?;
            printer.print(&records)?;
            if !follow {
                match earlier {
                    Some(cursor) => eprintln!("For earlier records, add --before {cursor}"),
                    None if records.is_empty() => eprintln!("No record matches."),
                    None => {}
                }
                return Ok(());
            }
            query.cursor = Some(end);
        }
        (query.oldest_first, query.limit) = (true, usize::MAX);
        loop {
            let page = keeper.audit(query.clone()).await?;
            printer.print(&page.items)?;
            query.cursor = Some(page.next_cursor.unwrap_or(page.end));
            match page.next_cursor {
                Some(_) => {}
                None if follow => tokio::time::sleep(FOLLOW_PERIOD).await,
                None => return Ok(()),
            }
        }
    }
}

/// The records, where earlier ones are to be looked for, and where later ones will begin.
async fn last(
    keeper: &Keeper,
    mut query: AuditQuery,
    limit: usize,
) -> Result<(Vec<Record>, Option<Cursor>, Cursor)> {
    let (mut records, mut first_end) = (Vec::new(), None);
    loop {
        let page = keeper.audit(AuditQuery { limit: limit - records.len(), ..query.clone() }).await?;
        let end = *first_end.get_or_insert(page.end);
        records.extend(page.items.into_iter().take(limit - records.len()));
        query.cursor = page.next_cursor;
        if records.len() == limit || query.cursor.is_none() {
            records.reverse();
            return Ok((records, query.cursor, end));
        }
    }
}

impl Printer {
    fn print(&mut self, records: &[Record]) -> Result<()> {
        let mut out = std::io::BufWriter::new(stdout().lock());
        if self.json {
            records.iter().try_for_each(|record| table::write_json(&mut out, record))?;
        } else if self.csv || !records.is_empty() {
            let mut table = Table::new(
                ["time", "id", "agent", "server", "tool", "outcome", "model"],
                &["input", "output", "usd", "ms"],
            );
            records.iter().for_each(|record| table.add(self.cells(record)));
            match self.csv {
                true => table.write_csv(&mut out, !std::mem::replace(&mut self.has_begun, true))?,
                false => table.write_more(&mut out, &mut self.widths)?,
            }
        }
        Ok(out.flush()?)
    }

    fn cells(&self, record: &Record) -> Vec<String> {
        fn text(value: Option<impl ToString>) -> String {
            value.map_or_default(|value| value.to_string())
        }
        let id = record.id().chars().take(if self.csv { usize::MAX } else { 8 }).collect();
        let mut cells = vec![format!("{:.0}", record.time()), id];
        match record {
            Record::Sampling(row) => {
                let about = if row.estimated && !self.csv { "~" } else { "" };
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
                let part = |name: &Option<Name>| name.as_deref().unwrap_or("*").to_owned();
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
                let (scope, by) = (&change.scope, &change.by);
                cells.extend([
                    format!("{}/{}", part(&scope.namespace), part(&scope.agent)),
                    part(&scope.server),
                    tool,
                    format!("{action} by {by}"),
                ]);
            }
            Record::Settings(change) => {
                let what = format!("{} changed in {}", change.changed.join(", "), change.file);
                cells.extend(["*/*".into(), "*".into(), String::new(), what]);
            }
        }
        cells.resize(11, String::new());
        cells
    }
}
