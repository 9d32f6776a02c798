//! One message that the bridge sends as a client, and what comes back for it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::{HeaderMap, StatusCode};

use crate::mcp::json::Object;
use crate::mcp::{Frame, Kind, build, code};
use crate::relay::dispatch;
use crate::relay::driver::Route;
use crate::relay::output::{Outbox, Output, Outputs};
use crate::relay::state::KEEP_ALIVE;
use crate::relay::upstream::request::Resumer;
use crate::transport::{Event, Head};

/// For a request that the bridge makes by itself, such as to subscribe.
pub(super) const OWN_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Nothing is sent until it is read. Dropping it abandons the request.
pub(super) struct Exchange {
    outputs: Outputs,
    message: Frame,
    pub(super) head: Head,
}

impl Exchange {
    pub(super) fn new(route: &Arc<Route>, message: Frame, headers: HeaderMap) -> Self {
        let outputs = dispatch::post(route, message.clone(), headers.into(), Resumer::Sluice);
        Self { outputs, message, head: Head::default() }
    }

    /// Events lose their ids, since the agent cannot resume a stream that is not the server's.
    pub(super) async fn next(&mut self) -> Option<Event> {
        loop {
            let mut output = self.outputs.next().await?.without_id();
            if let Output::Head(head) | Output::Whole(head, _) = &mut output {
                self.head = std::mem::take(head);
            }
            if let Some(event) = output.into_event(Some(&self.message)) {
                return Some(event);
            }
        }
    }

    /// Reads on to the response. What comes before it goes to `out`.
    pub(super) async fn response(mut self, out: Option<&Outbox>) -> (Head, Option<Frame>) {
        while let Some(event) = self.next().await {
            match (event.frame.clone().filter(Frame::is_response), out) {
                (Some(response), _) => return (self.head, Some(response)),
                (None, Some(out)) => drop(out.send(Output::Event(event)).await),
                (None, None) => {}
            }
        }
        (self.head, None)
    }
}

/// Whether the server itself has turned down the request, as one does that knows only the other era. Any other
/// failure, such as of the network or of the credentials, says nothing about that.
pub(super) fn is_turned_down(status: StatusCode, response: &Frame) -> bool {
    let is_sluices =
        || Object::or_empty(response.body()).string("message").is_some_and(|text| text.starts_with("Sluice"));
    response.kind() == Kind::Error
        && match status.as_u16() {
            200 => !is_sluices(),
            status => matches!(status, 400 | 404 | 405 | 406 | 415 | 422),
        }
}

/// For a request whose stream has ended with no response.
pub(super) fn no_response() -> Frame {
    build::error("null", code::INTERNAL, "Sluice: the call ended before the server answered.")
}

/// Keeps a stream open on which the server sends nothing.
pub(super) async fn keep_alive(out: &Outbox) -> ! {
    loop {
        tokio::time::sleep(KEEP_ALIVE).await;
        out.try_send(Output::Event(Event::keep_alive()));
    }
}
