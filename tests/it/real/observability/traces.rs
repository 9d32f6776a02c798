use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::collector::Collector;
use super::{ANSWER, Fleet};
use crate::harness::agent::Agent;
use crate::harness::messages::{
    assert_answered, assert_refused, call, done, input_required, modern, prompt, request, sample,
    sampling_input,
};
use crate::harness::provider::Provider;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{Stage, Transport};
use crate::harness::{assert_has, assert_lacks, closed_port, eventually, within};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const PROMPTLY: (&str, &str) = ("OTEL_BSP_SCHEDULE_DELAY", "20");
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const AGENTS_SPAN: &str = "00f067aa0ba902b7";

fn traceparent(span: &str) -> String {
    format!("00-{TRACE}-{span}-01")
}

fn traced_call() -> Value {
    let meta = json!({"traceparent": traceparent(AGENTS_SPAN), "tracestate": "a=b"});
    request(1, "tools/call", json!({"name": "work", "arguments": {"a": "a-private-argument"}, "_meta": meta}))
}

/// A proxy with its own keeper and model worker.
async fn embedded(environment: &[(&str, &str)]) -> (Stage, Provider) {
    let (server, provider) = (Server::start(Transport::Http).await, Provider::answering(ANSWER).await);
    let config =
        Config::new(&Stage::file(&server, "sampling: auto", &format!("models: {{{}}}", provider.model())));
    let sluice = Sluice::start(config.command(&["proxy"]).envs(environment.iter().copied())).await;
    let mut stage = Stage { agent: Agent::http(sluice.url("docs")), server, sluice, config, keeper: None };
    stage.handshake(json!({})).await;
    (stage, provider)
}

/// For each span, the names from the agent's span down to it. A span that is not connected fails the test.
fn paths(spans: &[Value]) -> Vec<String> {
    fn path(span: &Value, spans: &[Value]) -> String {
        let name = span["name"].as_str().unwrap();
        if span["parentSpanId"] == AGENTS_SPAN {
            return name.into();
        }
        let parent = spans.iter().find(|other| other["spanId"] == span["parentSpanId"]);
        format!("{} > {name}", path(parent.unwrap_or_else(|| panic!("{span} has no parent")), spans))
    }
    let mut paths: Vec<_> = spans.iter().map(|span| path(span, spans)).collect();
    paths.sort();
    paths
}

#[tokio::test]
async fn one_trace_runs_from_the_agent_through_every_role_and_holds_no_content() {
    let collector = Collector::start().await;
    let mut fleet = Fleet::start(&[(ENDPOINT, &collector.url), PROMPTLY]).await;
    let open = fleet.stage.send(traced_call()).await;
    let at_server = (open.params()["_meta"].clone(), open.headers["traceparent"].clone());
    // On the GET stream and with no context, as most SDKs send it.
    fleet.stage.server.push(sample(1, "a-private-prompt")).await;
    assert_answered(&fleet.stage.server.receive().await.json, ANSWER);
    fleet.stage.finish(open).await;

    let below_sampling = [
        "",
        " > keeper",
        " > keeper > admit",
        " > keeper > approval",
        " > keeper > approval > offer review",
        " > keeper > approval > offer review > review screen",
        " > keeper > close",
        " > keeper > model",
        " > keeper > model > offer model",
        " > keeper > model > offer model > chat small-1",
    ];
    let mut expected = vec!["tools/call".to_owned()];
    expected.extend(below_sampling.map(|path| format!("tools/call > sampling/createMessage{path}")));
    // A keeper that was asked again has more spans, so their number is not known.
    let is_whole = async || {
        let spans = collector.spans(TRACE, 1).await;
        let has = |key: &str, value: &Value| spans.iter().any(|span| span[key] == *value);
        let is_linked =
            |span: &Value| span["parentSpanId"] == AGENTS_SPAN || has("spanId", &span["parentSpanId"]);
        spans.iter().all(is_linked) && {
            let mut found = paths(&spans);
            found.dedup();
            found == expected
        }
    };
    eventually("one connected trace", is_whole).await;

    let (relay, chat) = (collector.span("tools/call").await, collector.span("chat small-1").await);
    let own = traceparent(relay["spanId"].as_str().unwrap());
    assert_eq!(at_server, (json!({"traceparent": own, "tracestate": "a=b"}), own.parse().unwrap()));
    assert_eq!(
        fleet.provider.sent()[0].headers["traceparent"],
        traceparent(chat["spanId"].as_str().unwrap())
    );
    assert_eq!((&relay["kind"], &chat["kind"]), (&json!("SPAN_KIND_SERVER"), &json!("SPAN_KIND_CLIENT")));
    assert_eq!(relay["resource"]["service.name"], "sluice");
    assert_eq!(
        relay["attributes"],
        json!({
            "mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "work", "sluice.server": "docs",
        })
    );
    assert_eq!(
        chat["attributes"],
        json!({
            "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "small-1",
            "gen_ai.request.max_tokens": 100, "gen_ai.usage.input_tokens": 11, "gen_ai.usage.output_tokens": 7,
            "sluice.worker": "small", "sluice.outcome": "answered",
        })
    );
    assert_lacks(collector.process.output(), "a-private");

    let id = collector.span("sampling/createMessage").await["attributes"]["sluice.request.id"].take();
    let line = fleet.stage.sluice.requests(1).await.remove(0);
    let row: Value =
        serde_json::from_str(&fleet.stage.config.run(&["audit", "--json"]).await.stdout).unwrap();
    assert_eq!((&line["id"], &line["trace_id"]), (&id, &json!(TRACE)));
    assert_eq!((&row["id"], &row["traceId"]), (&id, &json!(TRACE)));
}

