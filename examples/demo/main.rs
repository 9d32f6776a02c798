//! Sluice between an agent that cannot sample and a server that needs to, both on the Rust SDK.
//!
//!     cargo run --example demo

#![expect(deprecated, reason = "MCP has deprecated sampling")]

mod agent;
mod scenes;
mod server;
mod sidecar;

use std::process::ExitCode;

use anyhow::{bail, ensure};
use clap::Parser;

use crate::scenes::SCENES;
use crate::server::Outcome;
use crate::sidecar::Sidecar;

/// The metrics that say what became of the requests.
const METRICS: [&str; 2] = ["sluice_sampling_requests_total", "sluice_tokens_total"];

/// Shows Sluice answering and refusing the sampling requests of an MCP server
#[derive(Parser)]
struct Options {
    /// The model that answers, such as openai/gpt-6-luna
    #[arg(long, value_name = "PROVIDER/MODEL", default_value = "echo")]
    model: String,
    /// The endpoint of --model, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// A running NATS broker, through which a separate `sluice serve` then answers
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
}

fn main() -> ExitCode {
    // Cargo does not build the binary for an example, so this program stands in for it.
    if std::env::args_os().next().is_some_and(|name| name == sidecar::NAME) {
        return sluice::cli::main();
    }
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("demo: {error:#}");
    ExitCode::FAILURE
}

#[tokio::main(flavor = "current_thread")]
async fn run(options: &Options) -> anyhow::Result<()> {
    // Dropping the show ends its processes and removes its folder.
    tokio::select! {
        shown = show(options) => shown,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

async fn show(options: &Options) -> anyhow::Result<()> {
    let sidecar = Sidecar::start(options, &scenes::config(&server::start().await?)).await?;
    introduce(options);

    for (number, scene) in SCENES.iter().enumerate() {
        println!("\n{:>2}. {}", number + 1, scene.title);
        let (outcomes, notice) = agent::play(scene, &sidecar.url(scene.server)).await?;
        for outcome in &outcomes {
            match outcome {
                Outcome::Answered(text) => say("answered", text),
                Outcome::Refused { reason, message } => say(reason, message),
            }
        }
        if let Some(notice) = notice {
            say("(notice)", &notice);
        }
        ensure!(number > 0 || matches!(outcomes[..], [Outcome::Answered(_)]), "the model did not answer");
    }

    println!("\nWhat Sluice counted, from its /metrics:\n");
    let metrics = sidecar.metrics().await?;
    let is_shown = |line: &&str| METRICS.iter().any(|name| line.starts_with(name)) && !line.ends_with(" 0");
    metrics.lines().filter(is_shown).for_each(|line| println!("    {line}"));

    let model = if options.model == "echo" { "openai/gpt-6-luna" } else { &options.model };
    let base_url = options.base_url.as_ref().map_or_default(|url| format!(" --base-url {url}"));
    println!(
        "\nTo put Sluice in front of your own server, install it, and have it print your agent's entry:\n"
    );
    println!("    cargo install --locked --profile dist --path .");
    println!("    sluice wrap --sampling auto --model {model}{base_url} -- YOUR-SERVER-COMMAND");
    sidecar.stop().await
}

fn introduce(options: &Options) {
    println!("agent (cannot sample)  <->  Sluice  <->  MCP server (asks for completions)\n");
    match options.model.as_str() {
        "echo" => println!(
            "Model:   echo, which is no model and only repeats the prompt. Pass --model for a real one."
        ),
        model => println!("Model:   {model}"),
    }
    match options.nats {
        Some(_) => println!("Workers: in a separate `sluice serve`, reached over NATS."),
        None => println!("Workers: inside the proxy. Pass --nats to run them behind a broker."),
    }
    println!("\nEach step shows what the server got back: an answer, or a refusal and its reason code.");
    println!("A notice is what Sluice then tells the agent, at the end of the tool's result.");
}

fn say(label: &str, text: &str) {
    println!("    {label:<12} {}", text.split_whitespace().collect::<Vec<_>>().join(" "));
}
