//! The spans of MCP requests, by OpenTelemetry's conventions for MCP.

use std::sync::Arc;

use http::HeaderMap;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{are_on, current, fail, joining, set_count, traceparent_of};
use crate::domain::{Request, Row};
use crate::mcp::json::{self, Object};
use crate::mcp::meta::{self, TRACEPARENT};
use crate::mcp::{Frame, Member, Method};

/// A peer names tools and prompts, and spans wait in memory.
const MAX_NAME_LENGTH: usize = 128;

/// The span of an agent's request, which then names that span as the server's parent.
pub fn relay(server: &str, request: &mut Frame, headers: &mut Arc<HeaderMap>) -> Span {
    if !are_on() {
        return Span::none();
    }
    let method = request.method();
    let span = serving(server, method, meta::traceparent(request, headers).as_deref());
    let name = || request.subject().unwrap_or_default().chars().take(MAX_NAME_LENGTH).collect::<String>();
    match method {
        Method::CallTool => {
            span.set_attribute("gen_ai.operation.name", "execute_tool");
            span.set_attribute("gen_ai.tool.name", name());
        }
        Method::GetPrompt => span.set_attribute("gen_ai.prompt.name", name()),
        _ => {}
    }
    if let Some(own) = traceparent_of(&span) {
        if let Ok(value) = own.parse() {
            Arc::make_mut(headers).insert(TRACEPARENT, value);
        }
        // Params or a `_meta` of another shape are left for the server to judge.
        let parts = [request.body(), request.member(Member::Meta)];
        if parts.into_iter().flatten().all(|part| part.starts_with('{')) {
            let meta = request.meta().with(&[(TRACEPARENT, Some(&json::quote(&own)))]);
            *request = request.with_members(&[("_meta", Some(&meta))]);
        }
    }
    span
}

/// Notes the server's response on the current span. An error's message may quote anything.
pub fn responded(response: &Frame) {
    let Some(span) = current() else { return };
    if let Some(code) = response.error_code() {
        span.set_attribute("rpc.response.status_code", code.to_string());
        fail(&span, code);
    } else if Object::or_empty(response.body()).get("isError") == Some("true") {
        fail(&span, "tool_error");
    }
}

/// The span of a sampling request, whose row then names that span's trace.
pub fn sampling(request: &mut Request) -> Span {
    if !are_on() {
        return Span::none();
    }
    let span = serving(&request.server, Method::CreateMessage, request.traceparent.as_deref());
    request.traceparent = traceparent_of(&span);
    span
}

/// Notes the end of a sampling request on the current span.
pub(in crate::telemetry) fn ended(row: &Row) {
    let Some(span) = current() else { return };
    span.set_attribute("sluice.request.id", row.id.clone());
    span.set_attribute("sluice.namespace", row.who.namespace.to_string());
    span.set_attribute("sluice.agent", row.who.agent.to_string());
    span.set_attribute("sluice.door", row.door.to_string());
    if let Some(api) = row.api {
        span.set_attribute("sluice.api", api.to_string());
    }
    span.set_attribute("sluice.outcome", row.outcome.to_string());
    // Not under `gen_ai.usage`, or a backend would add them to those of the model's span.
    set_count(&span, "sluice.input_tokens", row.input_tokens);
    set_count(&span, "sluice.output_tokens", row.output_tokens);
    if let Some(cost) = row.cost_usd {
        span.set_attribute("sluice.cost_usd", f64::from(cost));
    }
    if let Some(reason) = row.reason {
        fail(&span, reason);
    }
}

fn serving(server: &str, method: Method, traceparent: Option<&str>) -> Span {
    let span = joining(traceparent, "server", method.name());
    span.set_attribute("mcp.method.name", method.name());
    span.set_attribute("sluice.server", server.to_owned());
    span
}
