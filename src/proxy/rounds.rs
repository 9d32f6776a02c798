//! The door for a modern `input_required` result: Sluice answers the round and retries by itself.
//!
//! The rounds run on a task of their own, which outlives any one request of the agent's. Each such
//! request attends it until the call ends, or until there is something to ask and the call is parked.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::channel::mpsc;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use http::HeaderMap;
use tokio::task::JoinHandle;

use super::call::Call;
use super::claim::Handling;
use super::exchange::{conclude, until_ended};
use super::output::{Outbox, Output, READ_AHEAD, Rejection};
use super::parked::Asked;
use super::round_trip::{Response, Resumer, Trip};
use super::session::{Hold, Session};
use super::tasks;
use crate::mcp::inputs::{self, Input};
use crate::mcp::json::{self, Object};
use crate::mcp::{Era, Frame, Member, Method, Remains, build, capabilities, code};
use crate::sampling::{Agent, Ask, Door, Gone, Reason, Refusal, Reply, Standing};
use crate::transport::queue::{self, Receiver};
use crate::transport::{Fault, Head};

type Round = Vec<(Input, Handling)>;

/// The agent's end of a call in rounds. Dropping it cancels the call.
pub(super) struct Running {
    hold: Hold,
    outputs: Receiver<Output>,
    asks: mpsc::UnboundedReceiver<Asked>,
    /// What the agent was asked when the call was parked.
    handed: Vec<Asked>,
    driver: JoinHandle<Result<Response, Rejection>>,
}

impl Running {
    pub(super) fn is_continued_by(&self, request: &Frame) -> bool {
        request.method() == self.hold.call.method
            && request.subject().is_some_and(|subject| subject == self.hold.call.subject)
    }
}

/// Takes over at a call's first response that asks for something.
pub(super) async fn begin(hold: Hold, response: Response, out: &Outbox) -> Result<(), Rejection> {
    let (session, call) = (hold.session.clone(), hold.call.clone());
    let round = match call.era {
        Era::Modern => plan(&session, &call, &response.frame),
        // A legacy client would read it as an empty success.
        Era::Legacy => Err(Fault::Unsupported("answered a legacy request with `input_required`".into())),
    };
    let round = round.map_err(|fault| {
        session.end_call(&call);
        Rejection::of(&session.route.name, &fault)
    })?;
    if round.iter().all(|(_, handling)| matches!(handling, Handling::Pass)) {
        let forms_used = session.calls.lock().forms.used(call.number);
        session.route.parked.note_forms(&call.request(), &response.frame, forms_used);
        return conclude(hold, response, out).await;
    }
    let ((to_agent, outputs), (ask, asks)) = (queue::channel(READ_AHEAD), mpsc::unbounded());
    let driver = Driver { session: session.clone(), call, out: to_agent, ask };
    let driver = session.route.tasks.spawn(driver.run(response.frame, round));
    attend(Running { hold, outputs, asks, handed: Vec::new(), driver }, out).await
}

/// Goes on with a parked call. Only responses to what the agent was asked are taken.
pub(super) async fn resume(
    mut running: Running,
    request: Frame,
    headers: Arc<HeaderMap>,
    out: &Outbox,
) -> Result<(), Rejection> {
    {
        let mut state = running.hold.call.state.lock();
        (state.request, state.headers, state.out) = (request.clone(), headers, Some(out.clone()));
    }
    let responses = Object::or_empty(request.member(Member::InputResponses));
    for Asked { key, reply, .. } in running.handed.drain(..) {
        responses.get(&key).map(|response| reply.send(response.into()));
    }
    attend(running, out).await
}

async fn attend(mut running: Running, out: &Outbox) -> Result<(), Rejection> {
    let Running { hold, outputs, asks, handed, driver } = &mut running;
    let request = hold.call.request();
    let next = async {
        loop {
            tokio::select! {
                biased;
                Some(output) = outputs.next() => drop(out.send(output).await),
                last = &mut *driver => return Some(last),
                Some(asked) = asks.next() => {
                    handed.push(asked);
                    handed.extend(std::iter::from_fn(|| asks.next().now_or_never().flatten()));
                    return None;
                }
            }
        }
    };
    let next = until_ended(hold, std::pin::pin!(next)).await?;
    match next {
        None => Ok(()),
        Some(_) if hold.call.ended.is_cancelled() && !hold.session.ended.is_cancelled() => Ok(()),
        Some(Some(last)) => {
            let response = last
                .map_err(|_| Rejection::new(code::INTERNAL, "Sluice: the call failed inside Sluice."))
                .flatten()?;
            let frame = response.frame.with_id(request.raw_id());
            conclude(running.hold, response.replaced(frame), out).await
        }
        Some(None) => {
            let entries = json::object(handed.iter().map(|asked| (&asked.key, &asked.entry)));
            hold.call.state.lock().out = None;
            let token = json::quote(&hold.session.route.clone().parked.park(running));
            let result = json::object([
                ("resultType", "\"input_required\""),
                ("inputRequests", &entries),
                ("requestState", &token),
            ]);
            out.finish(Output::Whole(Head::default(), Some(build::result(request.raw_id(), &result))));
            Ok(())
        }
    }
}

