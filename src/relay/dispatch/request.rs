//! One request of the agent's, from its arrival to its response.

use std::pin::pin;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::time::Instant;
use tracing::Instrument;

use super::conclude::{conclude, until_ended};
use super::{call_task, child, envelope, session};
use crate::config::{Protocol, Rules};
use crate::domain::{Allow, Mode};
use crate::mcp::capabilities::Declared;
use crate::mcp::headers::SESSION;
use crate::mcp::{Era, Frame, Member, Method, build, code};
use crate::relay::doors::rounds::Round;
use crate::relay::doors::{Doors, inverted};
use crate::relay::driver::{CallGuard, ListenerStatus, Route};
use crate::relay::output::{Outbox, Output, Rejection, Response};
use crate::relay::state::{AgentRequest, Front, Parked};
use crate::relay::upstream::listener;
use crate::relay::upstream::request::{Resumer, UpstreamRequest};
use crate::telemetry::spans;
use crate::transport::{Fault, Head};

pub(super) async fn serve(
    route: &Arc<Route>,
    mut request: Frame,
    mut headers: Arc<HeaderMap>,
    resumer: Resumer,
    out: &Outbox,
) -> Result<(), Rejection> {
    let span = spans::relay(&route.name, &mut request, &mut headers);
    let relayed = relay(route, request, headers, resumer, out).instrument(span.clone()).await;
    relayed.inspect_err(|rejection| spans::fail(&span, rejection.code))
}

/// Goes on with a request whose stream the agent has opened again. Whatever fails, the agent gets its
/// error as an event, since clients keep retrying a GET that fails.
pub(super) async fn resume(call: CallGuard, headers: &HeaderMap, after: &HeaderValue, out: &Outbox) {
    let Some(AgentRequest { frame, .. }) = &call.request() else { return };
    let resumed = async {
        let upstream = UpstreamRequest {
            call: &call,
            frame,
            headers,
            resumer: Resumer::Agent,
            interceptor: &Doors,
            out,
        };
        let Some(ended) = until_ended(&call, pin!(upstream.resume(after))).await? else { return Ok(()) };
        on_response(call, ended, out).await
    };
    if let Err(rejection) = resumed.await {
        out.finish(Output::Head(Head::default()));
        rejection
            .into_output(Some(frame))
            .into_event(Some(frame))
            .into_iter()
            .for_each(|event| out.finish(Output::Event(event)));
    }
}

async fn relay(
    route: &Arc<Route>,
    as_sent: Frame,
    headers: Arc<HeaderMap>,
    resumer: Resumer,
    out: &Outbox,
) -> Result<(), Rejection> {
    let (method, server) = (as_sent.method(), route.server());
    let _timer = route.traffic.request(method);
    let (frame, era) = declared(route, &server.rules).apply(as_sent.clone());
    if server.rules.protocol == Protocol::Legacy && (era == Era::Modern || method == Method::Discover) {
        return Err(use_the_handshake(route.front, "is set to `protocol: legacy`"));
    }
    if route.is_child && route.front == Front::Http {
        child::check(&frame, era, &headers, &route.tool_params.lock())?;
    }
    let mut request = AgentRequest { frame, as_sent, headers, era };
    if let Some(token) = Parked::token_in(&request.frame) {
        return Box::pin(call_task::resume_round(route, &token, request, out)).await;
    }
    let has_envelopes = method.is_call() && route.has_envelopes();
    if has_envelopes && envelope::is_submission(&request.frame) {
        return Box::pin(call_task::resume_envelope(route, request, out)).await;
    }

    let session = match (method, era) {
        (Method::Initialize, _) => session::begin(route)?,
        (_, Era::Modern) => session::enter(route, None)?,
        (_, Era::Legacy) => session::enter(route, request.headers.get(SESSION))?,
    };
    if method == Method::UpdateTask {
        let Some(rest) = session.state().take_task_responses(session.id, &request.frame) else {
            out.finish(Output::own(build::result(request.frame.raw_id(), r#"{"resultType":"complete"}"#)));
            return Ok(());
        };
        request.frame = rest;
    }
    let (frame, headers) = (&request.frame.clone(), &*request.headers.clone());
    let call = CallGuard::open(&session, request, out)?;
    if method == Method::CreateMessage {
        let response = Box::pin(inverted::run(&call, frame)).await;
        if !call.is_cancelled() {
            call.finish();
            out.finish(Output::own(response));
        }
        return Ok(());
    }
    if method.is_call() || session.listener().status() == ListenerStatus::Paused {
        listener::ready(&session, &Doors).await;
    }
    // Such a call may have to be parked before its server has answered at all.
    if (has_envelopes || (method.is_call() && server.direct.is_some()))
        && frame.member(Member::Task).is_none()
    {
        return Box::pin(call_task::start(call, None, out)).await;
    }
    let upstream = UpstreamRequest { call: &call, frame, headers, resumer, interceptor: &Doors, out };
    let Some(ended) = until_ended(&call, pin!(upstream.send())).await? else { return Ok(()) };
    on_response(call, ended, out).await
}

async fn on_response(
    call: CallGuard,
    ended: Result<Option<Response>, Fault>,
    out: &Outbox,
) -> Result<(), Rejection> {
    let route = &call.session.route;
    let failed = |fault| {
        call.end();
        match fault {
            Fault::Exited(_) if call.method == Method::Discover => {
                use_the_handshake(route.front, "exits on `server/discover`")
            }
            fault => route.rejection(&fault),
        }
    };
    // Without a response, the agent will resume the stream.
    let Some(response) = ended.map_err(failed)? else { return Ok(()) };
    if call.era == Era::Modern {
        route.era.note(call.method, response.status(), &response.frame);
    }
    let is_legacy_child = call.state().note_response(call.id, &response.frame);
    if is_legacy_child && route.front == Front::Http {
        return Err(use_the_handshake(route.front, "does not know `server/discover`"));
    }
    match Round::of(&call, &response.frame).map_err(failed)? {
        Some(round) if round.is_for_agent_alone() => {
            call.state().remember_forms(call.id, &response.frame, Instant::now())
        }
        Some(round) => {
            // It would keep the prompts after the gate has read them.
            drop(response);
            return Box::pin(call_task::start(call, Some(round), out)).await;
        }
        None => {}
    }
    conclude(call, response, out).await
}

fn declared(route: &Route, rules: &Rules) -> Declared {
    let sampling = if rules.allow.contains(&Allow::Tools) { r#"{"tools":{}}"# } else { "{}" };
    Declared {
        sampling: (route.gate.mode(&route.name, rules) != Mode::Off).then_some(sampling),
        roots: rules.roots.is_some(),
    }
}

/// The error on which clients that speak both eras fall back to `initialize`.
fn use_the_handshake(front: Front, why: &str) -> Rejection {
    let code = if front == Front::Http { code::INVALID_REQUEST } else { code::METHOD_NOT_FOUND };
    Rejection {
        status: StatusCode::BAD_REQUEST,
        code,
        message: format!(
            "Sluice: this server {why}. Begin with `initialize`, or set `protocol: modern` for an agent that cannot."
        ),
    }
}
