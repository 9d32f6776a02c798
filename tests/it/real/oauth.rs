//! OAuth against the official SDK's authorization server, and against the conformance suite's.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::agent::Agent;
use crate::harness::internet::no_internet;
use crate::harness::messages::{echoed, notification, request};
use crate::harness::peers::{self, NODE};
use crate::harness::process::Process;
use crate::harness::sluice::{BINARY, Config, Sluice};
use crate::harness::stage::{ECHO, initialize};
use crate::harness::{assert_has, assert_lacks, http, in_repo, tool};
use crate::oauth::user::log_in;

const EXCEPTIONS: &str = include_str!("../../conformance-oauth.yaml");
/// No one suite has every authorization scenario, so the shell passes over the other scenarios.
const CLIENT: &str = r#"test "${MCP_CONFORMANCE_SCENARIO%%/*}" != auth || exec "$NODE" client.mjs"#;

struct Sdk {
    _process: Process,
    url: String,
}

impl Sdk {
    async fn start() -> Self {
        let command = peers::command("oauth/server.mjs");
        let process = Process::start(Command::new(&command[0]).args(&command[1..]));
        Self {
            url: process.line_with("listening http://").await.replace("listening ", ""),
            _process: process,
        }
    }

    fn config(&self, keys: &str) -> Config {
        Config::new(&format!("servers: {{docs: {{url: '{}', sampling: auto, {keys}}}}}\n{ECHO}", self.url))
    }

    /// Returns the grants so far or, for `key`, a private key.
    async fn act(&self, action: &str) -> Value {
        let url = self.url.replace("/mcp", &format!("/test/{action}"));
        http().post(url).send().await.unwrap().json().await.unwrap()
    }
}

async fn exchange(agent: &mut Agent, message: Value) -> Value {
    agent.send(message).await;
    agent.receive().await
}

async fn connect(sluice: &Sluice) -> Agent {
    let mut agent = Agent::http(sluice.url("docs"));
    assert_eq!(exchange(&mut agent, initialize(json!({}))).await["result"]["serverInfo"]["name"], "oauth");
    agent.send(notification("notifications/initialized", json!({}))).await;
    agent
}

/// The server samples on the GET stream, so that and Sluice's answer need the token too.
async fn ask(agent: &mut Agent) -> Value {
    let params = json!({"name": "ask", "arguments": {"prompt": "hi"}});
    exchange(agent, request(rand::random::<u32>(), "tools/call", params)).await
}

#[tokio::test]
async fn a_login_outlasts_expiry_and_ends_when_it_is_revoked() {
    let sdk = Sdk::start().await;
    let config = sdk.config("");
    let sluice = config.proxy().await;
    let command = format!("`sluice login docs -c {}`", config.folder().join("sluice.yaml").display());
    assert_has(exchange(&mut Agent::http(sluice.url("docs")), initialize(json!({}))).await, &command);

    assert_has(log_in(&config, "docs").await.unwrap(), "scopes: mcp:tools");
    let mut agent = connect(&sluice).await;
    assert_has(ask(&mut agent).await, &echoed("hi"));
    for _ in 0..2 {
        sdk.act("expire").await;
        assert_has(ask(&mut agent).await, &echoed("hi"));
    }
    assert_eq!(sdk.act("revoke").await, json!(["authorization_code", "refresh_token", "refresh_token"]));
    assert_has(ask(&mut agent).await, &command);

    log_in(&config, "docs").await.unwrap();
    assert_has(ask(&mut agent).await, &echoed("hi"));
    assert_has(config.run(&["logout", "docs"]).await.stdout, "deleted and revoked");
    assert_eq!(sdk.act("list").await[4], "revoked");
    assert_has(ask(&mut agent).await, &command);
}

