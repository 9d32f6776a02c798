//! Real SDKs, frameworks and published servers behind the direct door, with nothing set but `--direct`.

mod published;
mod sdks;

use serde_json::{Value, json};

use crate::doors::embeddings::embed;
use crate::harness::agent::Agent;
use crate::harness::internet::no_internet;
use crate::harness::messages::*;
use crate::harness::peers;
use crate::harness::provider::{Call, Provider};
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::initialize;
use crate::providers::script::{FORMATS, Format};

/// One model of each format, named for it, and one for embeddings.
fn models(provider: &Provider) -> String {
    let of_formats = FORMATS.map(|format| format.model(&format.to_string(), provider, "")).join(", ");
    let vectors = format!(
        "{{provider: openai, kind: embedding, model: text-embedding-3-small, baseUrl: '{}'}}",
        provider.url
    );
    format!("models: {{{of_formats}, vectors: {vectors}}}")
}

/// A model that calls a tool if it is offered one, and says JSON if it is given a schema.
fn play_along(call: Call) {
    let (format, sent) = (Format::of(&call.sent), &call.sent);
    let reply = match () {
        () if sent.path.ends_with("/embeddings") => return embed(call, 2),
        () if sent.has("sunny in Paris") && sent.has("sunny in Oslo") => format.says("Sunny"),
        () if sent.body["tools"].is_array() => format.calls("weather"),
        () if sent.has(r#""city":{"#) => format.says(r#"{"city":"Paris"}"#),
        () => format.says("Paris"),
    };
    call.respond(200, reply);
}

/// Calls tools of the one server of a proxy, in one session, and returns their texts.
pub(super) async fn call_tools(proxy: &Sluice, server: &str, calls: &[(&str, Value)]) -> Vec<String> {
    let mut agent = Agent::http(proxy.url(server));
    let mut exchange = async |request: Value| {
        agent.send(&request).await;
        loop {
            let message = if request["id"].is_null() { return Value::Null } else { agent.receive().await };
            if message["id"] == request["id"] && message["method"].is_null() {
                return message;
            }
        }
    };
    assert!(exchange(initialize(json!({}))).await["result"].is_object(), "{}", proxy.process.output());
    exchange(notification("notifications/initialized", json!({}))).await;
    let mut texts = Vec::new();
    for (id, (name, arguments)) in (1..).zip(calls) {
        let response =
            exchange(request(id, "tools/call", json!({"name": name, "arguments": arguments}))).await;
        assert!(response["result"].is_object() && response["result"]["isError"] != true, "{response}");
        let blocks = response["result"]["content"].as_array().unwrap().iter();
        texts.push(blocks.map(|block| block["text"].as_str().unwrap()).collect::<Vec<_>>().join("\n"));
    }
    texts
}

/// Runs a script of `tests/peers` inside a tool call, and returns what it printed and the rows that it left.
async fn run_inside_a_call(script: &str) -> (Value, Vec<Value>) {
    let provider = Provider::with(play_along).await;
    let names = FORMATS.map(|format| format.to_string()).join(", ");
    let config = Config::new(&format!(
        "{}
defaults: {{sampling: approve, approvers: [screen], allow: [tools], maxPerCall: 99, models: [{names}, vectors]}}
screen: {{rules: {{banned: {{pattern: osprey, action: deny}}}}}}",
        models(&provider)
    ));
    let server = peers::command("direct/runner.mjs");
    let proxy =
        Sluice::start(config.command(&["proxy", "--direct", "--"]).args(server).envs(no_internet())).await;
    let printed =
        call_tools(&proxy, "default", &[("run", json!({"command": peers::command(script)}))]).await.remove(0);
    let mut rows = config.json(&["audit", "-n", "999"]).await;
    rows.retain(|record| record["door"] == "direct");
    assert!(rows.iter().all(|row| row["tool"] == "run"));
    let (printed, notice) = printed.split_once("\nNote from Sluice").unwrap_or((&printed, ""));
    assert_eq!(notice.is_empty(), rows.iter().all(|row| row["outcome"] == "answered"), "{notice}");
    (printed.parse().unwrap(), rows)
}
