//! What becomes of single entries: their keys, their headers, and those that must be left alone.

use serde_json::{Value, json};
use tokio::process::Command;

use super::fixture::*;
use crate::harness::agent::Agent;
use crate::harness::process::Process;
use crate::harness::server::Server;
use crate::harness::stage::{Transport, initialize};
use crate::harness::{assert_has, assert_lacks, eventually};

const MODEL: &str = "--sampling auto --model openai/gpt-6-luna";

async fn greet(words: &[String]) -> (Process, Agent) {
    let (process, stdin, stdout) = Process::start_piped(Command::new(&words[0]).args(&words[1..]));
    let mut agent = Agent::stdio(stdin, stdout);
    agent.send(initialize(json!({}))).await;
    (process, agent)
}

/// A server that only writes down its variables.
fn recorder(env: Value) -> Value {
    json!({"command": "sh", "args": ["-c", "env > $HOME/draft && mv $HOME/draft $HOME/seen; cat"], "env": env})
}

async fn variables_seen(home: &Home, entry: &Value, inherited: &[&str]) -> String {
    let _running = greet(&home.start(entry, inherited)).await;
    eventually("the server to start", async || home.path("seen").exists()).await;
    home.text("seen")
}

#[tokio::test]
async fn a_server_keeps_its_own_keys_and_does_not_get_the_one_for_sluice() {
    let own = json!({"ANTHROPIC_API_KEY": "SECRET-own", "OTEL_EXPORTER_OTLP_HEADERS": "key=SECRET-traces"});
    let home = Home::with_servers(CLAUDE_DESKTOP, json!({"a": recorder(own)}));
    let mut command = home.command(&format!("import --write {MODEL}"));
    command.env("OPENAI_API_KEY", "SECRET-shell").env("XDG_STATE_HOME", home.path("state"));
    assert_has(home.output(&mut command, true).await, "fill in OPENAI_API_KEY");
    home.edit(CLAUDE_DESKTOP, r#""OPENAI_API_KEY": """#, r#""OPENAI_API_KEY": "SECRET-filled""#);

    let seen = variables_seen(&home, &home.servers(CLAUDE_DESKTOP)["a"], &[]).await;
    assert_has(&seen, "ANTHROPIC_API_KEY=SECRET-own");
    assert_has(&seen, "SECRET-traces");
    assert_lacks(&seen, "SECRET-filled");
    assert!(home.path("state/sluice/sluice.db").exists());
}

#[tokio::test]
async fn a_server_keeps_the_keys_that_it_inherited_from_its_agent() {
    let home = Home::with_servers(CLAUDE_CODE, json!({"a": recorder(json!({"DOCS_KEY": "SECRET-own"}))}));
    home.write(
        "sluice.yaml",
        "servers: {other: {command: x, args: ['${DOCS_KEY}']}}\nhooks: {h: {url: '${HOOK}'}}",
    );
    home.import("--write -c sluice.yaml").await;
    let inherited =
        ["GEMINI_API_KEY=SECRET-shell", "SLUICE_API_KEY=SECRET-sluice", "HOOK=http://127.0.0.1:1/"];
    let seen = variables_seen(&home, &home.servers(CLAUDE_CODE)["a"], &inherited).await;
    assert_has(&seen, "GEMINI_API_KEY=SECRET-shell");
    assert_has(&seen, "DOCS_KEY=SECRET-own");
    assert_lacks(&seen, "SECRET-sluice");
    assert_lacks(&seen, "HOOK");
}

#[tokio::test]
async fn only_a_server_that_is_named_loses_its_keys_to_the_direct_door() {
    let server = recorder(json!({"OPENAI_API_KEY": "SECRET-openai", "PERPLEXITY_API_KEY": "SECRET-other"}));
    let home = Home::with_servers(CURSOR, json!({"a": server, "b": server}));
    assert_has(home.import("--direct a").await, "--direct needs --sampling and a model");
    let output = home.import(&format!("--write --direct a {MODEL}")).await;
    assert_has(&output, "OPENAI_API_KEY stays with Sluice");
    assert_has(&output, "the server keeps PERPLEXITY_API_KEY");

    let servers = home.servers(CURSOR);
    assert_lacks(&servers["b"], "--direct");
    let seen = variables_seen(&home, &servers["a"], &["ANTHROPIC_API_KEY=SECRET-shell"]).await;
    assert_has(&seen, "OPENAI_BASE_URL=http://127.0.0.1:");
    assert_has(&seen, "SECRET-other");
    assert_eq!(seen.matches("SECRET").count(), 1, "{seen}");
}

#[tokio::test]
async fn sluices_key_comes_from_the_agent_in_its_own_way_and_is_never_copied() {
    let json = r#"{"mcpServers": {"a": {"command": "a"}}}"#;
    let home = Home::with([(GEMINI, json), (CURSOR, json), (CODEX, "[mcp_servers.a]\ncommand = 'a'\n")]);
    let mut command = home.command(&format!("import --write {MODEL} --max-tokens 9"));
    let output = home.output(command.env("OPENAI_API_KEY", "SECRET"), true).await;
    assert_has(output, "Sluice reads OPENAI_API_KEY, so set it where Cursor is started");
    let entry = |flags: &str, rest| wrapped(&format!("a {MODEL} --max-tokens 9 {flags} -- a"), rest);
    assert_eq!(home.servers(GEMINI)["a"], entry("", json!({"env": {"OPENAI_API_KEY": "${OPENAI_API_KEY}"}})));
    assert_eq!(home.servers(CODEX)["a"], entry("", json!({"env_vars": ["OPENAI_API_KEY"]})));
    assert_eq!(home.servers(CURSOR)["a"], entry("--keep-keys", json!({})));
}

#[tokio::test]
async fn a_remote_server_gets_its_url_and_headers_and_no_command_line_has_them() {
    let mut server = Server::start(Transport::Http).await;
    let file = format!(
        "[mcp_servers.docs]
url = '{}?key=SECRET-url'
bearer_token_env_var = 'TOKEN'
http_headers = {{X-Api-Key = 'SECRET-${{plain}}'}}
env_http_headers = {{X-Team = 'TEAM', X-Optional = 'UNSET'}}",
        server.url
    );
    let home = Home::with([(CODEX, file)]);
    let output = home.output(home.command("import --write").env("https_proxy", "SECRET"), true).await;
    assert_lacks(output, "sluice login");
    let entry = &home.servers(CODEX)["docs"];
    assert_eq!(entry["env_vars"], json!(["TEAM", "UNSET", "TOKEN", "https_proxy"]));
    assert_lacks(&entry["args"], "SECRET");
    assert_has(&entry["env"]["SLUICE_UPSTREAM"], "?key=SECRET-url");

    let _running = greet(&home.start(entry, &["TOKEN=SECRET-token", "TEAM=blue"])).await;
    let request = server.receive().await;
    let headers = ["authorization", "x-api-key", "x-team", "x-optional"].map(|name| request.header(name));
    assert_eq!(headers, [Some("Bearer SECRET-token"), Some("SECRET-${plain}"), Some("blue"), None]);
}

#[tokio::test]
async fn a_remote_server_with_no_token_is_pointed_to_a_login() {
    let url = |path| json!({"url": format!("http://127.0.0.1:1/{path}")});
    let home = Home::with_servers(VS_CODE, json!({"a": url("mcp"), "b": url("SECRET/mcp")}));
    let output = home.import("").await;
    assert_has(&output, "run `sluice login http://127.0.0.1:1/mcp`");
    assert_has(&output, "run `sluice login URL`");
    assert_has(&output, "--sampling auto --model agent");
    assert_lacks(home.import("--sampling auto --model agent").await, "will refuse");
}

#[tokio::test]
async fn a_server_that_would_not_work_wrapped_is_left_alone_with_the_reason() {
    const URL: &str = "http://127.0.0.1:1/mcp";
    let cases = [
        (json!({"type": "sse", "url": URL}), "old HTTP+SSE"),
        (json!({"serverUrl": "http://127.0.0.1:1/SECRET/sse?a=b"}), "old HTTP+SSE"),
        (json!({"type": "ws", "url": "ws://127.0.0.1:1"}), "neither stdio nor"),
        (json!({"url": "unix:///tmp/a.sock"}), "not one of HTTP"),
        (json!({"url": "http://dana:SECRET@127.0.0.1:1"}), "a user or a password"),
        (json!({"url": "SECRET"}), "URL cannot be read"),
        (json!({"url": URL, "oauth": {"clientSecret": "SECRET"}}), "`oauth` sets up the agent's own login"),
        (json!({"url": URL, "auth": {"CLIENT_ID": "a"}}), "`auth` sets up"),
        (json!({"httpUrl": URL, "authProviderType": "google_credentials"}), "`authProviderType` sets up"),
        (json!({"url": URL, "headersHelper": "print SECRET"}), "only the agent runs"),
        (json!({"url": URL, "headers": {"a b": "SECRET"}}), "`headers` is not"),
        (json!({"url": URL, "bearer_token_env_var": "SECRET-pasted"}), "should name a variable"),
        (json!({"url": URL, "command": "a"}), "more than one command or URL"),
        (json!({"url": URL, "headers": {"X-Key": "${ANTHROPIC_API_KEY}"}}), "may refuse to send"),
        (json!({"disabled": true}), "neither a command nor a URL"),
        (json!("SECRET"), "not a set of keys"),
        (json!({"command": "npx -y a --key SECRET"}), "put the arguments in `args`"),
        (json!({"command": ["a"]}), "`command` is not a text"),
        (json!({"command": "a", "args": "SECRET"}), "`args` is not a list"),
        (json!({"command": "a", "sandboxEnabled": true}), "sandbox"),
        (json!({"command": "node", "dev": {"debug": {"type": "node"}}}), "debugger"),
        (json!({"command": "a", "environment_id": "cloud"}), "another machine"),
        (json!({"command": "a", "env": {"SLUICE_SAMPLING": "auto"}}), "would take for itself"),
        (json!({"command": "a", "env": {"HOME": "/tmp"}}), "does not reach"),
        (
            json!({"command": "a", "env": {"OPENAI_API_KEY": "SECRET", "OPENAI_BASE_URL": URL}}),
            "may be for its OPENAI_BASE_URL",
        ),
    ];
    let named = cases.iter().enumerate().map(|(place, (entry, _))| (format!("s{place}"), entry.clone()));
    let home = Home::with_servers(CLAUDE_CODE, named.collect());
    let before = home.text(CLAUDE_CODE);
    let output = home.import(&format!("--write {MODEL}")).await;
    for (place, (_, reason)) in cases.iter().enumerate() {
        let start = format!("  s{place}: left alone, because ");
        assert_has(output.lines().find(|line| line.starts_with(&start)).unwrap_or(&output), reason);
    }
    assert_has(output, "Left 25 servers alone");
    assert_eq!(home.text(CLAUDE_CODE), before);
}

#[tokio::test]
async fn an_entry_is_left_alone_if_the_proxy_or_the_edit_would_fail() {
    let file = r#"{"mcpServers": {
  "taken": {"command": "a"},
  "unlisted": {"command": "a"},
  "twice": {"command": "a", "command": "b"},
  "-\u001b[2Jgood": {"command": "a"}
}}"#;
    let home = Home::with([(CURSOR, file)]);
    home.write("sluice.yaml", "servers: {taken: {command: a}}");
    let output = home.import("--write -c sluice.yaml --server taken --server twice").await;
    assert_has(&output, "has a server named `taken` already");
    assert_has(&output, "may be written twice");
    home.write(
        "sluice.yaml",
        "servers: {taken: {command: a}}\nagents: {default/default: {servers: [taken]}}",
    );
    assert_has(home.import("--write -c sluice.yaml --server unlisted").await, "has no such server");
    assert_eq!(home.text(CURSOR), file);

    assert_lacks(home.import("--write").await, "\u{1b}");
    assert_eq!(home.servers(CURSOR)["-\u{1b}[2Jgood"], wrapped("__2Jgood --keep-keys -- a", json!({})));
}
