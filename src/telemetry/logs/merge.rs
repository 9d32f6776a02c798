//! Merges the lines that one server causes, once they pass a burst.
//!
//! A line is a server's if it has the field `server`. One that has a field `count` does its own merging.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::callsite::Identifier;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use crate::limits::Merger;

/// The target of the lines that a child wrote.
pub const SERVER_OUTPUT: &str = "sluice::server_output";
const LINES_PER_SECOND: u32 = 10;
/// A longer line counts as several.
const USUAL_BYTES: usize = 512;

/// By server, and by whether it is the child's own output, which must not hide what Sluice says of the child.
static MERGERS: Mutex<BTreeMap<(String, bool), Merger<Identifier, Line>>> = Mutex::new(BTreeMap::new());

/// Wraps the layer that writes lines. A `Filter` would not do: one that rejects an event by its fields
/// leaves tracing-subscriber in a state that can lose the next.
pub(super) struct MergeFloods<Inner>(pub(super) Inner);

#[derive(Clone, Default)]
struct Line {
    server: String,
    message: String,
    /// What a child wrote.
    output: Option<String>,
}

impl<S: Subscriber, Inner: Layer<S>> Layer<S> for MergeFloods<Inner> {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        if passes(event) {
            self.0.on_event(event, context);
        }
    }
}

fn passes(event: &Event<'_>) -> bool {
    let (metadata, mut line) = (event.metadata(), Line::default());
    if metadata.fields().field("server").is_none() || metadata.fields().field("count").is_some() {
        return true;
    }
    event.record(&mut line);
    let weight = 1 + line.output.as_ref().map_or(0, |output| output.len() / USUAL_BYTES) as u32;
    let (key, now) = ((line.server.clone(), metadata.target() == SERVER_OUTPUT), Instant::now());
    let mut mergers = MERGERS.lock();
    let merger = mergers.entry(key).or_insert_with(|| Merger::new(LINES_PER_SECOND, now));
    let merged = merger.merge(metadata.callsite(), weight, now, Line::default);
    // The last is the one to show, since it may say why a child ended.
    merged.map(|shown| *shown = line).is_none()
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "line" => self.output = Some(value.into()),
            _ => self.record_debug(field, &format_args!("{value}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "server" => self.server = format!("{value:?}"),
            "message" => self.message = format!("{value:?}"),
            _ => {}
        }
    }
}

/// Logs one line for each kind that was merged in a period which has ended by `now`, or in any without it.
pub(super) fn report(now: Option<Instant>) {
    let take = |merger: &mut Merger<_, _>| match now {
        Some(now) => merger.take_due(now),
        None => merger.take_all(),
    };
    let merged: Vec<_> = MERGERS.lock().values_mut().flat_map(take).collect();
    for (Line { server, message, output }, count) in merged {
        tracing::warn!(server, count, line = output, "{message}");
    }
}
