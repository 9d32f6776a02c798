//! Stdio towards the agent. This front does for the agent what an HTTP client does for itself: it
//! keeps the session's id, derives the `Mcp-*` headers, and holds the GET stream.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use http::HeaderMap;
use http::header::COOKIE;
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::batch::post_batch;
use super::unreadable;
use crate::limits::queue::{self, Sender};
use crate::mcp::{Era, Frame, Id, Kind, Member, Message, Method, build, capabilities, code};
use crate::relay::bridge::{Bridge, send_mirrored};
use crate::relay::output::{Output, Outputs};
use crate::relay::routes::Relay;
use crate::relay::state::Close;
use crate::relay::upstream::request::Resumer;
use crate::transport::lines::{self, Line};
use crate::transport::{ClientSession, Head, SessionClient};

/// How long a handshake may still take once stdin has ended, for requests that were piped in.
const LAST_HANDSHAKE: Duration = Duration::from_secs(10);
/// Past so many, a request is still shown to the agent, but is not remembered.
const MAX_UNANSWERED: usize = 1024;

struct Client {
    bridge: Arc<Bridge>,
    stdout: Sender<Bytes>,
    /// The agent's messages that are being served, but for subscriptions, which never end by themselves.
    requests: TaskTracker,
    session: ClientSession,
    /// The agent's `initialize`, with which a lost session is started again.
    initialize: Mutex<Option<Frame>>,
    /// The requests that the agent has been sent, each with its id as JSON.
    unanswered: Mutex<HashMap<Id, String>>,
    asked: Notify,
}

/// The requests that are still being served when stdin has ended.
pub struct OpenRequests(Arc<Client>);

/// Relays the one server until `stdin` ends.
pub async fn serve(
    relay: &Relay,
    stdin: impl AsyncRead + Unpin,
    stdout: Sender<Bytes>,
) -> anyhow::Result<OpenRequests> {
    let bridge = relay.routes.read().values().next().context("no server is configured")?.clone();
    let (limit, memory) = (bridge.route.limits.message_bytes.0, bridge.route.accounts.memory.clone());
    let (requests, session, initialize, unanswered, asked) = Default::default();
    let client = Arc::new(Client { bridge, stdout, requests, session, initialize, unanswered, asked });
    let (in_order, mut waiting) = queue::channel(limit);
    let read = async {
        let mut lines = lines::read(stdin, limit, &memory);
        while let Some(line) = lines.next().await {
            in_order.send(line.context("cannot read stdin")?).await;
        }
        // Reading runs ahead, so that the end of stdin is seen even if the handshake never ends.
        drop(in_order);
        tokio::time::sleep(LAST_HANDSHAKE).await;
        anyhow::Ok(())
    };
    let dispatch = async {
        while let Some(line) = waiting.next().await {
            client.dispatch(line).await;
        }
    };
    tokio::select! {
        read = read => read?,
        () = dispatch => {}
    }
    Ok(OpenRequests(client))
}

impl OpenRequests {
    /// Returns when all their responses are on their way. The agent can answer nothing any more, so whatever it is
    /// asked gets an error.
    pub async fn finish(self) {
        let Self(client) = self;
        client.requests.close();
        client.bridge.note_agent_left();
        loop {
            let ids: Vec<_> = client.unanswered.lock().drain().map(|(_, id)| id).collect();
            for id in ids {
                let error = build::error(&id, code::INTERNAL, "Sluice: the agent's input has ended.");
                client.send(error, client.session.headers()).await;
            }
            tokio::select! {
                () = client.requests.wait() => return,
                () = client.asked.notified() => {}
            }
        }
    }
}

impl Client {
    async fn dispatch(self: &Arc<Self>, line: Line) {
        let message = match line {
            Ok(bytes) => unreadable::parse(bytes, &self.bridge.route.accounts.memory),
            Err((cause, message_id)) => Err(unreadable::error(&cause, &message_id)),
        };
        match message {
            Err(error) => self.write(Some(error)).await,
            // What follows these needs the session, even from an agent that does not wait.
            Ok(Message::One(message)) if message.method() == Method::Initialize => {
                self.initialize(message).await
            }
            Ok(Message::One(message)) if message.method() == Method::Initialized => {
                self.initialized(message).await
            }
            Ok(message) => {
                // Begun here, so that a request is open before the line that cancels it is read.
                let is_endless =
                    matches!(&message, Message::One(request) if request.method() == Method::Listen);
                let mut work = Box::pin(self.clone().relay(message));
                match futures::poll!(&mut work).is_pending() {
                    true if is_endless => drop(tokio::spawn(work)),
                    true => drop(self.requests.spawn(work)),
                    false => {}
                }
            }
        }
    }

