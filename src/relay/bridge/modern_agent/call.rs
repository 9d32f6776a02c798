//! One request to the legacy server, which outlasts the agent's own whenever the server asks for something.

use std::mem::DropGuard;
use std::sync::Arc;

use futures::future::join_all;
use http::HeaderMap;
use tokio::time::sleep;

use super::session::{Reader, Session};
use crate::mcp::json::{self, Object};
use crate::mcp::{Frame, Member, build, code, meta, translate};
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
    /// Until the response.
    exchange: Option<Exchange>,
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
        let exchange = Some(session.relay(translate::legacy_request(request, number), headers));
        Self {
            session,
            initialized,
            request: request.clone(),
            number,
            exchange,
            shown: Vec::new(),
            last_key: 0,
        }
    }

    /// Gives the server the answers in the agent's retry. A question that has none will be asked again.
    pub(super) async fn answer(&mut self, retry: &Frame) {
        let responses = Object::or_empty(retry.member(Member::InputResponses));
        let answer = |(key, question): &(String, Frame)| {
            responses.object(key).map(|result| build::result(question.raw_id(), result.text()))
        };
        let answers: Vec<_> = self.shown.iter().filter_map(answer).collect();
        self.shown.retain(|(key, _)| responses.object(key).is_none());
        join_all(answers.into_iter().map(|answer| self.session.send(self.session.route.counted(&answer))))
            .await;
    }

    /// Feeds the stream of the agent's latest `request`, until the server responds or asks for something.
    pub(super) async fn follow(&mut self, request: &Frame, out: &Outbox) -> Next {
        let (session, number, meta) = (self.session.clone(), self.number, request.meta());
        let log_level = meta.string(meta::LOG_LEVEL).and_then(|level| level.parse().ok());
        let progress_token = meta.get(meta::PROGRESS_TOKEN).map(String::from);
        session.readers.lock().insert(number, Reader { out: out.clone(), progress_token, log_level });
        let _closed = DropGuard::new(&session, |session| drop(session.readers.lock().remove(&number)));
        if log_level.is_some() {
            session.ask_for_logs(&self.initialized).await;
        }
        let (owners, can_ask) = ([Some(number), None], request.method().is_call());
        while self.shown.is_empty() {
            let Some(exchange) = &mut self.exchange else { break };
            tokio::select! {
                // First, so that a server which has asked for the roots has them before the call is sent.
                biased;
                questions = session.questions.next(&owners), if can_ask => self.show(questions),
                event = exchange.next() => match event.map(|event| event.frame) {
                    Some(Some(response)) if response.is_response() => return self.finish(response),
                    Some(Some(message)) => session.receive(&message, Some(number)).await,
                    Some(None) => {}
                    None => return self.finish(no_response()),
                },
                questions = unanswerable(&session, number), if !can_ask => refuse(&session, questions).await,
            }
        }
        let inputs = self.shown.iter().map(|(key, question)| (key, translate::modern_input(question)));
        Next::InputRequired(json::object(inputs))
    }

    fn show(&mut self, questions: Vec<Frame>) {
        for question in questions {
            self.last_key += 1;
            self.shown.push((format!("input-{}", self.last_key), question));
        }
    }

    fn finish(&mut self, response: Frame) -> Next {
        let head = self.exchange.take().map_or_default(|exchange| exchange.head);
        self.session.keep_cookies(&head);
        Next::Response(head, response)
    }
}

/// The questions that hold up a request which is not a call, and so cannot show them.
async fn unanswerable(session: &Session, number: u64) -> Vec<Frame> {
    let own = [Some(number)];
    let of_nobody = async {
        sleep(OWN_REQUEST_TIMEOUT).await;
        session.questions.next(&[None]).await
    };
    tokio::select! {
        questions = session.questions.next(&own) => questions,
        questions = of_nobody => questions,
    }
}

async fn refuse(session: &Session, questions: Vec<Frame>) {
    for question in questions {
        session.refuse(&question, code::INVALID_REQUEST, "this agent can be asked only during a call").await;
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut questions = self.session.questions.take(&[Some(self.number)]);
        questions.extend(self.shown.drain(..).map(|(_, question)| question));
        let (session, exchange, id) = (self.session.clone(), self.exchange.take(), self.number.to_string());
        if (exchange.is_none() && questions.is_empty()) || session.ended.is_cancelled() {
            return;
        }
        self.session.route.tasks.spawn(async move {
            // The relay must still have the request when its cancellation passes.
            if let Some(_open) = exchange {
                session.send(build::cancelled(&id)).await;
            }
            refuse(&session, questions).await;
        });
    }
}
