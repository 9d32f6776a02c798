use std::sync::Arc;

use http::HeaderMap;

use super::{notification, request};
use crate::mcp::{Frame, Kind};
use crate::relay::driver::Route;
use crate::relay::output::{Outputs, READ_AHEAD};
use crate::relay::upstream::request::Resumer;

/// Relays one message of the agent's, for as long as the result is polled.
pub(crate) fn post(route: &Arc<Route>, message: Frame, headers: Arc<HeaderMap>, resumer: Resumer) -> Outputs {
    let route = route.clone();
    Outputs::of(READ_AHEAD, async move |out| {
        let served = match message.kind() {
            Kind::Request => request::serve(&route, message.clone(), headers, resumer, &out).await,
            _ => Box::pin(notification::serve(&route, &message, &headers, &out)).await,
        };
        served.unwrap_or_else(|rejection| out.finish(rejection.into_output(Some(&message))));
    })
}
