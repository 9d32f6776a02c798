//! Each refusal's row says what refused it, and `sluice audit --id` what would change that.

use clap::ValueEnum;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use sluice::domain::Reason;

use super::{STORES, Site, Store};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::server::Server;
use crate::harness::sluice::Config;
use crate::harness::stage::{ECHO, Stage, Transport};
use crate::harness::{assert_has, assert_lacks};

/// Stands wherever a server or a provider can write.
const PEERS_WORD: &str = "osprey";

/// The server's rules, the rest of the file, the cause, and part of the remedy.
fn scene(reason: Reason) -> Option<[&'static str; 4]> {
    const BANNED: &str = "screen: {rules: {birds: {pattern: 'ospre[y]', action: deny}}}";
    Some(match reason {
        Reason::Off => ["sampling: off", "", "sampling is off for this server", "`servers.docs.sampling`"],
        Reason::NoCall => ["", "", "no call to this server is open", "only while a call is open"],
        Reason::Quota => [
            "maxPerCall: 0",
            "",
            "the call has used its quota of 0 requests (maxPerCall)",
            "`servers.docs.maxPerCall` to 1 or more",
        ],
        Reason::Invalid => ["", "", "it has no `maxTokens`", "the server must send something else"],
        Reason::Content => [
            "",
            "",
            "this server may not use images, which its `allow` lacks",
            "add images to `servers.docs.allow`",
        ],
        Reason::Tools => [
            "",
            "",
            "this server may not use tools, which its `allow` lacks",
            "add tools to `servers.docs.allow`",
        ],
        Reason::TooLarge => ["", "", "and the limit is 4 MiB", "the server must send something else"],
        Reason::Denied => [
            "sampling: approve, approvers: [screen]",
            BANNED,
            "`screen` denied the prompt (rule `birds`)",
            "`screen.rules.birds`",
        ],
        Reason::NoApprover => [
            "sampling: approve",
            "",
            "it needs the user's approval, and the agent cannot show a form",
            "`servers.docs.approvers`",
        ],
        Reason::Stopped => {
            ["", "", "an operator has stopped sampling for server docs (stop ", "`sluice resume`"]
        }
        Reason::Policy => [
            "",
            "policyFile: policy.cedar",
            "policy `not-echo` forbids model `echo`",
            "edit policy `not-echo`",
        ],
        Reason::Budget => [
            "",
            "budgets: [{name: tiny, window: day, tokens: 50}]",
            "(0 of 50 tokens used, and it had to reserve ",
            "raise budget `tiny`",
        ],
        Reason::NoWorker => [
            "models: [agent]",
            "",
            "neither this agent nor this kind of call can serve model `agent`",
            "`servers.docs.models`",
        ],
        Reason::ModelError => [
            "models: [small]",
            "",
            "model `small` failed: it is not set up correctly, as Sluice's log explains (credentials)",
            "check --connect",
        ],
        Reason::AnswerDenied => [
            "reviewers: [screen]",
            BANNED,
            "`screen` denied the answer (rule `birds`)",
            "`screen.rules.birds`",
        ],
        Reason::Timeout => [
            "models: [small], timeout: 2s",
            "",
            "its 2s ran out while it waited for ",
            "`servers.docs.timeout`",
        ],
        Reason::Cancelled => ["models: [small]", "", "its call ended or was cancelled", "gave up on it"],
        Reason::Overloaded => [
            "models: [small]",
            "limits: {waiting: 1}",
            "1 requests of this server are waiting already (limits.waiting)",
            "`limits.waiting`",
        ],
        // The first needs a broker, and is below. The second takes 20 s, and is in `doubles`.
        Reason::Unavailable | Reason::Lost => return None,
    })
}

fn params(reason: Reason) -> Value {
    let image = json!({"type": "image", "data": PEERS_WORD, "mimeType": PEERS_WORD});
    let more = match reason {
        Reason::Invalid => json!({"maxTokens": null}),
        Reason::Content => json!({"messages": [{"role": "user", "content": image}]}),
        Reason::Tools => json!({"tools": [{"name": PEERS_WORD, "inputSchema": {"type": "object"}}]}),
        Reason::TooLarge => json!({"systemPrompt": "x".repeat(4 << 20)}),
        _ => json!({}),
    };
    with(prompt(PEERS_WORD), more)
}

