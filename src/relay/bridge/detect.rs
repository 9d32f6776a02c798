//! Finding out whether a server knows the modern era.

use std::sync::Arc;

use http::HeaderMap;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::exchange::{Exchange, OWN_REQUEST_TIMEOUT, is_turned_down};
use crate::mcp::headers::{self, SESSION};
use crate::mcp::translate::{self, Client};
use crate::mcp::{Era, Frame, Kind, Method, build, code};
use crate::relay::driver::Route;
use crate::transport::Head;

/// Sends `server/discover`, with the credentials in the agent's `headers`.
pub(super) async fn discover(
    route: &Arc<Route>,
    client: &Client,
    headers: &HeaderMap,
) -> (Head, Option<Frame>) {
    let request = client.modern_request(&build::request(&build::fresh_id(), Method::Discover, "{}"), None);
    let mut headers = headers::of_sender(headers);
    headers.remove(SESSION);
    headers::mirror(&request, &mut headers);
    Exchange::new(route, request, headers).response(None).await
}

/// Lets the requests that arrive together share one probe.
#[derive(Default)]
pub(super) struct Detector(Mutex<()>);

impl Detector {
    /// It is asked before an agent's request is sent, since a legacy child may run one that it misreads.
    pub(super) async fn is_legacy_only(&self, route: &Arc<Route>, headers: &HeaderMap) -> bool {
        let probe = async {
            let _probing = self.0.lock().await;
            if route.era.get().is_none() {
                let (head, response) = discover(route, &Client::sluice(), headers).await;
                route
                    .era
                    .set(response.and_then(|response| era_shown_by(&head, &response)).or(route.era.get()));
                if route.era.get() == Some(Era::Legacy) {
                    tracing::info!(server = %route.name, "bridging a modern agent to this legacy server");
                }
            }
        };
        // Some legacy children ignore all that comes before the handshake.
        if timeout(OWN_REQUEST_TIMEOUT, probe).await.is_err() && route.is_child && route.era.get().is_none() {
            route.era.set(Some(Era::Legacy));
        }
        route.era.get() == Some(Era::Legacy)
    }
}

fn era_shown_by(head: &Head, response: &Frame) -> Option<Era> {
    match response.kind() {
        Kind::Result if translate::lists_no_modern_version(response) => Some(Era::Legacy),
        Kind::Result => Some(Era::Modern),
        _ if code::is_modern(response.error_code()) && !translate::lists_no_modern_version(response) => {
            Some(Era::Modern)
        }
        _ => is_turned_down(head.status, response).then_some(Era::Legacy),
    }
}
