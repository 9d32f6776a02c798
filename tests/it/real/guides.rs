//! The guides, followed from their own text. Only `npx`, addresses and the provider are stood in for.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::commands::bare;
use crate::docs::blocks;
use crate::harness::messages::{assert_refused, prompt};
use crate::harness::nats::Nats;
use crate::harness::process::Process;
use crate::harness::provider::Provider;
use crate::harness::sluice::{BINARY, Config, Sluice, run};
use crate::harness::stage::{ECHO, HTTP, Stage};
use crate::harness::{assert_has, assert_lacks, closed_port, in_repo, peers, tool};

/// A reader's folder and shell.
struct Reader {
    page: &'static str,
    files: Config,
}

impl Reader {
    fn new(page: &'static str, config: &str) -> Self {
        let files = Config::new(config);
        let server = peers::command("servers/everything.mjs");
        let npx = files.write("npx", &format!("#!/bin/sh\nexec '{}' '{}' stdio", server[0], server[1]));
        std::fs::set_permissions(npx, PermissionsExt::from_mode(0o755)).unwrap();
        Self { page, files }
    }

    /// The page's line that runs this command.
    fn line(&self, command: &str) -> String {
        let lines = blocks(self.page, "sh").concat();
        let mut calls = lines.lines().filter_map(|line| line.strip_prefix("sluice "));
        calls.find(|line| line.starts_with(command)).unwrap().into()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = bare(&self.files, line);
        command.env("PATH", self.files.folder()).env("XDG_STATE_HOME", self.files.folder().join("state"));
        command
    }

