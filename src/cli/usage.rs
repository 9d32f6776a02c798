//! `sluice usage`.

use std::io::{BufWriter, Write, stdout};

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use super::scope::ScopeArgs;
use super::table::{self, Table};
use super::time::parse_time;
use crate::protocol::{Dimension, Keeper, Totals, UsageQuery};

#[derive(Args)]
pub(super) struct Usage {
    /// Any of namespace, agent, server, model, tool, user, day and label:KEY, with commas between
    #[arg(long, value_delimiter = ',', default_value = "agent,server,model", value_name = "WHAT")]
    by: Vec<Dimension>,
    /// One calendar month, as 2027-01. Default: this one
    #[arg(long, value_name = "YYYY-MM", value_parser = parse_month, conflicts_with_all = ["since", "until"])]
    month: Option<Date>,
    /// From this UTC day: 2027-01-15, or 7d for that of a week ago
    #[arg(long, value_name = "DAY", value_parser = parse_day)]
    since: Option<Date>,
    /// Up to and including this UTC day. Default: today
    #[arg(long, value_name = "DAY", value_parser = parse_day)]
    until: Option<Date>,
    #[command(flatten)]
    scope: ScopeArgs,
    /// One JSON object a line
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Comma-separated values
    #[arg(long)]
    csv: bool,
}

impl Usage {
    pub(super) async fn run(self, keeper: &Keeper) -> Result<()> {
        let to = self.month.map(Date::last_of_month).or(self.until).unwrap_or_else(|| day(Timestamp::now()));
        let from = self.month.or(self.since).unwrap_or(to.first_of_month());
        ensure!(from <= to, "the period ends ({to}) before it begins ({from})");
        let query = UsageQuery {
            from,
            to,
            by: self.by.clone(),
            scope: self.scope.into_scope()?,
            namespaces: None,
            offset: 0,
        };
        let (mut lines, mut has_more) = (Vec::new(), true);
        while has_more {
            let page = keeper.usage(UsageQuery { offset: lines.len(), ..query.clone() }).await?;
            lines.extend(page.lines);
            has_more = page.has_more;
        }
        eprintln!(
            "What servers asked for from {from} to {to}, UTC. The agents' own model calls are not counted."
        );

        let mut out = BufWriter::new(stdout().lock());
        if self.json {
            for (values, totals) in lines {
                let mut line: Map<_, _> = self
                    .by
                    .iter()
                    .map(Dimension::to_string)
                    .zip(values.into_iter().map(Value::from))
                    .collect();
                line.extend(serde_json::to_value(totals)?.as_object().cloned().unwrap_or_default());
                table::write_json(&mut out, &line)?;
            }
            return Ok(out.flush()?);
        }
        let mut table = Table::new(
            &self.by,
            &[
                "answered",
                "refused",
                "input",
                "output",
                "usd",
                "estimated",
                "unpriced",
                "cached",
                "estimated_usd",
            ],
        );
        let mut sum = Totals::default();
        for (values, totals) in &lines {
            sum.add(totals);
            table.add(values.iter().cloned().chain(figures(totals)));
        }
        if self.csv {
            table.write_csv(&mut out, true)?;
        } else {
            table.add(
                (0..self.by.len())
                    .map(|column| if column == 0 { "total" } else { " " }.into())
                    .chain(figures(&sum)),
            );
            table.write(&mut out)?;
        }
        Ok(out.flush()?)
    }
}

fn figures(totals: &Totals) -> [String; 9] {
    let Totals {
        answered,
        refused,
        input_tokens,
        output_tokens,
        cost_usd,
        estimated,
        unpriced,
        cached_tokens,
        estimated_usd,
    } = totals;
    [
        answered as &dyn ToString,
        refused,
        input_tokens,
        output_tokens,
        cost_usd,
        estimated,
        unpriced,
        cached_tokens,
        estimated_usd,
    ]
    .map(ToString::to_string)
}

fn day(time: Timestamp) -> Date {
    time.to_zoned_datetime(TimeZone::UTC).date()
}

fn parse_day(text: &str) -> Result<Date, String> {
    parse_time(text).map(day)
}

fn parse_month(text: &str) -> Result<Date, String> {
    format!("{text}-01").parse().map_err(|_| "write a month as 2027-01".into())
}
