//! What a provider's error means. Its message may quote the prompt or the key, and changes without
//! notice, so the status and the error's type decide what failed, and only words of our own are written.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::response::Parts;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde_json::Value;

use crate::codec::items;
use crate::protocol::{Failure, FailureKind};

/// Of a rejection's body, which may go on to quote a whole prompt.
const MAX_COMPLAINT_BYTES: usize = 4096;

pub(super) struct Fault {
    pub(super) failure: Box<Failure>,
    pub(super) recovery: Recovery,
}

/// Only a failure that was not billed has one.
pub(super) enum Recovery {
    None,
    /// At least as long as the provider asks.
    Wait(Duration),
    /// The provider may take the request in another form.
    Rephrase(Box<Complaint>),
}

/// What a rejection says. It is searched for words, and never written anywhere.
pub(super) struct Complaint {
    pub(super) parameter: Option<String>,
    pub(super) is_unsupported: bool,
    /// In lower case.
    pub(super) text: String,
}

impl Complaint {
    /// Pydantic's errors go on to quote the request, and so name every parameter.
    fn text_of(raw: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(&raw[..raw.len().min(MAX_COMPLAINT_BYTES)]).to_lowercase();
        let quote =
            [r#""input":"#, "'input':", "input_value="].iter().filter_map(|mark| text.find(mark)).min();
        text.truncate(quote.unwrap_or(text.len()));
        text
    }

    pub(super) fn is_about_a_range(&self) -> bool {
        [
            "range", "between", " than", "at most", "at least", "maximum", "minimum", "must be", "too ",
            "<=", ">=",
        ]
        .iter()
        .any(|words| self.text.contains(words))
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self { failure: failure.into(), recovery: Recovery::None }
    }
}

impl Fault {
    /// For a status that is not one of success. `body` is `raw` as JSON, or null.
    pub(super) fn of_status(head: &Parts, body: &Value, raw: &[u8]) -> Self {
        let (status, error) = (head.status.as_u16(), error_in(body).unwrap_or(&Value::Null));
        let meant = status_of_type(error).unwrap_or(status);
        let (kind, advice) = explain(meant);
        let cause = format!("HTTP {status}: {advice}");
        let should_retry = head.headers.get("x-should-retry").map(|hint| hint == "true");
        // After any other 5xx the model may have run, as when a gateway tires of waiting for it.
        if status >= 500 && !matches!(status, 503 | 529) && should_retry != Some(true) {
            return Failure::billed(kind, cause).into();
        }
        let recovery = match (meant, should_retry) {
            (402, _) => Recovery::None,
            (_, Some(true)) | (408 | 409 | 429 | 503 | 529, None) => {
                Recovery::Wait(asked_delay(head, error).unwrap_or_default())
            }
            (400 | 422, _) => Recovery::Rephrase(Box::new(Complaint {
                parameter: error["param"].as_str().filter(|name| !name.is_empty()).map(str::to_lowercase),
                is_unsupported: matches!(
                    error["code"].as_str(),
                    Some("unsupported_parameter" | "unsupported_value")
                ),
                text: Complaint::text_of(raw),
            })),
            _ => Recovery::None,
        };
        Self { failure: Failure::unbilled(kind, cause).into(), recovery }
    }

    /// Gateways report an error so when they have already sent their status.
    pub(super) fn inside_success(head: &Parts, body: &Value) -> Option<Failure> {
        let (status, error) = (head.status.as_u16(), error_in(body)?);
        let inner = error["code"].as_u64().and_then(|code| code.try_into().ok());
        let of_request = (error["type"] == "invalid_request_error").then_some(400);
        let (kind, advice) = explain(status_of_type(error).or(of_request).or(inner).unwrap_or(status));
        Some(Failure::billed(kind, format!("an error inside HTTP {status}: {advice}")))
    }

    pub(super) fn of_strange_reply() -> Failure {
        Failure::billed(FailureKind::Provider, "the reply is not in this provider's format; check `baseUrl`")
    }
}

/// Gemini's compatible endpoint wraps its error in a list, and OpenRouter may put it in a choice.
fn error_in(body: &Value) -> Option<&Value> {
    let places = [&body["error"], &body[0]["error"], &body["choices"][0]["error"]];
    places.into_iter().find(|error| error.is_object() || error.is_string())
}

/// The status that an error's type stands for, where the real one misleads or says nothing.
fn status_of_type(error: &Value) -> Option<u16> {
    const OF_MONEY: [&str; 5] =
        ["spend_limit", "usage_limit", "billing", "credit_balance", "insufficient_quota"];
    // xAI says so with a 400, and has no type.
    if error.as_str().is_some_and(|message| message.starts_with("Incorrect API key")) {
        return Some(401);
    }
    let reasons = items(&error["details"]).map(|detail| &detail["reason"]);
    let names = reasons.chain([&error["details"]["error_code"], &error["code"], &error["type"]]);
    names.filter_map(Value::as_str).find_map(|name| match name {
        "API_KEY_INVALID" | "invalid_api_key" | "authentication_error" => Some(401),
        _ if OF_MONEY.iter().any(|word| name.contains(word)) => Some(402),
        "model_not_found" | "not_found_error" => Some(404),
        "rate_limit_exceeded" | "rate_limit_error" => Some(429),
        "overloaded_error" => Some(529),
        "context_length_exceeded" | "exceed_context_size_error" => Some(413),
        // Azure's verdict on a prompt, which no other form of it would change.
        "content_filter" | "content_policy_violation" => Some(451),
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
        402 => (FailureKind::Credentials, "the account is out of credit, or over its spending limit"),
        404 => (FailureKind::UnknownModel, "no such model or path; check `model` and `baseUrl`"),
        408 | 409 => (FailureKind::Provider, "the provider could not take the request at that moment"),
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
