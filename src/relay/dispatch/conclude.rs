//! The two ways in which a call ends: with a response, or without one.

use std::pin::Pin;

use super::{child, envelope};
use crate::mcp::{Era, Method, code, task, tool_result};
use crate::relay::doors::tasks;
use crate::relay::driver::{Call, CallGuard};
use crate::relay::output::{Outbox, Rejection, Response};
use crate::relay::state::{Front, MAX_SILENCE_SECONDS};
use crate::telemetry::spans;
use crate::transport::Fault;

/// Hands the agent a response that asks Sluice for no further round.
pub(super) async fn conclude(call: CallGuard, mut response: Response, out: &Outbox) -> Result<(), Rejection> {
    let route = &call.session.route;
    let notice =
        matches!(call.method, Method::CallTool | Method::TaskResult).then(|| call.state().notice(call.id));
    let shown = if task::is_concerned(call.method, &response.frame) {
        Box::pin(tasks::on_response(&call, &response)).await.map_err(|fault| route.rejection(&fault))
    } else if call.method == Method::ListTools && route.has_envelopes() {
        Ok(call.request().and_then(|request| envelope::listed(&request.frame, &response.frame)))
    } else {
        Ok(None)
    };
    if route.is_child && call.era == Era::Modern {
        response.head.iter_mut().for_each(|head| head.status = child::status(&response.frame));
        if call.method == Method::ListTools && route.front == Front::Http {
            route.tool_params.lock().learn(&response.frame);
        }
    }
    call.finish();
    if let Some(frame) = shown? {
        response = response.replaced(frame);
    }
    if let Some(result) =
        notice.flatten().and_then(|notice| tool_result::with_text(response.frame.result()?, &notice))
    {
        let frame = response.frame.with_body(&result);
        response = response.replaced(frame);
    }
    spans::responded(&response.frame);
    out.finish(response.into_output());
    Ok(())
}

/// `None` if the agent cancelled the call before `work` was done.
pub(super) async fn until_ended<T>(
    call: &Call,
    work: Pin<&mut impl Future<Output = T>>,
) -> Result<Option<T>, Rejection> {
    tokio::select! {
        biased;
        done = work => Ok(Some(done)),
        () = call.ended().cancelled() => match call.is_cancelled() {
            true => Ok(None),
            false if call.is_answer_lost() => Err(call.session.route.rejection(&answer_lost())),
            false => Err(Rejection::new(code::INTERNAL, "Sluice: the session ended before the server answered.")),
        },
    }
}

fn answer_lost() -> Fault {
    Fault::Unsupported(format!(
        "has sent nothing for {MAX_SILENCE_SECONDS} s since its sampling request was answered. It runs without \
         sessions, and such a server cannot receive the answer; turn off its stateless mode"
    ))
}
