//! The door for a modern `input_required` result: Sluice answers the round and retries by itself.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;

use super::intercept::Doors;
use crate::domain::{Door, Reason, Refusal, Reply};
use crate::limits::Permit;
use crate::limits::backoff::doubling;
use crate::mcp::inputs::{self, Input};
use crate::mcp::{Era, Frame, Member, MessageId, Method, Unreadable, build, json, task};
use crate::relay::driver::{Call, Route, Sampling, await_answer};
use crate::relay::output::{Outbox, Rejection, Response};
use crate::relay::state::Handling;
use crate::relay::upstream::request::{Resumer, UpstreamRequest};
use crate::transport::{Fault, Head};

/// Before the retry of a round that asks for nothing, which is a server's way of saying "later".
pub(crate) const EMPTY_ROUND_DELAYS: ExponentialBuilder =
    doubling(Duration::from_millis(50), Duration::from_secs(1));
/// How often a part of a round is held at once, at most, while a message is made from it.
const COPIES: usize = 4;
/// The question or the future that each input becomes.
const INPUT_BYTES: usize = 1 << 10;

/// What one result asks for, sorted by who answers it.
pub(crate) struct Round {
    /// The server's `requestState`, as JSON.
    state: Option<String>,
    /// Each with its key and its params.
    samplings: Vec<(String, Bytes, Sampling)>,
    /// By key.
    responses: Vec<(String, String)>,
    for_agent: Vec<Input>,
    /// That ends the call, so the other requests must spend nothing.
    is_over_quota: bool,
    memory: Permit,
}

/// What the agent's request is sent again with, in place of an earlier round's.
struct Retry {
    state: Option<String>,
    responses: Vec<(String, String)>,
    _memory: Permit,
}

impl Round {
    /// `None` unless the response asks for another round.
    pub(crate) fn of(call: &Call, response: &Frame) -> Result<Option<Self>, Fault> {
        let asks = inputs::is_required(response) || response.member(Member::InputRequests).is_some();
        if !asks || task::is_report(call.era, call.method, response) {
            return Ok(None);
        }
        if call.era == Era::Legacy {
            // A legacy client would read it as an empty success.
            return Err(Fault::Unsupported("answered a legacy request with `input_required`".into()));
        }
        let unreadable = |cause| Fault::Unreadable(cause, MessageId::Unknown);
        let (state, inputs) =
            (response.member(Member::RequestState), inputs::of(response).map_err(unreadable)?);
        let memory = call.session.route.accounts.memory.try_take(cost(state, &inputs));
        let (memory, state) =
            (memory.map_err(|_| unreadable(Unreadable::NoMemory))?, state.map(String::from));
        let mut round = Self {
            state,
            samplings: Vec::new(),
            responses: Vec::new(),
            for_agent: Vec::new(),
            is_over_quota: false,
            memory,
        };
        let count = inputs.iter().filter(|input| input.method == Method::CreateMessage).count() as u32;
        let mut last = None;
        for input in inputs {
            let handling = call.state().handle_input(call.session.id, Some(call.id), input.method);
            let is_over_quota = handling.is_over_quota();
            match handling {
                Handling::Sample(mut ticket) => {
                    if let Some(place) = ticket.place.as_mut().filter(|_| count > 1) {
                        place.last_in_round =
                            Some(*last.get_or_insert(place.number.saturating_add(count - 1)));
                    }
                    round.samplings.push((
                        input.key,
                        input.params,
                        Sampling::new(&call.session.route, ticket),
                    ));
                }
                Handling::Answer(result) => round.responses.push((input.key, result)),
                Handling::Pass => round.for_agent.push(input),
            }
            if is_over_quota {
                round.is_over_quota = true;
                break;
            }
        }
        Ok(Some(round))
    }

    /// Whether it has nothing for Sluice, and so can go to the agent as it is.
    pub(crate) fn is_for_agent_alone(&self) -> bool {
        self.samplings.is_empty() && self.responses.is_empty()
    }

