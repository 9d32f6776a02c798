//! Every span, as `docs/tracing.md` lists them. No name takes a value that a peer chose, and nothing
//! here reads a prompt, an answer, an argument or a note.
//!
//! With no exporter, each function returns after one load of a flag, and changes no message.

mod mcp;
mod workers;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::Status;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub(super) use self::mcp::ended;
pub use self::mcp::{relay, responded, sampling};
pub use self::workers::{approver, keeper, model, offers};
use crate::mcp::meta::TRACEPARENT;

pub(super) const TARGET: &str = module_path!();

static EXPORTED: AtomicBool = AtomicBool::new(false);

pub(super) fn turn_on() {
    EXPORTED.store(true, Ordering::Relaxed);
}

pub fn are_on() -> bool {
    EXPORTED.load(Ordering::Relaxed)
}

/// What makes the current span the parent of another program's.
pub fn traceparent() -> Option<String> {
    traceparent_of(&current()?)
}

/// `headers`, with the current span as the parent of whoever gets them.
pub fn with_parent(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    if let Some(traceparent) = traceparent().and_then(|text| text.parse().ok()) {
        headers.insert(TRACEPARENT, traceparent);
    }
    headers
}

pub fn fail(span: &Span, error: impl Display) {
    if !span.is_disabled() {
        span.set_attribute("error.type", error.to_string());
        span.set_status(Status::error(""));
    }
}

pub fn stage(name: &str) -> Span {
    if are_on() { child("internal", name) } else { Span::none() }
}

fn current() -> Option<Span> {
    are_on().then(Span::current)
}

/// A child of the current span.
fn child(kind: &str, name: &str) -> Span {
    tracing::info_span!("child", otel.name = name, otel.kind = kind)
}

/// A child of the span that `traceparent` names, or else the root of a new trace.
fn joining(traceparent: Option<&str>, kind: &str, name: &str) -> Span {
    let span = tracing::info_span!(parent: None, "joining", otel.name = name, otel.kind = kind);
    if let Some(traceparent) = traceparent {
        let carrier = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
        // It fails only for a span that has begun.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }
    span
}

fn traceparent_of(span: &Span) -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    carrier.remove(TRACEPARENT)
}

fn set_count(span: &Span, key: &'static str, count: Option<u64>) {
    if let Some(count) = count.and_then(|count| i64::try_from(count).ok()) {
        span.set_attribute(key, count);
    }
}