    async fn initialize(&self, request: Frame) {
        // An earlier session, or a child that never answered the probe, is of no more use.
        self.bridge.end_bridged_sessions();
        self.bridge.route.state().end_all_sessions(Close::BothSides);
        *self.initialize.lock() = Some(request.clone());
        let (head, response) = self.send(request, Arc::default()).await;
        self.session.begin(&head, response.as_ref());
        self.write(response).await;
    }

    async fn initialized(self: &Arc<Self>, notification: Frame) {
        let (head, _) = self.send(notification, self.session.headers()).await;
        self.session.keep_cookies(&head);
        let (client, stream) = (self.clone(), self.bridge.get(HeaderMap::clone(&self.session.headers())));
        tokio::spawn(async move { client.forward(stream, None).await });
    }

    async fn relay(self: Arc<Self>, message: Message) {
        if let Message::One(response) = &message
            && response.is_response()
        {
            self.unanswered.lock().remove(&response.id());
        }
        let response = match message {
            Message::Batch(messages) => {
                self.forward(post_batch(&self.bridge, messages, self.session.headers()), None).await.1
            }
            Message::One(message)
                if capabilities::era(&message.meta()) == Era::Modern && !self.bridge.route.is_child =>
            {
                self.relay_modern(message).await
            }
            Message::One(message) => match self.session.send(&self, &message).await {
                Ok((_, response)) => response,
                Err(of_handshake) => Some(of_handshake.with_id(message.raw_id())),
            },
        };
        self.write(response).await;
    }

    async fn relay_modern(&self, request: Frame) -> Option<Frame> {
        let cookies = self.session.headers().get(COOKIE).map(|value| (COOKIE, value.clone()));
        let send = |request, headers: HeaderMap| self.send(request, headers.into());
        let (head, response) =
            send_mirrored(&self.bridge.route, request, &cookies.into_iter().collect(), send).await;
        self.session.keep_cookies(&head);
        response
    }

    async fn send(&self, message: Frame, headers: Arc<HeaderMap>) -> (Head, Option<Frame>) {
        self.forward(self.bridge.post(message.clone(), headers, Resumer::Sluice), Some(&message)).await
    }

    /// Writes every message but the response, which it returns with the reply's head.
    async fn forward(&self, mut outputs: Outputs, request: Option<&Frame>) -> (Head, Option<Frame>) {
        let (mut head, mut response) = (Head::default(), None);
        while let Some(mut output) = outputs.next().await {
            match &mut output {
                Output::Head(new) | Output::Whole(new, _) => head = std::mem::take(new),
                Output::Batch(_, array) => drop(self.stdout.send(array.clone()).await),
                Output::Event(_) => {}
            }
            match output.into_event(request).and_then(|event| event.frame) {
                Some(frame) if frame.is_response() => response = Some(frame),
                other => self.write(other).await,
            }
        }
        (head, response)
    }

    async fn write(&self, message: Option<Frame>) {
        if let Some(message) = message {
            self.note_unanswered(&message);
            self.stdout.send(message.line()).await;
        }
    }

    fn note_unanswered(&self, to_agent: &Frame) {
        if to_agent.kind() == Kind::Request && self.unanswered.lock().len() < MAX_UNANSWERED {
            self.unanswered.lock().insert(to_agent.id(), to_agent.raw_id().into());
            self.asked.notify_one();
        } else if let Some(id) =
            to_agent.member(Member::RequestId).filter(|_| to_agent.method() == Method::Cancelled)
        {
            self.unanswered.lock().remove(&Id::new(id));
        }
    }
}

/// A stdio agent has no way to start a lost session again, so Sluice does.
#[async_trait]
impl SessionClient for Arc<Client> {
    /// The server's response to the handshake.
    type Error = Frame;

    async fn exchange(
        &self,
        message: &Frame,
        headers: Arc<HeaderMap>,
    ) -> Result<(Head, Option<Frame>), Frame> {
        Ok(self.send(message.clone(), headers).await)
    }

    async fn handshake(&self) -> Result<(), Frame> {
        let Some(initialize) = self.initialize.lock().clone() else { return Ok(()) };
        tracing::warn!(server = %self.bridge.route.name, "the session has ended; starting another");
        let (head, response) = self.send(initialize.with_id(&build::fresh_id()), Arc::default()).await;
        self.session.begin(&head, response.as_ref());
        if let Some(error) = response.filter(|response| response.kind() == Kind::Error) {
            return Err(error);
        }
        self.initialized(build::notification(Method::Initialized, "{}")).await;
        Ok(())
    }
}
