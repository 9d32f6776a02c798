//! An HTTP endpoint as an approver and a reviewer.

use http::StatusCode;
use serde_json::json;

use super::{STORES, Site, Store};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::stage::ECHO;
use crate::harness::{assert_has, assert_lacks, closed_port};

async fn start(store: Store, url: &str, rules: &str) -> Site {
    let hook =
        format!("hooks: {{dlp: {{url: '{url}/review?key=k', headers: {{Authorization: Bearer s3cret}}}}}}");
    Site::start(store, &format!("sampling: approve, approvers: [dlp], {rules}"), &format!("{ECHO}\n{hook}"))
        .await
}

#[tokio::test]
async fn a_hook_gets_the_job_and_may_edit_deny_or_escalate() {
    for store in STORES {
        let mut hook = Provider::manual().await;
        let mut site = start(store, &hook.url, "reviewers: [dlp]").await;
        let (stage, mut calls) = (&mut site.stage, Vec::new());
        calls.push(stage.sample(prompt("hi")).await);
        let asked = hook.next().await;
        assert_eq!(
            (&*asked.sent.path, asked.sent.header("authorization")),
            ("/v1/review?key=k", "Bearer s3cret")
        );
        let job = &asked.sent.body;
        assert_eq!(json!([job["stage"], job["agent"], job["tool"]]), json!(["prompt", "triage", "work"]));
        assert!(job["timeoutMs"].as_u64().unwrap() > 200_000 && job["request"] == prompt("hi"));
        asked.respond(200, json!({"decision": "allow", "request": prompt("edited"), "by": "rule 7"}));
        let asked = hook.next().await;
        assert_eq!(asked.sent.body["answer"]["content"]["text"], echoed("edited"));
        asked.respond(200, json!({"decision": "allow"}));
        assert_answered(&stage.server.receive().await.json, &echoed("edited"));

        calls.push(stage.sample(prompt("hi")).await);
        hook.next().await.respond(200, json!({"decision": "escalate", "to": "user", "reason": "a salary"}));
        let form = stage.agent.receive().await;
        assert_has(&form["params"]["message"], "An approver found it suspicious: a salary.");
        stage.agent.send(result(form["id"].clone(), accepted(false))).await;
        assert_refused(&stage.server.receive().await.json, "denied");
        assert_eq!(stage.config.rows(2).await[0]["decisions"][0]["by"], "rule 7");
    }
}

#[tokio::test]
async fn anything_but_a_decision_denies() {
    const ALLOW: &str = r#"{"decision":"allow"}"#;
    let mut hook = Provider::manual().await;
    let mut site = start(Store::Sqlite, &hook.url, "").await;
    let replies = [
        (500, ALLOW.to_owned(), "it replied with HTTP status 500"),
        (307, ALLOW.into(), "it replied with HTTP status 307"),
        (204, String::new(), "it replied with HTTP status 204"),
        (200, "<html>osprey".into(), "its reply is not a decision"),
        (200, r#"{"status":"working"}"#.into(), "its reply is not a decision"),
        (200, r#"["allow",null,null,null,null,null,null]"#.into(), "its reply is not a decision"),
        (200, r#"{"decision":"deny","decision":"allow"}"#.into(), "its reply is not a decision"),
        (200, " ".repeat(8 << 20) + ALLOW, "its reply is over 8 MiB"),
    ];
    for (status, body, _) in replies.clone() {
        let call = site.stage.sample(prompt("hi")).await;
        hook.next().await.respond_with((StatusCode::from_u16(status).unwrap(), [("location", "/v1")], body));
        assert_refused(&site.stage.server.receive().await.json, "denied");
        site.stage.finish(call).await;
    }
    for (row, (.., cause)) in site.stage.config.rows(replies.len()).await.iter().zip(&replies) {
        assert_eq!(row["cause"], format!("`dlp` gave no decision ({cause})"));
    }
    assert_eq!(hook.sent().len(), replies.len());
    let call = site.stage.sample(prompt("hi")).await;
    hook.next().await.respond(200, json!({"decision": "escalate", "to": "osprey"}));
    assert_refused(&site.stage.server.receive().await.json, "no_approver");
    assert_lacks(site.stage.finish(call).await.unwrap(), "osprey");

    let (_socket, port) = closed_port();
    site.stage.config.edit(&hook.url, &format!("http://127.0.0.1:{port}"));
    site.stage.sluice.process.line_with("reloaded the settings").await;
    assert_refused(&site.stage.sampled(prompt("hi")).await, "denied");
    let log = site.stage.sluice.process.line_with("it cannot be reached").await
        + &site.stage.sluice.process.output();
    ["s3cret", "key=k", "osprey"].into_iter().for_each(|secret| assert_lacks(&log, secret));
}
