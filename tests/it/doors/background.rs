//! Requests with no call open: beside a proxy, and at `sluice serve direct`.

use serde_json::{Value, json};

use super::{TOKEN, chat};
use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::provider::Provider;
use crate::harness::sluice::Config;
use crate::harness::stage::*;
use crate::harness::{assert_has, eventually, https_trusting};

fn background() -> String {
    format!("sampling: auto, maxPerCall: 1, direct: {{token: {TOKEN}, background: true}}")
}

#[test]
fn background_needs_a_budget_that_matches_the_server() {
    let parse = |budgets| {
        crate::config::parse(&format!(
            "{ECHO}\nservers: {{docs: {{command: a, {}}}}}\nbudgets: [{budgets}]",
            background()
        ))
    };
    for budgets in ["", "{name: a, window: day, requests: 1, match: {server: other}}"] {
        assert_has(
            parse(budgets).unwrap_err(),
            "servers.docs.direct.background: needs a budget that matches",
        );
    }
    assert!(parse("{name: a, window: day, requests: 1, match: {server: docs}}").is_ok());
}

#[test]
fn a_certificate_needs_the_port_that_serves_it() {
    let fault = crate::config::parse("directTls: {certFile: a, keyFile: b}").unwrap_err();
    assert_has(fault, "directTls: needs `directListen`");
}

#[tokio::test]
async fn a_background_request_has_no_tool_outlives_a_call_and_is_held_to_the_budget() {
    let mut provider = Provider::manual().await;
    let rest =
        format!("models: {{{}}}\nbudgets: [{{name: cap, window: month, requests: 2}}]", provider.model());
    let mut stage = Stage::legacy(HTTP, &background(), &rest).await;
    let first = stage.complete(chat("hi"));
    provider.next().await.answer("Paris");
    assert_eq!(first.await.unwrap().0, 200);

    let open = stage.send(call(1)).await;
    let second = stage.complete(chat("hi"));
    let model_call = provider.next().await;
    assert_eq!(stage.complete(chat("hi")).await.unwrap().1["error"]["code"], "quota");
    stage.finish(open).await;
    model_call.answer("Paris");
    assert_eq!(second.await.unwrap().0, 200);
    assert_eq!(stage.complete(chat("hi")).await.unwrap().1["error"]["code"], "budget");
    let mut answered = stage.config.rows(4).await;
    answered.retain(|row| row["outcome"] == "answered");
    assert_eq!([&answered[0]["tool"], &answered[1]["tool"]], [&Value::Null, &json!("work")]);
}

#[tokio::test]
async fn the_keeper_refuses_a_background_request_that_no_budget_counts() {
    let rest =
        format!("{ECHO}\nbudgets: [{{name: cap, window: day, requests: 9, match: {{agent: another}}}}]");
    let stage = Stage::start(HTTP, &background(), &rest).await;
    assert_has(stage.complete(chat("hi")).await.unwrap().1, "no budget counts it");
}

#[tokio::test]
async fn the_door_alone_serves_tls_knows_servers_by_token_and_records_their_traces() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let nats = Nats::start().await;
    for broker in [String::new(), format!("nats: {{url: '{}'}}", nats.url)] {
        let config = Config::new(&format!(
            "{ECHO}\n{broker}
directListen: 127.0.0.1:0
directTls: {{certFile: tls.crt, keyFile: tls.key}}
budgets: [{{name: cap, window: day, requests: 99}}]
servers:
  shared: {{{}}}
  own: {{url: 'http://own.invalid/mcp', sampling: auto, direct: {{token: the-token-of-another-server}}}}",
            background()
        ));
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        config.write("tls.crt", &issued.cert.pem());
        config.write("tls.key", &issued.signing_key.serialize_pem());
        let _workers = if broker.is_empty() { None } else { Some(config.serve(&[]).await) };
        let door = config.serve(&["direct"]).await;
        let client = https_trusting([reqwest::Certificate::from_der(issued.cert.der()).unwrap()]);
        let status = async |token| {
            let request = client.post(format!("{}/messages", door.direct_url())).header("x-api-key", token);
            request
                .header("traceparent", format!("00-{TRACE}-00f067aa0ba902b7-01"))
                .json(&chat("hi"))
                .send()
                .await
                .unwrap()
                .status()
        };
        // More than a call's quota. The other server would escape its own here.
        assert_eq!(
            [status(TOKEN).await, status(TOKEN).await, status("the-token-of-another-server").await],
            [200, 200, 401]
        );
        let row = config.rows(2).await.remove(0);
        assert_eq!(
            [&row["server"], &row["tool"], &row["traceId"], &row["api"]],
            [&json!("shared"), &Value::Null, &json!(TRACE), &json!("messages")]
        );

        config.edit(TOKEN, "a-token-that-is-newer");
        eventually("the new token", async || status("a-token-that-is-newer").await == 200).await;
        assert_eq!(status(TOKEN).await, 401);
    }
    let without = Config::new(&format!("{ECHO}\nservers: {{docs: {{command: a, direct: true}}}}"));
    assert_has(without.run(&["serve", "direct"]).await.stderr, "background: true");
}
