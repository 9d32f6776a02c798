//! The one loop over a server's stream, whichever kind of stream it is.

use async_trait::async_trait;
use futures::StreamExt;
use http::HeaderMap;
use parking_lot::Mutex;

use super::reply;
use crate::mcp::{Frame, Kind, MAX_ID_BYTES, MessageId, Unreadable, build, code};
use crate::relay::driver::Session;
use crate::relay::state::CallId;
use crate::transport::{Cursor, Event, Events, Fault};

/// Sees every request and notification of a server's before the agent does. The doors implement it.
#[async_trait]
pub(crate) trait Interceptor: Sync {
    /// The event as the agent is to get it, or `None` if it ends here.
    async fn intercept(&self, source: &Source<'_>, event: Event) -> Option<Event>;
}

/// The stream that a message came on.
pub(crate) struct Source<'a> {
    pub(crate) session: &'a Session,
    /// The request whose stream it is.
    pub(crate) call: Option<CallId>,
    /// Those that the agent opened it with. The session's own GET has none.
    pub(crate) headers: Option<&'a HeaderMap>,
    /// Whether it was resumed, and so may repeat itself.
    pub(crate) is_resumed: bool,
}

pub(crate) enum Item {
    Response(Event, Frame),
    /// Anything else that is meant for the agent.
    Event(Event),
}

pub(crate) struct EventReader<'a> {
    pub(crate) events: Events,
    pub(crate) source: Source<'a>,
    pub(crate) cursor: &'a Mutex<Cursor>,
    pub(crate) interceptor: &'static dyn Interceptor,
}

impl EventReader<'_> {
    /// `None` at the end of the stream.
    pub(crate) async fn next(&mut self) -> Result<Option<Item>, Fault> {
        while let Some(event) = self.events.next().await {
            let event = match event.and_then(refuse_long_id) {
                Ok(event) => event,
                Err(fault) => {
                    Box::pin(Self::skip_unreadable(&self.source, fault)).await?;
                    continue;
                }
            };
            self.cursor.lock().advance(&event);
            if let Some(frame) = event.frame.clone().filter(Frame::is_response) {
                return Ok(Some(Item::Response(event, frame)));
            }
            if let Some(event) = self.interceptor.intercept(&self.source, event).await {
                return Ok(Some(Item::Event(event)));
            }
        }
        Ok(None)
    }

    /// A message that cannot be read goes no further, and the server is not left waiting for an answer to it.
    /// On a request's stream it may have been the response, so there it fails the request.
    async fn skip_unreadable(source: &Source<'_>, fault: Fault) -> Result<(), Fault> {
        let cause = match fault {
            Fault::Unreadable(cause, MessageId::Request(id)) => {
                let error =
                    build::error(&id, code::INVALID_REQUEST, &format!("Sluice: the request {cause}."));
                drop(id);
                reply::send(source.session, source.headers, error).await;
                cause
            }
            Fault::Unreadable(cause, _) if source.call.is_none() => cause,
            fault => return Err(fault),
        };
        tracing::warn!(server = %source.session.route.name, "dropped a message from the server that {cause}");
        Ok(())
    }
}

fn refuse_long_id(event: Event) -> Result<Event, Fault> {
    match &event.frame {
        Some(request) if request.kind() == Kind::Request && request.raw_id().len() > MAX_ID_BYTES => Err(
            Fault::Unreadable(Unreadable::LongId(MAX_ID_BYTES), MessageId::Request(request.raw_id().into())),
        ),
        _ => Ok(event),
    }
}
