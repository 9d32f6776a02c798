//! What goes in comes out.

use std::convert::identity;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reqwest::Method;
use serde_json::{Value, json};
use sluice::transport::Decoder;

use crate::harness::agent::{Agent, read_until};
use crate::harness::messages::*;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};

const SCRIPTS: &str = "क्\u{200d}षमा करें; می\u{200c}خواهم; 👩\u{200d}👩\u{200d}👧 🏳\u{fe0f}\u{200d}🌈";

pub(super) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// JSON text in the spellings that a round trip through a parser would change.
fn json_text() -> impl Strategy<Value = String> {
    let odd = [
        "1.50",
        "-0",
        "1E+400",
        "9007199254740993",
        "null",
        r#""\u00e9\/\ud83d""#,
        r#""sampling/createMessage""#,
    ];
    let leaf = prop_oneof![
        prop::sample::select(odd.to_vec()).prop_map(String::from),
        "\\PC{0,12}".prop_map(|text| json!(text).to_string())
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        let member = ("[a-c]|method|id|_meta|status", " ?", inner.clone())
            .prop_map(|(key, gap, value)| format!("\"{key}\":{gap}{value}"));
        prop_oneof![
            prop::collection::vec(inner, 0..4).prop_map(|items| format!("[{}]", items.join(" ,"))),
            prop::collection::vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(","))),
        ]
    })
}

fn message_text() -> impl Strategy<Value = String> {
    (0..3, json_text()).prop_map(|(shape, value)| match shape {
        0 => format!(r#"{{"jsonrpc":"2.0","method":"notifications/message","params":{{"data":{value}}}}}"#),
        1 => format!(
            r#"{{ "params":{{"x":{value}}}, "method":"acme\/custom","id":"s\u0031","jsonrpc":"2.0"}}"#
        ),
        _ => format!(r#"{{"method":"notifications/other","extra":{value},"jsonrpc":"2.0"}}"#),
    })
}

fn event_text() -> impl Strategy<Value = (String, String)> {
    (
        message_text(),
        prop::sample::select(vec!["\n", "\r\n", "\r"]),
        "(: note\n)?(id: [a-z]{1,4}\n)?(retry: 500\n)?(event: message\n)?data: ?",
    )
        .prop_map(|(message, end, lead)| (format!("{}{message}{end}{end}", lead.replace('\n', end)), message))
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn an_event_stream_split_at_any_byte_is_decoded_and_written_back_byte_for_byte(events in prop::collection::vec(event_text(), 1..4)) {
        let stream = Bytes::from(events.iter().map(|(event, _)| event.as_str()).collect::<String>());
        for split in 0..stream.len() {
            let mut decoder = Decoder::new(1 << 20, &sluice::limits::Account::unlimited());
            decoder.feed(stream.slice(..split));
            decoder.feed(stream.slice(split..));
            decoder.finish();
            let decoded: Vec<_> = std::iter::from_fn(|| decoder.take()).map(Result::unwrap).collect();
            let messages: Vec<_> = decoded.iter().filter_map(|event| Some(event.frame.as_ref()?.bytes().clone())).collect();
            prop_assert_eq!(messages, events.iter().map(|(_, message)| message.clone()).collect::<Vec<_>>());
            prop_assert_eq!(decoded.into_iter().flat_map(|event| event.into_sse()).collect::<Bytes>(), &stream);
        }
    }
}

#[tokio::test]
async fn any_message_in_any_pieces_reaches_the_agent_byte_for_byte() {
    use proptest::strategy::ValueTree;
    let mut runner = proptest::test_runner::TestRunner::new(seeded(1));
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "sampling: auto", ECHO).await;
        stage.agent.listen().await;
        for id in 0..40 {
            let ((event, message), value, piece) =
                (event_text(), json_text(), 1..40_usize).new_tree(&mut runner).unwrap().current();
            let response = format!(r#"{{"result":{{"v":{value}}} ,"id":{id},"jsonrpc":"2.0"}}"#);
            let request = format!(
                r#"{{"id":{id}, "method":"tools\/call","params":{{"arguments":{value},"name":"a"}},"jsonrpc":"2.0"}}"#
            );
            stage.agent.send(&request).await;
            let received = stage.server.receive().await;
            assert_eq!(received.text, request);
            let stream = match pair.1 {
                Transport::Http => format!("{event}data: {response}\r\n\r\n"),
                Transport::Stdio => format!("{message}\r\n{response}\n"),
            };
            stream.as_bytes().chunks(piece).for_each(|chunk| received.send_bytes(chunk.to_vec()));
            // A child's own request does not travel on a call's stream, so the two may swap.
            let mut got = [stage.agent.receive_text().await, stage.agent.receive_text().await];
            got.sort_by_key(|text| *text == response);
            assert_eq!(got, [message, response]);
        }
    }
}

#[tokio::test]
async fn ids_return_exactly_as_they_came() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "", "").await;
        for id in ["0", r#""7""#, "7", "9007199254740993", "1.0", r#""\u00e9""#] {
            stage.agent.send(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"ping"}}"#)).await;
            let received = stage.server.expect("ping").await;
            // As a JavaScript server would echo it.
            let echoed = received.json["id"]
                .as_f64()
                .map_or(received.json["id"].to_string(), |number| number.to_string());
            received.finish(format!(r#"{{"jsonrpc":"2.0","id":{echoed},"result":{{}}}}"#));
            assert_eq!(
                stage.agent.receive_text().await,
                format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#)
            );
        }
    }
}

