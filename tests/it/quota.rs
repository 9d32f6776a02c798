//! Whose quota a request uses when its stream does not say.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::harness::messages::*;
use crate::harness::stage::*;

#[tokio::test]
async fn fifty_overlapping_calls_on_one_stdio_session_each_get_their_five() {
    for (pair, seed) in [(STDIO, 1), (STDIO, 2), (TO_CHILD, 3)] {
        let (mut stage, mut random) =
            (Stage::legacy(pair, "sampling: auto", ECHO).await, StdRng::seed_from_u64(seed));
        let (mut open, mut started, mut asked) = (Vec::new(), 0, 0);
        while started < 50 || !open.is_empty() {
            // With the first seed, all fifty are open before any asks.
            if started < 50 && (seed == 1 || open.is_empty() || random.random_ratio(1, 4)) {
                started += 1;
                open.push((stage.send(call(started)).await, 0));
                continue;
            }
            let index = random.random_range(0..open.len());
            if open[index].1 == 5 {
                stage.finish(open.swap_remove(index).0).await;
                continue;
            }
            (open[index].1, asked) = (open[index].1 + 1, asked + 1);
            assert_answered(&stage.server.ask(sample(asked, "hi")).await, &echoed("hi"));
        }
        assert_eq!(asked, 250);
    }
}

#[tokio::test]
async fn a_lone_call_that_asks_sixty_times_gets_five() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "sampling: auto", ECHO).await;
        let _call = stage.send(call(1)).await;
        for id in 0..60 {
            stage.server.push(sample(id, "hi")).await;
        }
        let mut answered = 0;
        for _ in 0..60 {
            let response = stage.server.receive().await.json;
            if response["result"].is_object() { answered += 1 } else { assert_refused(&response, "quota") }
        }
        assert_eq!(answered, 5);
    }
}

#[tokio::test]
async fn a_request_in_a_calls_trace_is_that_calls() {
    let mut stage = Stage::legacy(STDIO, "sampling: auto, maxPerCall: 1", ECHO).await;
    let in_trace =
        |span: &str| json!({"traceparent": format!("00-0af7651916cd43dd8448eb211c80319c-{span}-01")});
    let _other = stage.send(call(1)).await;
    let _traced = stage
        .send(request(2, "tools/call", json!({"name": "traced", "_meta": in_trace("00f067aa0ba902b7")})))
        .await;
    let ask = |id| {
        request(
            id,
            "sampling/createMessage",
            with(prompt("hi"), json!({"_meta": in_trace("1111111111111111")})),
        )
    };
    assert_answered(&stage.server.ask(ask(1)).await, &echoed("hi"));
    assert_refused(&stage.server.ask(ask(2)).await, "quota");
    assert_answered(&stage.server.ask(sample(3, "hi")).await, &echoed("hi"));
    let first = stage.sluice.requests(1).await.remove(0);
    assert_eq!(
        (&first["tool"], &first["trace_id"]),
        (&json!("traced"), &json!("0af7651916cd43dd8448eb211c80319c"))
    );
}
