//! Servers that are child processes.

use nix::sys::signal::{Signal, killpg};
use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::process::is_running;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks, eventually};

/// A stage whose child runs `before` in its shell first.
async fn with_prelude(front: Transport, before: &str, rest: &str) -> Stage {
    let mut server = Server::start(Transport::Stdio).await;
    server.keys = server.keys.replace("exec 3<>", &format!("{before} exec 3<>"));
    let config = Config::new(&Stage::file(&server, "", rest));
    Stage::with(front, server, config).await
}

#[tokio::test]
async fn a_banner_and_megabytes_of_stderr_are_logged_and_the_relay_goes_on() {
    let noise =
        "echo Starting up; head -c 3000000 /dev/zero >&2; echo >&2; echo all set >&2; echo {not json;";
    let mut stage = with_prelude(Transport::Http, noise, "").await;
    stage.handshake(json!({})).await;
    assert_has(stage.sluice.process.line_with("Starting up").await, r#""stream":"stdout""#);
    assert_has(stage.sluice.process.line_with("all set").await, r#""stream":"stderr""#);
    assert_lacks(stage.sluice.process.line_with("is not valid JSON").await, "not json");
}

#[tokio::test]
async fn a_childs_whole_group_ends_with_its_session_even_if_it_ignores_sigterm() {
    let stubborn = r#"(trap "" TERM; exec sleep 300) & echo "pids $$ $!" >&2;"#;
    for (front, rest, leaves) in [
        (Transport::Http, "", true),
        (Transport::Stdio, "", true),
        (Transport::Http, "limits: {idle: 2s}", false),
    ] {
        let mut stage = with_prelude(front, stubborn, rest).await;
        stage.handshake(json!({})).await;
        let line: serde_json::Value =
            serde_json::from_str(&stage.sluice.process.line_with("pids ").await).unwrap();
        let pids: Vec<_> = line["line"].as_str().unwrap().split(' ').skip(1).collect();
        assert!(pids.iter().all(|pid| is_running(pid)));
        if leaves {
            stage.agent.leave().await;
        }
        eventually("the group to end", async || !pids.iter().any(|pid| is_running(pid))).await;
        let child = nix::unistd::Pid::from_raw(pids[0].parse().unwrap());
        eventually("the child to be reaped", async || nix::sys::signal::kill(child, None).is_err()).await;
        if front == Transport::Http {
            assert_eq!(stage.agent.post(call(1)).send().await.unwrap().status(), 404);
        }
    }
}

#[tokio::test]
async fn no_child_outlives_sluice_however_it_ends() {
    // Without the last command of the usual child, which ends its own group when its stdin closes.
    let stubborn = r#"trap "" TERM; sleep 300 & echo "pids $$ $!" >&2; kill() { exec sleep 300; };"#;
    // Under `nohup` Sluice would inherit an ignored SIGHUP. A handled one it does not inherit.
    let _handled = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap();
    for signals in [&[Signal::SIGKILL][..], &[Signal::SIGHUP], &[Signal::SIGTERM, Signal::SIGKILL]] {
        let mut stage = with_prelude(Transport::Stdio, stubborn, "").await;
        stage.handshake(json!({})).await;
        let _open = stage.send(call(1)).await;
        let line: serde_json::Value =
            serde_json::from_str(&stage.sluice.process.line_with("pids ").await).unwrap();
        let sluice = stage.sluice.process.id();
        let own =
            std::process::Command::new("pgrep").args(["-P", &sluice.to_string()]).output().unwrap().stdout;
        let pids: Vec<_> = line["line"]
            .as_str()
            .unwrap()
            .split(' ')
            .skip(1)
            .chain(str::from_utf8(&own).unwrap().lines())
            .collect();
        assert!(pids.len() == 4 && pids.iter().all(|pid| is_running(pid)), "with the watchdog: {pids:?}");

        signals.iter().for_each(|signal| killpg(sluice, *signal).unwrap());
        eventually("them all to end", async || !pids.iter().any(|pid| is_running(pid))).await;
    }
}

#[tokio::test]
async fn a_child_that_dies_mid_call_gives_the_call_an_error() {
    let mut stage = Stage::legacy(TO_CHILD, "", "").await;
    let _call = stage.send(call(1)).await;
    stage.server.hang_up();
    let response = stage.agent.receive().await;
    assert_eq!(response["id"], 1);
    assert_has(&response["error"]["message"], "the MCP server `docs` ended (");
}

#[tokio::test]
async fn a_command_that_does_not_exist_is_named() {
    let sluice = Config::new("servers: {docs: {command: no-such-program}}").proxy().await;
    let mut agent = Agent::http(sluice.url("docs"));
    agent.send(initialize(json!({}))).await;
    assert_has(&agent.receive().await["error"]["message"], "`no-such-program` does not start: No such file");
}

#[tokio::test]
async fn an_old_child_that_exits_on_a_probe_still_gets_the_handshake() {
    for (pair, code) in [(TO_CHILD, -32600), (STDIO, -32601)] {
        let mut stage = Stage::start(pair, "", "").await;
        let _probe = stage.send(modern(request(1, "server/discover", json!({})))).await;
        stage.server.hang_up();
        assert_eq!(stage.agent.receive().await["error"]["code"], code);
        stage.handshake(json!({})).await;
    }
}

#[tokio::test]
async fn sluice_does_for_a_child_what_http_asks_of_a_server() {
    let mut stage = Stage::start(TO_CHILD, "", "").await;
    let mut mismatched = stage.agent.post(modern(call(1))).build().unwrap();
    mismatched.headers_mut().insert("mcp-name", "other".parse().unwrap());
    for (response, status, part) in [
        (crate::harness::http().execute(mismatched).await, 400, "-32020"),
        (stage.agent.post(call(1)).header("mcp-protocol-version", "2026-07-28").send().await, 400, "-32602"),
        (stage.agent.post(call(1)).send().await, 400, "has no Mcp-Session-Id"),
        (stage.agent.request(reqwest::Method::GET).send().await, 405, "only POST"),
    ] {
        let response = response.unwrap();
        assert_eq!(response.status(), status);
        assert_has(response.text().await.unwrap(), part);
    }
    let response = tokio::spawn(stage.agent.post(modern(request(1, "acme/none", json!({})))).send());
    let received = stage.server.receive().await;
    received.send(
        json!({"jsonrpc": "2.0", "id": received.json["id"], "error": {"code": -32601, "message": "no"}}),
    );
    assert_eq!(response.await.unwrap().unwrap().status(), 404);
}

#[tokio::test]
async fn a_child_inherits_the_environment_but_for_sluices_secrets() {
    let config = Config::new(
        "servers:
  docs: {command: bash, args: [-c, 'env >&2; echo end >&2'], env: {GIVEN: '${OWN_TOKEN}', VERSION: 1.10}}
  other: {url: 'http://127.0.0.1:1/mcp', headers: {Authorization: 'Bearer ${OTHER_TOKEN}'}}
models: {small: {provider: openai, model: m, apiKey: '${MODEL_KEY}'}}",
    );
    let mut command = config.command(&["proxy"]);
    command.envs(
        ["MODEL_KEY", "OTHER_TOKEN", "OPENAI_API_KEY", "SLUICE_API_KEY"].map(|name| (name, "sluices-secret")),
    );
    let sluice = Sluice::start(command.env("OWN_TOKEN", "own").env("FROM_AGENT", "kept")).await;
    let file = std::fs::read_to_string(config.folder().join("sluice.yaml")).unwrap();
    config.write("sluice.yaml", &file.replace(", apiKey: '${MODEL_KEY}'", ""));
    sluice.process.line_with("reloaded the settings").await;
    Agent::http(sluice.url("docs")).send(initialize(json!({}))).await;
    sluice.process.line_with(r#""line":"end""#).await;
    let output = sluice.process.output();
    ["GIVEN=own", "VERSION=1.10", "FROM_AGENT=kept", "PATH="]
        .iter()
        .for_each(|part| assert_has(&output, part));
    assert_lacks(output, "sluices-secret");
}

#[tokio::test]
async fn requests_that_are_piped_in_without_waiting_are_all_answered() {
    let mut stage = Stage::start(STDIO, "", "").await;
    stage
        .agent
        .send(format!(
            "\u{feff}{}\r\n\n{}\nnonsense\n{}",
            initialize(json!({})),
            notification("notifications/initialized", json!({})),
            call(1)
        ))
        .await;
    stage.agent.leave().await;
    stage.accept_initialize("").await;
    stage.server.expect("notifications/initialized").await;
    stage.server.expect("tools/call").await.reply(done());
    assert_eq!(stage.agent.receive().await["id"], 0);
    assert_eq!(stage.agent.receive().await["error"]["code"], -32700);
    assert_eq!(stage.agent.receive().await, result(1, done()));
    assert!(stage.sluice.process.exit().await.success());
}

#[tokio::test]
async fn a_childs_stray_output_fails_no_request_and_puts_no_prompt_in_the_log() {
    let mut stage = Stage::legacy(STDIO, "", "").await;
    let call = stage.send(call(7)).await;
    call.send(json!({"id": 7, "title": "a row"}));
    call.send(format!("{:#}", sample(1, "private words")));
    call.send(json!(vec![json!({"error": 0}); 2000]));
    stage.finish(call).await;
    stage.sluice.process.line_with("a batch of more than 1024 messages").await;
    assert_lacks(stage.sluice.process.output(), "private words");
}

#[tokio::test]
async fn a_bad_probe_does_not_end_a_modern_child_that_others_are_using() {
    let mut stage = Stage::start(TO_CHILD, "", "").await;
    stage.assert_quiet(modern).await;
    let open = stage.send(modern(call(1))).await;
    let probe = stage.send(modern(request(2, "server/discover", json!({})))).await;
    probe
        .send(json!({"jsonrpc": "2.0", "id": probe.json["id"], "error": {"code": -32602, "message": "bad"}}));
    assert_eq!(stage.agent.receive().await["error"]["message"], "bad");
    stage.finish(open).await;
}

#[tokio::test]
async fn a_handshake_ends_the_child_that_ignored_the_probe_and_may_be_interrupted_by_a_ping() {
    let mut stage = with_prelude(Transport::Stdio, r#"echo "pid $$" >&2;"#, "").await;
    let _ignored = stage.send(modern(request(1, "server/discover", json!({})))).await;
    let line: serde_json::Value =
        serde_json::from_str(&stage.sluice.process.line_with("pid ").await).unwrap();
    stage.agent.send(initialize(json!({}))).await;
    while stage.server.receive().await.json["method"] != "initialize" {}
    stage.server.push(request("early", "ping", json!({}))).await;
    while stage.server.receive().await.json != result("early", json!({})) {}
    eventually("the first child to end", async || !is_running(&line["line"].as_str().unwrap()[4..])).await;
    stage.agent.leave().await;
    assert!(stage.sluice.process.exit().await.success(), "though the handshake never ended");
}
