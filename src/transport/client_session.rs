//! A legacy session in which Sluice is the client, and so has to start again when the server has lost it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::cookies::Cookies;
use super::upstream::{Head, Upstream};
use crate::mcp::headers::{self, SESSION};
use crate::mcp::{Frame, Kind, Method, build};

const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// For a request that has got 400. Many servers report an unknown session so, in place of 404 and each in words of
/// its own. A ping tells that from a fault in the request.
pub async fn is_session_lost(server: &dyn Upstream, headers: &HeaderMap) -> bool {
    if !headers.contains_key(SESSION) {
        return false;
    }
    let ping = build::request(&build::fresh_id(), Method::Ping, "{}");
    let reply = timeout(PING_TIMEOUT, server.send(&ping, headers)).await;
    matches!(reply, Ok(Ok(reply)) if matches!(reply.head.status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND))
}

#[async_trait]
pub trait SessionClient: Sync {
    type Error;

    /// Sends a message, and returns the reply's head and the response, if there is one.
    async fn exchange(
        &self,
        message: &Frame,
        headers: Arc<HeaderMap>,
    ) -> Result<(Head, Option<Frame>), Self::Error>;

    /// Sends `initialize`, hands its reply to [`ClientSession::begin`], and sends `initialized`.
    async fn handshake(&self) -> Result<(), Self::Error>;
}

#[derive(Default)]
pub struct ClientSession {
    state: Mutex<State>,
    /// Held during a handshake, so that all who have lost one session share the next.
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// Its id, its protocol version and its cookies.
    headers: Arc<HeaderMap>,
    cookies: Cookies,
    /// How many sessions there have been.
    number: u64,
}

impl ClientSession {
    pub fn headers(&self) -> Arc<HeaderMap> {
        self.state.lock().headers.clone()
    }

    /// Takes the reply to `initialize`. An error changes nothing.
    pub fn begin(&self, head: &Head, response: Option<&Frame>) {
        if let Some(result) = response.filter(|response| response.kind() == Kind::Result) {
            let (mut state, headers) =
                (self.state.lock(), headers::of_session(head.headers.get(SESSION), result));
            *state = State { headers: headers.into(), cookies: Cookies::default(), number: state.number + 1 };
            drop(state);
            self.keep_cookies(head);
        }
    }

    pub fn keep_cookies(&self, head: &Head) {
        if head.headers.contains_key(SET_COOKIE) {
            let State { headers, cookies, .. } = &mut *self.state.lock();
            cookies.keep(&head.headers);
            let headers = Arc::make_mut(headers);
            headers.remove(COOKIE);
            headers.extend(cookies.header().map(|value| (COOKIE, value)));
        }
    }

    /// A 404 means that the server has lost the session and has not run the request, so it is sent once more.
    pub async fn send<C: SessionClient>(
        &self,
        client: &C,
        message: &Frame,
    ) -> Result<(Head, Option<Frame>), C::Error> {
        let number = self.state.lock().number;
        let has_id = self.headers().contains_key(SESSION);
        let (head, response) = self.send_once(client, message).await?;
        if head.status != StatusCode::NOT_FOUND || message.kind() != Kind::Request || !has_id {
            return Ok((head, response));
        }
        let renewing = self.renewing.lock().await;
        if self.state.lock().number == number {
            client.handshake().await?;
        }
        drop(renewing);
        self.send_once(client, message).await
    }

    async fn send_once<C: SessionClient>(
        &self,
        client: &C,
        message: &Frame,
    ) -> Result<(Head, Option<Frame>), C::Error> {
        let number = self.state.lock().number;
        let (head, response) = client.exchange(message, self.headers()).await?;
        // A late reply from an earlier session would lead the next one to the wrong server.
        if self.state.lock().number == number {
            self.keep_cookies(&head);
        }
        Ok((head, response))
    }
}