/// Stops at the first entry that is sure to be refused, which ends the call.
fn plan(session: &Arc<Session>, call: &Arc<Call>, result: &Frame) -> Result<Round, Fault> {
    let mut round = Round::new();
    for input in inputs::of(result).map_err(|cause| Fault::Unreadable(cause, Remains::Unknown))? {
        let handling = Handling::of(input.method, session, Some(call));
        if matches!(&handling, Handling::Sample(claim) if claim.standing != Standing::WithinQuota) {
            // First, so that it cancels the others before they spend anything.
            round.insert(0, (input, handling));
            break;
        }
        round.push((input, handling));
    }
    Ok(round)
}

struct Driver {
    session: Arc<Session>,
    call: Arc<Call>,
    out: Outbox,
    ask: mpsc::UnboundedSender<Asked>,
}

impl Driver {
    async fn run(self, mut result: Frame, mut round: Round) -> Result<Response, Rejection> {
        let route = &self.session.route;
        let failed = |fault| Rejection::of(&route.name, &fault);
        let mut pause = Duration::from_millis(50);
        for number in 1.. {
            let responses = match self.answer(round).await {
                Ok(responses) => responses,
                Err(refusal) => return Ok(self.refuse(&refusal)),
            };
            let retry = async {
                if responses.is_empty() {
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(Duration::from_secs(1));
                }
                self.retry(&result, responses).await
            };
            let Some(response) = self.call.ended.run_until_cancelled(retry).await else { break };
            let response = response.map_err(failed)?;
            let asks = inputs::is_required(&response.frame)
                || response.frame.member(Member::InputRequests).is_some();
            if !asks || tasks::reported(&self.call, &response.frame).is_some() {
                return Ok(response);
            }
            if number >= route.limits.rounds {
                return Err(failed(Fault::Unsupported(format!(
                    "still asks for input after {number} rounds (limits.rounds)"
                ))));
            }
            result = response.frame;
            round = plan(&self.session, &self.call, &result).map_err(failed)?;
        }
        Ok(self.refuse(&Refusal::new(Reason::Cancelled, "its call ended or was cancelled")))
    }

    /// Sampling comes first, so that nobody fills in a form for a call that is then refused.
    async fn answer(&self, round: Round) -> Result<Vec<(String, String)>, Refusal> {
        let (mut responses, mut claims, mut for_agent) = (Vec::new(), Vec::new(), Vec::new());
        for (input, handling) in round {
            match handling {
                Handling::Sample(claim) => claims.push((input, claim)),
                Handling::Answer(result) => responses.push((input.key, result)),
                Handling::Pass => for_agent.push(input),
            }
        }
        let tokens: Vec<_> = claims.iter().map(|(_, claim)| claim.cancel.clone()).collect();
        let outcomes = join_all(claims.into_iter().map(async |(input, claim)| {
            let outcome = claim.redeem(Door::InputRequired, input.params().into(), self).await;
            outcome
                .map(|answer| (input.key, answer))
                .inspect_err(|_| tokens.iter().for_each(|token| token.cancel()))
        }));
        let mut outcomes = outcomes.await;
        // The refusal that cancelled the others is the one to report.
        outcomes.sort_by_key(|outcome| {
            outcome.as_ref().is_err_and(|refusal| refusal.reason == Reason::Cancelled)
        });
        responses.extend(outcomes.into_iter().collect::<Result<Vec<_>, _>>()?);

        let forward = |Input { key, entry, .. }| {
            let (asked, reply) = Asked::new(key.clone(), entry);
            let _ = self.ask.unbounded_send(asked);
            reply.map(|reply| reply.ok().map(|Reply(response)| (key, response)))
        };
        responses.extend(join_all(for_agent.into_iter().map(forward)).await.into_iter().flatten());
        Ok(responses)
    }

    /// The agent's request again, with this round's state and responses and none of an earlier one's.
    async fn retry(&self, result: &Frame, responses: Vec<(String, String)>) -> Result<Response, Fault> {
        let responses = (!responses.is_empty()).then(|| json::object(responses));
        let edits =
            [("inputResponses", responses.as_deref()), ("requestState", result.member(Member::RequestState))];
        let (request, headers) =
            (self.call.request().with_members(&edits).with_id(&build::fresh_id()), self.call.headers());
        let trip = Trip {
            session: &self.session,
            call: &self.call,
            headers: &headers,
            resumer: Resumer::Sluice,
            out: &self.out,
        };
        trip.run(&request).await?.ok_or_else(|| Fault::Broken("it closed the stream".into()))
    }

    fn refuse(&self, refusal: &Refusal) -> Response {
        let frame = match self.call.method {
            Method::CallTool => build::result("null", &refusal.tool_result()),
            _ => build::error_object("null", &refusal.error()),
        };
        Response::whole(Head::default(), frame)
    }
}

#[async_trait]
impl Agent for Driver {
    async fn ask(&self, ask: Ask) -> Result<Reply, Gone> {
        if !capabilities::can_show_forms(&self.call.request()) {
            return Err(Gone::Unable);
        }
        let (asked, reply) = Asked::own(&ask);
        self.ask.unbounded_send(asked).map_err(|_| Gone::Left)?;
        reply.await
    }
}
