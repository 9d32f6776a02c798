//! For `sluice check --connect`: greets a server the way an agent would.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::StreamExt;
use http::HeaderMap;
use serde_json::json;

use crate::mcp::json::Object;
use crate::mcp::{Frame, Kind, MODERN_VERSION, Method, build, headers, meta};
use crate::relay::dispatch;
use crate::relay::driver::Route;
use crate::relay::routes::Relay;
use crate::relay::upstream::request::Resumer;

/// `npx` may have a package to download first.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The protocol version in which the server answers.
pub async fn probe(relay: &Relay, server: &str) -> anyhow::Result<String> {
    let route = &relay.routes.read().get(server).context("is not configured")?.route.clone();
    let legacy = ask(route, build::initialize(), HeaderMap::new()).await?;
    let said =
        |key| Object::or_empty(legacy.body()).string(key).unwrap_or_default().replace(char::is_control, " ");
    if legacy.kind() == Kind::Result {
        return Ok(said("protocolVersion"));
    }
    let params = json!({"_meta": {meta::PROTOCOL_VERSION: MODERN_VERSION, meta::CAPABILITIES: {}}});
    let (discover, mut mirrored) =
        (build::request("2", Method::Discover, &params.to_string()), HeaderMap::new());
    headers::mirror(&discover, &mut mirrored);
    match ask(route, discover, mirrored).await?.kind() {
        Kind::Result => Ok(MODERN_VERSION.into()),
        _ => Err(anyhow!(said("message"))),
    }
}

async fn ask(route: &Arc<Route>, request: Frame, headers: HeaderMap) -> anyhow::Result<Frame> {
    let outputs = dispatch::post(route, request.clone(), headers.into(), Resumer::Sluice);
    let mut responses = outputs.filter_map(|output| {
        std::future::ready(
            output.into_event(Some(&request)).and_then(|event| event.frame).filter(Frame::is_response),
        )
    });
    tokio::time::timeout(TIMEOUT, responses.next())
        .await
        .ok()
        .flatten()
        .with_context(|| format!("gave no answer in {TIMEOUT:?}"))
}
