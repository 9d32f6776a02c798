//! Settings, and `sluice check`.

use serde_json::json;
use sluice::config::{self, Endpoint, Flags};

use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice, run};
use crate::harness::stage::{Stage, Transport};
use crate::harness::{assert_has, assert_lacks, closed_port};

const CLEAN: &str = "\
defaults:
  sampling: off
  maxTokens: 2000
  timeout: 90s
servers:
  docs:
    url: http://127.0.0.1:3000/mcp
    sampling: auto
  files:
    command: npx
    args: [-y, '8080']
models:
  zeta: {provider: openai, model: gpt-4o-mini}
  alpha: {provider: echo}
";

pub(crate) fn parse(text: &str) -> Result<config::Config, String> {
    config::Config::parse(text, Some("sluice.yaml".as_ref()), &Flags::default())
        .map_err(|faults| faults.to_string())
}

#[test]
fn a_file_as_people_write_it_means_the_same_as_a_clean_one() {
    let as_json = json!({
        "$schema": "schema.json",
        "defaults": {"sampling": false, "maxTokens": "2000", "timeout": "1m30s"},
        "servers": {"docs": {"type": "http", "url": "http://127.0.0.1:3000/mcp", "sampling": "auto"}, "files": {"command": "npx", "args": ["-y", 8080]}},
        "models": {"zeta": {"provider": "openai", "model": "gpt-4o-mini"}, "alpha": {"provider": "echo"}},
    });
    let clean = parse(CLEAN).unwrap();
    assert_eq!(*clean.servers["docs"].rules.models[0], *"zeta", "the first model of the file is the default");
    for variant in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# é\n---\n{CLEAN}limits:\n"),
        CLEAN.replace("auto", "Auto").replace("openai", "OpenAI").replace("off", "OFF"),
        CLEAN.replace("off", "false").replace("'8080'", "8080"),
        CLEAN.replace("2000", "\"2000\"").replace("90s", "90 seconds"),
        CLEAN.replace("2000", "2_000").replace("90s", "1.5m"),
        CLEAN.replace("sampling: auto", "<<: {sampling: auto}"),
        as_json.to_string(),
        format!("{as_json:#}").replace("  ", "\t"),
    ] {
        let mut read = parse(&variant).unwrap();
        // Those are of the text.
        read.digests.clone_from(&clean.digests);
        assert_eq!(read, clean, "{variant}");
    }
}

#[test]
fn text_that_looks_like_a_number_or_a_boolean_stays_as_written() {
    let config =
        parse("# नमस्ते\nservers: {no: {command: run, args: [1.10, 007, no, 1e3, 0x1F, .inf]}}").unwrap();
    let Endpoint::Command(command) = &config.servers["no"].endpoint else { panic!("not a command") };
    let args: Vec<_> = command.args.iter().map(|arg| arg.resolve().unwrap()).collect();
    assert_eq!(args, ["1.10", "007", "no", "1e3", "0x1F", ".inf"]);
}

#[tokio::test]
async fn every_fault_is_reported_in_one_go_with_its_line() {
    let config = Config::new(
        "defaults:
  maxTokns: 5
  timeout: 30
  maxPerCall: 2.000
servers:
  docs: {url: 'docs:3000', sampling: auto, approvers: [user]}
  my.files: {command: x}
  both: {url: 'http://a/mcp', command: x}
  picky: {command: x, sampling: true, models: [smal], headers: {a: b}}
models:
  small: {provider: opena, apiKey: sk-secret}
  large: {provider: openai, apiKey: '${KEY'}
",
    );
    for command in ["check", "proxy"] {
        let ran = config.run(&[command]).await;
        assert!(!ran.succeeded);
        let faults: Vec<_> =
            ran.stderr.lines().map(|line| line.split_once("sluice.yaml:").unwrap().1).collect();
        let expected = [
            "2: defaults.maxTokns: unknown key; did you mean `maxTokens`?",
            "3: defaults.timeout: \"30\" is not a length of time; give a unit, as in 30s, 5m, 2h or 90d",
            "4: defaults.maxPerCall: 2.000 is not a plain whole number",
            "6: servers.docs.approvers: `sampling: auto` asks no approver; set `sampling: approve`, or remove them",
            "6: servers.docs.url: must start with http:// or https://",
            "7: servers.my.files: \"my.files\" is not a name: use 1 to 128 letters, digits, `_` or `-`, as in `my_files`",
            "8: servers.both: needs either `url` or `command`, and not both",
            "9: servers.picky.sampling: \"true\" is not one of: off, auto, approve",
            "9: servers.picky.models: no model is named `smal`;",
            "9: servers.picky.headers: is only for a server with `url`",
            "11: models.small.provider: \"opena\" is not one of: openai,",
            "12: models.large.apiKey: has `${` with no `}`",
            "12: models.large: needs `model`",
        ];
        assert_eq!(faults.len(), expected.len(), "{}", ran.stderr);
        faults.iter().zip(expected).for_each(|(fault, start)| assert!(fault.starts_with(start), "{fault}"));
        assert_lacks(ran.stderr, "sk-secret");
    }
}

