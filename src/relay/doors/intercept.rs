//! Hands each of a server's requests and notifications to the door that it is for, if any.

use async_trait::async_trait;

use super::{legacy, tasks};
use crate::mcp::{Kind, Method, inputs};
use crate::relay::upstream::events::{Interceptor, Source};
use crate::transport::{Event, Fault};

pub(crate) struct Doors;

#[async_trait]
impl Interceptor for Doors {
    async fn intercept(&self, source: &Source<'_>, event: Event) -> Option<Event> {
        let (Some(frame), session) = (&event.frame, source.session) else { return Some(event) };
        let is_withdrawal = || session.state().cancel_server_request(session.id, frame);
        let fault = match (frame.kind(), frame.method()) {
            (Kind::Notification, Method::TaskChanged | Method::TaskStatus) => {
                match tasks::on_notification(session, frame, source.call).await {
                    Ok(Some(shown)) => return Some(event.replaced(shown)),
                    Ok(None) => return Some(event),
                    Err(fault) => fault,
                }
            }
            (Kind::Request, _) if legacy::take(source, frame).await => return None,
            (Kind::Notification, Method::Cancelled) if is_withdrawal() => return None,
            _ if inputs::may_carry_sampling(frame) => {
                Fault::Unsupported("sent a sampling request in a form that cannot be answered".into())
            }
            _ => return Some(event),
        };
        tracing::warn!(server = %session.route.name, "the server {fault}, which was dropped");
        None
    }
}
