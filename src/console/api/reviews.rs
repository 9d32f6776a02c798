//! The waiting reviews, and decisions on them.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::call::ApiCall;
use super::reply::{ApiResult, list, reply};
use crate::broker::AckError;
use crate::config::ConsoleRole;
use crate::console::error::ApiError;
use crate::console::inbox::Review;
use crate::domain::{Answer, Block, Name, Prompt, Verdict};
use crate::protocol::{Decision, Job};

const MAX_PAGE: usize = 1000;
const MAX_PAGE_BYTES: usize = 4 << 20;
/// Less than proxies let a request take.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(20);
const PREVIEW_LENGTH: usize = 120;

/// A misspelt key must not allow the prompt unedited.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DecisionBody {
    decision: Verdict,
    request: Option<Box<RawValue>>,
    answer: Option<Box<RawValue>>,
    reason: Option<String>,
    to: Option<Name>,
    /// Workers name themselves. Here it is always the caller.
    #[serde(rename = "by")]
    _by: Option<IgnoredAny>,
}

pub(super) async fn all(call: ApiCall) -> ApiResult {
    let mut input = call.input()?;
    let (scope, after) = (input.scope()?, input.take::<u64>("cursor")?.unwrap_or(0));
    let limit = input.take("limit")?.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
    input.finish()?;
    let (mut items, mut bytes, mut last) = (Vec::new(), 0, after);
    for review in visible(&call).filter(|review| review.number > after && scope.covers(&review.job.who)) {
        if items.len() == limit || bytes >= MAX_PAGE_BYTES {
            return list(items, Some(last.to_string()));
        }
        let item = whole(&call, &review)?;
        (bytes, last) = (bytes + item.get().len(), review.number);
        items.push(item);
    }
    list(items, None)
}

pub(super) async fn get(call: ApiCall) -> ApiResult {
    let review = find(&call).ok_or_else(|| ApiError::missing("This request is no longer waiting."))?;
    reply(&whole(&call, &review)?)
}

/// Waits for a change since `cursor`. Gives a line for each arrival, and the numbers of all that wait.
pub(super) async fn inbox(call: ApiCall) -> ApiResult {
    let mut input = call.input()?;
    let (inbox, cursor) = (&call.console.inbox, input.take::<String>("cursor")?);
    input.finish()?;
    let seen =
        cursor.and_then(|cursor| cursor.strip_prefix(&format!("{}-", inbox.epoch))?.parse::<u64>().ok());
    if let Some(seen) = seen {
        let mut version = inbox.version.subscribe();
        let changed = async { drop(version.wait_for(|version| *version != seen).await) };
        call.console.closing.run_until_cancelled(timeout(LONG_POLL_TIMEOUT, changed)).await;
    }
    // Read first, so that what arrives meanwhile is sent twice rather than never.
    let version = *inbox.version.borrow();
    let waiting: Vec<_> = visible(&call).collect();
    let arrivals = waiting.iter().filter(|review| seen.is_none_or(|seen| review.number > seen));
    reply(&json!({
        "items": arrivals.map(|review| summary(&call, review)).collect::<Vec<_>>(),
        "waiting": waiting.iter().map(|review| review.number).collect::<Vec<_>>(),
        "isComplete": seen.is_none(),
        "nextCursor": format!("{}-{version}", inbox.epoch),
    }))
}

pub(super) async fn decide(call: ApiCall) -> ApiResult {
    call.user.must_be(ConsoleRole::Approver)?;
    let DecisionBody { decision, request, answer, reason, to, .. } =
        serde_json::from_slice(&call.body).map_err(ApiError::invalid)?;
    let review = find(&call).ok_or(AckError::Ended)?;
    let is_answer = review.job.answer.is_some();
    check_edit::<Prompt>("request", request.as_deref(), !is_answer)?;
    check_edit::<Answer>("answer", answer.as_deref(), is_answer)?;
    if (decision == Verdict::Escalate) != to.is_some() {
        return Err(ApiError::invalid("`escalate` and `to` go together."));
    }
    let by = Some(call.user.name.clone());
    call.console
        .inbox
        .decide(&review, Decision { decision, request, answer, reason, to, by, rules: None })
        .await?;
    reply(&json!({"ok": true}))
}

fn visible(call: &ApiCall) -> impl Iterator<Item = Arc<Review>> {
    call.console.inbox.all().into_iter().filter(|review| call.user.reaches(Some(&review.job.who.namespace)))
}

fn find(call: &ApiCall) -> Option<Arc<Review>> {
    call.console.inbox.find(call.id()).filter(|review| call.user.reaches(Some(&review.job.who.namespace)))
}

fn may_read(call: &ApiCall) -> bool {
    call.user.role >= ConsoleRole::Approver
}

fn whole(call: &ApiCall, review: &Review) -> Result<Box<RawValue>, ApiError> {
    let whole = match may_read(call) {
        true => to_raw_value(&Job { timeout_ms: review.left_ms(), ..review.job.clone() }),
        false => to_raw_value(&summary(call, review)),
    };
    whole.map_err(ApiError::invalid)
}

fn summary(call: &ApiCall, review: &Review) -> Value {
    let job = &review.job;
    let waited =
        job.since.map_or(0, |since| Timestamp::now().duration_since(since).as_millis().max(0) as u64);
    let mut summary = json!({
        "id": job.id,
        "number": review.number,
        "namespace": job.who.namespace,
        "agent": job.who.agent,
        "server": job.who.server,
        "tool": job.tool,
        "model": job.model,
        "stage": job.stage,
        "escalated": job.why.is_some(),
        "maxCostUsd": job.max_cost_usd,
        "waitedMs": waited,
        "timeoutMs": review.left_ms(),
    });
    if may_read(call) {
        summary["preview"] = preview(job).into();
    }
    summary
}

fn preview(job: &Job) -> String {
    let last_message = || job.request.messages.last().map(|message| &message.content);
    let mut blocks = job
        .answer
        .as_ref()
        .map(|answer| &answer.content)
        .or_else(last_message)
        .into_iter()
        .flat_map(|content| &content.0);
    let text = blocks.find_map(|block| if let Block::Text { text, .. } = block { Some(text) } else { None });
    text.map_or_default(|text| text.trim_start().chars().take(PREVIEW_LENGTH).collect())
}

/// The gate would end the request for a malformed edit. Here its author can still mend it.
fn check_edit<T: DeserializeOwned>(
    key: &str,
    edit: Option<&RawValue>,
    is_reviewed: bool,
) -> Result<(), ApiError> {
    match edit.map(|edit| serde_json::from_str::<T>(&crate::mcp::replace_lone_surrogates(edit.get()))) {
        Some(_) if !is_reviewed => Err(ApiError::invalid(format!("This review cannot edit the `{key}`."))),
        Some(Err(error)) => Err(ApiError::invalid(format!("`{key}`: {error}"))),
        _ => Ok(()),
    }
}

impl From<AckError> for ApiError {
    fn from(why: AckError) -> Self {
        match why {
            AckError::Ended => Self::new(
                StatusCode::CONFLICT,
                "Your decision did not count: someone else decided first, or the request has ended.",
            ),
            AckError::Unconfirmed => Self::new(
                StatusCode::GATEWAY_TIMEOUT,
                "The sidecar did not confirm your decision, which may still count. If the request comes back, decide again; the audit record has the last word.",
            ),
            AckError::TooLarge => {
                Self::new(StatusCode::PAYLOAD_TOO_LARGE, "The edit is over the broker's max_payload.")
            }
        }
    }
}