#[tokio::test]
async fn overlapping_requests_with_one_id_each_get_their_own_result() {
    for (pair, in_era) in [(HTTP, identity as fn(Value) -> Value), (TO_CHILD, identity), (TO_CHILD, modern)] {
        let mut stage = Stage::legacy(pair, "", "").await;
        let post = |name| {
            tokio::spawn(
                stage
                    .agent
                    .post(in_era(request(
                        1,
                        "tools/call",
                        json!({"name": name, "_meta": {"progressToken": 1}}),
                    )))
                    .send(),
            )
        };
        let (first, second) = (post("first"), post("second"));
        for received in [stage.server.receive().await, stage.server.receive().await].into_iter().rev() {
            let (name, token) =
                (received.params()["name"].clone(), received.params()["_meta"]["progressToken"].clone());
            received.send(notification(
                "notifications/progress",
                json!({"progressToken": token, "progress": 1, "message": name}),
            ));
            received.reply(json!({"for": name}));
        }
        for (response, name) in [(first, "first"), (second, "second")] {
            let stream = response.await.unwrap().unwrap().text().await.unwrap();
            assert_has(&stream, &format!(r#""progressToken":1,"progress":1,"message":"{name}""#));
            assert_has(&stream, &result(1, json!({"for": name})).to_string());
        }
    }
}

#[tokio::test]
async fn an_edit_of_a_modern_request_keeps_every_other_byte() {
    for pair in [HTTP, FROM_STDIO, STDIO] {
        let mut stage = Stage::start(pair, "sampling: auto", ECHO).await;
        let request = |capabilities| {
            format!(
                r#"{{"id":1,"params":{{"n":1.50,"_meta":{{"z":[ ],"{CAPABILITIES}":{capabilities},"{VERSION}":"2026-07-28"}},"cursor":"a\/b=="}},"method":"tools/list","x":1}}"#
            )
        };
        stage.agent.send(request(r#"{"sampling":{"tools":{}}, "b":1e3}"#)).await;
        let received = stage.server.receive().await;
        assert_eq!(received.text, request(r#"{"sampling":{}, "b":1e3}"#));
        let page = r#"{"id":1,"result":{"tools":[],"nextCursor":"\u0061+/=","_meta":{"k":1.0}}}"#;
        received.finish(page);
        assert_eq!(stage.agent.receive_text().await, page);
    }
}

#[tokio::test]
async fn text_in_any_script_arrives_intact_in_both_directions() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "sampling: auto", ECHO).await;
        let call =
            stage.send(request(1, "tools/call", json!({"name": "a", "arguments": {"text": SCRIPTS}}))).await;
        assert_eq!(call.params()["arguments"]["text"], SCRIPTS);
        assert_answered(&stage.server.ask(sample(1, SCRIPTS)).await, &echoed(SCRIPTS));
        call.reply(json!({"text": SCRIPTS}));
        assert_eq!(stage.agent.receive().await["result"]["text"], SCRIPTS);
    }
}

#[tokio::test]
async fn a_line_of_two_mebibytes_and_a_pretty_printed_body_are_relayed() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "", "").await;
        let large = json!({"text": "é".repeat(1 << 20)});
        let call = stage.send(call(1)).await;
        call.send(result(1, large.clone()));
        assert!(stage.agent.receive().await["result"] == large);
    }
    let mut stage = Stage::legacy(TO_CHILD, "", "").await;
    stage.agent.send(format!("{:#}", call(1))).await;
    assert_eq!(stage.server.receive().await.json, call(1));
    let mut stage = Stage::legacy(FROM_STDIO, "", "").await;
    stage.send(call(1)).await.finish(format!("{:#}\r\n", result(1, done())));
    assert_eq!(stage.agent.receive().await, result(1, done()));
}

