//! One HTTP/1.1 connection, which runs on the task of whoever waits for it.
//!
//! hyper's own pool gives each connection a task, and every call then pays for passing between the two.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use tokio::task::coop::unconstrained;

use super::socket::{Socket, Unsent};

/// The most that is read at once, and so the longest head of a response.
const MAX_BUFFER_BYTES: usize = 128 << 10;

pub(super) type Outgoing = Request<Full<Bytes>>;

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Dropped when it has ended, which fails whatever still waits for it.
    driver: Option<http1::Connection<Socket, Full<Bytes>>>,
    unsent: Unsent,
}

impl Connection {
    pub(super) async fn over(socket: Socket) -> hyper::Result<Box<Self>> {
        let unsent = socket.unsent.clone();
        let (sender, driver) = http1::Builder::new().max_buf_size(MAX_BUFFER_BYTES).handshake(socket).await?;
        Ok(Box::new(Self { sender, driver: Some(driver), unsent }))
    }

    /// The error holds the request if none of it was sent, and is boxed so that no success carries its size.
    pub(super) fn send(
        &mut self,
        request: Outgoing,
    ) -> impl Future<Output = Result<Response<Incoming>, Box<TrySendError<Outgoing>>>> {
        // Unconstrained, since a spent scheduling budget would call a waker that wakes nobody.
        let response = unconstrained(self.sender.try_send_request(request));
        async move {
            let mut response = pin!(response);
            let response =
                poll_fn(|context| self.poll_for(context, |quiet| response.poll_unpin(quiet))).await?;
            // A server may accept a message before it reads it, and later nobody would send the rest.
            if response.status().is_success() && self.is_sending() {
                poll_fn(|context| {
                    self.drive(context);
                    if self.is_sending() { Poll::Pending } else { Poll::Ready(()) }
                })
                .await;
            }
            Ok(response)
        }
    }

    /// Only the driver can make `part` of a response ready, so only the driver needs the task's waker.
    pub(super) fn poll_for<T>(
        &mut self,
        context: &mut Context<'_>,
        mut part: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let ready = part(&mut quiet());
        if ready.is_ready() {
            return ready;
        }
        self.drive(context);
        part(&mut quiet())
    }

    /// Leaves it with no task, and says whether it can take another request.
    pub(super) fn rest(&mut self) -> bool {
        self.drive(&mut quiet());
        self.sender.is_ready() && !self.is_sending()
    }

    fn is_sending(&self) -> bool {
        self.driver.is_some() && self.unsent.remains()
    }

    fn drive(&mut self, context: &mut Context<'_>) {
        self.driver.take_if(|driver| driver.poll_unpin(context).is_ready());
    }
}

fn quiet() -> Context<'static> {
    Context::from_waker(Waker::noop())
}
