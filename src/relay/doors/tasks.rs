//! The door for a modern task's inputs. Their answers go to the server with `tasks/update`.

use bytes::Bytes;
use futures::FutureExt;
use tokio::time::{Instant, timeout};

use crate::domain::{Door, Reason, Refusal};
use crate::mcp::inputs::{self, Input};
use crate::mcp::json::{self, Object};
use crate::mcp::{Frame, Member, MessageId, Method, build, headers, meta, task, tool_result};
use crate::relay::driver::{Call, Sampling, Session};
use crate::relay::output::Response;
use crate::relay::state::{CallId, Handling, TaskContext};
use crate::transport::Fault;

/// The task that answers one input, outside the gate.
const ANSWER_BYTES: usize = 4 << 10;

/// Follows a task through a response. Returns the frame that the agent is to get instead, if any.
pub(crate) async fn on_response(call: &Call, response: &Response) -> Result<Option<Frame>, Fault> {
    if task::has_long_id(&response.frame) {
        return Err(Fault::long_id());
    }
    let is_accepted = response.status().is_success();
    let id = call.state().note_task_response(call.id, &response.frame, is_accepted, Instant::now());
    on_report(&call.session, id.as_deref(), &response.frame).await
}

/// As `on_response`, for a notification on the stream of `carrier`.
pub(super) async fn on_notification(
    session: &Session,
    notification: &Frame,
    carrier: Option<CallId>,
) -> Result<Option<Frame>, Fault> {
    let id = notification.string(Member::TaskId);
    if let Some(id) = id.as_ref().filter(|_| notification.method() == Method::TaskChanged) {
        session.state().note_task_notification(session.id, id, notification, carrier);
    }
    on_report(session, id.as_deref(), notification).await
}

/// Starts on whatever is new in a task's state.
async fn on_report(session: &Session, id: Option<&str>, frame: &Frame) -> Result<Option<Frame>, Fault> {
    let inputs = inputs::of(frame).map_err(|cause| Fault::Unreadable(cause, MessageId::Unknown))?;
    let Some(report) = id.and_then(|id| session.state().report_task(session.id, id, frame, &inputs)) else {
        let refusal = refuse_unknown(session, inputs).await;
        return Ok(refusal.map(|refusal| task::completed_with(frame, &refusal.tool_result())));
    };
    let (call, tasks) = (report.call, &session.route.tasks);
    for (input, handling) in
        report.taken.into_iter().filter_map(|(index, handling)| Some((inputs.get(index)?, handling)))
    {
        let memory = session.route.accounts.memory.take(ANSWER_BYTES + input.key.len());
        let answered = answer(session.clone(), call, input.key.clone(), input.params.clone(), handling);
        tasks.spawn(answered.map(|()| drop(memory)));
    }
    if let Some(refusal) = report.refusal {
        tasks.spawn(refuse(session.clone(), call, refusal));
    }
    let shown = report.shown.as_ref().unwrap_or(frame);
    let with_notice = shown.member(Member::Result).zip(id).and_then(|(result, id)| {
        let notice = session.state().task_notice(session.id, id)?;
        Some(shown.with_member(Member::Result, &tool_result::with_text(result, &notice)?))
    });
    Ok(with_notice.or(report.shown))
}

/// Of a task that Sluice did not see begin, it knows neither the tool nor the quota used.
async fn refuse_unknown(session: &Session, inputs: Vec<Input>) -> Option<Refusal> {
    let unknown = Refusal::new(Reason::NoCall, "its task began before Sluice did, or has expired");
    let Some(input) = inputs.iter().find(|input| input.method == Method::CreateMessage) else {
        return inputs.iter().any(|input| session.state().withholds(input.method)).then_some(unknown);
    };
    let ticket = session.state().ticket_without_call();
    let sampling = Sampling::new(&session.route, ticket);
    let agent = sampling.asker();
    Some(sampling.spawn(agent, Door::Task, None, Ok(input.params.clone())).await.0.err().unwrap_or(unknown))
}

async fn answer(session: Session, call: CallId, key: String, params: Bytes, handling: Handling) {
    let result = match handling {
        Handling::Pass => return,
        Handling::Answer(result) => result,
        Handling::Sample(ticket) => {
            match Box::pin(Sampling::new(&session.route, ticket).run(Door::Task, Ok(params))).await {
                Ok(answer) => answer.to_json(),
                Err(refusal) => return refuse(session, call, refusal).await,
            }
        }
    };
    let Some(task) = session.state().task_context(call) else { return };
    let update = request(&session, &task, Method::UpdateTask, Some(json::object([(key, result)])));
    if !send(&session, &task, &update).await {
        let refusal = Refusal::new(Reason::Unavailable, "the server did not accept `tasks/update`");
        refuse(session, call, refusal).await;
    }
}

/// There is no way to refuse an input, so the task is cancelled, and the agent is told why.
async fn refuse(session: Session, call: CallId, refusal: Refusal) {
    let Some(task) = session.state().refuse_task(call, refusal) else { return };
    send(&session, &task, &request(&session, &task, Method::CancelTask, None)).await;
}

fn request(session: &Session, task: &TaskContext, method: Method, responses: Option<String>) -> Frame {
    let (id, meta) = (json::quote(&task.id), task.request.frame.meta().with(&[(meta::PROGRESS_TOKEN, None)]));
    let members = [("taskId", Some(&*id)), ("inputResponses", responses.as_deref()), ("_meta", Some(&meta))];
    session.route.counted(&build::request(&build::fresh_id(), method, &Object::or_empty(None).with(&members)))
}

/// Says whether the server gave a result.
async fn send(session: &Session, task: &TaskContext, request: &Frame) -> bool {
    let exchange = async {
        let _sending = session.route.replies.wait_to_send().await;
        let mut headers = headers::of_sender(&task.request.headers);
        headers::mirror(request, &mut headers);
        session.upstream().send(request, &headers).await?.response_to(request).await
    };
    let exchange = Box::pin(timeout(session.route.server().rules.timeout, exchange));
    let reply = session.ended().run_until_cancelled(exchange).await;
    matches!(reply, Some(Ok(Ok((_, Some(response))))) if response.result().is_some())
}
