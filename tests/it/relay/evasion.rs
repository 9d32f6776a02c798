//! No spelling of a sampling request gets round the gate.

use std::convert::identity;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;

use super::fidelity::seeded;
use crate::harness::messages::*;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};

const MARK: &str = "smuggled";

/// A JSON string of `text`, with any of its characters escaped.
fn spelled(text: &'static str) -> impl Strategy<Value = String> {
    prop::collection::vec(0..6_u8, text.chars().count()).prop_map(move |choices| {
        let spell = |(c, choice): (char, u8)| match (c, choice) {
            ('/', 1..4) => "\\/".into(),
            (_, 0) => format!("\\u{:04x}", c as u32),
            _ => c.to_string(),
        };
        format!("\"{}\"", text.chars().zip(choices).map(spell).collect::<String>())
    })
}

fn any_of(texts: &[&'static str]) -> impl Strategy<Value = String> + use<> {
    prop::sample::select(texts.to_vec()).prop_flat_map(spelled)
}

/// The members of an object that some parser would take for a sampling request.
fn members() -> impl Strategy<Value = String> {
    let (key, name) = (
        any_of(&["method", "method", "Method", "METHOD"]),
        any_of(&["sampling/createMessage", "Sampling/CreateMessage"]),
    );
    (key, name, 0..4).prop_map(|(key, name, decoy)| {
        let (before, after) =
            [("", ""), ("", ""), (r#""method":"ping","#, ""), ("", r#","method":"ping""#)][decoy as usize];
        format!(r#"{before}{key} : {name}{after},"params":{}"#, prompt(MARK))
    })
}

fn smuggled_request() -> impl Strategy<Value = String> {
    let id = prop::sample::select(vec![
        r#""id":77,"#,
        r#""id":null,"#,
        "",
        r#""id":77,"result":{},"#,
        r#""ID":77,"#,
    ]);
    (members(), id, 0..4).prop_map(|(members, id, wrapping)| {
        let message = format!(r#"{{"jsonrpc":"2.0",{id}{members}}}"#);
        match wrapping {
            0 => message,
            1 => format!(r#"[{{"jsonrpc":"2.0","method":"notifications/x"}}, {message}]"#),
            2 => format!("[[{message}]]"),
            _ => format!(r#"{{"jsonrpc":"2.0","method":"notifications/x"}} {message}"#),
        }
    })
}

/// A `result` or a notification's `params`.
fn smuggled_input() -> impl Strategy<Value = String> {
    let key = any_of(&["inputRequests", "inputRequests", "InputRequests", "input_requests", "inputRequeſts"]);
    let kind = prop::sample::select(vec!["input_required", "complete", "task"]);
    (members(), key, kind, 0..5).prop_map(|(members, key, kind, shape)| {
        let inputs = match shape {
            0 => format!(r#"{key}:{{"a":{{{members}}},"a":{}}}"#, form_input()),
            1 => format!(r#"{key}:{{"a":{{{members}}}}},"inputRequests":{{}}"#),
            2 => format!(r#"{key}:[{{{members}}}]"#),
            3 => format!(r#""result":{{"\ud800":1,{key}:{{"a":{{{members}}}}}}}"#),
            _ => format!(r#"{key}:{{"a":{{{members}}}}}"#),
        };
        format!(r#"{{"resultType":"{kind}","taskId":"t","status":"input_required",{inputs}}}"#)
    })
}

/// Reads up to the message that has `last`, and checks each.
async fn assert_nothing_smuggled(stage: &mut Stage, last: &str) {
    loop {
        let text = stage.agent.receive_text().await;
        assert_lacks(&text, MARK);
        if text.contains(last) {
            return;
        }
    }
}

#[tokio::test]
async fn no_spelling_of_a_request_reaches_the_agent() {
    let mut runner = TestRunner::new(seeded(1));
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "", "").await;
        stage.agent.listen().await;
        for id in 0..100 {
            let message = smuggled_request().new_tree(&mut runner).unwrap().current();
            stage.server.push(&message).await;
            stage.server.push(request(id, "ping", json!({}))).await;
            assert_nothing_smuggled(&mut stage, r#""method":"ping""#).await;

            stage.agent.send(call(format!("call-{id}"))).await;
            let call = loop {
                let received = stage.server.receive().await;
                if received.json["method"] == "tools/call" {
                    break received;
                }
                assert!(received.json["error"].is_object(), "{}", received.text);
            };
            if id % 2 == 0 || pair.1 == Transport::Stdio {
                call.send(&message);
                call.reply(done());
            } else {
                call.finish(&message);
            }
            assert_nothing_smuggled(&mut stage, &format!("call-{id}")).await;
        }
    }
}

#[tokio::test]
async fn no_spelling_of_an_input_request_reaches_the_agent() {
    let mut runner = TestRunner::new(seeded(1));
    for pair in PAIRS {
        let mut stage = Stage::start(pair, "", "").await;
        for id in 0..120 {
            let body = smuggled_input().new_tree(&mut runner).unwrap().current();
            let (id, method) = (format!("call-{id}"), ["tools/call", "tasks/get", "tools/list"][id % 3]);
            let params = if method == "tasks/get" { json!({"taskId": "t"}) } else { json!({"name": "a"}) };
            stage.agent.send(modern(request(id.as_str(), method, params))).await;
            let received = loop {
                let received = stage.server.receive().await;
                if received.json["method"] == method {
                    break received;
                }
            };
            received.send(format!(r#"{{"jsonrpc":"2.0","method":"notifications/message","params":{body}}}"#));
            received.send(format!(r#"{{"jsonrpc":"2.0","method":"notifications/tasks","params":{body}}}"#));
            received.send(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{body}}}"#, received.json["id"]));
            assert_nothing_smuggled(&mut stage, &id).await;
        }
    }
}

#[tokio::test]
async fn a_compressed_body_is_refused() {
    for pair in [HTTP, FROM_STDIO] {
        let mut stage = Stage::legacy(pair, "", "").await;
        let call = stage.send(call(1)).await;
        assert_eq!(call.header("accept-encoding"), Some("identity"));
        // The header alone must refuse it, since a client would act on the header.
        call.respond((
            [("content-type", "text/event-stream"), ("content-encoding", "gzip")],
            format!("data: {}\n\n", sample(1, MARK)),
        ));
        assert_has(&stage.agent.receive().await["error"]["message"], "sent a compressed body");
    }
}

#[tokio::test]
async fn an_escaped_or_batched_request_is_governed_like_any_other() {
    let mut stage = Stage::legacy(HTTP, "sampling: auto", ECHO).await;
    let call = stage.send(call(1)).await;
    let log = notification("notifications/message", json!({}));
    call.send(json!([sample(1, "hi"), log]).to_string().replace("sampling/", r"sampling\/"));
    assert_answered(&stage.server.receive().await.json, &echoed("hi"));
    assert_eq!(stage.agent.receive().await, log);
    stage.finish(call).await;
}

#[tokio::test]
async fn a_legacy_agent_is_never_shown_input_required() {
    let mut stage = Stage::legacy(HTTP, "sampling: auto", ECHO).await;
    let response = stage.exchange(call(1), input_required(json!({"a": form_input()}), "s")).await;
    assert_has(&response["error"]["message"], "answered a legacy request with `input_required`");
    stage.assert_quiet(identity).await;
}

#[tokio::test]
async fn a_member_that_sluice_reads_may_not_have_two_readings() {
    for pair in [HTTP, STDIO] {
        let mut stage = Stage::legacy(pair, "", "").await;
        for (method, params, member) in [
            ("tools/call", r#"{"name":"a","name":"b"}"#, "name"),
            ("tools/call", r#"{"name":"a","n\u0061me":"b"}"#, "name"),
            ("tools/call", r#"{"name":"a","Name":"b"}"#, "name"),
            ("tools/call", r#"{"NAME":"b"}"#, "name"),
            ("resources/read", r#"{"uri":"a:","URI":"b:"}"#, "uri"),
            ("tasks/get", r#"{"taskId":"a","task_id":"b"}"#, "taskId"),
            ("tools/call", r#"{"name":"a","arguments":null,"arguments":{}}"#, "arguments"),
            ("tools/call", r#"{"name":"a","_meta":{},"_meta":{}}"#, "_meta"),
            ("tools/call", r#"{"name":"a","_meta":{"progressToken":1,"progressToken":2}}"#, "progressToken"),
        ] {
            stage
                .agent
                .send(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#))
                .await;
            tokio::select! {
                response = stage.agent.receive() => assert_has(&response["error"]["message"], &format!("has `{member}` twice")),
                forwarded = stage.server.receive() => panic!("forwarded: {}", forwarded.text),
            }
        }
        // What Sluice does not read is the server's own business.
        let unread = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","URI":1,"x":1,"x":2,"arguments":{"name":1,"name":2}}}"#;
        stage.agent.send(unread).await;
        assert_eq!(stage.server.receive().await.text, unread);
    }
}