#[tokio::test]
async fn each_event_is_flushed_with_its_fields() {
    let mut stage = Stage::legacy(HTTP, "", "").await;
    let response = tokio::spawn(stage.agent.post(call(1)).send());
    let received = stage.server.expect("tools/call").await;
    let first = "id: 1\r\nretry: 500\r\ndata:\r\n\r\n: still here\n\ndata: {\"method\":\ndata: \"notifications/x\"}\n\n";
    received.send_bytes(first);
    assert_eq!(read_until(&mut response.await.unwrap().unwrap(), "x\"}\n\n").await, first);
}

#[tokio::test]
async fn a_servers_own_requests_and_the_agents_responses_pass() {
    for pair in PAIRS {
        let mut stage = Stage::start(pair, "", "").await;
        stage.handshake(json!({"roots": {}})).await;
        stage.agent.listen().await;
        for (id, method) in [(0, "ping"), (1, "roots/list"), (2, "elicitation/create"), (3, "acme/new-thing")]
        {
            stage.server.push(request(id, method, form())).await;
            assert_eq!(stage.agent.receive().await, request(id, method, form()));
            stage.agent.send(result(id, json!({"from": "agent"}))).await;
            assert_eq!(stage.server.receive().await.json, result(id, json!({"from": "agent"})));
        }
        if pair.0 == Transport::Http {
            assert_eq!(stage.agent.post(result(9, json!({}))).send().await.unwrap().status(), 202);
        }
    }
}

#[tokio::test]
async fn an_agent_without_a_get_stream_is_asked_on_its_call_and_told_the_rest_later() {
    let mut stage = Stage::legacy(HTTP, "", "").await;
    let _call = stage.send(call(1)).await;
    let changed = notification("notifications/tools/list_changed", json!({}));
    stage.server.push(&changed).await;
    stage.server.push(request(5, "elicitation/create", form())).await;
    assert_eq!(stage.agent.receive().await["id"], 5);
    stage.agent.listen().await;
    assert_eq!(stage.agent.receive().await, changed);
}

#[tokio::test]
async fn a_subscription_keeps_its_id_and_ends_when_the_agent_leaves_it() {
    const ID: &str = "io.modelcontextprotocol/subscriptionId";
    for pair in PAIRS {
        let mut stage = Stage::start(pair, "", "").await;
        let listen =
            stage.send(modern(request(4, "subscriptions/listen", json!({"notifications": {}})))).await;
        let changed =
            |id: &Value| notification("notifications/tools/list_changed", json!({"_meta": {ID: id}}));
        listen.send(changed(&listen.json["id"]));
        assert_eq!(stage.agent.receive().await, changed(&json!(4)));
        stage.agent.abandon(4).await;
        match pair.1 {
            Transport::Http => listen.abandoned().await,
            Transport::Stdio => {
                assert_eq!(stage.server.receive().await.json, cancelled(listen.json["id"].clone()))
            }
        }
    }
}

#[tokio::test]
async fn the_calls_of_a_batch_are_counted_and_answered_as_one_array() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "sampling: auto, maxPerCall: 1, notices: off", ECHO).await;
        stage.agent.send(json!([call(1), call(2)])).await;
        let calls = [stage.server.expect("tools/call").await, stage.server.expect("tools/call").await];
        for id in 1..=2 {
            assert_answered(&stage.server.ask(sample(id, "hi")).await, &echoed("hi"));
        }
        assert_refused(&stage.server.ask(sample(3, "hi")).await, "quota");
        calls.into_iter().for_each(|call| call.reply(done()));
        assert_eq!(stage.agent.receive().await, json!([result(1, done()), result(2, done())]));
    }
}