    async fn run(&self, command: &str) -> String {
        let ran = run(&mut self.command(&self.line(command))).await;
        assert!(ran.succeeded, "{}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    async fn proxy(&self) -> Sluice {
        Sluice::start(self.command(&self.line("proxy")).args(["--listen", "0", "--admin", "0"])).await
    }
}

fn triggers(prompts: &[&str]) -> Value {
    let call = |prompt| json!({"tool": "trigger-sampling-request", "arguments": {"prompt": prompt}});
    prompts.iter().map(call).collect()
}

async fn ask(proxy: &Sluice, prompts: &[&str]) -> Value {
    let case = json!({"url": proxy.url("everything"), "calls": triggers(prompts)});
    peers::client("ts1.mjs", json!([case])).await[0]["calls"].take()
}

fn python_worker(script: PathBuf, nats_url: &str) -> Process {
    std::fs::copy(in_repo("examples/sluice_worker.py"), script.with_file_name("sluice_worker.py")).unwrap();
    Process::start(Command::new(tool("py2/bin/python")).arg(script).env("NATS_URL", nats_url))
}

#[tokio::test]
async fn a_desktop_agent_runs_the_entry_that_wrap_prints() {
    let (reader, provider) = (Reader::new("desktop.md", ""), Provider::answering("Paris").await);
    let entry = |text: &str| serde_json::from_str::<Value>(text).unwrap()["mcpServers"]["everything"].take();
    let (printed, shown) = (entry(&reader.run("wrap").await), entry(&blocks("desktop.md", "json")[0]));
    assert_eq!(printed["args"], shown["args"]);
    assert_eq!(printed["env"]["OPENAI_API_KEY"], shown["env"]["OPENAI_API_KEY"]);

    let line = reader.line("wrap").replace(" -- ", &format!(" --base-url {} -- ", provider.url));
    let mut entry = entry(&run(&mut reader.command(&line)).await.stdout);
    assert_eq!(entry["env"]["SLUICE_API_KEY"], "");
    entry["env"]["SLUICE_API_KEY"] = "sk-filled-in".into();
    // As a desktop agent starts it: at the root, with a home and the entry's variables alone.
    let home = format!("HOME={}", reader.files.folder().display());
    let mut command = ["sh", "-c", r#"cd / && exec env -i "$@""#, "sh", &home].map(Value::from).to_vec();
    let env = entry["env"].as_object().unwrap().iter();
    command.extend(env.map(|(name, value)| format!("{name}={}", value.as_str().unwrap()).into()));
    command.extend([&entry["command"]].into_iter().chain(entry["args"].as_array().unwrap()).cloned());

    let cases = json!([
        {"command": command, "elicit": "accept", "calls": triggers(&["The capital of France?"])},
        {"command": [BINARY, "proxy", "--stdio", "-c", reader.files.folder().join("absent.yaml")]},
    ]);
    let results = peers::client("ts1.mjs", cases).await;
    assert_has(&results[0]["forms"], "everything");
    assert_has(&results[0]["calls"], "Paris");
    assert_eq!(provider.sent()[0].headers["authorization"], "Bearer sk-filled-in");
    assert_has(reader.run("audit").await, "everything  trigger-sampling-request  answered");
    assert_has(&results[1]["error"], "absent.yaml: cannot be read");
}

#[tokio::test]
async fn a_budget_runs_out_and_is_raised() {
    let (page, provider) = ("setting-a-budget.md", Provider::answering("Paris").await);
    let config = blocks(page, "yaml")[0].replace(
        "gpt-6-luna",
        &format!("gpt-6-luna, baseUrl: '{}', priceAs: openai/gpt-6-luna", provider.url),
    );
    let reader = Reader::new(page, &config);
    assert_eq!(reader.run("check").await, blocks(page, "text")[0]);

    let proxy = reader.proxy().await;
    assert_has(
        &ask(&proxy, &["a", "b", "c"]).await[2],
        "budget `trial` has too few requests left; it resets at",
    );
    assert_eq!(provider.sent().len(), 2);
    assert_has(reader.run("status").await.lines().find(|line| line.starts_with("trial")).unwrap(), "100%");
    assert_has(reader.run("usage").await, "0.0000092");

    reader.files.write("sluice.yaml", &config.replace("requests: 2", "requests: 3"));
    proxy.process.line_with("reloaded the settings").await;
    let calls = ask(&proxy, &["d", "e"]).await;
    assert_has(&calls[0], "Paris");
    assert_has(&calls[1], "budget `trial`");
}

#[tokio::test]
async fn a_readers_approver_allows_and_denies() {
    let (page, nats) = ("writing-an-approver.md", Nats::start().await);
    let reader = Reader::new(page, &blocks(page, "yaml")[0].replace("nats://127.0.0.1:4222", &nats.url));
    let approver = python_worker(reader.files.write("house_rules.py", &blocks(page, "python")[0]), &nats.url);
    let mut serve = reader.command(&reader.line("serve"));
    let (_serve, proxy, _) =
        tokio::join!(Sluice::start(&mut serve), reader.proxy(), approver.line_with("serving"));
    let checked = reader.run("check").await;
    assert!(checked.lines().rev().take(6).all(|line| line.starts_with("ok")), "{checked}");

    let calls = ask(&proxy, &["Hello", "My Password"]).await;
    assert_has(&calls[0], "[echo, not a model]");
    assert_has(&calls[1], "prompts may not mention passwords");
    let audit = reader.run("audit").await;
    assert_has(&audit, "answered");
    assert_has(&audit, "refused: denied");
}

#[tokio::test]
async fn a_slip_in_an_approver_refuses_at_once_and_its_log_says_where() {
    const SLIPS: &str = "import asyncio
from sluice_worker import serve, text_blocks
def review(job):
    return {'word': {'decision': 'approve'}, 'set': {'decision': 'allow', 'by': {1}}}[text_blocks(job['request'])[0]['text']]
asyncio.run(serve('sluice.review.mine.>', review))";
    let (nats, (_held, port)) = (Nats::start().await, closed_port());
    let rest = format!("nats: {{url: '{}'}}\n{ECHO}", nats.url);
    let mut stage = Stage::legacy(HTTP, "sampling: approve, approvers: [mine]", &rest).await;
    let script = stage.config.write("mine.py", SLIPS);
    let approver = python_worker(script.clone(), &nats.url);
    approver.line_with("serving").await;
    for (text, logged) in
        [("word", "\"decision\" must be"), ("set", "TypeError"), ("private", "mine.py\", line 4")]
    {
        assert_refused(&stage.sampled(prompt(text)).await, "denied");
        approver.line_with(logged).await;
    }
    assert_lacks(approver.output(), "private");

    let without_broker = python_worker(script, &format!("nats://127.0.0.1:{port}"));
    without_broker.line_with("see NATS_URL").await;
    assert_lacks(without_broker.output(), "Traceback");
}