#[tokio::test]
async fn a_modern_call_joins_the_trace_in_its_header_for_all_its_rounds() {
    let collector = Collector::start().await;
    let (mut stage, _provider) = embedded(&[(ENDPOINT, &collector.url), PROMPTLY]).await;
    let agent = Agent::http(stage.sluice.url("docs"));
    let post = agent.post(modern(call(1))).header("traceparent", traceparent(AGENTS_SPAN));
    let response = tokio::spawn(async { post.send().await.unwrap().text().await.unwrap() });
    stage.server.expect("tools/call").await.reply(input_required(json!({"a": sampling_input("hello")}), "1"));
    let retry = stage.server.expect("tools/call").await;
    let in_retry = retry.params()["_meta"]["traceparent"].clone();
    retry.reply(done());
    assert_has(within("the result", response).await.unwrap(), "done");

    let relay = collector.span("tools/call").await;
    assert_eq!(in_retry, traceparent(relay["spanId"].as_str().unwrap()));
    let paths = paths(&collector.spans(TRACE, 8).await);
    assert_eq!(paths[0], "server/discover");
    assert_eq!(paths[7], "tools/call > sampling/createMessage > model > offer model > chat small-1");
}

#[tokio::test]
async fn failures_are_marked_by_their_code_and_a_peer_names_no_span() {
    let collector = Collector::start().await;
    let (mut stage, _provider) = embedded(&[(ENDPOINT, &collector.url), PROMPTLY]).await;
    let open = stage.sample(json!({"messages": "a-private-prompt"})).await;
    assert_refused(&stage.server.receive().await.json, "invalid");
    open.reply(json!({"content": [{"type": "text", "text": "a-private-result"}], "isError": true}));
    stage.agent.receive().await;
    let odd = stage.send(request(2, "a-private-method", json!({"_meta": 7}))).await;
    assert_eq!(odd.params()["_meta"], 7);
    odd.finish(json!({"jsonrpc": "2.0", "id": 2, "error": {"code": -32601, "message": "a-private-error"}}));

    for (name, error) in
        [("sampling/createMessage", "invalid"), ("tools/call", "tool_error"), ("other", "-32601")]
    {
        let span = collector.span(name).await;
        assert_eq!(span["attributes"]["error.type"], error, "{span}");
        assert_eq!(span["status"], json!({"code": "STATUS_CODE_ERROR"}), "{span}");
    }
    assert_lacks(collector.process.output(), "a-private");
    // The agent sent no context, so Sluice began the trace.
    assert_eq!(stage.sluice.requests(1).await[0]["trace_id"], collector.span("tools/call").await["traceId"]);
}

#[tokio::test]
async fn spans_that_wait_are_sent_at_exit_as_the_standard_variables_say() {
    let collector = Collector::start().await;
    let (mut stage, _provider) = embedded(&[
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &format!("{}/v1/traces", collector.url)),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20key"),
        ("OTEL_SERVICE_NAME", "triage-sidecar"),
        ("OTEL_BSP_SCHEDULE_DELAY", "3600000"),
    ])
    .await;
    stage.sluice.process.signal(Signal::SIGTERM);
    assert!(stage.sluice.process.exit().await.success());
    let span = collector.span("initialize").await;
    assert_eq!(span["resource"]["service.name"], "triage-sidecar");
    assert_eq!(span["authorization"], "Bearer key");
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_request_and_no_exit() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mut stage, _provider) = embedded(&[
        (ENDPOINT, &format!("http://{}", silent.local_addr().unwrap())),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "8"),
        PROMPTLY,
    ])
    .await;
    let _stuck = within("an export", silent.accept()).await.unwrap();
    for _ in 0..10 {
        assert_answered(&stage.sampled(prompt("hello")).await, ANSWER);
    }
    stage.sluice.process.signal(Signal::SIGTERM);
    assert!(stage.sluice.process.exit().await.success());
    assert_has(stage.sluice.process.output(), "spans that the collector never got");
}

#[tokio::test]
async fn with_no_usable_exporter_the_context_is_only_passed_on() {
    let (_held, port) = closed_port();
    let endpoint = (ENDPOINT, &*format!("http://127.0.0.1:{port}"));
    let grpc = ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    for environment in [&[][..], &[endpoint, ("OTEL_SDK_DISABLED", "true")], &[endpoint, grpc]] {
        let (mut stage, provider) = embedded(environment).await;
        let open = stage.send(traced_call()).await;
        assert_eq!(open.text, traced_call().to_string());
        assert!(!open.headers.contains_key("traceparent"));
        open.send(sample(1, "hello"));
        assert_answered(&stage.server.receive().await.json, ANSWER);
        assert!(!provider.sent()[0].headers.contains_key("traceparent"));
        assert_eq!(stage.sluice.requests(1).await[0]["trace_id"], TRACE);
        assert_eq!(
            stage.sluice.process.output().contains("must be http/protobuf"),
            environment.contains(&grpc)
        );
    }
}
