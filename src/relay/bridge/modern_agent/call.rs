//! One request to the legacy server, which outlasts the agent's own whenever the server asks for something.

use std::mem::DropGuard;
use std::sync::Arc;

use futures::future::join_all;
use http::HeaderMap;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::session::{Reader, Session};
use crate::mcp::json::{self, Object};
use crate::mcp::{Frame, Member, build, meta, translate};
use crate::relay::bridge::exchange::{Exchange, OWN_REQUEST_TIMEOUT, no_response};
use crate::relay::output::Outbox;
use crate::transport::Head;

/// Dropping it cancels the request.
pub(super) struct Call {
    pub(super) session: Arc<Session>,
    /// The server's result of `initialize`.
    pub(super) initialized: Frame,
    /// The agent's first request in it.
    pub(super) request: Frame,
    number: u64,
    unsent: Option<Exchange>,
    /// On a task of its own, so that the server is heard while the agent is away.
    response: Option<JoinHandle<(Head, Frame)>>,
    cancel: CancellationToken,
    /// What the agent has been asked, by key.
    shown: Vec<(String, Frame)>,
    last_key: u64,
}

pub(super) enum Next {
    Response(Head, Frame),
    /// With the whole of `inputRequests`.
    InputRequired(String),
}

impl Call {
    pub(super) fn new(
        session: Arc<Session>,
        initialized: Frame,
        request: &Frame,
        headers: &HeaderMap,
    ) -> Self {
        let number = session.next_number();
        let unsent = Some(session.relay(translate::legacy_request(request, number), headers));
        let (response, cancel, shown, last_key) = Default::default();
        Self {
            session,
            initialized,
            request: request.clone(),
            number,
            unsent,
            response,
            cancel,
            shown,
            last_key,
        }
    }

    /// Feeds the stream of the agent's latest `request`, until the server responds or asks for something.
    pub(super) async fn follow(&mut self, request: &Frame, out: &Outbox) -> Next {
        let (session, number, meta) = (self.session.clone(), self.number, request.meta());
        let log_level = meta.string(meta::LOG_LEVEL).and_then(|level| level.parse().ok());
        let (progress_token, is_call) =
            (meta.get(meta::PROGRESS_TOKEN).map(String::from), request.method().is_call());
        session
            .readers
            .lock()
            .insert(number, Reader { out: out.clone(), progress_token, log_level, is_call });
        let _closed = DropGuard::new(&session, |session| {
            session.readers.lock().remove(&number);
            session.questions.look_again();
        });
        if log_level.is_some() {
            session.ask_for_logs(&self.initialized).await;
        }
        self.answer(request).await;
        // A server mostly asks as it begins a call, so the newest is the likeliest to be meant.
        let is_own = |owner: Option<u64>| is_call && owner.or_else(|| session.newest_call()) == Some(number);
        // So that a server which has asked for the roots has them before it gets the call.
        self.show(session.questions.take(is_own));
        while self.shown.is_empty() {
            if let Some(exchange) = self.unsent.take() {
                let response = read_response(session.clone(), exchange, number, self.cancel.clone());
                self.response = Some(session.route.tasks.spawn(response));
            }
            let Some(response) = &mut self.response else { break };
            tokio::select! {
                biased;
                response = response => {
                    let (head, response) = response.unwrap_or_else(|_| (Head::default(), no_response()));
                    return Next::Response(head, response);
                }
                questions = session.questions.next(is_own) => self.show(questions),
                questions = unanswerable(&session, number), if !is_call => session.refuse_outside_call(questions).await,
            }
        }
        Next::InputRequired(json::object(
            self.shown.iter().map(|(key, asked)| (key, translate::modern_input(asked))),
        ))
    }

    /// Gives the server the answers in the agent's retry. A question that has none will be asked again.
    async fn answer(&mut self, retry: &Frame) {
        if self.session.ended.is_cancelled() && self.response.is_some() {
            self.shown.clear();
        }
        let responses = Object::or_empty(retry.member(Member::InputResponses));
        let answer = |(key, question): &(String, Frame)| {
            responses.object(key).map(|result| build::result(question.raw_id(), result.text()))
        };
        let answers: Vec<_> = self.shown.iter().filter_map(answer).collect();
        let is_running = !self.response.as_ref().is_some_and(JoinHandle::is_finished);
        self.shown.retain(|(key, _)| is_running && responses.object(key).is_none());
        join_all(answers.into_iter().map(|answer| self.session.send(self.session.route.counted(&answer))))
            .await;
    }

    fn show(&mut self, questions: Vec<Frame>) {
        for question in questions {
            self.last_key += 1;
            self.shown.push((format!("input-{}", self.last_key), question));
        }
    }
}

async fn read_response(
    session: Arc<Session>,
    mut exchange: Exchange,
    number: u64,
    cancel: CancellationToken,
) -> (Head, Frame) {
    let response = cancel.run_until_cancelled(session.response_of(&mut exchange, Some(number))).await;
    if response.is_none() {
        // The relay must still have the request when its cancellation passes.
        session.send(build::cancelled(&number.to_string())).await;
    }
    let head = std::mem::take(&mut exchange.head);
    drop(exchange);
    session.keep_cookies(&head);
    session.release();
    (head, response.flatten().unwrap_or_else(no_response))
}

/// The questions that hold up a request which is not a call, and so cannot show them.
async fn unanswerable(session: &Session, number: u64) -> Vec<Frame> {
    let of_nobody = async {
        sleep(OWN_REQUEST_TIMEOUT).await;
        session.questions.next(|owner| owner.is_none()).await
    };
    tokio::select! {
        questions = session.questions.next(|owner| owner == Some(number)) => questions,
        questions = of_nobody => questions,
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.cancel.cancel();
        let mut questions = self.session.questions.take(|owner| owner == Some(self.number));
        questions.extend(self.shown.drain(..).map(|(_, question)| question));
        if !questions.is_empty() && !self.session.ended.is_cancelled() {
            let session = self.session.clone();
            self.session.route.tasks.spawn(async move { session.refuse_outside_call(questions).await });
        }
    }
}
