//! The command line: its help, its completions, `sluice wrap`, and the slips that people make in it.

use std::path::Path;
use std::process::Stdio;

use clap::error::ErrorKind;
use regex::Regex;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::agent::Agent;
use crate::harness::process::Process;
use crate::harness::sluice::{BINARY, Config, Sluice, run};
use crate::harness::stage::initialize;
use crate::harness::{assert_has, assert_lacks};

/// A shell's words, as far as a comment, a pipe or a redirection.
pub(crate) fn words(line: &str) -> Vec<String> {
    let word = Regex::new(r#"'[^']*'|"[^"]*"|\S+"#).unwrap();
    let words = word.find_iter(line).map(|word| word.as_str());
    let own = words.take_while(|word| !word.starts_with(['#', '|', '>', '&']));
    own.map(|word| word.trim_matches(['\'', '"']).into()).collect()
}

pub(crate) fn parse(args: &[String]) -> Result<(), clap::Error> {
    match sluice::cli::command().no_binary_name(true).try_get_matches_from(args) {
        Err(error) if error.kind() != ErrorKind::DisplayHelp => Err(error),
        _ => Ok(()),
    }
}

/// In the file's folder, with no `SLUICE_*` variable.
pub(crate) fn bare(config: &Config, line: &str) -> Command {
    let mut command = config.command(&[]);
    command
        .args(words(line))
        .env_remove("SLUICE_CONFIG")
        .env_remove("SLUICE_LISTEN")
        .env_remove("SLUICE_ADMIN");
    command
}

async fn wrapped(command: &mut Command) -> (Value, String) {
    let ran = run(command).await;
    assert!(ran.succeeded, "{}", ran.stderr);
    (serde_json::from_str::<Value>(&ran.stdout).unwrap()["mcpServers"].take(), ran.stderr)
}

#[tokio::test]
async fn the_help_of_every_command_has_examples_that_parse() {
    let sluice = sluice::cli::command();
    for name in sluice.get_subcommands().map(clap::Command::get_name).chain([""]) {
        let help = run(bare(&Config::new(""), &format!("{name} --help")).env("COLUMNS", "80")).await.stdout;
        let (_, examples) = help.split_once("Examples:").unwrap_or_else(|| panic!("`{name}` has none"));
        let written = sluice.find_subcommand(name).unwrap_or(&sluice).get_after_help().unwrap().to_string();
        assert!(written.ends_with(examples.trim_end()), "a line is folded, and cannot be pasted:{examples}");
        let examples = examples.replace("\\\n", " ");
        let lines: Vec<_> = examples.lines().filter_map(|line| line.trim().strip_prefix("sluice ")).collect();
        assert!(lines.len() >= 2, "{help}");
        for line in lines {
            assert!(line.starts_with(name), "{line}");
            parse(&words(line)).unwrap_or_else(|fault| panic!("{line}\n{fault}"));
        }
    }
}

#[tokio::test]
async fn bash_completes_commands_flags_choices_and_files() {
    const COMPLETE: &str = r#"
        eval "$("$0" completions bash)"
        COMP_WORDS=(sluice "$@") COMP_CWORD=$#
        [[ $(complete -p sluice) =~ -F\ ([^ ]+) ]]
        "${BASH_REMATCH[1]}" sluice "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"
        echo "${COMPREPLY[*]}""#;
    let config = Config::new("");
    for (typed, offered) in [
        ("st", "status stop store"),
        ("proxy --max-", "--max-tokens --max-per-call"),
        ("wrap --sampling a", "auto approve"),
        ("serve k", "keeper"),
        ("check -c slu", "sluice.yaml"),
    ] {
        let mut bash = Command::new("bash");
        let ran =
            run(bash.args(["-c", COMPLETE, BINARY]).args(words(typed)).current_dir(config.folder())).await;
        assert_eq!(ran.stdout.trim(), offered, "{typed}: {}", ran.stderr);
    }
}

#[tokio::test]
async fn a_slip_on_the_command_line_is_told_how_to_mend_it() {
    let config = Config::new("{}");
    for (line, tip) in [
        ("check sluice.yaml", "a config file is named with `-c sluice.yaml`"),
        ("-c sluice.yaml check", "flags go after the command"),
        ("proxy --model echo npx server", "put `--` before a server's command"),
        ("proxy http://127.0.0.1/mcp", "is given with `--upstream`"),
        ("proxy --log warning", "the levels are off, error, warn,"),
        ("check -c ~/absent.yaml", &format!("{}/absent.yaml: cannot be read", config.folder().display())),
        ("check -c absent.yaml", "/absent.yaml: cannot be read"),
        ("wrap", "there is nothing to wrap"),
    ] {
        let ran = run(&mut bare(&config, line)).await;
        assert!(!ran.succeeded, "{line}");
        assert_has(ran.stderr, tip);
    }
    assert_has(
        run(bare(&config, "check").env("SLUICE_CONFIG", "")).await.stderr,
        "the variable SLUICE_CONFIG",
    );
    let from_variable =
        run(bare(&config, "proxy --stdio").env("SLUICE_LISTEN", "0").stdin(Stdio::null())).await;
    assert_has(from_variable.stderr, "the variable SLUICE_LISTEN");
    let typed = run(bare(&config, "check --max-tokens x").env("SLUICE_MAX_TOKENS", "5")).await;
    assert_lacks(typed.stderr, "the variable");
    let misnamed = run(&mut bare(&config, "check --sampling auto --model opnai/x -- x")).await;
    assert_eq!(misnamed.stderr.lines().count(), 1, "one slip is one fault: {}", misnamed.stderr);
}

#[tokio::test]
async fn another_programs_rust_log_neither_silences_nor_stops_the_proxy() {
    let config = Config::new("servers: {a: {command: x}}");
    for filter in ["their_app=debug", "their_app", "their_app[span]=debug/regex", ""] {
        let sluice = Sluice::start(config.command(&["proxy"]).env("RUST_LOG", filter)).await;
        assert_has(sluice.process.output(), "relaying");
    }
}

#[tokio::test]
async fn an_agent_is_told_why_the_proxy_cannot_start() {
    for (line, cause) in [
        ("proxy --stdio --sampling auto --model openai/gpt-4o -- x", "OPENAI_API_KEY is not set"),
        ("proxy --stdio -c sluice.yaml", "sluice.yaml:1: serverz: unknown key"),
        ("proxy --stdio npx server", "put `--` before a server's command"),
    ] {
        let config = Config::new("serverz: {}");
        let (mut process, stdin, stdout) = Process::start_piped(&mut bare(&config, line));
        let mut agent = Agent::stdio(stdin, stdout);
        agent.send(initialize(json!({}))).await;
        let response = agent.receive().await;
        assert_eq!(response["id"], 0);
        assert_has(&response["error"]["message"], cause);
        assert!(!process.exit().await.success());
        assert_has(process.output(), cause);
    }
}

#[tokio::test]
async fn an_operator_is_warned_off_a_store_that_may_be_the_wrong_one() {
    let config = Config::new("budgets: [{name: a, window: day, requests: 1}]");
    assert_has(config.run(&["stop", "--all"]).await.stderr, "no proxy has used this store yet");
    assert_lacks(config.run(&["status"]).await.stderr, "warning");
    let without_file = run(&mut bare(&config, "status")).await;
    assert_has(without_file.stderr, "sluice.yaml is not read without `-c sluice.yaml`");
    assert_has(without_file.stdout, "To see budgets, name their config file");

    config.write("sluice.yaml", "defaults:\n  nats: {url: 'nats://127.0.0.1:1'}");
    let misplaced = config.run(&["stop", "--all"]).await;
    assert!(!misplaced.succeeded, "a broker was meant, so SQLite must not take the stop");
    assert_has(misplaced.stderr, "it belongs at the top level");
}

#[tokio::test]
async fn wrap_spells_out_paths_and_variables_and_prints_no_secret() {
    let config = Config::new("");
    let folder = config.folder().canonicalize().unwrap();
    config.write("server.py", "");
    config.write("build", "");
    let mut command = bare(&config, "wrap --model openai/gpt-4o -- python server.py build --port 1.5");
    command.envs([
        ("OPENAI_API_KEY", "sk-secret"),
        ("SLUICE_SAMPLING", "auto"),
        ("PATH", "/mine"),
        ("XDG_STATE_HOME", "/state"),
    ]);
    let (entries, notes) = wrapped(&mut command).await;
    let args = format!(
        "proxy --stdio --server default --sampling auto --model openai/gpt-4o -- python '{}/server.py' build --port 1.5",
        folder.display()
    );
    let env = json!({"OPENAI_API_KEY": "", "PATH": "/mine", "XDG_STATE_HOME": "/state"});
    let program = Path::new(BINARY).canonicalize().unwrap();
    assert_eq!(entries, json!({"default": {"command": program, "args": words(&args), "env": env}}));
    assert_has(notes, "fill in OPENAI_API_KEY");

    let mut command = bare(&config, "wrap --sampling auto --model openai/m --base-url http://127.0.0.1:1/v1");
    let (entries, _) =
        wrapped(command.env("SLUICE_UPSTREAM", "http://127.0.0.1:1/mcp?key=secret").env_remove("PATH")).await;
    assert_eq!(entries["default"]["env"], json!({"SLUICE_API_KEY": "", "SLUICE_UPSTREAM": ""}));
    assert_lacks(entries, "secret");
}

#[tokio::test]
async fn wrap_takes_the_flags_that_name_variables() {
    let config = Config::new("");
    for (flags, rest, blanks) in [
        ("--header-env X-A=A --header-env X-B=B --bearer-env C", "--upstream http://127.0.0.1:1/", "ABC"),
        ("--keep-env A --keep-keys", "-- server", "A"),
    ] {
        let (entries, _) = wrapped(bare(&config, &format!("wrap {flags} {rest}")).env_remove("PATH")).await;
        let args: Vec<String> = serde_json::from_value(entries["default"]["args"].clone()).unwrap();
        assert_has(args.join(" "), flags);
        assert_eq!(
            entries["default"]["env"].as_object().unwrap().keys().cloned().collect::<String>(),
            blanks
        );
    }
    for slip in ["--header-env X-A --upstream u", "--bearer-env $A --upstream u", "--keep-keys --direct -- a"]
    {
        assert!(parse(&words(&format!("proxy {slip}"))).is_err(), "{slip}");
    }
}

#[tokio::test]
async fn wrap_gives_each_server_of_a_file_its_own_entry_and_variables() {
    let config = Config::new(
        "servers:
  docs: {url: 'http://127.0.0.1:1/mcp', headers: {X-Key: '${DOCS_KEY}'}, sampling: auto}
  local: {command: python, args: [server.py, '${HOME}']}
  others: {command: x}
agents: {default/default: {servers: [docs, local]}}
models: {small: {provider: anthropic, model: m}, unused: {provider: openai, model: m}}",
    );
    config.write("server.py", "");
    let (entries, notes) = wrapped(bare(&config, "wrap --stdio -c sluice.yaml").env("PATH", "")).await;
    assert_eq!(entries.as_object().unwrap().keys().collect::<Vec<_>>(), ["docs", "local"]);
    let file = config.folder().canonicalize().unwrap().join("sluice.yaml");
    assert_eq!(entries["docs"]["args"], json!(["proxy", "--stdio", "--server", "docs", "-c", file]));
    assert_eq!(entries["docs"]["env"], json!({"ANTHROPIC_API_KEY": "", "DOCS_KEY": ""}));
    assert_eq!(entries["local"]["env"], json!({}));
    assert_has(notes, "server local: its command has a relative path, so give it a `cwd`");
    assert_has(
        run(&mut bare(&config, "wrap -c sluice.yaml --server doc")).await.stderr,
        "it has: [docs, local]",
    );
}
