//! A legacy session in which Sluice is the client, and so has to start again when the server has lost it.

use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use super::upstream::Head;
use crate::mcp::headers::{self, SESSION};
use crate::mcp::{Frame, Kind};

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
    /// Its id and its protocol version.
    headers: Mutex<Arc<HeaderMap>>,
    /// Held during a handshake, so that all who have lost one session share the next.
    renewing: tokio::sync::Mutex<()>,
}

impl ClientSession {
    pub fn headers(&self) -> Arc<HeaderMap> {
        self.headers.lock().clone()
    }

    /// Takes the reply to `initialize`. An error changes nothing.
    pub fn begin(&self, head: &Head, response: Option<&Frame>) {
        if let Some(result) = response.filter(|response| response.kind() == Kind::Result) {
            *self.headers.lock() = headers::of_session(head.headers.get(SESSION), result).into();
        }
    }

    /// A 404 means that the server has lost the session and has not run the request, so it is sent once more.
    pub async fn send<C: SessionClient>(
        &self,
        client: &C,
        message: &Frame,
    ) -> Result<(Head, Option<Frame>), C::Error> {
        let headers = self.headers();
        let (head, response) = client.exchange(message, headers.clone()).await?;
        if head.status != StatusCode::NOT_FOUND
            || message.kind() != Kind::Request
            || !headers.contains_key(SESSION)
        {
            return Ok((head, response));
        }
        let renewing = self.renewing.lock().await;
        if Arc::ptr_eq(&self.headers(), &headers) {
            client.handshake().await?;
        }
        drop(renewing);
        client.exchange(message, self.headers()).await
    }
}
