//! Standing grants. The keeper holds them, and sidecars apply them.

use jiff::{SignedDuration, Timestamp};

use super::call::ApiCall;
use super::reply::{ApiResult, list, reply};
use crate::config::ConsoleRole;
use crate::console::error::ApiError;
use crate::domain::Action;

/// Longer than this is a change of mode, which is an admin's to make.
const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 30);
const MAX_TOOL_BYTES: usize = 1024;

pub(super) async fn all(call: ApiCall) -> ApiResult {
    list(call.controls().await?.grants, None)
}

pub(super) async fn create(call: ApiCall) -> ApiResult {
    let mut input = call.input()?;
    let (scope, tool) = (input.scope()?, input.take::<String>("tool")?);
    if scope.server.is_none() {
        return Err(ApiError::invalid("A grant needs a `server`."));
    }
    if tool.as_ref().is_some_and(|tool| !(1..=MAX_TOOL_BYTES).contains(&tool.len())) {
        return Err(ApiError::invalid(format!("`tool` needs 1 to {MAX_TOOL_BYTES} bytes.")));
    }
    let until = input.expiry()?.filter(|until| until.duration_since(Timestamp::now()) <= LONGEST);
    let until = until.ok_or_else(|| ApiError::invalid("A grant needs `for` or `until`, within 30 days."))?;
    let action = Action::Grant { tool, answers: input.take("answers")?.unwrap_or(false), until };
    reply(&call.change(ConsoleRole::Approver, action, scope, input).await?.0)
}

pub(super) async fn revoke(call: ApiCall) -> ApiResult {
    let grant = call.controls().await?.grants.into_iter().find(|grant| grant.id == call.id());
    let grant = grant.ok_or_else(|| ApiError::missing("No such grant is in force."))?;
    let action = Action::Revoke { grant: grant.id };
    list(call.change(ConsoleRole::Approver, action, grant.scope, call.input()?).await?.1.grants, None)
}
