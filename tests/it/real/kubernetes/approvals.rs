//! The screen and the console, with no more rights than the chart and the Compose file give them.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use serde_json::{Value, json};
use tokio::process::Command;

use super::cluster::Cluster;
use super::release::{Release, agent_pod, values};
use super::{documents, items, loopback_block, text};
use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::process::Process;
use crate::harness::provider::Provider;
use crate::harness::server::Server;
use crate::harness::sluice::{BINARY, Config, Sluice, run};
use crate::harness::stage::{Stage, Transport};
use crate::harness::{assert_has, assert_lacks, eventually, http, in_repo, tool};

/// Allows one request at the console, and then stops the rest there.
async fn allow_and_stop(stage: &mut Stage, console: Ipv4Addr, token: &str, answer: &str) {
    let api = |method, path: &str| {
        http().request(method, format!("http://{console}:8643/api/{path}")).bearer_auth(token)
    };
    let call = stage.sample(prompt("hi")).await;
    let mut waiting = Value::Null;
    eventually("the console to show the request", async || {
        waiting = api(http::Method::GET, "reviews").send().await.unwrap().json().await.unwrap();
        items(&waiting["items"]).count() == 1
    })
    .await;
    let decide = api(http::Method::POST, &format!("reviews/{}", text(&waiting["items"][0]["id"])));
    decide.json(&json!({"decision": "allow"})).send().await.unwrap().error_for_status().unwrap();
    assert_answered(&stage.server.receive().await.json, answer);
    stage.finish(call).await;
    api(http::Method::PUT, "stop").json(&json!({})).send().await.unwrap().error_for_status().unwrap();
    assert_refused(&stage.sampled(prompt("hi")).await, "stopped");
}

#[tokio::test]
async fn the_charts_console_approves_by_default_and_its_screen_reviews() {
    let (cluster, server) = tokio::join!(Cluster::start(), Server::start(Transport::Http));
    cluster.add_namespace("sluice", &[]).await;
    cluster.add_namespace("support", &["triage"]).await;
    let docs = json!({"url": server.url, "sampling": "approve", "reviewers": ["screen"]});
    let config = json!({"servers": {"docs": docs}, "models": {"echo": {"provider": "echo"}}});
    cluster
        .helm("install", &values(json!({"screen": {"replicas": 1}, "console": {}, "config": config})))
        .await;
    let mut release = Release::run(cluster).await;
    let pod = release.cluster().create("support", &agent_pod("triage")).await.unwrap();
    assert_lacks(&pod, "CONSOLE_TOKEN");
    let mut stage = release.stage(&pod, server).await;
    let (console, token) =
        (release.node.address(release.pod("console")), release.secret("console-token").await);
    allow_and_stop(&mut stage, console, &token, &echoed("hi")).await;
    assert_has(release.operate("sluice audit --json").await, r#""approver":"screen""#);
    for output in
        release.running.iter().map(|(_, process)| process.output()).chain([stage.sluice.process.output()])
    {
        assert_lacks(output, "Permissions Violation");
    }
}

#[tokio::test]
async fn the_compose_files_services_answer_a_request_when_run_as_processes() {
    let (server, provider) = tokio::join!(Server::start(Transport::Http), Provider::answering("Paris"));
    let (files, address) = (Config::new(""), Ipv4Addr::from(loopback_block() + 1));
    let read = |path: &str| std::fs::read_to_string(in_repo("deploy/compose").join(path)).unwrap();
    let adapt = |original: &str| {
        let local =
            original.replace("0.0.0.0", &address.to_string()).replace("//nats:", &format!("//{address}:"));
        let folder = files.folder().to_str().unwrap();
        ["/etc/sluice", "/etc/nats", "/var/lib/nats"]
            .iter()
            .fold(local, |text, path| text.replace(path, folder))
    };
    let given = HashMap::from([("MCP_URL", &*server.url), ("OPENAI_BASE_URL", &provider.url)]);
    let secret = |name: &str| format!("the{}ofthistest", name.replace('_', ""));
    let interpolate =
        |value: &str| match value.strip_prefix("${").and_then(|rest| rest.split([':', '}']).next()) {
            Some(name) => given.get(name).map_or_else(|| secret(name), ToString::to_string),
            None => adapt(value),
        };
    let services = documents(&read("compose.yaml"))[0]["services"].take();
    let command = |name: &str| {
        let service = &services[name];
        let (source, target) = text(&service["volumes"][0]).split_once(':').unwrap();
        files.write(target.trim_end_matches(":ro").rsplit('/').next().unwrap(), &adapt(&read(source)));
        let mut words = items(&service["command"]).map(|word| adapt(text(word)));
        let program = if name == "nats" { tool("bin").join(words.next().unwrap()) } else { BINARY.into() };
        let env = service["environment"].as_object().unwrap().iter();
        let mut command = Command::new(program);
        command.args(words).env_clear().envs(env.map(|(name, value)| (name, interpolate(text(value)))));
        command
    };

    let _nats = Process::start(&mut command("nats"));
    let mut roles = Vec::new();
    for role in ["keeper", "model", "screen", "console"] {
        roles.push(Sluice::start(&mut command(role)).await);
    }
    assert!(run(command("operator").arg("status")).await.succeeded);
    let sluice = Sluice::start(&mut command("proxy")).await;
    let mut stage = Stage {
        agent: Agent::http(sluice.url("docs")),
        server,
        sluice,
        config: Config::new(""),
        keeper: None,
    };
    stage.handshake(json!({})).await;
    allow_and_stop(&mut stage, address, &secret("CONSOLE_TOKEN"), "Paris").await;
}
