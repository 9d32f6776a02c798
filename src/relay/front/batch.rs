//! A batch from the agent, which 2025-03-26 allows. Each message goes to the server by itself, so
//! that each call is counted like any other, and the responses return as one array.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::join_all;
use http::{HeaderMap, StatusCode};

use crate::mcp::{Frame, with_guard};
use crate::relay::bridge::Bridge;
use crate::relay::output::{Output, Outputs, READ_AHEAD};
use crate::relay::upstream::request::Resumer;

pub(super) fn post_batch(bridge: &Arc<Bridge>, messages: Vec<Frame>, headers: Arc<HeaderMap>) -> Outputs {
    let bridge = bridge.clone();
    Outputs::of(READ_AHEAD, async move |out| {
        let ends = join_all(messages.into_iter().map(async |message| {
            let (mut status, mut response) = (StatusCode::OK, None);
            let mut outputs = bridge.post(message.clone(), headers.clone(), Resumer::Sluice);
            while let Some(output) = outputs.next().await {
                if let Output::Whole(head, _) = &output {
                    status = head.status;
                }
                match output.into_event(Some(&message)).map(|event| event.without_id()) {
                    Some(event) if event.frame.as_ref().is_some_and(Frame::is_response) => {
                        response = event.frame
                    }
                    Some(event) if event.frame.is_some() => drop(out.send(Output::Event(event)).await),
                    _ => {}
                }
            }
            (status, response.as_ref().map(Frame::line))
        }));
        let (statuses, responses): (Vec<_>, Vec<_>) = ends.await.into_iter().unzip();
        let responses: Vec<Bytes> = responses.into_iter().flatten().collect();
        // If all failed, the cause is the session or the credentials, and the status says which.
        let status = statuses.into_iter().min().unwrap_or_default();
        out.finish(match responses.is_empty() {
            true => Output::Whole(status.into(), None),
            false => Output::Batch(status, array(responses)),
        });
    })
}

/// It keeps the responses, whose memory permits cover it too.
fn array(responses: Vec<Bytes>) -> Bytes {
    let mut parts: Vec<&[u8]> = responses.iter().flat_map(|response| [b",", &**response]).collect();
    parts.splice(..1, [&b"["[..]]);
    parts.push(b"]");
    with_guard(parts.concat(), responses)
}
