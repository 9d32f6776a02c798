//! Trying out a rule of the screen, and what no override takes away.

use serde_json::json;

use crate::harness::messages::*;
use crate::harness::sluice::Config;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};
use crate::keeper::{STORES, Site};

#[tokio::test]
async fn a_row_names_the_rules_that_matched_and_log_changes_nothing() {
    let rules = "screen: {rules: {emailAddresses: {action: log}, cardNumbers: {action: redact}, ibans: {pattern: osprey, action: log}}}";
    let mut stage =
        Stage::legacy(HTTP, "sampling: approve, approvers: [screen]", &format!("{ECHO}\n{rules}")).await;
    let text = |card| format!("osprey dana@example.com +44 20 7946 0958 {card}");
    assert_answered(
        &stage.sampled(prompt(&text("4111 1111 1111 1111"))).await,
        &echoed(&text("[redacted: cardNumbers]")),
    );
    let row = stage.config.rows(1).await.remove(0);
    assert_eq!(row["decisions"][0]["rules"], json!(["cardNumbers", "emailAddresses", "ibans"]));
}

#[tokio::test]
async fn an_override_to_auto_spares_the_person_and_keeps_the_screen() {
    for store in STORES {
        let mut site = Site::start(store, "sampling: approve, approvers: [screen, user]", ECHO).await;
        let config = &site.stage.config;
        let _screen = if site.worker.is_some() { Some(config.serve(&["screen"]).await) } else { None };
        config.succeed(&["mode", "auto", "--server", "docs"]).await;
        site.stage.sluice.process.kill().await;
        site.stage.sluice = site.stage.config.proxy().await;
        site.stage.agent = crate::harness::agent::Agent::http(site.stage.sluice.url("docs"));
        site.stage.handshake(json!({})).await;
        site.until_answered().await;
        let key = format!("sk-proj-{}", "a1B2".repeat(12));
        assert_answered(&site.stage.sampled(prompt(&key)).await, &echoed("[redacted: credentials]"));
    }
}

#[tokio::test]
async fn rules_that_no_server_uses_are_reported() {
    let config = Config::new(&format!(
        "{ECHO}
servers: {{docs: {{command: docs, sampling: auto}}}}
screen: {{rules: {{ibans: {{action: deny}}, late: {{pattern: x, action: deny, only: answers}}}}}}"
    ));
    assert_has(config.succeed(&["check"]).await, "WARN  screen.rules.ibans: no server uses it");
    config.edit("sampling: auto", "sampling: approve, approvers: [screen]");
    let said = config.succeed(&["check"]).await;
    assert_lacks(&said, "screen.rules.ibans");
    assert_has(&said, "WARN  screen.rules.late: no server uses it; give one `reviewers: [screen]`");
}
