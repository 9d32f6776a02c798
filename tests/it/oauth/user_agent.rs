//! Some firewalls refuse a request that has no `User-Agent`.

use serde_json::json;
use sluice::config::Template;
use sluice::net::webhook::Webhook;

use super::mock::Mock;
use super::user::{log_in, work};
use crate::harness::messages::{call, modern, prompt};
use crate::harness::provider::Provider;
use crate::harness::stage::{FROM_STDIO, HTTP, Stage};

const SLUICE: &str = concat!("sluice/", env!("CARGO_PKG_VERSION"));

#[tokio::test]
async fn a_server_gets_sluices_unless_the_agent_or_the_settings_have_one() {
    let mut stage = Stage::start(FROM_STDIO, "", "").await;
    assert_eq!(stage.send(modern(call(1))).await.header("user-agent"), Some(SLUICE));
    for (keys, expected) in [("", "agent/1"), ("headers: {User-Agent: set/2}", "set/2")] {
        let mut stage = Stage::start(HTTP, keys, "").await;
        tokio::spawn(stage.agent.post(modern(call(1))).header("user-agent", "agent/1").send());
        assert_eq!(stage.server.receive().await.header("user-agent"), Some(expected));
    }
}

#[tokio::test]
async fn a_hook_a_provider_and_a_webhook_get_it() {
    let mut peer = Provider::manual().await;
    let url = peer.url.clone();
    let rest = format!(
        "hooks: {{guard: {{url: '{url}'}}}}\nmodels: {{m: {{provider: openai, model: m, baseUrl: '{url}'}}}}"
    );
    let mut stage = Stage::legacy(HTTP, "sampling: approve, approvers: [guard]", &rest).await;
    let _call = stage.sample(prompt("hi")).await;
    let hook = peer.next().await;
    assert_eq!(hook.sent.headers["user-agent"], SLUICE);
    hook.respond(200, json!({"decision": "allow"}));
    assert_eq!(peer.next().await.sent.headers["user-agent"], SLUICE);

    let (mock, text) = (Mock::start().await, "hi".to_owned());
    Webhook::new(&Template::literal(format!("{}/revoke", mock.issuer))).unwrap().post(text).await.unwrap();
    assert_eq!(mock.seen("/revoke")[0].headers["user-agent"], SLUICE);
}

#[tokio::test]
async fn an_authorization_server_gets_it() {
    let mock = Mock::start().await;
    let config = mock.config("");
    log_in(&config, "docs").await.unwrap();
    work(&config.proxy().await).await.unwrap();
    assert!(config.run(&["logout", "docs"]).await.succeeded);
    for seen in mock.state().seen.iter().filter(|seen| seen.path != "/authorize") {
        assert_eq!(seen.headers["user-agent"], SLUICE, "{}", seen.path);
    }
}
