//! Messages that a server only has to accept: notifications, and responses to its own requests.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use tokio::time::timeout;

use crate::mcp::{Frame, headers};
use crate::relay::driver::{Route, Session};
use crate::relay::output::Rejection;
use crate::transport::{Fault, Reply};

const ACCEPT_TIMEOUT: Duration = Duration::from_secs(30);
/// A response may be sent twice, and a server that never gets it may wait for ever.
const ATTEMPTS: usize = 3;

pub(crate) async fn accepted(
    route: &Route,
    sent: impl Future<Output = Result<Reply, Fault>>,
) -> Result<Reply, Rejection> {
    let late = |_| Fault::Broken(format!("it took more than {ACCEPT_TIMEOUT:?} to accept a message"));
    timeout(ACCEPT_TIMEOUT, sent).await.map_err(late).flatten().map_err(|fault| route.rejection(&fault))
}

/// As `spawn`, for a response that is known already.
pub(crate) async fn send(session: &Session, headers: Option<&HeaderMap>, response: Frame) {
    spawn(session, headers, std::future::ready(Some(session.route.counted(&response)))).await;
}

/// Sends `response` from a task of its own, unless it turns out to be `None`. `headers` are those of the
/// stream that carried the request. Waits only while the server has too many requests unanswered, which slows
/// that server alone.
pub(crate) async fn spawn(
    session: &Session,
    headers: Option<&HeaderMap>,
    response: impl Future<Output = Option<Frame>> + Send + 'static,
) {
    // Boxed before the wait, which would otherwise hold a copy of it.
    let (response, headers) = (Box::pin(response), headers.map(headers::of_sender));
    let (permit, owned) = (session.route.replies.begin().await, session.clone());
    session.route.tasks.spawn(async move {
        let _permit = permit;
        if let Some(response) = response.await {
            owned.ended().run_until_cancelled(deliver(&owned, headers, &response)).await;
        }
    });
}

async fn deliver(session: &Session, of_stream: Option<HeaderMap>, response: &Frame) {
    let current = || match &of_stream {
        Some(headers) => session.state().in_session(session.id, headers.clone()),
        None => session.headers(),
    };
    let mut headers = current();
    for _ in 0..ATTEMPTS {
        let sent = async {
            let _sending = session.route.replies.wait_to_send().await;
            session.upstream().send(response, &headers).await
        };
        let Ok(reply) = accepted(&session.route, sent).await else { continue };
        let status = reply.head.status;
        // The credentials may have been those of a request that the server has since rejected.
        let is_rejected = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if is_rejected && std::mem::replace(&mut headers, current()) != headers {
            continue;
        }
        if !status.is_success() {
            tracing::warn!(server = %session.route.name, %status, "the server did not accept a response");
        }
        return;
    }
}
