//! The end of a session frees all that it held.

use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::resources::Resources;
use crate::harness::stage::*;

#[tokio::test]
async fn a_session_that_is_deleted_with_an_envelope_out_keeps_no_prompt() {
    let mut stage = Stage::start(HTTP, "sampling: auto, models: [envelope]", "").await;
    let mut heap_mib = Vec::new();
    for _ in 0..60 {
        stage.agent = Agent::http(stage.sluice.url("docs"));
        stage.handshake(json!({})).await;
        let _call = stage.sample(prompt(&"a".repeat(1_000_000))).await;
        assert_eq!(stage.agent.receive().await["result"]["isError"], false);
        stage.agent.leave().await;
        assert_eq!(stage.server.receive().await.method, http::Method::DELETE);
        heap_mib.push(Resources::of(&stage.sluice).await.heap_mib);
    }
    // The least of each third, since the allocator gives memory back in steps.
    let least: Vec<_> =
        heap_mib.chunks(20).map(|third| third.iter().copied().fold(f64::MAX, f64::min)).collect();
    assert!(least[2] - least[1] < 10.0, "{heap_mib:?}");
}
