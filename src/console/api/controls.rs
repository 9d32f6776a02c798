//! The stop switch, and each server's mode.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::call::ApiCall;
use super::input::Input;
use super::reply::{ApiResult, list, reply};
use crate::config::{ConsoleRole, Server};
use crate::console::error::ApiError;
use crate::domain::{Action, Change, Controls, Name, Scope, Who};

pub(super) async fn stops(call: ApiCall) -> ApiResult {
    list(call.controls().await?.stops, None)
}

pub(super) async fn stop(call: ApiCall) -> ApiResult {
    let mut input = call.input()?;
    switch(&call, Action::Stop { until: input.expiry()? }, input).await
}

pub(super) async fn resume(call: ApiCall) -> ApiResult {
    switch(&call, Action::Resume, call.input()?).await
}

pub(super) async fn servers(call: ApiCall) -> ApiResult {
    let (config, controls) = (call.console.config.now(), call.controls().await?);
    list(config.servers.values().map(|server| describe(server, &Scope::default(), &controls)), None)
}

pub(super) async fn server(call: ApiCall) -> ApiResult {
    let (server, scope, input) = server_input(&call)?;
    input.finish()?;
    reply(&describe(&server, &scope, &call.controls().await?))
}

pub(super) async fn set_mode(call: ApiCall) -> ApiResult {
    let (server, scope, mut input) = server_input(&call)?;
    let sampling = input.take("sampling")?.ok_or_else(|| ApiError::invalid("`sampling` is missing."))?;
    let action = Action::SetMode { sampling, until: input.expiry()? };
    let (_, controls) = call.change(ConsoleRole::Admin, action, scope.clone(), input).await?;
    reply(&describe(&server, &scope, &controls))
}

pub(super) async fn clear_mode(call: ApiCall) -> ApiResult {
    let (server, scope, input) = server_input(&call)?;
    let (_, controls) = call.change(ConsoleRole::Admin, Action::ClearMode, scope.clone(), input).await?;
    reply(&describe(&server, &scope, &controls))
}

async fn switch(call: &ApiCall, action: Action, mut input: Input) -> ApiResult {
    let scope = input.scope()?;
    // The keeper's own refusal would list the stops of other namespaces.
    if action == Action::Resume
        && !scope.is_everything()
        && !call.controls().await?.stops.iter().any(|stop| stop.scope == scope)
    {
        return Err(ApiError::missing("No stop has exactly this scope."));
    }
    list(call.change(ConsoleRole::Admin, action, scope, input).await?.1.stops, None)
}

fn server_input(call: &ApiCall) -> Result<(Arc<Server>, Scope, Input), ApiError> {
    let server = call.console.config.now().servers.get(call.id()).cloned();
    let (server, mut input) =
        (server.ok_or_else(|| ApiError::missing("No server has this name."))?, call.input()?);
    let scope = Scope { server: Some(server.name.clone()), ..input.agent()? };
    Ok((server, scope, input))
}

/// `sampling` is the mode for `scope`, where no narrower override applies.
fn describe(server: &Server, scope: &Scope, controls: &Controls) -> Value {
    let (name, rules) = (&server.name, &server.rules);
    let anyone = |name: &Option<Name>| name.clone().unwrap_or_else(|| Name::nearest(""));
    let who = Who { namespace: anyone(&scope.namespace), agent: anyone(&scope.agent), server: name.clone() };
    let is_own = |change: &&Change| change.scope.server.as_ref().is_none_or(|server| server == name);
    json!({
        "name": name,
        "sampling": rules.mode_in_force(controls.mode(&who, || Timestamp::MIN)),
        "configured": rules.mode,
        "overrides": controls.modes.iter().filter(is_own).collect::<Vec<_>>(),
        "models": rules.models,
        "approvers": rules.approvers,
        "reviewers": rules.reviewers,
    })
}
