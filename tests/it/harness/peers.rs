//! Clients and servers on the real SDKs, as `tests/peers/README.md` gives them, and the real model.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::process::Process;
use super::sluice::BINARY;
use super::{in_repo, tool};

/// The Node.js on `PATH`, by its own path: a version manager's shim would not run in a test's bare environment.
pub(crate) static NODE: LazyLock<PathBuf> = LazyLock::new(|| {
    let ran = std::process::Command::new("node").args(["--print", "process.execPath"]).output();
    String::from_utf8(ran.expect("node is not on PATH").stdout).unwrap().trim_end().into()
});

/// A cargo example. `cargo test --test it` does not build them.
pub(crate) fn example(name: &str) -> PathBuf {
    let path = Path::new(BINARY).with_file_name("examples").join(name);
    assert!(path.exists(), "{} is missing; run cargo build --examples", path.display());
    path
}

/// The command of a script under `tests/peers`, or of `servers/rmcp` or `clients/rmcp`.
pub(crate) fn command(script: &str) -> Vec<String> {
    if let Some(role) = script.strip_suffix("s/rmcp") {
        return vec![example("rmcp_peer").to_str().unwrap().into(), role.into()];
    }
    let runtime = match script {
        _ if script.ends_with(".mjs") => NODE.clone(),
        _ if script.starts_with("published/") => tool("published/python/bin/python"),
        _ if script.ends_with("py1.py") || script.contains("langchain") => tool("py1/bin/python"),
        _ => tool("py2/bin/python"),
    };
    [runtime, in_repo("tests/peers").join(script)].map(|path| path.to_str().unwrap().to_owned()).into()
}

/// The config keys that run a server as a child.
pub(crate) fn stdio_server(name: &str) -> String {
    let command = command(&format!("servers/{name}"));
    format!("command: '{}', args: ['{}', stdio]", command[0], command[1])
}

/// A server on HTTP, and its URL.
pub(crate) async fn http_server(name: &str) -> (Process, String) {
    let command = command(&format!("servers/{name}"));
    let process = Process::start(Command::new(&command[0]).args(&command[1..]).arg("http"));
    let url = process.line_with("listening http://").await.replace("listening ", "");
    (process, url)
}

/// Runs cases with a client, which bounds each of them, and returns their results.
pub(crate) async fn client(name: &str, cases: Value) -> Vec<Value> {
    let command = command(&format!("clients/{name}"));
    let (process, mut stdin, mut stdout) =
        Process::start_piped(Command::new(&command[0]).args(&command[1..]));
    stdin.write_all(cases.to_string().as_bytes()).await.unwrap();
    drop(stdin);
    let mut results = String::new();
    stdout.read_to_string(&mut results).await.unwrap();
    serde_json::from_str(&results)
        .unwrap_or_else(|_| panic!("{name} gave {results:?}:\n{}", process.output()))
}

/// `llama-server` with SmolLM2-135M-Instruct, and its URL.
pub(crate) async fn model() -> (Process, String) {
    llama_server("smollm2.gguf", &[]).await
}

/// The same with all-MiniLM-L6-v2.
pub(crate) async fn embedding_model() -> (Process, String) {
    llama_server("minilm.gguf", &["--embeddings"]).await
}

async fn llama_server(model: &str, flags: &[&str]) -> (Process, String) {
    let mut command = Command::new(tool("bin/llama-server"));
    command.args(flags).arg("--model").arg(tool(&format!("models/{model}"))).args([
        "--host",
        "127.0.0.1",
        "--port",
        "0",
    ]);
    // One thread, because its threads spin while they wait for each other, and other tests are running.
    let process = Process::start(command.args([
        "--ctx-size",
        "2048",
        "--threads",
        "1",
        "--temp",
        "0",
        "--offline",
        "--no-webui",
    ]));
    let line = process.line_with("server is listening on http://").await;
    let url = line.split_whitespace().find(|word| word.starts_with("http://")).unwrap().to_owned();
    (process, url)
}

/// A worker from `examples`, once it is subscribed.
pub(crate) async fn python_worker(script: &str, nats_url: &str) -> Process {
    let process =
        Process::start(Command::new(tool("py2/bin/python")).arg(in_repo(script)).env("NATS_URL", nats_url));
    process.line_with("serving sluice.").await;
    process
}