async fn check(reason: Reason, [rules, rest, cause, remedy]: [&str; 4]) {
    let (mut provider, server) = (Provider::manual().await, Server::start(Transport::Stdio).await);
    let rest = format!(
        "defaults: {{sampling: auto}}\nmodels: {{echo: {{provider: echo}}, {}}}\n{rest}",
        provider.model()
    );
    let config = Config::new(&Stage::file(&server, rules, &rest));
    config.write("policy.cedar", r#"@id("not-echo") forbid (principal, action, resource == Model::"echo");"#);
    if reason == Reason::Stopped {
        config.run(&["stop", "--server", "docs"]).await;
    }
    let mut stage = Stage::with(Transport::Http, server, config).await;
    stage.handshake(json!({})).await;
    let response = match reason {
        Reason::NoCall => stage.server.ask(sample(1, PEERS_WORD)).await,
        Reason::ModelError => {
            let _call = stage.sample(params(reason)).await;
            provider.next().await.respond(401, json!({"error": {"message": PEERS_WORD}}));
            stage.server.receive().await.json
        }
        Reason::Overloaded => {
            let _waiting = (stage.sample(params(reason)).await, provider.next().await);
            stage.server.ask(sample(2, PEERS_WORD)).await
        }
        Reason::Cancelled => {
            let (call, _model_call) = (stage.sample(params(reason)).await, provider.next().await);
            stage.finish(call).await;
            stage.server.receive().await.json
        }
        _ => stage.sampled(params(reason)).await,
    };
    assert_refused(&response, reason.into());
    let id = response["error"]["data"]["id"].as_str().unwrap();
    let row = stage.config.json(&["audit", "--id", id]).await.remove(0);
    assert_eq!(row["reason"], reason.to_string());
    assert_has(row["cause"].as_str().unwrap(), cause);
    assert_lacks(&row, PEERS_WORD);
    let story = stage.config.succeed(&["audit", "--id", &id[..8]]).await;
    assert_has(&story, cause);
    assert_has(story.split_once("To change").unwrap().1, remedy);
}

#[tokio::test]
async fn every_code_has_a_cause_and_a_remedy_and_the_server_is_told_its_row() {
    let scenes = Reason::value_variants().iter().filter_map(|reason| Some(check(*reason, scene(*reason)?)));
    assert_eq!(stream::iter(scenes).buffer_unordered(3).count().await, Reason::value_variants().len() - 2);
}

#[tokio::test]
async fn the_cause_of_unavailable_is_stored_once_a_keeper_is_back() {
    let mut site = Site::start(Store::JetStream, "sampling: auto", ECHO).await;
    let keeper = site.stage.keeper.as_mut().unwrap();
    keeper.process.kill().await;
    let response = site.stage.sampled(prompt("hi")).await;
    assert_refused(&response, "unavailable");
    let _keeper = site.stage.config.serve(&["keeper"]).await;
    let row = site.stage.config.rows(1).await.remove(0);
    assert_eq!(
        (&row["id"], &row["cause"]),
        (&response["error"]["data"]["id"], &json!("no keeper is running"))
    );
}

#[tokio::test]
async fn only_the_row_has_the_amounts_by_which_a_half_full_budget_refuses() {
    for store in STORES {
        let provider = Provider::answering("hi").await;
        let rest = format!(
            "models: {{{}}}\nbudgets: [{{name: cap, per: agent, window: month, tokens: 330}}]",
            provider.model()
        );
        let mut site = Site::start(store, "sampling: auto", &rest).await;
        assert_answered(&site.stage.sampled(prompt("hi")).await, "hi");
        let response = site.stage.sampled(prompt("hi")).await;
        assert_refused(&response, "budget");
        assert_lacks(&response, "18 of");
        let rows = site.stage.config.rows(2).await;
        let reserved = rows[1]["shape"]["worstTokens"].as_u64().unwrap() + 100;
        let amounts = format!(
            "(18 of 330 tokens used by namespace support, agent triage, and it had to reserve {reserved} for"
        );
        assert_has(&rows[1]["cause"], &amounts);
        assert_eq!(rows[1]["setting"], "budgets.cap");
        assert!(rows[0]["call"].is_string() && rows[0]["call"] != rows[1]["call"]);
    }
}
