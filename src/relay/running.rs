//! A call that runs on a task of its own, and so can outlive a request of the agent's.
//!
//! Each such request attends the call until it ends, or until there is something to ask and it is parked.

use std::collections::VecDeque;
use std::pin::pin;

use futures::channel::mpsc;
use futures::{FutureExt, StreamExt};
use tokio::task::JoinHandle;

use super::call::Arrival;
use super::envelope;
use super::exchange::{conclude, until_ended};
use super::output::{Outbox, Output, READ_AHEAD, Rejection};
use super::parked::Asked;
use super::round_trip::Response;
use super::route::Route;
use super::session::Hold;
use crate::limits::queue::{self, Receiver};
use crate::mcp::json::{self, Object};
use crate::mcp::{Frame, Member, build, code};
use crate::transport::Head;

/// The agent's end. Dropping it is to the call as if the agent had hung up.
pub(super) struct Running {
    hold: Hold,
    outputs: Receiver<Output>,
    asks: mpsc::UnboundedReceiver<Asked>,
    unasked: VecDeque<Asked>,
    /// What the agent was asked when the call was parked: one envelope, or any number of inputs.
    handed: Vec<Asked>,
    driver: JoinHandle<Result<Response, Rejection>>,
}

impl Running {
    /// `drive` is given the outbox for what the server sends meanwhile.
    pub(super) fn start<Drive>(hold: Hold, drive: impl FnOnce(Outbox) -> Drive) -> Self
    where
        Drive: Future<Output = Result<Response, Rejection>> + Send + 'static,
    {
        let ((out, outputs), (ask, asks)) = (queue::channel(READ_AHEAD), mpsc::unbounded());
        let _ = hold.call.asks.set(ask);
        let driver = hold.session.route.tasks.spawn(drive(out));
        Self { hold, outputs, asks, unasked: VecDeque::new(), handed: Vec::new(), driver }
    }

    pub(super) fn is_continued_by(&self, request: &Frame) -> bool {
        let parked = &self.hold.call.state.lock().as_sent;
        !self.has_envelope_out()
            && request.method() == parked.method()
            && request.subject() == parked.subject()
    }

    /// Goes on with a round. Only responses to what the agent was asked are taken.
    pub(super) async fn resume(mut self, arrival: Arrival, out: &Outbox) -> Result<(), Rejection> {
        let responses = Object::or_empty(arrival.request.member(Member::InputResponses));
        for Asked { key, reply, .. } in self.handed.drain(..) {
            responses.get(&key).map(|response| reply.send(response.into()));
        }
        self.attend_with(arrival, out).await
    }

    /// Goes on with an envelope's answer.
    pub(super) async fn submit(route: &Route, arrival: Arrival, out: &Outbox) -> Result<(), Rejection> {
        let parked =
            |(id, answer): (String, String)| Some((route.parked.take(&id, Self::has_envelope_out)?, answer));
        let Some((mut running, answer)) = envelope::submitted(&arrival.request).and_then(parked) else {
            out.finish(Output::Whole(
                Head::default(),
                Some(envelope::rejection(&arrival.request, arrival.era)),
            ));
            return Ok(());
        };
        running.handed.pop().map(|asked| asked.reply.send(answer));
        running.attend_with(arrival, out).await
    }

    async fn attend_with(
        self,
        Arrival { request, as_sent, headers, .. }: Arrival,
        out: &Outbox,
    ) -> Result<(), Rejection> {
        {
            let mut state = self.hold.call.state.lock();
            if !envelope::is_submission(&request) {
                (state.request, state.headers) = (request, headers);
            }
            (state.as_sent, state.out) = (as_sent, Some(out.clone()));
        }
        self.attend(out).await
    }

    pub(super) async fn attend(mut self, out: &Outbox) -> Result<(), Rejection> {
        let Self { hold, outputs, asks, unasked, driver, .. } = &mut self;
        let request = hold.call.state.lock().as_sent.clone();
        let next = async {
            loop {
                unasked.extend(std::iter::from_fn(|| asks.next().now_or_never().flatten()));
                unasked.retain(|asked| !asked.reply.is_closed());
                tokio::select! {
                    biased;
                    // Without event ids, since the agent cannot resume a stream that is not the server's.
                    Some(output) = outputs.next() => drop(out.send(output.without_id()).await),
                    last = &mut *driver => return Some(last),
                    () = std::future::ready(()), if !unasked.is_empty() => return None,
                    Some(asked) = asks.next() => unasked.push_back(asked),
                }
            }
        };
        let next = until_ended(hold, pin!(next)).await?;
        match next {
            None => Ok(()),
            Some(_) if hold.call.ended.is_cancelled() && !hold.session.ended.is_cancelled() => Ok(()),
            Some(Some(last)) => {
                let last = last
                    .map_err(|_| Rejection::new(code::INTERNAL, "Sluice: the call failed inside Sluice."))
                    .flatten();
                let response = last.inspect_err(|_| hold.session.end_call(&hold.call))?;
                let frame = response.frame.with_id(request.raw_id());
                conclude(self.hold, Response::whole(response.head.unwrap_or_default(), frame), out).await
            }
            Some(None) => {
                out.finish(Output::Whole(
                    Head::default(),
                    Some(build::result(request.raw_id(), &self.park())),
                ));
                Ok(())
            }
        }
    }

    /// Returns the result that tells the agent how to go on.
    fn park(mut self) -> String {
        let inputs = self.unasked.iter().take_while(|asked| !asked.is_envelope).count();
        self.handed = self.unasked.drain(..inputs.max(1)).collect();
        let prompt = self.handed.first().filter(|asked| asked.is_envelope).map(|asked| asked.entry.clone());
        let entries = json::object(self.handed.iter().take(inputs).map(|asked| (&asked.key, &asked.entry)));
        let (route, era) = (self.hold.session.route.clone(), self.hold.call.era);
        self.hold.call.state.lock().out = None;
        let token = route.parked.park(self);
        match prompt {
            Some(prompt) => envelope::result(&token, &prompt, era),
            None => json::object([
                ("resultType", "\"input_required\""),
                ("inputRequests", &entries),
                ("requestState", &json::quote(&token)),
            ]),
        }
    }

    fn has_envelope_out(&self) -> bool {
        self.handed.first().is_some_and(|asked| asked.is_envelope)
    }
}
