//! Stdio towards the agent. This front does for the agent what an HTTP client does for itself: it
//! keeps the session's id, derives the `Mcp-*` headers, and holds the GET stream.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio_util::task::TaskTracker;

use super::unreadable;
use crate::limits::queue::{self, Sender};
use crate::mcp::{Era, Frame, Kind, Member, Message, Method, build, capabilities, code, headers, json};
use crate::relay::dispatch;
use crate::relay::driver::Route;
use crate::relay::output::{Output, Outputs};
use crate::relay::routes::Relay;
use crate::relay::state::Close;
use crate::relay::upstream::request::Resumer;
use crate::transport::lines::{self, Line};
use crate::transport::{ClientSession, Head, SessionClient};

/// How long a handshake may still take once stdin has ended, for requests that were piped in.
const LAST_HANDSHAKE: Duration = Duration::from_secs(10);
const MAX_TOOL_PAGES: usize = 100;

struct Client {
    route: Arc<Route>,
    stdout: Sender<Bytes>,
    tasks: TaskTracker,
    session: ClientSession,
    /// The agent's `initialize`, with which a lost session is started again.
    initialize: Mutex<Option<Frame>>,
}

/// Relays the one server until `stdin` ends. `tasks` holds the requests still being served.
pub async fn serve(
    relay: &Relay,
    stdin: impl AsyncRead + Unpin,
    stdout: Sender<Bytes>,
    tasks: TaskTracker,
) -> anyhow::Result<()> {
    let route = relay.routes.read().values().next().context("no server is configured")?.clone();
    let limit = route.limits.message_bytes.0;
    let (session, initialize) = Default::default();
    let client = Arc::new(Client { route, stdout, tasks, session, initialize });
    let (in_order, mut waiting) = queue::channel(limit);
    let read = async {
        let mut lines = lines::read(stdin, limit, &client.route.accounts.memory);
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
        read = read => read,
        () = dispatch => Ok(()),
    }
}

impl Client {
    async fn dispatch(self: &Arc<Self>, line: Line) {
        let message = match line {
            Ok(bytes) => unreadable::parse(bytes, &self.route.accounts.memory),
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
                let mut work = Box::pin(self.clone().relay(message));
                if futures::poll!(&mut work).is_pending() {
                    self.tasks.spawn(work);
                }
            }
        }
    }

    async fn initialize(&self, request: Frame) {
        // An earlier session, or a child that never answered the probe, is of no more use.
        self.route.state().end_all_sessions(Close::BothSides);
        *self.initialize.lock() = Some(request.clone());
        let (head, response) = self.send(request, Arc::default()).await;
        self.session.begin(&head, response.as_ref());
        self.write(response).await;
    }

    async fn initialized(self: &Arc<Self>, notification: Frame) {
        let headers = self.session.headers();
        self.send(notification, headers.clone()).await;
        let (client, stream) = (self.clone(), dispatch::get(&self.route, HeaderMap::clone(&headers)));
        self.tasks.spawn(async move { client.forward(stream, None).await });
    }

    async fn relay(self: Arc<Self>, message: Message) {
        let response = match message {
            Message::Batch(messages) => {
                self.forward(dispatch::post_batch(&self.route, messages, self.session.headers()), None)
                    .await
                    .1
            }
            Message::One(message)
                if capabilities::era(&message.meta()) == Era::Modern && !self.route.is_child =>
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

    /// A call whose headers the server rejects has not run. Its tool may not have been listed yet.
    async fn relay_modern(&self, request: Frame) -> Option<Frame> {
        let response = self.send_modern(request.clone()).await?;
        if request.method() != Method::CallTool || response.error_code() != Some(code::HEADER_MISMATCH) {
            return Some(response);
        }
        let mut cursor = None;
        for _ in 0..MAX_TOOL_PAGES {
            let params = json::Object::or_empty(None)
                .with(&[("_meta", request.member(Member::Meta)), ("cursor", cursor.as_deref())]);
            let page =
                self.send_modern(build::request(&build::fresh_id(), Method::ListTools, &params)).await?;
            cursor =
                json::Object::or_empty(page.body()).string("nextCursor").map(|cursor| json::quote(&cursor));
            if cursor.is_none() {
                break;
            }
        }
        self.send_modern(request).await
    }

    async fn send_modern(&self, request: Frame) -> Option<Frame> {
        let (method, mut headers) = (request.method(), HeaderMap::new());
        headers::mirror(&request, &mut headers);
        self.route.tool_params.lock().mirror(&request, &mut headers);
        let response = self.send(request, headers.into()).await.1?;
        if method == Method::ListTools {
            self.route.tool_params.lock().learn(&response);
        }
        Some(response)
    }

    async fn send(&self, message: Frame, headers: Arc<HeaderMap>) -> (Head, Option<Frame>) {
        self.forward(dispatch::post(&self.route, message.clone(), headers, Resumer::Sluice), Some(&message))
            .await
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
            self.stdout.send(message.line()).await;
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
        tracing::warn!(server = %self.route.name, "the session has ended; starting another");
        let (head, response) = self.send(initialize.with_id(&build::fresh_id()), Arc::default()).await;
        self.session.begin(&head, response.as_ref());
        if let Some(error) = response.filter(|response| response.kind() == Kind::Error) {
            return Err(error);
        }
        self.initialized(build::notification(Method::Initialized, "{}")).await;
        Ok(())
    }
}
