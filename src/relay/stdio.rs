//! Stdio towards the agent. This front does for the agent what an HTTP client does for itself: it
//! keeps the session's id, derives the `Mcp-*` headers, and holds the GET stream.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio_util::task::TaskTracker;

use super::Proxy;
use super::http::unreadable;
use super::output::{Output, Outputs};
use super::round_trip::Resumer;
use super::route::Route;
use crate::limits::queue::{self, Sender};
use crate::mcp::headers::{self, SESSION};
use crate::mcp::{
    Era, Frame, Kind, Member, Message, Method, Outline, Unreadable, build, capabilities, code, json,
};
use crate::transport::lines::{self, Line};

/// How long a handshake may still take once stdin has ended, for requests that were piped in.
const LAST_HANDSHAKE: Duration = Duration::from_secs(10);
const MAX_TOOL_PAGES: usize = 100;

struct Client {
    route: Arc<Route>,
    stdout: Sender<Bytes>,
    tasks: TaskTracker,
    /// The session's id and protocol version.
    session: Mutex<Arc<HeaderMap>>,
    /// The agent's `initialize`, with which a lost session is started again. Locked while that runs.
    handshake: tokio::sync::Mutex<Option<Frame>>,
}

/// The end of a request: the reply's status, session id and response.
#[derive(Default)]
struct Ended {
    status: StatusCode,
    session: Option<HeaderValue>,
    response: Option<Frame>,
}

/// Relays the proxy's one server until `stdin` ends. `tasks` holds the requests still being served.
pub async fn serve(
    proxy: &Proxy,
    stdin: impl AsyncRead + Unpin,
    stdout: Sender<Bytes>,
    tasks: TaskTracker,
) -> anyhow::Result<()> {
    let route = proxy.routes.read().values().next().context("no server is configured")?.clone();
    let limit = route.limits.message_bytes.0;
    let (session, handshake) = Default::default();
    let client = Arc::new(Client { route, stdout, tasks, session, handshake });
    let (in_order, mut waiting) = queue::channel(limit);
    let read = async {
        let mut lines = lines::read(stdin, limit);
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
            client.dispatch(line, limit).await;
        }
    };
    tokio::select! {
        read = read => read,
        () = dispatch => Ok(()),
    }
}

impl Client {
    async fn dispatch(self: &Arc<Self>, line: Line, limit: usize) {
        let message = match line {
            Line::Whole(bytes) => {
                Message::parse(bytes.clone()).map_err(|cause| unreadable(&cause, Outline::of(&bytes)))
            }
            Line::TooLong(remains) => Err(unreadable(&Unreadable::TooLarge(limit), remains)),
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
        self.route.all_sessions().iter().for_each(|session| session.end_on_both_sides());
        *self.handshake.lock().await = Some(request.clone());
        self.write(self.open_session(request).await).await;
    }

    async fn open_session(&self, initialize: Frame) -> Option<Frame> {
        let Ended { session, response, .. } = self.send(initialize, Arc::default()).await;
        if let Some(result) = response.as_ref().filter(|response| response.kind() == Kind::Result) {
            *self.session.lock() = headers::of_session(session.as_ref(), result).into();
        }
        response
    }

    async fn initialized(self: &Arc<Self>, notification: Frame) {
        let headers = self.session.lock().clone();
        self.send(notification, headers.clone()).await;
        let (client, stream) = (self.clone(), self.route.get(HeaderMap::clone(&headers)));
        self.tasks.spawn(async move { client.forward(stream, None).await });
    }

    async fn relay(self: Arc<Self>, message: Message) {
        let session = self.session.lock().clone();
        let message = match message {
            Message::One(message) => message,
            Message::Batch(messages) => {
                return drop(self.forward(self.route.post_batch(messages, session), None).await);
            }
        };
        let response = match capabilities::era(&message.meta()) {
            Era::Modern if !self.route.is_hosted() => self.relay_modern(message).await,
            _ => self.relay_in_session(message, session).await,
        };
        self.write(response).await;
    }

    /// A 404 means that the server has lost the session and has not run the request. A stdio agent
    /// has no way to start again, so Sluice does.
    async fn relay_in_session(self: &Arc<Self>, message: Frame, session: Arc<HeaderMap>) -> Option<Frame> {
        let ended = self.send(message.clone(), session.clone()).await;
        if ended.status != StatusCode::NOT_FOUND
            || message.kind() != Kind::Request
            || !session.contains_key(SESSION)
        {
            return ended.response;
        }
        let handshake = self.handshake.lock().await;
        let is_still_lost = Arc::ptr_eq(&self.session.lock(), &session);
        if let Some(initialize) = handshake.as_ref().filter(|_| is_still_lost) {
            tracing::warn!(server = %self.route.name, "the session has ended; starting another");
            match self.open_session(initialize.with_id(&build::fresh_id())).await {
                Some(error) if error.kind() == Kind::Error => return Some(error.with_id(message.raw_id())),
                _ => self.initialized(build::notification(Method::Initialized, "{}")).await,
            }
        }
        drop(handshake);
        let session = self.session.lock().clone();
        self.send(message, session).await.response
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
        let response = self.send(request, headers.into()).await.response?;
        if method == Method::ListTools {
            self.route.tool_params.lock().learn(&response);
        }
        Some(response)
    }

    async fn send(&self, message: Frame, headers: Arc<HeaderMap>) -> Ended {
        self.forward(self.route.post(message.clone(), headers, Resumer::Sluice), Some(&message)).await
    }

    /// Writes every message but the response.
    async fn forward(&self, mut outputs: Outputs, request: Option<&Frame>) -> Ended {
        let mut ended = Ended::default();
        while let Some(output) = outputs.next().await {
            match &output {
                Output::Head(head) | Output::Whole(head, _) => {
                    (ended.status, ended.session) =
                        (head.status, head.headers.get(SESSION).cloned().or(ended.session));
                }
                Output::Batch(_, array) => drop(self.stdout.send(array.clone()).await),
                Output::Event(_) => {}
            }
            match output.into_event(request).and_then(|event| event.frame) {
                Some(response) if response.is_response() => ended.response = Some(response),
                other => self.write(other).await,
            }
        }
        ended
    }

    async fn write(&self, message: Option<Frame>) {
        if let Some(message) = message {
            self.stdout.send(message.line()).await;
        }
    }
}
