//! One request of the agent's, from its arrival to its response.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::{HeaderMap, HeaderValue, StatusCode};
use tracing::Instrument;

use super::call::Arrival;
use super::output::{Outbox, Output, Rejection};
use super::round_trip::{Response, Resumer, Trip};
use super::route::Route;
use super::running::Running;
use super::session::{Hold, Scope};
use super::{Front, envelope, hosted, inverted, rounds, tasks};
use crate::config::{Allow, Protocol, Rules};
use crate::domain::Mode;
use crate::mcp::capabilities::{Abilities, Declared};
use crate::mcp::{Era, Frame, Kind, Member, Method, code};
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

async fn relay(
    route: &Arc<Route>,
    request: Frame,
    headers: Arc<HeaderMap>,
    resumer: Resumer,
    out: &Outbox,
) -> Result<(), Rejection> {
    let _timer = route.traffic.request(request.method());
    let server = route.server();
    let (as_sent, (mut request, era)) = (request.clone(), declared(route, &server.rules).apply(request));
    if server.rules.protocol == Protocol::Legacy
        && (era == Era::Modern || request.method() == Method::Discover)
    {
        return Err(use_the_handshake(route.front, "is set to `protocol: legacy`"));
    }
    if route.is_hosted() && route.front == Front::Http {
        hosted::check(&request, era, &headers, &route.tool_params.lock())?;
    }
    let arrival = |request: &Frame| Arrival {
        request: request.clone(),
        as_sent: as_sent.clone(),
        headers: headers.clone(),
        era,
    };
    if let Some(parked) = route.parked.take_round(&request)? {
        return Box::pin(parked.resume(arrival(&request), out)).await;
    }
    let parks_early = request.method().is_call() && route.parks_early(&server);
    if parks_early && route.has_envelopes() && envelope::is_submission(&request) {
        return Box::pin(Running::submit(route, arrival(&request), out)).await;
    }
    let session = match (request.method(), era) {
        (Method::Initialize, _) => route.new_session()?,
        (_, Era::Modern) => route.shared_session()?,
        (_, Era::Legacy) => route.session(&headers)?,
    };
    session.hear();
    if request.method() == Method::UpdateTask {
        let Some(rest) = tasks::take_own_replies(&session, &request, out) else { return Ok(()) };
        request = rest;
    }
    let hold = session.open(arrival(&request), out)?;
    if request.method() == Method::CreateMessage {
        return Box::pin(inverted::serve(hold, out)).await;
    }
    if request.method().is_call() || session.listener.is_paused() {
        session.until_listening().await;
    }
    if parks_early && request.member(Member::Task).is_none() {
        return Box::pin(rounds::begin_early(hold, out)).await;
    }
    let trip = Trip { session: &session, call: &hold.call, headers: &headers, resumer, out };
    let ended = until_ended(&hold, pin!(trip.run(&request))).await?;
    let Some(ended) = ended else { return Ok(()) };
    settle(hold, ended, out).await
}

/// Goes on with a request whose stream the agent has opened again. Whatever fails, the agent gets its
/// error as an event, since clients keep retrying a GET that fails.
pub(super) async fn resume(hold: Hold, headers: &HeaderMap, after: &HeaderValue, out: &Outbox) {
    let request = hold.call.request();
    let trip = Trip { session: &hold.session, call: &hold.call, headers, resumer: Resumer::Agent, out };
    let ended = until_ended(&hold, pin!(trip.resume(after))).await;
    let settled = match ended {
        Ok(Some(ended)) => settle(hold, ended, out).await,
        other => other.map(drop),
    };
    if let Err(rejection) = settled {
        out.finish(Output::Head(Head::default()));
        rejection
            .answer(Some(&request))
            .into_event(Some(&request))
            .into_iter()
            .for_each(|event| out.finish(Output::Event(event)));
    }
}

/// `None` if the agent cancelled the request.
pub(super) async fn until_ended<T>(
    hold: &Hold,
    work: Pin<&mut impl Future<Output = T>>,
) -> Result<Option<T>, Rejection> {
    tokio::select! {
        biased;
        done = work => Ok(Some(done)),
        () = hold.call.ended.cancelled() => match hold.session.ended.is_cancelled() {
            true => Err(Rejection::new(code::INTERNAL, "Sluice: the session ended before the server answered.")),
            false => Ok(None),
        },
    }
}

async fn settle(hold: Hold, ended: Result<Option<Response>, Fault>, out: &Outbox) -> Result<(), Rejection> {
    let (session, method) = (hold.session.clone(), hold.call.method);
    let route = &session.route;
    let response = match ended {
        Ok(Some(response)) => response,
        // The agent will resume the stream.
        Ok(None) => return Ok(()),
        Err(fault) => {
            hold.finish();
            return Err(match fault {
                Fault::Exited(_) if method == Method::Discover => {
                    use_the_handshake(route.front, "exits on `server/discover`")
                }
                fault => Rejection::of(&route.name, &fault),
            });
        }
    };
    let (frame, failed) = (&response.frame, response.frame.kind() == Kind::Error);
    if hold.call.era == Era::Modern && !failed {
        session.speaks_modern.store(true, Ordering::Relaxed);
    }
    let knows_no_probe = method == Method::Discover && failed && !hosted::is_modern_error(frame);
    let is_legacy_child =
        route.is_hosted() && knows_no_probe && !session.speaks_modern.load(Ordering::Relaxed);
    let is_spare = || session.scope == Scope::Shared && session.calls.lock().iter().nth(1).is_none();
    if method == Method::Initialize && !failed {
        let holder = if session.id.get().is_some() { session.clone() } else { route.shared_session()? };
        *holder.abilities.lock() = Abilities::of(&hold.call.state.lock().as_sent);
    } else if method == Method::Initialize || (is_legacy_child && is_spare()) {
        session.end();
    }
    if is_legacy_child && route.front == Front::Http {
        return Err(use_the_handshake(route.front, "does not know `server/discover`"));
    }
    if rounds::is_asked_for(&hold.call, frame) {
        return Box::pin(rounds::begin(hold, response, out)).await;
    }
    conclude(hold, response, out).await
}

/// Hands the agent a response that asks Sluice for no further round.
pub(super) async fn conclude(hold: Hold, mut response: Response, out: &Outbox) -> Result<(), Rejection> {
    let route = hold.session.route.clone();
    let shown = match tasks::concerns(&hold.call, &response.frame) {
        true => Box::pin(tasks::observe(&hold, &response)).await,
        false if hold.call.method == Method::ListTools && route.has_envelopes() => {
            Ok(envelope::listed(&hold.call.request(), &response.frame))
        }
        false => Ok(None),
    };
    if hold.session.scope == Scope::Own && response.status() == StatusCode::NOT_FOUND {
        hold.session.end();
    }
    if route.is_hosted() && hold.call.era == Era::Modern {
        response.head.iter_mut().for_each(|head| head.status = hosted::status(&response.frame));
        if hold.call.method == Method::ListTools && route.front == Front::Http {
            route.tool_params.lock().learn(&response.frame);
        }
    }
    // Before the agent hears of it, so that its next call starts afresh.
    hold.finish();
    if let Some(frame) = shown.map_err(|fault| Rejection::of(&route.name, &fault))? {
        response = response.replaced(frame);
    }
    spans::responded(&response.frame);
    out.finish(response.into_output());
    Ok(())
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
        message: format!("Sluice: this server {why}. Begin with `initialize`."),
    }
}