    /// Sampling comes first, so that nobody fills in a form for a call that is then refused.
    async fn answer(self, call: &Call) -> Result<Retry, Refusal> {
        let Self { state, samplings, mut responses, for_agent, is_over_quota, memory } = self;
        let tokens: Vec<_> = samplings.iter().map(|(.., sampling)| sampling.cancel.clone()).collect();
        let mut outcomes = join_all(samplings.into_iter().map(async |(key, params, sampling)| {
            let params = if is_over_quota { Err(Refusal::round_over_quota()) } else { Ok(params) };
            let outcome = sampling.run(Door::InputRequired, params).await;
            outcome
                .map(|answer| (key, answer.to_json()))
                .inspect_err(|_| tokens.iter().filter(|_| !is_over_quota).for_each(|token| token.cancel()))
        }))
        .await;
        // The refusal that cancelled the others is the one to report.
        outcomes.sort_by_key(|outcome| {
            outcome.as_ref().is_err_and(|refusal| refusal.reason == Reason::Cancelled)
        });
        responses.extend(outcomes.into_iter().collect::<Result<Vec<_>, _>>()?);

        let forward = |input: Input| {
            let key = input.key.clone();
            let answer = await_answer(&call.session.route, |state| state.forward_input(call.id, input));
            answer.map(|answer| answer.ok().map(|Reply(response)| (key, response)))
        };
        responses.extend(join_all(for_agent.into_iter().map(forward)).await.into_iter().flatten());
        Ok(Retry { state, responses, _memory: memory })
    }
}

/// What is copied from a round, on the way to the agent and back to the server. The gate counts the prompts.
fn cost(state: Option<&str>, inputs: &[Input]) -> usize {
    let copied = |input: &Input| {
        if input.method == Method::CreateMessage {
            input.key.len()
        } else {
            input.key.len() + input.entry().len()
        }
    };
    COPIES * (state.map_or(0, str::len) + inputs.iter().map(copied).sum::<usize>())
        + inputs.len() * INPUT_BYTES
}

/// Takes a call to its last response. Without a `round`, its request is yet to be sent.
pub(crate) async fn run(call: &Call, mut round: Option<Round>, out: &Outbox) -> Result<Response, Rejection> {
    let route = &call.session.route;
    let (mut rounds, mut delays) = (0, EMPTY_ROUND_DELAYS.build());
    loop {
        let mut retry = None;
        if let Some(round) = round {
            match round.answer(call).await {
                Ok(answered) => (rounds, retry) = (rounds + 1, Some(answered)),
                Err(refusal) => return Ok(refused(call, &refusal)),
            }
        }
        let send = async {
            if retry.as_ref().is_some_and(|retry| retry.responses.is_empty()) {
                tokio::time::sleep(delays.next().unwrap_or_default()).await;
            }
            send(call, retry, out).await
        };
        let Some(response) = call.ended().run_until_cancelled(send).await.flatten() else {
            return Ok(refused(call, &Refusal::cancelled()));
        };
        let response = response.map_err(|fault| route.rejection(&fault))?;
        round = Round::of(call, &response.frame).map_err(|fault| route.rejection(&fault))?;
        if round.is_none() {
            return Ok(response);
        }
        if rounds >= route.limits.rounds {
            return Err(too_many_rounds(route));
        }
    }
}

pub(crate) fn too_many_rounds(route: &Route) -> Rejection {
    let rounds = route.limits.rounds;
    route
        .rejection(&Fault::Unsupported(format!("still asks for input after {rounds} rounds (limits.rounds)")))
}

/// `None` if the call has ended.
async fn send(call: &Call, retry: Option<Retry>, out: &Outbox) -> Option<Result<Response, Fault>> {
    let mut request = call.request()?;
    if let Some(Retry { state, responses, .. }) = retry {
        let responses = (!responses.is_empty()).then(|| json::object(responses));
        let edits = [("inputResponses", responses.as_deref()), ("requestState", state.as_deref())];
        request.frame =
            call.session.route.counted(&request.frame.with_id(&build::fresh_id()).with_members(&edits));
    }
    let (frame, headers) = (&request.frame, &*request.headers);
    let sent = UpstreamRequest { call, frame, headers, resumer: Resumer::Sluice, interceptor: &Doors, out };
    Some(
        sent.send()
            .await
            .and_then(|response| response.ok_or_else(|| Fault::Broken("it closed the stream".into()))),
    )
}

fn refused(call: &Call, refusal: &Refusal) -> Response {
    let frame = match call.method {
        Method::CallTool => build::result("null", &refusal.tool_result()),
        _ => build::error_object("null", &refusal.error()),
    };
    Response::whole(Head::default(), frame)
}