#[test]
fn a_file_that_is_ambiguous_or_cannot_work_names_the_cause() {
    for (text, cause) in [
        ("servers:\n  a: {command: x\nmodels: {}", "sluice.yaml:3: "),
        ("agent:\u{a0}a\nlisten: 1", "line 1 has a no-break space"),
        ("agent: a\nagent: b", "duplicate"),
        ("- a\n- b", "the file: expected keys and values"),
        ("defaults:\n  sampling:\n", "sluice.yaml:2: defaults.sampling: has no value"),
        ("defaults: {maxTokens: '1,000'}", "is not a number"),
        ("defaults: {models: small}", "expected a list"),
        ("mcpServers: {}", "unknown key; did you mean `servers`?"),
        ("servers: {a: {command: x, sampling: auto}}", "`sampling: auto` needs a model"),
        ("servers: {a: {url: 'http://a/sse', type: sse}}", "the old HTTP+SSE transport"),
        ("defaults: {approvers: [mine]}", "`mine` is not built in, so its worker needs `nats`"),
        ("defaults: {reviewers: [user]}", "cannot review"),
        ("models: {a: {provider: external}}", "needs `nats`"),
        ("nats: {user: a}", "nats: needs `url`"),
        ("nats: nats://a", "expected keys and values, as in {url: ...}"),
        ("budgets: {cap: {usd: 1}}", "expected a list, as in [{name: ...}]"),
        ("sampling: auto", "unknown key; it belongs under `defaults` or under `servers.NAME`"),
        ("servers:\n  a:\n    command: x\n    budgets: []", "it belongs at the top level"),
        ("servers: {a: {command: x, model: b}}", "did you mean `models`?"),
        ("servers:\n  a:\n    args: [-y, @scope/server]", "put quotes round"),
        ("servers:\n  a: {command: x, env: {A: ${A}}}", "put quotes round"),
        ("```yaml\nagent: a\n```", "line 1 is Markdown's"),
        ("console: {users: {a: {role: admin, token: $DANAS_CONSOLE_TOKEN}}}", "write `${VAR}`"),
        ("servers: {a: {url: 'http://a', headers: {Authorization: Bearer $TOKEN}}}", "write `${VAR}`"),
    ] {
        assert_has(parse(text).unwrap_err(), cause);
    }
}

#[test]
fn a_dollar_that_is_no_slip_stays() {
    parse("servers: {a: {command: sh, args: [-c, 'run $HOME'], env: {A: 'pa$SWORD', B: '$5'}}}").unwrap();
}

#[tokio::test]
async fn settings_that_cannot_do_what_was_meant_get_a_warning() {
    let file = |more: &str| {
        format!(
            "servers: {{docs: {{command: x, sampling: auto}}, idle: {{command: x}}}}
agents: {{default/default: {{servers: [docs, idle]}}}}
models: {{small: {{provider: echo}}, free: {{provider: echo, price: {{input: 0, output: 0}}}}}}
budgets: [{{name: cap, window: day, {more}}}]"
        )
    };
    for (keys, warnings) in [
        ("usd: 5", &["it counts USD, so model `small` is refused until it has a `price`"][..]),
        ("usd: 5, fallback: free", &["`small` is refused", "server `docs` cannot fall back to `free`"]),
        ("tokens: 1000", &["for all its `maxTokens`, 1024, can never fit"]),
        (
            "requests: 5, match: {server: doc}",
            &["it limits nothing, since nothing in this file is server doc"],
        ),
        ("requests: 5, match: {namespace: suport}", &["it limits nothing"]),
        ("usd: 5, match: {server: idle}", &[]),
        ("tokens: 0", &[]),
    ] {
        let given = parse(&file(keys)).unwrap().warnings();
        assert_eq!(given.len(), warnings.len(), "{keys}: {given:?}");
        given.iter().zip(warnings).for_each(|(given, part)| assert_has(given, part));
    }
    assert_has(&parse("servers: {a: {command: npx -y server}}").unwrap().warnings()[0], "has a space");

    let config = Config::new(&file("usd: 5"));
    let checked = config.run(&["check"]).await;
    assert!(checked.succeeded);
    assert_has(checked.stdout, "WARN  budget cap: it counts USD");
    assert_has(config.proxy().await.process.output(), "budget cap: it counts USD");
}

