//! A legacy agent's GET stream, which is fed from a subscription to the modern server.

use std::mem::DropGuard;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::FutureExt;
use http::HeaderMap;
use tokio::time::{sleep, timeout};

use super::session::Session;
use crate::limits::Shortage;
use crate::limits::backoff::doubling;
use crate::mcp::changes::{ACKNOWLEDGED, Changes};
use crate::mcp::{Frame, Member, Method, build, code, headers, json, meta};
use crate::relay::bridge::exchange::{Exchange, OWN_REQUEST_TIMEOUT, keep_alive};
use crate::relay::output::{Outbox, Output, Rejection};
use crate::transport::{Event, Head};

const RETRY_DELAYS: ExponentialBuilder = doubling(Duration::from_millis(250), Duration::from_secs(30));
/// Its place in the set, and its copies in a subscription.
const URI_OVERHEAD: usize = 256;

/// Takes `resources/subscribe` or `resources/unsubscribe`, and returns once the server knows of it.
pub(super) async fn edit(session: &Session, request: &Frame) -> Result<(), Rejection> {
    let uri = request
        .string(Member::Uri)
        .ok_or_else(|| Rejection::new(code::INVALID_PARAMS, "Sluice: `uri` is missing."))?;
    if request.method() == Method::Subscribe {
        let memory = session.route.accounts.memory.try_take_long_term(URI_OVERHEAD + 3 * uri.len());
        session.subscribed.lock().insert(uri.into(), memory.map_err(|_| Shortage::Memory)?);
    } else {
        session.subscribed.lock().remove(&*uri);
    }
    session.edits.send_modify(|count| *count += 1);
    let (count, mut acknowledged) = (*session.edits.borrow(), session.acknowledged_edits.subscribe());
    let known = acknowledged.wait_for(|known| known.is_none_or(|known| known >= count)).map(drop);
    // The subscription is tried again for as long as the stream is open, so a slow server is no failure.
    let _ = timeout(OWN_REQUEST_TIMEOUT, known).await;
    Ok(())
}

/// Until the session ends, or the agent opens another such stream.
pub(super) async fn serve(session: &Session, headers: &HeaderMap, out: &Outbox) {
    let stop = session.ended.child_token();
    *session.stream.lock() = Some(stop.clone().drop_guard());
    session.acknowledged_edits.send_replace(Some(0));
    let _closed = DropGuard::new((), |()| {
        if !stop.is_cancelled() {
            session.acknowledged_edits.send_replace(None);
        }
    });
    out.try_send(Output::Head(Head::default()));
    tokio::select! {
        () = stop.cancelled() => {}
        never = follow(session, headers, out) => never,
        never = keep_alive(out) => never,
    }
}

async fn follow(session: &Session, headers: &HeaderMap, out: &Outbox) -> ! {
    let (mut edits, mut delays, mut current) =
        (session.edits.subscribe(), RETRY_DELAYS.build(), None::<Exchange>);
    loop {
        let (count, changes) = (*edits.borrow_and_update(), session.changes());
        // A subscription cannot be edited. The old one stays until the new is open, so that nothing is missed.
        let new = if changes.is_empty() { None } else { subscribe(session, &changes, headers).await };
        if let Some(mut old) = std::mem::replace(&mut current, new) {
            while let Some(event) = old.next().now_or_never().flatten() {
                pass_on(event, &changes, out).await;
            }
        }
        session.acknowledged_edits.send_replace(Some(count));
        let until_lost = async {
            if let Some(exchange) = &mut current {
                while let Some(event) = exchange.next().await {
                    delays =
                        if pass_on(event, &changes, out).await { RETRY_DELAYS.build() } else { continue };
                }
            }
            match changes.is_empty() {
                true => std::future::pending().await,
                false => sleep(delays.next().unwrap_or_default()).await,
            }
        };
        tokio::select! {
            _ = edits.changed() => {}
            () = until_lost => {}
        }
    }
}

/// `None` unless the server acknowledges it.
async fn subscribe(session: &Session, changes: &Changes, headers: &HeaderMap) -> Option<Exchange> {
    let params = json::object([("notifications", changes.to_json())]);
    let request =
        session.client.modern_request(&build::request(&build::fresh_id(), Method::Listen, &params), None);
    let mut headers = headers.clone();
    headers::mirror(&request, &mut headers);
    let mut exchange = Exchange::new(&session.route, request, headers);
    let acknowledged = async {
        while exchange
            .next()
            .await?
            .frame
            .is_none_or(|frame| frame.method_name().as_deref() != Some(ACKNOWLEDGED))
        {}
        Some(())
    };
    timeout(OWN_REQUEST_TIMEOUT, acknowledged).await.ok()??;
    Some(exchange)
}

/// Says whether the event was one of those changes.
async fn pass_on(event: Event, changes: &Changes, out: &Outbox) -> bool {
    let Some(change) = event.frame.filter(|frame| changes.include(frame)) else { return false };
    let change = change.with_member(Member::Meta, &change.meta().with(&[(meta::SUBSCRIPTION_ID, None)]));
    out.send(Output::Event(change.into())).await
}
