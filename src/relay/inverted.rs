//! The door for an agent's own `sampling/createMessage`, sent to a server that runs a model.

use std::sync::Arc;

use http::StatusCode;

use super::call::Call;
use super::claim::Claim;
use super::output::{Outbox, Output, READ_AHEAD, Rejection};
use super::round_trip::{Resumer, Trip};
use super::session::{Hold, Scope, Session};
use crate::domain::{AskError, Door, Reply};
use crate::limits::queue;
use crate::mcp::json::Object;
use crate::mcp::{Era, Kind, Member, build, code};
use crate::transport::Head;

/// The request is a call of its own, and the gate's model for it is the server.
pub(super) async fn serve(hold: Hold, out: &Outbox) -> Result<(), Rejection> {
    let (request, route) = (hold.call.request(), hold.session.route.clone());
    // In this direction `maxTokens` is optional.
    let (params, cap) = (Object::or_empty(request.body()), route.server().rules.max_tokens.to_string());
    let params = params
        .with(&[("maxTokens", params.get("maxTokens").filter(|tokens| *tokens != "null").or(Some(&cap)))]);
    let claim = Claim::of_its_own(&hold.session, &hold.call);
    let outcome = route.tasks.spawn(claim.redeem(Door::Inverted, params)).await;
    let response = match outcome
        .map_err(|_| Rejection::new(code::INTERNAL, "Sluice: the call failed inside Sluice."))?
    {
        _ if hold.call.ended.is_cancelled() && !hold.session.ended.is_cancelled() => return Ok(()),
        Ok(answer) if hold.call.era == Era::Modern => build::result(
            request.raw_id(),
            &Object::or_empty(Some(&answer)).with(&[("resultType", Some("\"complete\""))]),
        ),
        Ok(answer) => build::result(request.raw_id(), &answer),
        Err(refusal) => build::error_object(request.raw_id(), &refusal.error()),
    };
    hold.finish();
    out.finish(Output::Whole(Head::default(), Some(response)));
    Ok(())
}

/// The server's notifications go nowhere, since they could hold the answer before its review.
pub(super) async fn ask_server(
    session: &Arc<Session>,
    call: &Arc<Call>,
    params: &str,
) -> Result<Reply, AskError> {
    let (request, headers) = (call.request(), call.headers());
    let params = Object::or_empty(Some(params)).with(&[("_meta", request.member(Member::Meta))]);
    let (checked, (unread, _)) =
        (build::request(request.raw_id(), request.method(), &params), queue::channel(READ_AHEAD));
    let trip = Trip { session, call, headers: &headers, resumer: Resumer::Sluice, out: &unread };
    let response = trip
        .run(&checked)
        .await
        .map_err(|fault| tracing::warn!(server = %session.route.name, "the server {fault}"));
    let response = response.ok().flatten().ok_or(AskError::Abandoned)?;
    if response.status() == StatusCode::NOT_FOUND && session.scope == Scope::Own {
        session.end();
    }
    response
        .frame
        .body()
        .filter(|_| response.frame.kind() == Kind::Result)
        .map(|result| Reply(result.into()))
        .ok_or(AskError::Refused)
}