#[tokio::test]
async fn check_connect_reports_a_missing_key_among_its_findings() {
    let config =
        Config::new("servers: {a: {command: x, sampling: auto}}\nmodels: {m: {provider: openai, model: m}}");
    let ran = config.run(&["check", "--connect"]).await;
    assert!(!ran.succeeded);
    assert_has(&ran.stdout, "ok    keeper");
    assert_has(
        &ran.stdout,
        "FAIL  proxy: models.m: apiKey: the environment variable OPENAI_API_KEY is not set",
    );
}

#[tokio::test]
async fn flags_win_over_variables_which_win_over_the_file() {
    let config = Config::new(
        "defaults: {maxTokens: 1, maxPerCall: 1}\nservers: {a: {command: x}, b: {command: x, maxTokens: 4}}",
    );
    let mut command = config.command(&["check", "--max-tokens", "3", "--model", "openai/gpt-4.1"]);
    let ran = run(command.envs([
        ("SLUICE_MAX_TOKENS", "2"),
        ("SLUICE_MAX_PER_CALL", "2"),
        ("SLUICE_SAMPLING", "Auto"),
    ]))
    .await;
    assert_has(&ran.stdout, "server a: answered by gpt-4_1; at most 2 requests a call and 3 tokens each");
    assert_has(&ran.stdout, "server b: answered by gpt-4_1; at most 2 requests a call and 4 tokens each");
}

#[tokio::test]
async fn flags_alone_put_sluice_in_front_of_a_server() {
    let (server, config) = (Server::start(Transport::Http).await, Config::new(""));
    let mut command =
        config.command(&["proxy", "--sampling", "auto", "--model", "echo", "--upstream", &server.url]);
    let sluice = Sluice::start(command.env_remove("SLUICE_CONFIG")).await;
    let mut stage = Stage {
        agent: crate::harness::agent::Agent::http(sluice.url("default")),
        server,
        sluice,
        config,
        keeper: None,
    };
    stage.handshake(json!({})).await;
    assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
}

#[tokio::test]
async fn what_keeps_the_proxy_from_starting_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (args, cause) in [
        (vec!["proxy"], "no server is configured"),
        (vec!["proxy", "-c", "absent.yaml"], "absent.yaml: cannot be read: No such file"),
        (
            vec!["proxy", "--listen", &address, "--", "x"],
            "choose another address for `listen`: Address already in use",
        ),
        (vec!["proxy", "--model", "gpt-4o", "--", "x"], "is not PROVIDER/MODEL"),
        (
            vec!["proxy", "--sampling", "auto", "--model", "openai/gpt-4o", "--", "x"],
            "OPENAI_API_KEY is not set",
        ),
        (vec!["serve", "--model", "echo"], "needs `nats`"),
    ] {
        let ran = Config::new("{}").run(&args).await;
        assert!(!ran.succeeded);
        assert_has(ran.stderr, cause);
    }
}

#[tokio::test]
async fn check_connect_tries_the_broker_the_workers_and_the_servers_and_spends_nothing() {
    let (nats, provider, mut server, (_held, port)) = (
        Nats::start().await,
        crate::harness::provider::Provider::answering("").await,
        Server::start(Transport::Stdio).await,
        closed_port(),
    );
    let config = Config::new(&format!(
        "nats: {{url: '{}'}}\nmodels: {{{}}}\nservers:\n  up: {{{}, sampling: approve, approvers: [absent]}}\n  down: {{url: 'http://127.0.0.1:{port}/mcp'}}",
        nats.url,
        provider.model(),
        server.keys
    ));
    let _worker = config.serve(&[]).await;
    let greet = async { server.expect("initialize").await.reply(json!({"protocolVersion": "2025-06-18"})) };
    let (ran, ()) = tokio::join!(config.run(&["check", "--connect"]), greet);
    for line in [
        "ok    broker: NATS 2.",
        "ok    model small",
        "FAIL  approver absent: no worker answers; yours must subscribe to `sluice.review.absent.>`",
        "ok    server up: speaks MCP 2025-06-18",
    ] {
        assert_has(&ran.stdout, line);
    }
    assert_has(&ran.stdout, "FAIL  server down: Sluice: the MCP server `down` cannot be reached");
    assert!(!ran.succeeded);
    assert!(provider.sent().iter().all(|sent| sent.path == "/v1/models"));
}
