//! One request of a legacy agent's, through all its rounds with a modern server.

use std::mem::DropGuard;

use backon::BackoffBuilder;
use futures::future::try_join_all;
use http::{HeaderMap, StatusCode};
use tokio::sync::oneshot;

use super::changes;
use super::session::Session;
use crate::mcp::headers::SESSION;
use crate::mcp::inputs::{self, Input};
use crate::mcp::json::{self, Object};
use crate::mcp::{Frame, Id, LogLevel, Member, MessageId, Method, build, code, translate};
use crate::relay::bridge::exchange::{Exchange, keep_alive, no_response};
use crate::relay::bridge::mirrored::send_mirrored;
use crate::relay::doors::rounds::{EMPTY_ROUND_DELAYS, too_many_rounds};
use crate::relay::output::{Outbox, Output, Rejection};
use crate::relay::state::Parked;
use crate::transport::{Fault, Head};

pub(super) async fn serve(
    session: &Session,
    request: &Frame,
    headers: &HeaderMap,
    out: &Outbox,
) -> Result<(), Rejection> {
    match request.method() {
        Method::Ping => {}
        Method::SetLogLevel => {
            let unknown =
                || Rejection::new(code::INVALID_PARAMS, "Sluice: `level` is not a level of logging.");
            *session.log_level.lock() = Some(LogLevel::of(request).ok_or_else(unknown)?);
        }
        Method::Subscribe | Method::Unsubscribe => changes::edit(session, request).await?,
        Method::GetTask | Method::TaskResult | Method::CancelTask | Method::ListTasks | Method::Listen => {
            return Err(Rejection::new(
                code::METHOD_NOT_FOUND,
                "Sluice: this method cannot cross between eras.",
            ));
        }
        _ => {
            let rounds = session.cancellations.run(request, run_rounds(session, request, headers, out));
            let ended =
                session.ended.run_until_cancelled(rounds).await.ok_or_else(Rejection::session_ended)?;
            let Some((head, response)) = ended.transpose()? else { return Ok(()) };
            out.finish(Output::Whole(
                legacy_head(head),
                Some(translate::legacy_response(request, &response)),
            ));
            return Ok(());
        }
    }
    out.finish(Output::own(build::result(request.raw_id(), "{}")));
    Ok(())
}

async fn run_rounds(
    session: &Session,
    request: &Frame,
    headers: &HeaderMap,
    out: &Outbox,
) -> Result<(Head, Frame), Rejection> {
    let (route, log_level) = (&session.route, session.log_level.lock().map(Into::into));
    let first = session.client.modern_request(request, log_level);
    let (mut next, mut delays) = (first.clone(), EMPTY_ROUND_DELAYS.build());
    // The relay holds a parked call until it is resumed, which this one never is once its work is dropped.
    let mut parked = DropGuard::new(None::<String>, |token| {
        token.iter().for_each(|token| route.state().end_parked(token))
    });
    for _ in 0..=route.limits.rounds {
        let send = |request, headers| Exchange::new(route, request, headers).response(Some(out));
        let (head, response) = send_mirrored(route, next, headers, send).await;
        let response = response.unwrap_or_else(no_response);
        *parked = Parked::token_in(&response);
        match response.string(Member::ResultType).filter(|_| response.result().is_some()).as_deref() {
            None | Some("complete") => return Ok((head, response)),
            Some("input_required") => {}
            // Such as a task, which a legacy client would read as an empty success.
            Some(_) => {
                return Err(route.rejection(&Fault::Unsupported(
                    "gave a kind of result that the agent's era lacks".into(),
                )));
            }
        }
        let unreadable = |cause| route.rejection(&Fault::Unreadable(cause, MessageId::Unknown));
        let inputs = inputs::of(&response).map_err(unreadable)?;
        if inputs.is_empty() {
            tokio::time::sleep(delays.next().unwrap_or_default()).await;
        }
        let answers = tokio::select! {
            answers = try_join_all(inputs.iter().map(|input| ask(session, input, out))) => answers?,
            never = keep_alive(out) => never,
        };
        let answers = (!answers.is_empty()).then(|| json::object(answers));
        let edits =
            [("inputResponses", answers.as_deref()), ("requestState", response.member(Member::RequestState))];
        next = route.counted(&first.with_id(&build::fresh_id()).with_members(&edits));
    }
    Err(too_many_rounds(route))
}

/// Returns the input's key, and the agent's result. The modern era has no way to tell the server of an error, so
/// that ends the call.
async fn ask(session: &Session, input: &Input, out: &Outbox) -> Result<(String, String), Rejection> {
    let route = &session.route;
    if !matches!(input.method, Method::Elicit | Method::ListRoots | Method::CreateMessage) {
        return Err(route
            .rejection(&Fault::Unsupported("asked for a kind of input that the agent's era lacks".into())));
    }
    let (id, (sender, answer)) = (build::fresh_id(), oneshot::channel());
    session.questions.lock().insert(Id::new(&id), sender);
    let _withdraw = DropGuard::new(&id, |id| {
        if session.questions.lock().remove(&Id::new(id)).is_some() {
            out.try_send(Output::Event(build::cancelled(id).into()));
        }
    });
    let request =
        translate::legacy_input(&id, input.method, str::from_utf8(&input.params).unwrap_or_default());
    out.send(Output::Event(route.counted(&request).into())).await;
    let method = input.method.name();
    let Ok(Ok(response)) = tokio::time::timeout(route.limits.idle.0, answer).await else {
        return Err(Rejection::new(
            code::INTERNAL,
            format!("Sluice: the agent did not answer {method} (limits.idle)."),
        ));
    };
    let failed = || {
        let cause = Object::or_empty(response.body()).string("message").unwrap_or_default();
        Rejection::new(
            code::INTERNAL,
            format!("Sluice: the server needs {method}, and the agent answered: {cause}"),
        )
    };
    Ok((input.key.clone(), response.result().ok_or_else(failed)?.into()))
}

/// A modern server gives these statuses with ordinary errors, and a legacy agent takes them for a lost session.
fn legacy_head(mut head: Head) -> Head {
    head.headers.remove(SESSION);
    if matches!(head.status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) {
        head.status = StatusCode::OK;
    }
    head
}
