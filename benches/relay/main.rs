//! What Sluice adds to an MCP exchange, beside nginx, which reads nothing. Run `scripts/bench --help`.

mod agent;
mod api;
mod cases;
mod load;
mod message;
mod options;
mod report;
mod rounds;
mod stage;
mod upstream;
mod wire;
mod work;

use anyhow::bail;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use self::options::{Options, Role};
use self::stage::Stage;

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    match options.role {
        Some(Role::Tether { program, args }) => stage::exec_tethered(&program, &args),
        Some(Role::StdioUpstream) => upstream::stdio::serve(),
        Some(Role::HttpUpstream { port }) => block_on(upstream::http::serve(port)),
        // `cargo test --all-targets` runs this too.
        None if !options.bench => Ok(()),
        None => block_on(measure(options)),
    }
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, work)
}

/// A signal drops the stage, which ends its processes and removes its folders.
async fn measure(options: Options) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        result = async { cases::run(&Stage::new(options).await?).await } => result,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}
