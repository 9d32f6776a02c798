//! A call that runs on a task of its own, and so can outlive a request of the agent's.
//!
//! Each such request follows the call until it ends, or until there is something to ask and it is parked.

use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;

use super::conclude::{conclude, until_ended};
use super::envelope;
use crate::limits::queue;
use crate::mcp::{build, code, task};
use crate::relay::doors::rounds::{self, Round};
use crate::relay::driver::{Call, CallGuard, CallTask, Route};
use crate::relay::output::{Outbox, Output, READ_AHEAD, Rejection, Response};
use crate::relay::state::{AgentRequest, Parked};

enum Next {
    Finished(Result<Response, Rejection>),
    Parked(Parked),
}

/// Without a `round`, the call's request is yet to be sent.
pub(super) async fn start(call: CallGuard, round: Option<Round>, out: &Outbox) -> Result<(), Rejection> {
    let ((sender, outputs), owned) = (queue::channel(READ_AHEAD), Call::clone(&call));
    call.state().allow_parking(call.id);
    let response = call.session.route.tasks.spawn(async move {
        let response = rounds::run(&owned, round, &sender).await;
        if !response.as_ref().is_ok_and(|response| task::is_concerned(owned.method, &response.frame)) {
            owned.state().server_finished(owned.id);
        }
        response
    });
    follow(call, CallTask { outputs, response }.into(), out).await
}

pub(super) async fn resume_round(
    route: &Arc<Route>,
    token: &str,
    request: AgentRequest,
    out: &Outbox,
) -> Result<(), Rejection> {
    let call = CallGuard::resume(route, out, |state| state.resume_round(token, &request));
    resume(call.ok_or_else(Rejection::stale_state)?, out).await
}

pub(super) async fn resume_envelope(
    route: &Arc<Route>,
    request: AgentRequest,
    out: &Outbox,
) -> Result<(), Rejection> {
    let call = envelope::submitted(&request.frame).and_then(|(token, answer)| {
        CallGuard::resume(route, out, |state| state.resume_envelope(&token, &answer, &request))
    });
    let Some(call) = call else {
        out.finish(Output::own(envelope::rejection(&request.frame, request.era)));
        return Ok(());
    };
    resume(call, out).await
}

async fn resume(call: CallGuard, out: &Outbox) -> Result<(), Rejection> {
    let task = call.take_task().ok_or_else(failed_inside)?;
    follow(call, task, out).await
}

async fn follow(call: CallGuard, mut task: Box<CallTask>, out: &Outbox) -> Result<(), Rejection> {
    // If the call has ended, so has its session, and the agent gets an error under its own id.
    let id = call.request().map_or_default(|request| request.as_sent.raw_id().to_owned());
    let next = async {
        let CallTask { outputs, response } = &mut *task;
        loop {
            tokio::select! {
                biased;
                // Without event ids, since the agent cannot resume a stream that is not the server's.
                Some(output) = outputs.next() => drop(out.send(output.without_id()).await),
                response = &mut *response => return Next::Finished(response.map_err(|_| failed_inside()).flatten()),
                parked = call.park() => return Next::Parked(parked),
            }
        }
    };
    let next = until_ended(&call, pin!(next)).await?;
    match next.filter(|_| !call.is_cancelled()) {
        None => {}
        Some(Next::Finished(response)) => {
            let Response { head, frame, .. } = response.inspect_err(|_| call.end())?;
            conclude(call, Response::whole(head.unwrap_or_default(), frame.with_id(&id)), out).await?;
        }
        Some(Next::Parked(parked)) => {
            call.store_task(task);
            out.finish(Output::own(match parked {
                Parked::Envelope { token, params } => {
                    build::result(&id, &envelope::result(&token, &params, call.era))
                }
                Parked::Round { token, inputs } => build::input_required(&id, &inputs, &token),
            }));
        }
    }
    Ok(())
}

fn failed_inside() -> Rejection {
    Rejection::new(code::INTERNAL, "Sluice: the call failed inside Sluice.")
}
