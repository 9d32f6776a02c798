//! `subscriptions/listen`, which Sluice serves from the notifications of a legacy session.

use std::mem::DropGuard;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::session::Session;
use super::subscriptions::Subscription;
use crate::limits::Shortage;
use crate::mcp::changes::{ACKNOWLEDGED, Changes};
use crate::mcp::json::{self, Object};
use crate::mcp::{Frame, Member, build, code, translate};
use crate::relay::bridge::exchange::keep_alive;
use crate::relay::output::{Outbox, Output, Rejection};

const SUBSCRIPTION_BYTES: usize = 8 << 10;
/// The server is sent a request for each.
const MAX_URIS: usize = 1024;

/// When it ends, the agent is free to listen again.
pub(super) async fn serve(
    session: &Session,
    initialized: &Frame,
    request: &Frame,
    out: &Outbox,
) -> Result<(), Rejection> {
    let invalid = || {
        let message =
            format!("Sluice: `notifications` must be an object that names at most {MAX_URIS} resources.");
        Rejection::new(code::INVALID_PARAMS, message)
    };
    let changes =
        Changes::of(request).filter(|changes| changes.uris.len() <= MAX_URIS).ok_or_else(invalid)?;
    let mut changes = changes.offered_by(&Object::or_empty(initialized.member(Member::Capabilities)));
    let memory =
        session.route.accounts.memory.try_take_long_term(SUBSCRIPTION_BYTES + 3 * request.bytes().len());
    let _memory = memory.map_err(|_| Shortage::Memory)?;
    let (is_acknowledged, overflowed) = Default::default();
    let (id, out_of_own) = (request.raw_id().into(), out.clone());
    let subscription =
        Arc::new(Subscription { id, changes: changes.clone(), out: out_of_own, is_acknowledged, overflowed });
    session.subscriptions.add(subscription.clone());
    let _remove = DropGuard::new(&subscription, |subscription| session.subscriptions.remove(subscription));

    for refused in session.update_subscriptions().await {
        changes.uris.remove(&refused);
    }
    let acknowledgement =
        build::named_notification(ACKNOWLEDGED, &json::object([("notifications", changes.to_json())]));
    out.try_send(Output::Event(subscription.own(&acknowledgement).into()));
    subscription.is_acknowledged.store(true, Ordering::Relaxed);
    tokio::select! {
        () = session.ended.cancelled() => {}
        () = subscription.overflowed.cancelled() => {}
        never = keep_alive(out) => never,
    }
    let result = translate::modern_response(request, &build::result("null", "{}"), initialized);
    out.finish(Output::own(subscription.own(&result)));
    Ok(())
}
