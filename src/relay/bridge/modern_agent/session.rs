//! A legacy session in which Sluice is the client, on behalf of one modern agent.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use futures::StreamExt;
use http::header::COOKIE;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::questions::Questions;
use super::subscriptions::Subscriptions;
use crate::limits::Permit;
use crate::mcp::changes::Changes;
use crate::mcp::headers::{self, SESSION, VERSION};
use crate::mcp::json::{self, Object};
use crate::mcp::translate::Client;
use crate::mcp::{Frame, Id, Kind, LogLevel, Member, Method, build, code};
use crate::relay::bridge::exchange::{Exchange, OWN_REQUEST_TIMEOUT, no_response};
use crate::relay::dispatch;
use crate::relay::driver::Route;
use crate::relay::output::{Outbox, Output, Outputs};
use crate::relay::state::Close;
use crate::transport::{ClientSession, Head};

pub(super) struct Session {
    pub(super) route: Arc<Route>,
    client: Client,
    is_for_one_request: bool,
    pub(super) subscriptions: Subscriptions,
    pub(super) questions: Questions,
    pub(super) ended: CancellationToken,
    /// The server's result of `initialize`.
    initialized: OnceCell<Frame>,
    state: ClientSession,
    /// Those of the agent's latest request.
    agents_headers: Mutex<HeaderMap>,
    last_number: AtomicU64,
    /// By the number of the request as the server has it.
    pub(super) readers: Mutex<BTreeMap<u64, Reader>>,
    /// Each with whether the server has accepted it.
    subscribed: tokio::sync::Mutex<BTreeMap<String, bool>>,
    has_asked_for_logs: AtomicBool,
    _memory: Permit,
}

/// A request of the agent's whose stream is open.
#[derive(Clone)]
pub(super) struct Reader {
    pub(super) out: Outbox,
    /// As JSON.
    pub(super) progress_token: Option<String>,
    pub(super) log_level: Option<LogLevel>,
    pub(super) is_call: bool,
}

impl Session {
    pub(super) fn new(route: Arc<Route>, client: Client, is_for_one_request: bool, memory: Permit) -> Self {
        Self {
            route,
            client,
            is_for_one_request,
            subscriptions: Subscriptions::default(),
            questions: Questions::default(),
            ended: CancellationToken::new(),
            initialized: OnceCell::new(),
            state: ClientSession::default(),
            agents_headers: Mutex::default(),
            last_number: AtomicU64::default(),
            readers: Mutex::default(),
            subscribed: tokio::sync::Mutex::default(),
            has_asked_for_logs: AtomicBool::default(),
            _memory: memory,
        }
    }

    /// Makes the handshake unless it has been made. Returns the server's result of that, or else its reply.
    pub(super) async fn open(self: &Arc<Self>, of_agent: &HeaderMap) -> Result<Frame, (Head, Frame)> {
        self.use_headers(of_agent);
        self.initialized.get_or_try_init(|| self.handshake()).await.cloned()
    }

    /// For what Sluice sends by itself from now on.
    pub(super) fn use_headers(&self, of_agent: &HeaderMap) {
        *self.agents_headers.lock() = legacy_headers(of_agent);
    }

    async fn handshake(self: &Arc<Self>) -> Result<Frame, (Head, Frame)> {
        let headers = self.agents_headers.lock().clone();
        let (head, response) =
            Exchange::new(&self.route, self.client.initialize(), headers).response(None).await;
        let response = response.unwrap_or_else(no_response);
        if response.kind() != Kind::Result {
            return Err((head, response));
        }
        self.state.begin(&head, Some(&response));
        self.send(build::notification(Method::Initialized, "{}")).await;
        if self.has_id() {
            let read = read_stream(Arc::downgrade(self), dispatch::get(&self.route, self.headers()));
            self.route.tasks.spawn(self.ended.clone().run_until_cancelled_owned(read));
        }
        if self.client.can_answer(Method::ListRoots) {
            // Many servers ask for the roots at once, and would run a call that came first without them.
            self.request(Method::Ping, "{}").await;
        }
        Ok(response)
    }