#[tokio::test]
async fn client_credentials_outlast_expiry_and_a_revoked_token() {
    let sdk = Sdk::start().await;
    let config = sdk.config("oauth: {clientId: robot, clientSecret: '${SECRET}', scopes: ['mcp:tools']}");
    let start = async |secret: &str| {
        Sluice::start(config.command(&["proxy", "--log", "trace"]).env("SECRET", secret)).await
    };
    let sluice = start("robot's secret&more\n").await;
    let mut agent = connect(&sluice).await;
    for action in ["list", "expire", "revoke"] {
        sdk.act(action).await;
        assert_has(ask(&mut agent).await, &echoed("hi"));
    }
    assert_eq!(sdk.act("list").await, json!(["client_credentials"; 3].as_slice()));
    assert_lacks(sluice.process.output(), "robot's");

    let sluice = start("wrong").await;
    let refused = exchange(&mut Agent::http(sluice.url("docs")), initialize(json!({}))).await;
    assert_has(
        refused["error"]["message"].as_str().unwrap(),
        "answered \"invalid_client: Invalid client_secret\"",
    );

    config.edit("clientSecret", "privateKey");
    let sluice = start(sdk.act("key").await.as_str().unwrap()).await;
    assert_has(ask(&mut connect(&sluice).await).await, &echoed("hi"));
}

#[derive(serde::Deserialize)]
struct Exceptions {
    refused: BTreeMap<String, String>,
    unsupported: BTreeMap<String, String>,
}

/// By scenario, what the client printed, and its checks that did not pass.
async fn run_suite(flags: &[&str]) -> BTreeMap<String, (String, Vec<Value>)> {
    let (results, mut command) = (TempDir::new().unwrap(), Command::new(&*NODE));
    command.current_dir(in_repo("tests/peers/oauth")).args(["--import", "./loopback.mjs"]);
    command.arg(tool("npm/node_modules/.bin/conformance")).args(["client", "--timeout", "55000"]);
    command.args(["--command", CLIENT, "-o"]).arg(results.path()).args(flags);
    let [https_proxy, ..] = no_internet();
    let mut suite = Process::start(command.env("NODE", &*NODE).env("SLUICE", BINARY).envs([https_proxy]));
    // It fails for the exceptions too, so its status says nothing.
    suite.exit().await;
    let folders = results.path().join("auth").read_dir().unwrap_or_else(|_| panic!("{}", suite.output()));
    let read = |folder: std::fs::DirEntry| {
        let name = folder.file_name().into_string().unwrap();
        let file = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        let mut checks: Vec<Value> = serde_json::from_str(&file("checks.json")).unwrap();
        assert!(!checks.is_empty(), "{name} checked nothing");
        checks.retain(|check| check["status"] == "FAILURE" || check["status"] == "WARNING");
        let scenario = name[..name.len() - "-2000-01-01T00-00-00-000Z".len()].to_owned();
        (scenario, (file("stdout.txt") + &file("stderr.txt"), checks))
    };
    folders.map(Result::unwrap).map(read).collect()
}

/// Returns the scenarios that failed.
async fn assert_passes(flags: &[&str], scenarios: usize) -> BTreeSet<String> {
    let Exceptions { refused, unsupported } = serde_saphyr::from_str(EXCEPTIONS).unwrap();
    let mut results = run_suite(flags).await;
    assert_eq!(results.len(), scenarios, "{:?}", results.keys());
    for (scenario, (printed, failed)) in results.iter().filter(|(name, _)| !unsupported.contains_key(*name)) {
        assert_eq!(failed, &[Value::Null; 0], "{scenario}: {printed}");
        let expected = refused.get(scenario).map_or("called", String::as_str);
        assert!(printed.contains(expected), "{scenario}: {printed}");
    }
    results.retain(|_, (_, failed)| !failed.is_empty());
    results.into_keys().collect()
}

/// Each scenario runs in the legacy era, unless it is only for the modern.
#[tokio::test]
async fn only_the_listed_authorization_scenarios_fail() {
    let Exceptions { unsupported, .. } = serde_saphyr::from_str(EXCEPTIONS).unwrap();
    assert!(unsupported.values().all(|reason| !reason.is_empty()));
    assert_eq!(assert_passes(&["--suite", "all"], 33).await, unsupported.into_keys().collect());
}

#[tokio::test]
async fn the_legacy_eras_authorization_scenarios_pass_in_the_modern_too() {
    let failed = assert_passes(&["--suite", "auth", "--spec-version", "2026-07-28"], 14).await;
    assert_eq!(failed, BTreeSet::new());
}
