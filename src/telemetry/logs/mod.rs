//! Logs go to stderr: readable on a terminal, and JSON anywhere else.

mod merge;
pub(super) mod writer;

use std::io::{self, IsTerminal, Write, stderr};
use std::time::Duration;

use anyhow::Context;
use tokio::time::Instant;
use tracing::Level;
use tracing_subscriber::filter::{FilterExt, LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::merge::MergeFloods;
pub use self::merge::SERVER_OUTPUT;
pub use self::writer::write_line;
use super::text::plain_json;
use super::{Exporter, spans};

/// `filter` is a level, or a list such as `info,sluice::broker=debug`.
pub fn init(filter: &str, exporter: Option<&Exporter>) -> anyhow::Result<()> {
    let wanted: Targets = filter.parse().with_context(|| format!("{filter:?} is not a log level"))?;
    // Libraries log whole payloads at their lower levels, so no setting may turn those on.
    let allowed = Targets::new()
        .with_default(Level::WARN)
        .with_target("sluice", Level::TRACE)
        .with_target(spans::TARGET, LevelFilter::OFF)
        // Their warnings quote a token service's reply, which may quote a credential.
        .with_targets(["aws", "azure", "typespec", "google_cloud"].map(|target| (target, LevelFilter::OFF)));
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| PlainStderr)
        .with_target(false)
        .log_internal_errors(false);
    let layer = if stderr().is_terminal() { layer.boxed() } else { layer.json().flatten_event(true).boxed() };
    let logs = tracing_subscriber::registry().with(MergeFloods(layer).with_filter(wanted.and(allowed)));
    match exporter {
        Some(exporter) => Ok(logs.with(exporter.layer()).try_init()?),
        None => Ok(logs.try_init()?),
    }
}

/// Logs how many lines were merged or dropped. It never returns.
pub async fn report_omissions() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        merge::report(Some(Instant::now()));
        report_dropped();
    }
}

/// Call it before the process ends. It waits a second at most.
pub fn flush() {
    merge::report(None);
    report_dropped();
    writer::flush();
}

fn report_dropped() {
    if let count @ 1.. = writer::take_unreported() {
        tracing::warn!(count, "dropped log lines, because stderr was not being read");
    }
}

/// Each write is one whole line.
struct PlainStderr;

impl Write for PlainStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        write_line(plain_json(&String::from_utf8_lossy(line)).into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
