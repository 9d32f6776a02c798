//! The door for a modern `input_required` result: Sluice answers the round and retries by itself.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;

use super::call::Call;
use super::claim::Handling;
use super::exchange::conclude;
use super::output::{Outbox, Rejection};
use super::parked::Asked;
use super::round_trip::{Response, Resumer, Trip};
use super::running::Running;
use super::session::{Hold, Session};
use super::tasks;
use crate::domain::{Door, QuotaStatus, Reason, Refusal, Reply};
use crate::mcp::inputs::{self, Input};
use crate::mcp::{Era, Frame, Member, Method, Remains, build, json};
use crate::transport::{Fault, Head};

type Round = Vec<(Input, Handling)>;

/// Whether a response asks for another round.
pub(super) fn is_asked_for(call: &Call, response: &Frame) -> bool {
    let asks = inputs::is_required(response) || response.member(Member::InputRequests).is_some();
    asks && tasks::reported(call, response).is_none()
}

/// Takes over at a call's first response that asks for something.
pub(super) async fn begin(hold: Hold, response: Response, out: &Outbox) -> Result<(), Rejection> {
    let (session, call) = (hold.session.clone(), hold.call.clone());
    let round = plan(&session, &call, &response.frame).map_err(|fault| {
        session.end_call(&call);
        Rejection::of(&session.route.name, &fault)
    })?;
    if round.iter().all(|(_, handling)| matches!(handling, Handling::Pass)) {
        let forms_used = session.calls.lock().forms.used(call.number);
        session.route.parked.note_forms(&call.request(), &response.frame, forms_used);
        return conclude(hold, response, out).await;
    }
    Running::start(hold, |out| Driver { session, call, out }.run(Some((response.frame, round))))
        .attend(out)
        .await
}

/// Runs a call on its own task from the start, for a server whose calls may be parked at any time.
pub(super) async fn begin_early(hold: Hold, out: &Outbox) -> Result<(), Rejection> {
    let (session, call) = (hold.session.clone(), hold.call.clone());
    Running::start(hold, |out| Driver { session, call, out }.run(None)).attend(out).await
}

/// Stops at the first entry that is sure to be refused, which ends the call.
fn plan(session: &Arc<Session>, call: &Arc<Call>, result: &Frame) -> Result<Round, Fault> {
    if call.era == Era::Legacy {
        // A legacy client would read it as an empty success.
        return Err(Fault::Unsupported("answered a legacy request with `input_required`".into()));
    }
    let mut round = Round::new();
    for input in inputs::of(result).map_err(|cause| Fault::Unreadable(cause, Remains::Unknown))? {
        let handling = Handling::of(input.method, session, Some(call));
        if matches!(&handling, Handling::Sample(claim) if claim.quota != QuotaStatus::Within) {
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
}

impl Driver {
    /// `asked` is the result that asks for the first round, unless the request is yet to be sent.
    async fn run(self, mut asked: Option<(Frame, Round)>) -> Result<Response, Rejection> {
        let route = &self.session.route;
        let failed = |fault| Rejection::of(&route.name, &fault);
        let (mut rounds, mut pause) = (0, Duration::from_millis(50));
        loop {
            let (mut request, mut is_idle) = (self.call.request(), false);
            if let Some((result, round)) = asked {
                let responses = match self.answer(round).await {
                    Ok(responses) => responses,
                    Err(refusal) => return Ok(self.refuse(&refusal)),
                };
                (rounds, is_idle) = (rounds + 1, responses.is_empty());
                request = self.retry(&result, responses);
            }
            let send = async {
                if is_idle {
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(Duration::from_secs(1));
                }
                let (session, call, headers) = (&self.session, &self.call, &self.call.headers());
                let trip = Trip { session, call, headers, resumer: Resumer::Sluice, out: &self.out };
                trip.run(&request).await?.ok_or_else(|| Fault::Broken("it closed the stream".into()))
            };
            let Some(response) = self.call.ended.run_until_cancelled(send).await else {
                return Ok(self.refuse(&Refusal::new(Reason::Cancelled, "its call ended or was cancelled")));
            };
            let response = response.map_err(failed)?;
            if !is_asked_for(&self.call, &response.frame) {
                return Ok(response);
            }
            if rounds >= route.limits.rounds {
                return Err(failed(Fault::Unsupported(format!(
                    "still asks for input after {rounds} rounds (limits.rounds)"
                ))));
            }
            asked = Some((
                response.frame.clone(),
                plan(&self.session, &self.call, &response.frame).map_err(failed)?,
            ));
        }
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
            let outcome = claim.redeem(Door::InputRequired, input.params().into()).await;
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
            self.call.asks.get().map(|asks| asks.unbounded_send(asked).is_ok());
            reply.map(|reply| reply.ok().map(|Reply(response)| (key, response)))
        };
        responses.extend(join_all(for_agent.into_iter().map(forward)).await.into_iter().flatten());
        Ok(responses)
    }

    /// The agent's request again, with this round's state and responses and none of an earlier one's.
    fn retry(&self, result: &Frame, responses: Vec<(String, String)>) -> Frame {
        let responses = (!responses.is_empty()).then(|| json::object(responses));
        let edits =
            [("inputResponses", responses.as_deref()), ("requestState", result.member(Member::RequestState))];
        self.call.request().with_members(&edits).with_id(&build::fresh_id())
    }

    fn refuse(&self, refusal: &Refusal) -> Response {
        let frame = match self.call.method {
            Method::CallTool => build::result("null", &refusal.tool_result()),
            _ => build::error_object("null", &refusal.error()),
        };
        Response::whole(Head::default(), frame)
    }
}
