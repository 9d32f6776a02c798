//! What a provider's error means. Its message may quote the prompt or the key, and changes without
//! notice, so only the status and the error's type are read, and only words of our own are written.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::response::Parts;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde_json::Value;

use crate::codec::items;
use crate::protocol::{Failure, FailureKind};

pub(super) struct Fault {
    pub(super) failure: Failure,
    pub(super) recovery: Recovery,
}

/// Only a failure that was not billed has one.
pub(super) enum Recovery {
    None,
    /// At least as long as the provider asks.
    Wait(Duration),
    DoWithout(String),
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self { failure, recovery: Recovery::None }
    }
}

impl Fault {
    /// `None` if the response reports no error.
    pub(super) fn find(head: &Parts, body: &Value) -> Option<Self> {
        // Gemini's compatible endpoint wraps its error in a list, and OpenRouter may put it in a choice.
        let places = [&body["error"], &body[0]["error"], &body["choices"][0]["error"]];
        let error = places.into_iter().find(|error| error.is_object() || error.is_string());
        let (status, is_success) = (head.status.as_u16(), head.status.is_success());
        if is_success && error.is_none() {
            return None;
        }
        let error = error.unwrap_or(&Value::Null);
        let inner = error["code"].as_u64().filter(|_| is_success).and_then(|code| code.try_into().ok());
        let meant = status_of_type(error, is_success).or(inner).unwrap_or(status);
        let (kind, advice) = explain(meant);
        if is_success {
            return Some(Failure::billed(kind, format!("an error inside HTTP {status}: {advice}")).into());
        }
        let cause = format!("HTTP {status}: {advice}");
        // After any other 5xx the model may have run, as when a gateway tires of waiting for it.
        if status >= 500 && !matches!(status, 503 | 529) {
            return Some(Failure::billed(kind, cause).into());
        }
        let is_unsupported =
            matches!(error["code"].as_str(), Some("unsupported_parameter" | "unsupported_value"));
        let recovery = match (meant, error["param"].as_str()) {
            _ if head.headers.get("x-should-retry").is_some_and(|hint| hint == "false") && meant != 400 => {
                Recovery::None
            }
            (400, Some(parameter)) if is_unsupported => Recovery::DoWithout(parameter.into()),
            (429 | 503 | 529, _) => Recovery::Wait(asked_delay(head, error).unwrap_or_default()),
            _ => Recovery::None,
        };
        Some(Self { failure: Failure::unbilled(kind, cause), recovery })
    }
}

/// The status that an error's type stands for, where the real one misleads or says nothing.
fn status_of_type(error: &Value, is_success: bool) -> Option<u16> {
    let reasons = items(&error["details"]).map(|detail| &detail["reason"]);
    let mut names = reasons.chain([&error["code"], &error["type"]]).filter_map(Value::as_str);
    names.find_map(|name| match name {
        "API_KEY_INVALID" | "invalid_api_key" | "authentication_error" => Some(401),
        "insufficient_quota" | "billing_error" => Some(402),
        "model_not_found" | "not_found_error" => Some(404),
        "rate_limit_exceeded" | "rate_limit_error" => Some(429),
        "overloaded_error" => Some(529),
        "context_length_exceeded" | "exceed_context_size_error" => Some(413),
        "invalid_request_error" if is_success => Some(400),
        _ => None,
    })
}

fn explain(status: u16) -> (FailureKind, &'static str) {
    match status {
        300..400 => (
            FailureKind::Unreachable,
            "a redirect, which the key does not follow; set `baseUrl` to the final address",
        ),
        401 | 403 => (
            FailureKind::Credentials,
            "the key is missing or wrong, or may not use this model; check `apiKey`, or SLUICE_API_KEY with --model",
        ),
        402 => (FailureKind::Credentials, "the account is out of credit"),
        404 => (FailureKind::UnknownModel, "no such model or path; check `model` and `baseUrl`"),
        413 => (FailureKind::BadRequest, "the prompt is too long for the model"),
        429 => (FailureKind::RateLimit, "over a rate limit"),
        503 | 529 => (FailureKind::RateLimit, "the provider is overloaded or not ready"),
        400..500 => (FailureKind::BadRequest, "the request was rejected"),
        _ => (FailureKind::Provider, "the provider had an error of its own"),
    }
}

fn asked_delay(head: &Parts, error: &Value) -> Option<Duration> {
    let header = |name: &str| head.headers.get(name)?.to_str().ok();
    let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let until = |date| {
        Timestamp::now().duration_until(DateTimeParser::new().parse_timestamp(date).ok()?).try_into().ok()
    };
    let in_body = || {
        items(&error["details"]).find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?))
    };
    (header("retry-after-ms").and_then(seconds).map(|delay| delay / 1000))
        .or_else(|| header(RETRY_AFTER.as_str()).and_then(|value| seconds(value).or_else(|| until(value))))
        .or_else(in_body)
}
