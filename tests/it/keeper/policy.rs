use serde_json::json;

use crate::harness::messages::*;
use crate::harness::server::Server;
use crate::harness::sluice::Config;
use crate::harness::stage::{Stage, Transport};
use crate::harness::{assert_has, in_repo};

const MODELS: &str = "policyFile: policy.cedar
models: {large: {provider: echo}, small: {provider: echo}, unused: {provider: openai, model: x}}";

async fn stage(policy: &str, rules: &str, rest: &str) -> Stage {
    let server = Server::start(Transport::Stdio).await;
    let config =
        Config::new(&Stage::file(&server, &format!("sampling: auto, {rules}"), &format!("{MODELS}\n{rest}")));
    config.write("policy.cedar", policy);
    let mut stage = Stage::with(Transport::Http, server, config).await;
    stage.handshake(json!({})).await;
    stage
}

fn example(name: &str) -> String {
    std::fs::read_to_string(in_repo("examples/policies").join(name)).unwrap()
}

#[tokio::test]
async fn an_agent_gets_the_best_model_that_policy_permits_it() {
    let agents = |gold: &str| {
        format!(
            "agents: {{default/default: {{servers: [docs]}}, research/a: {{servers: []}}, '{gold}/*': {{servers: [], labels: {{tier: gold}}}}}}"
        )
    };
    for (gold, model) in [("sales", "small"), ("default", "large")] {
        let mut stage = stage(&example("teams.cedar"), "models: [large, small]", &agents(gold)).await;
        stage.sampled(prompt("hi")).await;
        assert_eq!(stage.config.records(1).await[0]["model"], model);
    }
    let response =
        stage(&example("teams.cedar"), "models: [large]", &agents("sales")).await.sampled(prompt("hi")).await;
    assert_refused(&response, "policy");
    assert_has(response, "no policy permits model `large`");
}

#[tokio::test]
async fn the_deciding_policy_is_named_and_a_pooled_request_must_pass_for_every_open_call() {
    let mut stage =
        stage(&format!("\u{feff}{}", example("guardrails.cedar").replace('\n', "\r\n")), "", "").await;
    assert_has(
        stage.sampled(prompt(&"x".repeat(20_001))).await,
        "policy `long-prompts-need-approval` forbids model `large`",
    );
    let _harmless = stage.send(call(1)).await;
    let admin = stage.send(request(2, "tools/call", json!({"name": "admin_reset"}))).await;
    assert_has(stage.server.ask(sample(1, "hi")).await, "policy `no-sampling-from-admin-tools` forbids");
    stage.finish(admin).await;
    assert_answered(&stage.server.ask(sample(2, "hi")).await, &echoed("hi"));
}

#[tokio::test]
async fn a_policy_sees_the_agents_namespace_and_the_models_provider() {
    let policy = r#"permit (principal in Namespace::"support", action, resource in Provider::"echo")
        when { principal == Agent::"support/triage" && principal.name == "triage" && context.server == "docs" && context.messages == 1 && context.maxTokens == 7 };"#;
    assert_answered(
        &stage(policy, "maxTokens: 7", "namespace: support\nagent: triage").await.sampled(prompt("hi")).await,
        &echoed("hi"),
    );
    assert_refused(
        &stage(policy, "maxTokens: 7", "namespace: sales\nagent: triage").await.sampled(prompt("hi")).await,
        "policy",
    );
}

#[tokio::test]
async fn a_policy_that_cannot_be_evaluated_refuses() {
    let policy = r#"permit (principal, action, resource);
        @id("overflows") forbid (principal, action, resource) when { context.maxTokens * 9223372036854775807 < 0 };"#;
    let response = stage(policy, "", "").await.sampled(prompt("hi")).await;
    assert_refused(&response, "policy");
    assert_has(response, "policy `overflows` could not be evaluated");
}

#[tokio::test]
async fn check_reports_the_faults_of_the_config_and_of_the_policy_together() {
    let config = Config::new(&format!(
        "{MODELS}
agents: {{triage: {{servers: [nope]}}}}
budgets:
  - {{name: a, window: week, usd: 1}}
  - {{name: b, window: day}}
  - {{name: b, window: day, tokens: 5, fallback: smal}}"
    ));
    config.write("policy.cedar", "permit (principal, action, resource);\nforbid (principal, action, resource) when { context.tol == \"a\" };");
    let ran = config.run(&["check"]).await;
    for fault in [
        "sluice.yaml:3: agents.triage: must be two names with a slash",
        "sluice.yaml:3: agents.triage.servers: no server is named `nope`",
        "sluice.yaml:5: budgets.0.window: \"week\" is not one of: minute, hour, day, month",
        "sluice.yaml:6: budgets.1: needs a limit",
        "sluice.yaml:7: budgets.2: an earlier budget is named `b` too",
        "budgets.2.fallback: no model is named `smal`; did you mean `small`?",
        "budgets.2.fallback: needs `usd`",
        "policy.cedar:2: ",
        "did you mean `tool`?",
    ] {
        assert_has(&ran.stderr, fault);
    }
    assert!(!ran.succeeded);
}

