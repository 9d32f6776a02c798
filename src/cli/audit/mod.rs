//! `sluice audit`.

mod bookmark;
mod print;
mod remedy;
mod story;

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use self::bookmark::Bookmark;
use self::print::{Format, Printer};
use super::scope::ScopeArgs;
use super::time::parse_time;
use crate::app::Operator;
use crate::domain::{Ending, Name, Reason};
use crate::protocol::{AuditPage, AuditQuery, Cursor, Keeper, Stored};

const FOLLOW_PERIOD: Duration = Duration::from_millis(500);
const DEFAULT_LIMIT: usize = 50;
/// So many digits of an id tell it from all others.
const UNIQUE_ID_LENGTH: usize = 8;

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
    /// The request whose id begins so: what happened to it, and what would change that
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
    /// All that came after the record that has this `cursor`, or `start` for all
    #[arg(long, value_name = "CURSOR", conflicts_with_all = ["before", "limit"])]
    after: Option<Bookmark>,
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

impl Audit {
    /// Always prints the oldest first, as `tail` does.
    pub(super) async fn run(self, Operator { keeper, config, .. }: &Operator) -> Result<()> {
        let Self {
            scope,
            tool,
            model,
            outcome,
            reason,
            id,
            since,
            until,
            limit,
            before,
            after,
            follow,
            json,
            csv,
        } = self;
        let (scope, id) = (scope.into_scope()?, id.map(|id| id.trim().to_lowercase()));
        let query = AuditQuery {
            scope,
            tool,
            model,
            outcome,
            reason,
            id,
            since,
            until,
            cursor: before,
            ..AuditQuery::default()
        };
        let format = if json {
            Format::Json
        } else if csv {
            Format::Csv
        } else {
            Format::Table
        };
        let mut printer = Printer::new(format);
        let is_export = after.is_some() || format != Format::Table && !follow && before.is_none();
        let is_one = query.id.as_ref().is_some_and(|id| id.len() >= UNIQUE_ID_LENGTH) && !is_export;
        let Some(limit) = limit.or((!is_export).then_some(if is_one { 1 } else { DEFAULT_LIMIT })) else {
            let after = after.unwrap_or(Bookmark::Start);
            let (cursor, store) = after.next_place(keeper).await?;
            return Reader { keeper, query: AuditQuery { cursor, ..query }, store, last: after, follow }
                .print_on(printer)
                .await;
        };
        let AuditPage { items, next_cursor, end, store } = last(keeper, query.clone(), limit).await?;
        if let ([Stored(_, record)], Some(_), Format::Table, false) = (&items[..], &query.id, format, follow)
        {
            return story::print(record, config);
        }
        printer.print(&items)?;
        if follow {
            let last = items.last().map_or(Bookmark::Start, Bookmark::from);
            return Reader { keeper, query: AuditQuery { cursor: Some(end), ..query }, store, last, follow }
                .print_on(printer)
                .await;
        }
        match next_cursor {
            Some(cursor) => eprintln!("For earlier records, add --before {cursor}"),
            None if items.is_empty() => eprintln!("No record matches."),
            None => {}
        }
        Ok(())
    }
}

/// Reads from the query's cursor towards the newest record.
struct Reader<'a> {
    keeper: &'a Keeper,
    query: AuditQuery,
    /// That of the cursor.
    store: Option<String>,
    last: Bookmark,
    follow: bool,
}

impl Reader<'_> {
    async fn print_on(mut self, mut printer: Printer) -> Result<()> {
        (self.query.oldest_first, self.query.limit) = (true, usize::MAX);
        loop {
            let page = self.next_page().await?;
            if self.store.is_some() && page.store != self.store {
                (self.query.cursor, self.store) = self.last.next_place(self.keeper).await?;
                continue;
            }
            printer.print(&page.items)?;
            self.last = page.items.last().map_or(self.last, Bookmark::from);
            (self.query.cursor, self.store) =
                (self.query.cursor.max(Some(page.next_cursor.unwrap_or(page.end))), page.store);
            match page.next_cursor {
                Some(_) => {}
                None if self.follow => tokio::time::sleep(FOLLOW_PERIOD).await,
                None => return Ok(()),
            }
        }
    }

    /// A follower waits out a restart of the broker or the keeper.
    async fn next_page(&self) -> Result<AuditPage> {
        let mut is_reported = false;
        loop {
            match self.keeper.audit(self.query.clone()).await {
                Err(fault) if self.follow && !fault.is_permanent() => {
                    if !std::mem::replace(&mut is_reported, true) {
                        eprintln!("warning: {}; waiting for it", fault.detail());
                    }
                    tokio::time::sleep(FOLLOW_PERIOD).await;
                }
                page => return Ok(page?),
            }
        }
    }
}

/// The newest records as one page, the oldest of them first.
async fn last(keeper: &Keeper, mut query: AuditQuery, limit: usize) -> Result<AuditPage> {
    let mut all = keeper.audit(AuditQuery { limit, ..query.clone() }).await?;
    while all.items.len() < limit && all.next_cursor.is_some() {
        query.cursor = all.next_cursor;
        let page = keeper.audit(AuditQuery { limit: limit - all.items.len(), ..query.clone() }).await?;
        all.items.extend(page.items);
        all.next_cursor = page.next_cursor;
    }
    all.items.truncate(limit);
    all.items.reverse();
    Ok(all)
}