    /// A stateless server gives none.
    pub(super) fn has_id(&self) -> bool {
        self.state.headers().contains_key(SESSION)
    }

    /// Whether the relay holds a call in it, such as one that waits for the answer to an envelope.
    fn has_calls(&self) -> bool {
        self.state.headers().get(SESSION).is_some_and(|name| self.route.state().has_calls(name))
    }

    /// A request has ended, and so does a session that was for it alone.
    pub(super) fn release(&self) {
        if self.is_for_one_request && !self.has_calls() {
            self.end();
        }
    }

    /// On the server's side too, since no other client could go on with it.
    pub(super) fn end(&self) {
        self.ended.cancel();
        let mut state = self.route.state();
        if let Some(id) = self.state.headers().get(SESSION).and_then(|name| state.find_session(Some(name))) {
            state.end_session(id, Close::BothSides);
        }
    }

    /// For the id of a request, since the agent's own ids may repeat.
    pub(super) fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// For a request of the agent's, which keeps its own headers whatever others have come meanwhile.
    pub(super) fn relay(&self, request: Frame, of_agent: &HeaderMap) -> Exchange {
        Exchange::new(&self.route, request, self.in_session(legacy_headers(of_agent)))
    }

    fn exchange(&self, message: Frame) -> Exchange {
        Exchange::new(&self.route, message, self.headers())
    }

    pub(super) fn keep_cookies(&self, head: &Head) {
        self.state.keep_cookies(head);
    }

    fn headers(&self) -> HeaderMap {
        self.in_session(self.agents_headers.lock().clone())
    }

    fn in_session(&self, mut headers: HeaderMap) -> HeaderMap {
        for (name, value) in &*self.state.headers() {
            let agents = headers.get(name).filter(|_| name == COOKIE);
            let joined =
                agents.and_then(|own| [own.as_bytes(), b"; ", value.as_bytes()].concat().try_into().ok());
            headers.insert(name, joined.unwrap_or_else(|| value.clone()));
        }
        headers
    }

    /// A notification or a response.
    pub(super) async fn send(&self, message: Frame) {
        self.exchange(message).response(None).await;
    }

    async fn refuse(&self, question: &Frame, code: i32, why: &str) {
        self.send(build::error(question.raw_id(), code, &format!("Sluice: {why}."))).await;
    }

    pub(super) async fn refuse_outside_call(&self, questions: Vec<Frame>) {
        for question in questions {
            self.refuse(&question, code::INVALID_REQUEST, "this agent can be asked only during a call").await;
        }
    }

    /// Reads on to the response, and takes what comes before it as `owner`'s.
    pub(super) async fn response_of(&self, exchange: &mut Exchange, owner: Option<u64>) -> Option<Frame> {
        loop {
            match exchange.next().await?.frame {
                Some(response) if response.is_response() => return Some(response),
                Some(message) => self.receive(&message, owner).await,
                None => {}
            }
        }
    }

    /// A request of Sluice's own. Says whether the server gave a result.
    async fn request(&self, method: Method, params: &str) -> bool {
        let mut exchange = self.exchange(build::request(&self.next_number().to_string(), method, params));
        let response = timeout(OWN_REQUEST_TIMEOUT, self.response_of(&mut exchange, None)).await;
        matches!(response, Ok(Some(response)) if response.kind() == Kind::Result)
    }

    pub(super) fn newest_call(&self) -> Option<u64> {
        self.readers.lock().iter().rfind(|(_, reader)| reader.is_call).map(|(number, _)| *number)
    }

