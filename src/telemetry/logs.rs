//! Logs go to stderr: readable on a terminal, and JSON anywhere else.

use std::io::{IsTerminal, stderr};

use anyhow::Context;
use tracing::Level;
use tracing_subscriber::filter::{FilterExt, Targets};
use tracing_subscriber::prelude::*;

/// `filter` is a level, or a list such as `info,sluice::broker=debug`.
pub fn init(filter: &str) -> anyhow::Result<()> {
    let wanted: Targets = filter.parse().with_context(|| format!("{filter:?} is not a log level"))?;
    // Libraries log whole payloads at their lower levels, so no setting may turn those on.
    let allowed = Targets::new().with_default(Level::WARN).with_target("sluice", Level::TRACE);
    let layer =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let layer = if stderr().is_terminal() { layer.boxed() } else { layer.json().flatten_event(true).boxed() };
    Ok(tracing_subscriber::registry().with(layer.with_filter(wanted.and(allowed))).try_init()?)
}
