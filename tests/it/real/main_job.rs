//! An agent that cannot sample uses a sampling server, answered over NATS.

use serde_json::{Value, json};

use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::provider::Provider;
use crate::harness::sluice::Config;
use crate::harness::stage::{HTTP, Stage};
use crate::harness::{assert_has, assert_lacks, peers};

const QUESTION: &str = "What is the capital of France?";

fn has_tool(result: &Value, name: &str) -> bool {
    result["tools"].as_array().unwrap_or_else(|| panic!("{result}")).contains(&name.into())
}

/// The model's words vary from run to run, even at temperature 0.
#[track_caller]
fn assert_is_prose(text: &str) {
    assert!(text.contains(char::is_alphabetic) && !text.contains("not a model"), "{text:?}");
}

#[tokio::test]
async fn openai_agents_gets_a_real_models_answer_from_legacy_and_modern_servers() {
    let (nats, (model, model_url), (_everything, everything), (_python, python)) = tokio::join!(
        Nats::start(),
        peers::model(),
        peers::http_server("everything.mjs"),
        peers::http_server("py2.py")
    );
    let config = Config::new(&format!(
        "nats: {{url: '{}'}}
defaults: {{sampling: auto, maxTokens: 24}}
models: {{local: {{provider: openai, model: smol, baseUrl: '{model_url}/v1'}}}}
servers:
  everything-http: {{url: '{everything}'}}
  everything-stdio: {{{}}}
  python-http: {{url: '{python}'}}
  python-stdio: {{{}}}",
        nats.url,
        peers::stdio_server("everything.mjs"),
        peers::stdio_server("py2.py"),
    ));
    let (_keeper, _worker, proxy) =
        tokio::join!(config.serve(&["keeper"]), config.serve(&["model"]), config.proxy());

    let trigger = json!([{"tool": "trigger-sampling-request", "arguments": {"prompt": QUESTION}}]);
    let ask_twice = json!([{"tool": "ask", "arguments": {"prompt": QUESTION, "times": 2}}]);
    let cases = json!([
        {"url": everything, "calls": []},
        {"url": proxy.url("everything-http"), "calls": trigger},
        {"url": proxy.url("everything-stdio"), "calls": trigger},
        {"url": proxy.url("python-http"), "calls": ask_twice},
        {"url": proxy.url("python-stdio"), "calls": ask_twice},
    ]);
    let results = peers::client("openai_agents.py", cases).await;

    assert!(!has_tool(&results[0], "trigger-sampling-request"), "without Sluice, the tool is hidden");
    for result in &results[1..3] {
        assert!(has_tool(result, "trigger-sampling-request"));
        let (_, answer) = result["calls"][0]["text"].as_str().unwrap().split_once('\n').unwrap();
        let answer: Value = serde_json::from_str(answer).unwrap();
        assert_eq!(answer["model"], "smollm2.gguf");
        assert_is_prose(answer["content"]["text"].as_str().unwrap());
    }
    for result in &results[3..] {
        assert_eq!(result["protocolVersion"], "2026-07-28", "{result}");
        let answers: Vec<_> = result["calls"][0]["text"].as_str().unwrap().lines().collect();
        assert_eq!(answers.len(), 2, "{result}");
        answers.iter().for_each(|answer| assert_is_prose(answer));
    }
    assert_eq!(model.lines_with("stop processing", 6).await.len(), 6, "the model's own count");
    assert_eq!(proxy.metric("sluice_sampling_requests_total", &[r#"outcome="answered""#]).await, 6.0);
    assert!(proxy.metric("sluice_tokens_total", &[r#"model="local""#, r#"type="output""#]).await >= 6.0);
}

#[tokio::test]
async fn the_example_approver_allows_edits_and_denies() {
    let (nats, provider) = tokio::join!(Nats::start(), Provider::answering("Paris"));
    let rest = format!("nats: {{url: '{}'}}\nmodels: {{{}}}", nats.url, provider.model());
    let mut stage = Stage::legacy(HTTP, "sampling: approve, approvers: [house-rules]", &rest).await;
    let _worker = stage.config.serve(&["model"]).await;

    assert_refused(&stage.sampled(prompt(QUESTION)).await, "no_approver");
    assert_eq!(provider.sent().len(), 0);

    let _approver = peers::python_worker("examples/approver.py", &nats.url).await;
    assert_answered(&stage.sampled(prompt(QUESTION)).await, "Paris");
    assert_answered(&stage.sampled(prompt("Write to dana@example.com today")).await, "Paris");
    let denied = stage.sampled(prompt("Tell me the password")).await;
    assert_refused(&denied, "denied");
    assert_has(denied, "`house-rules` denied the prompt (prompts may not mention passwords)");

    let asked: Vec<_> =
        provider.sent().iter().map(|sent| sent.body["messages"][1]["content"].clone()).collect();
    assert_eq!(asked, [QUESTION, "Write to [email] today"]);
    assert_lacks(stage.sluice.process.output(), "passwords");
}

#[tokio::test]
async fn the_example_model_worker_answers() {
    let nats = Nats::start().await;
    let rest = format!("nats: {{url: '{}'}}\nmodels: {{mine: {{provider: external}}}}", nats.url);
    let mut stage = Stage::legacy(HTTP, "sampling: auto, maxTokens: 2", &rest).await;
    let _worker = peers::python_worker("examples/model_worker.py", &nats.url).await;
    let response = stage.sampled(prompt("one two three")).await;
    assert_answered(&response, "ONE TWO");
    assert_eq!(response["result"]["stopReason"], "maxTokens");
}

#[tokio::test]
async fn the_example_workers_stay_correct_when_slow_and_concurrent() {
    let nats = Nats::start().await;
    let rest = format!("nats: {{url: '{}'}}\nmodels: {{mine: {{provider: external}}}}", nats.url);
    let mut stage = Stage::legacy(HTTP, "sampling: auto", &rest).await;
    let worker = peers::python_worker("tests/peers/slow_worker.py", &nats.url).await;

    let kept = stage.send(call("kept")).await;
    (1..=3).for_each(|id| kept.send(sample(id, "slow")));
    worker.lines_with("started", 3).await;
    assert_lacks(worker.output(), "finished");
    let withdrawn = stage.send(call("withdrawn")).await;
    withdrawn.send(sample(4, "never mind"));
    worker.lines_with("started", 4).await;
    withdrawn.send(cancelled(4));

    worker.line_with("cancelled").await;
    for _ in 1..=3 {
        assert_answered(&stage.server.receive().await.json, "SLOW");
    }
    assert_eq!(worker.output().matches("started").count(), 4, "no job was offered twice");
}

#[tokio::test]
async fn a_real_server_that_dies_mid_call_gives_the_agent_an_error() {
    let (mut provider, (mut server, url)) =
        tokio::join!(Provider::manual(), peers::http_server("everything.mjs"));
    let config = Config::new(&format!(
        "servers: {{docs: {{url: '{url}', sampling: auto}}}}\nmodels: {{{}}}",
        provider.model()
    ));
    let proxy = config.proxy().await;
    let calls = json!([{"tool": "trigger-sampling-request", "arguments": {"prompt": QUESTION}}]);
    let crash = async {
        let model_call = provider.next().await;
        server.kill().await;
        model_call.aborted().await;
    };
    let (results, ()) =
        tokio::join!(peers::client("ts1.mjs", json!([{"url": proxy.url("docs"), "calls": calls}])), crash);
    assert_has(&results[0]["calls"][0]["text"], "the MCP server `docs` broke off before it answered");
}
