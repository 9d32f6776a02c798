//! The door for a legacy server's own requests.

use crate::domain::Door;
use crate::mcp::{Frame, Id, build, meta, task};
use crate::relay::driver::Sampling;
use crate::relay::state::Handling;
use crate::relay::upstream::events::Source;
use crate::relay::upstream::reply;

/// The gate gets to count or refuse such a request before the next is read, or they would pile up.
const LARGE_BYTES: usize = 16 << 10;

/// Says whether Sluice answers this request, which the agent then never sees.
pub(super) async fn take(source: &Source<'_>, request: &Frame) -> bool {
    let session = source.session;
    let handling = session.state().handle_server_request(session.id, request, source.call, source.is_resumed);
    let sampling = match handling {
        None => return true,
        Some(Handling::Pass) => return false,
        Some(Handling::Answer(result)) => {
            let result = task::related_to(result, meta::related_task(request).as_deref());
            reply::send(session, source.headers, build::result(request.raw_id(), &result)).await;
            return true;
        }
        Some(Handling::Sample(ticket)) => Sampling::new(&session.route, ticket),
    };
    // The gate drops the params once it has read them, so the id is copied: it must not keep the prompt.
    let params = request.body().map_or("null".into(), |params| request.share(params));
    let (raw_id, task, owned) = (request.raw_id().to_owned(), sampling.ticket.task.clone(), session.clone());
    let copies = session.route.accounts.memory.take(raw_id.len() + 3 * task.as_ref().map_or(0, String::len));
    let carrier = source.call;
    let response = async move {
        let _copies = copies;
        let outcome = sampling.run(if task.is_some() { Door::Task } else { Door::Request }, Ok(params)).await;
        owned.state().finish_server_request(owned.id, &Id::new(&raw_id)).then_some(())?;
        carrier.into_iter().for_each(|call| owned.state().note_answer(call));
        Some(owned.route.counted(&match outcome {
            Ok(answer) => build::result(&raw_id, &task::related_to(answer.to_json(), task.as_deref())),
            Err(refusal) => build::error_object(&raw_id, &refusal.error()),
        }))
    };
    reply::spawn(session, source.headers, response).await;
    if request.bytes().len() > LARGE_BYTES {
        tokio::task::yield_now().await;
    }
    true
}
