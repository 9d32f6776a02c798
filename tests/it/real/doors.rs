//! The other doors and models, with real peers.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::messages::*;
use crate::harness::process::Process;
use crate::harness::sluice::{Config, run};
use crate::harness::stage::{ECHO, HTTP, Stage};
use crate::harness::{assert_has, peers, tool};

fn text(result: &Value, call: usize) -> &str {
    result["calls"][call]["text"].as_str().unwrap_or_else(|| panic!("{result}"))
}

#[tokio::test]
async fn a_python_clients_own_sampling_answers_in_both_eras() {
    let config = Config::new(&format!(
        "{ECHO}\nservers: {{docs: {{{}, sampling: auto, maxTokens: 9, models: [agent, echo]}}}}",
        peers::stdio_server("py2.py")
    ));
    let proxy = config.proxy().await;
    let calls = json!([{"tool": "ask", "arguments": {"prompt": "hi"}}]);
    let case =
        |era, samples| json!({"url": proxy.url("docs"), "era": era, "samples": samples, "calls": calls});
    let results =
        peers::client("py2.py", json!([case("legacy", true), case("modern", true), case("modern", false)]))
            .await;
    let texts: Vec<_> = results.iter().map(|result| text(result, 0)).collect();
    assert_eq!(
        texts,
        [
            r#""own answer to hi, in 9 tokens""#,
            r#""own answer to hi, in 9 tokens""#,
            r#""[echo, not a model] hi""#
        ]
    );
    let rows = config.records(3).await;
    assert_eq!(rows.iter().filter(|row| row["model"] == "agent" && row["estimated"] == true).count(), 2);
}

#[tokio::test]
async fn an_openai_agents_run_answers_envelopes_from_legacy_and_modern_servers() {
    let (everything, python) = (peers::stdio_server("everything.mjs"), peers::stdio_server("py2.py"));
    let config = Config::new(&format!(
        "defaults: {{sampling: auto, models: [envelope]}}\nservers:\n  everything: {{{everything}}}\n  modern: {{{python}}}\n  legacy: {{{python}, protocol: legacy}}"
    ));
    let proxy = config.proxy().await;
    let twice = json!([{"tool": "ask", "arguments": {"prompt": "hi", "times": 2}}]);
    let trigger = json!([{"tool": "trigger-sampling-request", "arguments": {"prompt": "hi"}}]);
    let cases = json!([{"url": proxy.url("everything"), "calls": trigger}, {"url": proxy.url("modern"), "calls": twice}, {"url": proxy.url("legacy"), "calls": twice}]);
    let results = peers::client("envelope_agent.py", cases).await;
    assert_has(text(&results[0], 0), "answer 1 to Resource trigger-sampling-request context: hi");
    for (result, version) in results[1..].iter().zip(["2026-07-28", "2025-11-25"]) {
        assert_eq!(
            (text(result, 0), &result["protocolVersion"]),
            ("\"answer 1 to hi\"\n\"answer 2 to hi\"", &json!(version))
        );
    }
}

async fn pmcp_server() -> (Process, String) {
    let process = Process::start(Command::new(tool("bin/pmcp-peer")).arg("http"));
    let url = process.line_with("listening http://").await.replace("listening ", "");
    (process, url)
}

#[tokio::test]
async fn a_pmcp_client_asks_a_pmcp_server_through_the_gate() {
    let (_server, url) = pmcp_server().await;
    let config = Config::new(&format!(
        "defaults: {{sampling: auto, models: [server], maxTokens: 7}}
servers:
  http: {{url: '{url}'}}
  stdio: {{command: '{}', args: [stdio]}}
  closed: {{url: '{url}', sampling: off}}",
        tool("bin/pmcp-peer").display()
    ));
    let proxy = config.proxy().await;
    let ask =
        async |server| run(Command::new(tool("bin/pmcp-peer")).args(["ask", &proxy.url(server), "hi"])).await;
    for server in ["http", "stdio"] {
        let asked = ask(server).await;
        assert_has(asked.stdout + &asked.stderr, r#""text":"HI (at most 7 tokens)""#);
    }
    assert_has(ask("closed").await.stdout, "sampling is off for this server");
    assert!(config.records(3).await.iter().all(|row| row["door"] == "inverted"));
}

#[tokio::test]
async fn a_pmcp_server_is_a_workers_model() {
    let (_server, url) = pmcp_server().await;
    let mut stage = Stage::legacy(
        HTTP,
        "sampling: auto",
        &format!("models: {{llm: {{provider: mcp, baseUrl: '{url}'}}}}"),
    )
    .await;
    assert_answered(&stage.sampled(prompt("hi")).await, "HI (at most 100 tokens)");
    let row = stage.config.records(1).await.remove(0);
    assert_eq!(
        (&row["inputTokens"], &row["outputTokens"], &row["estimated"]),
        (&json!(21), &json!(12), &json!(false))
    );
}

#[tokio::test]
async fn a_server_on_the_openai_package_works_unmodified_and_does_not_retry_a_refusal() {
    let config = Config::new(&format!(
        "{ECHO}\nservers: {{docs: {{{}, sampling: auto, maxPerCall: 1, direct: true}}}}",
        peers::stdio_server("openai_py2.py")
    ));
    let proxy = config.proxy().await;
    let calls = json!([
        {"tool": "ask", "arguments": {"prompt": "four", "times": 2}},
        {"tool": "ask", "arguments": {"prompt": "four", "stream": true}},
        {"tool": "models"},
    ]);
    let cases = json!([{"url": proxy.url("docs"), "era": "modern", "calls": calls}, {"command": config.stdio_command("docs"), "era": "legacy", "calls": calls}]);
    for result in peers::client("py2.py", cases).await {
        let answer = r#"["[echo, not a model] four", "stop", 2]"#;
        let (own, _) = text(&result, 0).split_once("\nNote from Sluice: ").unwrap();
        assert_eq!(own, format!("{answer}\n[\"PermissionDeniedError\", \"quota\"]"));
        assert_eq!((text(&result, 1), text(&result, 2)), (answer, "echo"));
    }
    assert!(config.records(6).await.iter().all(|row| row["door"] == "direct" && row["tool"] == "ask"));
}