#[tokio::test]
async fn a_stdio_agents_modern_requests_get_their_headers() {
    let mut stage = Stage::start(FROM_STDIO, "", "").await;
    let schema = json!({"properties": {"at": {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}, "n": {"x-mcp-header": "N"}}});
    stage
        .agent
        .send(modern(request(
            1,
            "tools/call",
            json!({"name": "खोज", "arguments": {"at": {"region": "eu\n1"}, "n": 42}}),
        )))
        .await;
    let mismatch =
        json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32020, "message": "Header mismatch"}});
    stage.server.expect("tools/call").await.respond((http::StatusCode::BAD_REQUEST, mismatch.to_string()));
    stage.server.expect("tools/list").await.reply(json!({"tools": [], "nextCursor": "2"}));
    stage.server.expect("tools/list").await.reply(json!({"tools": [{"name": "खोज", "inputSchema": schema}]}));
    let call = stage.server.expect("tools/call").await;
    let headers = ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-region", "mcp-param-n"]
        .map(|name| call.header(name).unwrap());
    assert_eq!(headers, ["2026-07-28", "tools/call", "=?base64?4KSW4KWL4KSc?=", "=?base64?ZXUKMQ==?=", "42"]);
    stage.finish(call).await;
}

#[tokio::test]
async fn redirects_are_followed_within_the_origin_and_never_handed_out() {
    let mut stage = Stage::start(HTTP, "", "").await;
    let redirect =
        |location: &str| (http::StatusCode::TEMPORARY_REDIRECT, [("location", location.to_owned())]);
    stage.send(modern(call(1))).await.respond(redirect("/mcp/"));
    let moved = stage.server.expect("tools/call").await;
    assert_eq!(moved.path, "/mcp/");
    stage.finish(moved).await;

    let elsewhere = crate::harness::server::Server::start(Transport::Http).await;
    let response = tokio::spawn(stage.agent.post(modern(call(2))).send());
    stage.server.receive().await.respond(redirect(&elsewhere.url));
    let response = response.await.unwrap().unwrap();
    assert_eq!(response.headers().get("location"), None);
    let text = response.text().await.unwrap();
    assert_has(&text, "redirects to another origin");
    assert_lacks(&text, &elsewhere.url);
}

#[tokio::test]
async fn what_is_not_an_mcp_request_gets_an_error_that_says_why() {
    let stage = Stage::start(HTTP, "", "").await;
    let wrong_path = Agent::http(stage.sluice.url("nope"));
    for (request, status, cause) in [
        (stage.agent.post("{\"id\":1,"), 400, "is not valid JSON (line 1, column 8)"),
        (stage.agent.post("[]"), 400, "is not a JSON-RPC request"),
        (stage.agent.request(Method::POST).body(call(1).to_string()), 415, "application/json"),
        (stage.agent.request(Method::PUT), 405, "POST, GET and DELETE"),
        (wrong_path.post(call(1)), 404, "Use /mcp/docs"),
        (stage.agent.post(call(1)).header("host", "rebound.example"), 403, "this Host is not allowed"),
        (
            stage.agent.post(call(1)).header("origin", "https://page.example"),
            403,
            "this Origin is not allowed",
        ),
        (stage.agent.post(call(1)).header("origin", "null"), 403, "this Origin is not allowed"),
    ] {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status, "{cause}");
        assert_has(response.text().await.unwrap(), cause);
    }
}

#[tokio::test]
async fn an_allowed_host_and_origin_are_not_shown_to_the_server() {
    let mut stage = Stage::start(HTTP, "", "allowedHosts: [sluice.internal]").await;
    let agent = Agent::http(stage.sluice.url("docs").replace("/mcp/docs", "/mcp"));
    tokio::spawn(
        agent
            .post(modern(call(1)))
            .header("host", "sluice.internal:80")
            .header("origin", "http://localhost:6274")
            .header("x-team", "a")
            .send(),
    );
    let received = stage.server.receive().await;
    assert_has(&stage.server.url, received.header("host").unwrap());
    assert_eq!((received.header("origin"), received.header("x-team")), (None, Some("a")));
}