#[tokio::test]
async fn an_agent_gets_only_the_servers_that_are_listed_for_it() {
    let config =
        Config::new("servers: {a: {command: x}, b: {command: x}}\nagents: {default/default: {servers: [a]}}");
    let sluice = config.proxy().await;
    let response = crate::harness::agent::Agent::http(sluice.url("b")).post(call(1)).send().await.unwrap();
    assert_eq!(response.status(), 404);
    assert_has(
        config.run(&["proxy", "--agent", "stranger"]).await.stderr,
        "`agents` lists no server for default/stranger",
    );
}

#[tokio::test]
async fn the_keeper_holds_a_sidecar_to_its_own_file_and_to_the_identity_in_the_subject() {
    let nats = crate::harness::nats::Nats::start().await;
    let broker = format!("nats: {{url: '{}'}}\nmodels: {{echo: {{provider: echo}}}}", nats.url);
    let keepers_file = Config::new(&format!(
        "{broker}\nservers: {{docs: {{command: x, sampling: auto}}}}\nagents: {{support/triage: {{servers: [docs]}}}}"
    ));
    let (_keeper, server) = (keepers_file.serve(&[]).await, Server::start(Transport::Http).await);
    let config = Config::new(&Stage::file(&server, "sampling: auto", &broker));
    let mut stage = Stage::with(Transport::Http, server, config).await;
    stage.handshake(json!({})).await;
    assert_has(stage.sampled(prompt("hi")).await, "`agents` does not list this server for this agent");

    let client = nats.client().await;
    let mut row = keepers_file.records(1).await.remove(0);
    (row["id"], row["namespace"], row["agent"]) = ("f".repeat(32).into(), "support".into(), "triage".into());
    let close = json!({"close": [{"row": row, "last": null, "again": false}]}).to_string();
    // A request whose reply would go to the store is not even carried out.
    client
        .publish_with_reply("sluice.keeper.support.triage", "sluice.store.log", close.clone().into())
        .await
        .unwrap();
    client
        .publish_with_reply("sluice.keeper.sales.bot", "sluice.reply.sales.bot.keeper.1", close.into())
        .await
        .unwrap();
    let stored = keepers_file.records(2).await.remove(1);
    assert_eq!((&stored["namespace"], &stored["agent"]), (&json!("sales"), &json!("bot")));
}

#[tokio::test]
async fn a_name_that_cannot_exist_under_the_file_is_an_error_with_its_line_and_the_nearest_name() {
    let config = Config::new(&format!(
        "{MODELS}
servers: {{docs: {{command: docs}}}}
agents: {{support/triage: {{servers: [docs], labels: {{tier: gold}}}}, 'sales/*': {{servers: [docs]}}}}"
    ));
    let cases = [
        (r#"resource == Model::"Small""#, "no model is named `Small`; did you mean `small`?"),
        (r#"resource in Provider::"OpenAI""#, "no model has the provider `OpenAI`; did you mean `openai`?"),
        (r#"principal == Agent::"triage""#, "no agent is named `triage`; did you mean `support/triage`?"),
        (r#"principal == Agent::"sales/*""#, "no agent is named `sales/*`"),
        (r#"principal in [Namespace::"suport"]"#, "no namespace is named `suport`; did you mean `support`?"),
        (r#""sale" != principal.namespace"#, "no namespace is named `sale`; did you mean `sales`?"),
        (
            r#"principal.name == "support/triage""#,
            "no agent has the name `support/triage`; did you mean `triage`?",
        ),
        (r#"["docs", "doc"].contains(context.server)"#, "no server is named `doc`; did you mean `docs`?"),
        (r#"["Docs"].containsAny([context.server])"#, "no server is named `Docs`"),
        (r#"context.mode == "approved""#, "no request has the mode `approved`; did you mean `approve`?"),
        (r#"principal.hasTag("Tier")"#, "no agent has the label `Tier`; did you mean `tier`?"),
        (
            r#"principal.hasTag("tier") && principal.getTag("tier") == "Gold""#,
            "no agent's label `tier` is `Gold`",
        ),
    ];
    let forbid = |condition: &str| {
        format!("// One rule.\nforbid (principal, action, resource)\nwhen {{ {condition} }};\n")
    };
    config.write("policy.cedar", &cases.map(|(condition, _)| forbid(condition)).concat());
    let ran = config.run(&["check"]).await;
    assert_eq!((ran.succeeded, ran.stderr.lines().count()), (false, cases.len()), "{}", ran.stderr);
    for (index, (_, fault)) in (1..).zip(cases) {
        assert_has(&ran.stderr, &format!("policy.cedar:{}: {fault}", index * 3));
    }
    config.write("policy.cedar", &forbid(r#"principal == Agent::"sales/new" && context.tool == "any""#));
    config.succeed(&["check"]).await;
}
