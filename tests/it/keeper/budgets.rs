use serde_json::json;

use super::{STORES, Site, Store};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::{assert_has, eventually};

fn priced(provider: &Provider) -> String {
    provider.model().replace('}', ", price: {input: 1, output: 10}}")
}

#[tokio::test]
async fn a_rate_limit_says_which_budget_and_when_it_resets_and_a_restart_forgets_nothing() {
    for store in STORES {
        let rest = "models: {echo: {provider: echo}}
budgets:
  - {name: elsewhere, match: {namespace: research}, window: month, requests: 0}
  - {name: burst, match: {namespace: support}, per: server, window: month, requests: 2}";
        let mut site = Site::start(store, "sampling: auto", rest).await;
        assert_answered(&site.stage.sampled(prompt("hi")).await, &echoed("hi"));
        site.restart().await;
        site.stage.handshake(json!({})).await;
        assert_answered(&site.stage.sampled(prompt("hi")).await, &echoed("hi"));
        let response = site.stage.sampled(prompt("hi")).await;
        assert_refused(&response, "budget");
        assert_has(&response, "budget `burst` has too few requests left; it resets at 20");
        assert_has(&response, "-01T00:00:00Z");

        let status = site.stage.config.succeed(&["status"]).await;
        let line = status.lines().find(|line| line.starts_with("burst")).unwrap();
        assert_has(line, "namespace support, agent triage, server docs  requests");
        assert!(line.split_whitespace().rev().take(3).eq(["100%", "2", "2"]), "{line}");
        let keeper = site.keeper();
        eventually("the gauge", async || {
            keeper.metric("sluice_budget_used_ratio", &[r#"budget="burst""#]).await == 1.0
        })
        .await;
    }
}

#[tokio::test]
async fn the_worst_case_is_reserved_and_the_real_use_is_charged() {
    let mut provider = Provider::manual().await;
    let rest =
        format!("models: {{{}}}\nbudgets: [{{name: money, window: month, usd: 0.002}}]", priced(&provider));
    let mut stage = Site::start(Store::Sqlite, "sampling: auto", &rest).await.stage;
    let call = stage.sample(prompt("first")).await;
    let first = provider.next().await;
    let reserved = stage.config.used("money").await;
    assert!((0.0012..0.0013).contains(&reserved), "100 tokens out, and a token in for each byte: {reserved}");

    call.send(sample("second", "second"));
    eventually("the second to wait", async || {
        stage.sluice.metric("sluice_sampling_waiting", &[r#"stage="admit""#]).await == 1.0
    })
    .await;
    assert_eq!(provider.sent().len(), 1);
    first.answer("one");
    assert_answered(&stage.server.receive().await.json, "one");
    provider.next().await.answer("two");
    assert_answered(&stage.server.receive().await.json, "two");
    assert_eq!(stage.config.used("money").await, 0.000162);
    assert!((stage.sluice.metric("sluice_cost_usd_total", &[]).await - 0.000162).abs() < 1e-12);
}

#[tokio::test]
async fn what_may_have_been_billed_stays_charged_and_what_was_not_is_refunded() {
    let mut provider = Provider::manual().await;
    let rest =
        format!("models: {{{}}}\nbudgets: [{{name: all, window: month, tokens: 100000}}]", provider.model());
    let mut stage = Site::start(Store::Sqlite, "sampling: auto", &rest).await.stage;
    let call = stage.sample(prompt("rejected")).await;
    provider.next().await.respond(401, json!({}));
    assert_refused(&stage.server.receive().await.json, "model_error");
    assert_eq!(stage.config.used("all").await, 0.0);

    call.send(sample("cancelled", "cancelled"));
    let _under_way = provider.next().await;
    let worst_case = stage.config.used("all").await;
    call.send(cancelled("cancelled"));
    let row = stage.config.records(2).await.remove(1);
    assert_eq!(
        (&row["reason"], &row["estimated"], &row["outputTokens"]),
        (&json!("cancelled"), &json!(true), &json!(100))
    );
    assert_eq!(
        (stage.config.used("all").await, row["inputTokens"].as_f64().unwrap() + 100.0),
        (worst_case, worst_case)
    );
}

#[tokio::test]
async fn a_full_usd_budget_falls_back_but_only_within_the_servers_list() {
    let provider = Provider::answering("paid").await;
    let models = format!(
        "models: {{{}, free: {{provider: echo, price: {{input: 0, output: 0}}}}, unpriced: {{provider: echo}}}}",
        priced(&provider)
    );
    let rest = format!("{models}\nbudgets: [{{name: money, window: day, usd: 0.0013, fallback: free}}]");
    let mut stage = Site::start(Store::Sqlite, "sampling: auto, models: [small, free]", &rest).await.stage;
    assert_answered(&stage.sampled(prompt("hi")).await, "paid");
    assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));

    let mut stage = Site::start(Store::Sqlite, "sampling: auto, models: [small]", &rest).await.stage;
    assert_has(
        stage.sampled(with(prompt("hi"), json!({"maxTokens": 1000}))).await,
        "may use more USD than budget `money` has for a whole day",
    );
    let mut stage = Site::start(Store::Sqlite, "sampling: auto, models: [unpriced]", &rest).await.stage;
    assert_has(stage.sampled(prompt("hi")).await, "budget `money` counts USD, and the model has no price");
}

#[tokio::test]
async fn nobody_is_asked_to_approve_what_no_budget_would_admit() {
    let rest = "models: {echo: {provider: echo}}\nbudgets: [{name: none, window: day, requests: 0}]";
    let mut stage = Site::start(Store::Sqlite, "sampling: approve", rest).await.stage;
    assert_refused(&stage.sampled(prompt("hi")).await, "budget");
}

#[tokio::test]
async fn a_model_is_chosen_by_hints_then_priorities_then_order_and_never_off_the_list() {
    let rest = "models:
  middle: {provider: echo, model: acme-sonnet-4, price: {input: 3, output: 15}}
  cheap: {provider: echo, price: {input: 0.1, output: 0.4}, scores: {speed: 0.9, intelligence: 0.2}}
  clever: {provider: echo, model: acme-opus-4, price: {input: 15, output: 75}, scores: {speed: 0.1, intelligence: 1}}
  unlisted: {provider: echo, price: {input: 0, output: 0}, scores: {speed: 1, intelligence: 1}}";
    let mut stage =
        Site::start(Store::Sqlite, "sampling: auto, models: [middle, cheap, clever]", rest).await.stage;
    let hints = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>();
    let cases = [
        (json!({}), "middle"),
        (json!({"hints": hints(&["unlisted", ""])}), "middle"),
        (json!({"hints": hints(&["gpt", "Opus", "cheap"]), "costPriority": 1}), "clever"),
        (json!({"hints": hints(&["acme"]), "intelligencePriority": 0.5}), "clever"),
        (json!({"costPriority": 0.9, "intelligencePriority": 0.2}), "cheap"),
        (json!({"speedPriority": 0.8}), "cheap"),
        (json!({"costPriority": 0.1, "intelligencePriority": 1e300}), "clever"),
    ];
    for (preferences, _) in &cases {
        stage.sampled(with(prompt("hi"), json!({"modelPreferences": preferences}))).await;
    }
    let chosen: Vec<_> =
        stage.config.records(cases.len()).await.iter().map(|row| row["model"].clone()).collect();
    assert_eq!(chosen, cases.map(|(_, model)| model));
}