    /// Each request has a level of its own, so the server is asked for all, and they are filtered here.
    pub(super) async fn ask_for_logs(&self, initialized: &Frame) {
        let has_logs = Object::or_empty(initialized.member(Member::Capabilities)).object("logging").is_some();
        if has_logs && !self.has_asked_for_logs.swap(true, Ordering::Relaxed) {
            self.request(Method::SetLogLevel, r#"{"level":"debug"}"#).await;
        }
    }

    /// Subscribes to just the resources that the agent listens for. Returns those that the server has refused.
    pub(super) async fn update_subscriptions(&self) -> Vec<String> {
        let mut subscribed = self.subscribed.lock().await;
        let (wanted, params) =
            (self.subscriptions.uris(), |uri: &str| json::object([("uri", json::quote(uri))]));
        let unwanted: Vec<_> = subscribed.extract_if(.., |uri, _| !wanted.contains(uri)).collect();
        for (uri, _) in unwanted.into_iter().filter(|(_, was_accepted)| *was_accepted) {
            self.request(Method::Unsubscribe, &params(&uri)).await;
        }
        for uri in wanted {
            if let Entry::Vacant(new) = subscribed.entry(uri) {
                let is_accepted = self.request(Method::Subscribe, &params(new.key())).await;
                new.insert(is_accepted);
            }
        }
        subscribed.iter().filter(|(_, is_accepted)| !**is_accepted).map(|(uri, _)| uri.clone()).collect()
    }

    /// Takes a request or a notification of the server's. `owner` is the request on whose stream it came.
    async fn receive(&self, message: &Frame, owner: Option<u64>) {
        match (message.kind(), message.method()) {
            (Kind::Request, Method::Ping) => self.send(build::result(message.raw_id(), "{}")).await,
            (Kind::Request, method) if !self.client.can_answer(method) => {
                self.refuse(message, code::METHOD_NOT_FOUND, "the agent has not declared this capability")
                    .await;
            }
            // The roots do not depend on the call, and servers ask for them as soon as a session begins.
            (Kind::Request, method)
                if owner.is_none() && method != Method::ListRoots && !self.has_calls() =>
            {
                self.refuse_outside_call(vec![message.clone()]).await;
            }
            (Kind::Request, _) => {
                if !self.questions.add(owner, message) {
                    self.refuse(message, code::INTERNAL, "too many requests are waiting for the agent").await;
                }
            }
            (_, Method::Cancelled) => {
                message
                    .member(Member::RequestId)
                    .into_iter()
                    .for_each(|id| self.questions.withdraw(&Id::new(id)));
            }
            _ if Changes::is_change(message) => self.subscriptions.publish(message),
            _ => {
                if let Some((out, notification)) = self.addressee(message, owner) {
                    out.send(Output::Event(notification.into())).await;
                }
            }
        }
    }

    /// The stream that a notification belongs on, and the notification as the agent is to get it.
    fn addressee(&self, notification: &Frame, owner: Option<u64>) -> Option<(Outbox, Frame)> {
        let readers = self.readers.lock();
        if notification.method() == Method::Progress {
            let token = notification.member(Member::ProgressToken)?.trim_matches('"');
            let reader = readers.get(&token.parse().ok()?)?;
            let progress = notification.with_member(Member::ProgressToken, reader.progress_token.as_ref()?);
            return Some((reader.out.clone(), progress));
        }
        let own = owner.and_then(|number| readers.get(&number));
        let reader = if notification.method_name()? == "notifications/message" {
            let level = LogLevel::of(notification)?;
            let reader = own.or_else(|| readers.values().rfind(|reader| reader.log_level.is_some()))?;
            (reader.log_level? <= level).then_some(reader)?
        } else {
            own?
        };
        Some((reader.out.clone(), notification.clone()))
    }
}

fn legacy_headers(of_agent: &HeaderMap) -> HeaderMap {
    let mut headers = headers::of_sender(of_agent);
    [SESSION, VERSION].iter().for_each(|name| drop(headers.remove(name)));
    headers
}

/// It does not hold the session, since that would count as a use of it.
async fn read_stream(session: Weak<Session>, mut stream: Outputs) {
    while let Some((output, session)) = stream.next().await.zip(session.upgrade()) {
        match output {
            Output::Whole(head, _) if head.status != StatusCode::NOT_FOUND => return,
            Output::Event(event) => {
                if let Some(message) = event.frame.filter(|frame| !frame.is_response()) {
                    session.receive(&message, None).await;
                }
            }
            _ => {}
        }
    }
    // The relay feeds this stream for as long as the session lasts.
    session.upgrade().inspect(|session| session.ended.cancel());
}
