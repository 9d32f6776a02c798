//! What is set up before any command runs: limits, logs, traces and the runtime.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use super::args::{Cli, Command};
use super::log_filter;
use crate::net::client;
use crate::telemetry::{Exporter, logs};

/// Children inherit it, and some programs do work for every possible descriptor.
const MAX_FILES: u64 = 65_536;

pub(super) fn set_limits() -> anyhow::Result<()> {
    // Keeps prompts out of core dumps, and keys from a child that would read our /proc entries.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false)?;
    // Each legacy session holds a connection or two, and the usual soft limit is 1,024.
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(MAX_FILES).max(soft), hard);
    Ok(())
}

/// The exporter sends its last spans when it is dropped.
pub(super) fn start_telemetry(cli: &Cli) -> anyhow::Result<Option<Exporter>> {
    let is_service = matches!(cli.command, Command::Proxy { .. } | Command::Serve { .. });
    let exporter = if is_service { Exporter::from_environment(client::for_url) } else { Ok(None) };
    let filter =
        cli.log.clone().unwrap_or_else(|| log_filter::inherited(if is_service { "info" } else { "off" }));
    logs::init(&filter, exporter.as_ref().ok().and_then(Option::as_ref))?;
    // The variables may be meant for the agent that started this process, so they must not stop it.
    Ok(exporter.unwrap_or_else(|error| {
        tracing::warn!(cause = format!("{error:#}"), "no spans will be exported");
        None
    }))
}

pub(super) fn runtime(command: &Command) -> std::io::Result<Runtime> {
    // A sidecar's work is mostly system calls, so a second thread would cost more than it gave.
    let is_worker = matches!(command, Command::Serve { .. });
    let runtime = if is_worker { Builder::new_multi_thread() } else { Builder::new_current_thread() }
        .enable_all()
        .build()?;
    runtime.spawn(give_memory_back());
    runtime.spawn(logs::report_omissions());
    Ok(runtime)
}

/// The allocator does so only while it is busy, so a burst's memory would stay with an idle sidecar.
async fn give_memory_back() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        mimalloc::collect(true);
    }
}
