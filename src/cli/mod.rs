//! The commands.

mod args;
mod audit;
mod controls;
mod table;
mod usage;

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::ensure;
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::Builder;

use self::args::{Cli, Command, Settings};
use crate::app::{self, Operator, Shutdown};
use crate::config::{self, Source};
use crate::proxy::Front;
use crate::sampling::{Action, KeeperFault};
use crate::telemetry::{Exporter, logs};
use crate::transport::client;

/// Children inherit it, and some programs do work for every possible descriptor.
const MAX_FILES: u64 = 65_536;

pub fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    // The reader has all that it wanted, as with `| head`.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let message = error.downcast_ref().map_or_else(|| format!("{error:#}"), KeeperFault::detail);
    message.lines().for_each(|line| eprintln!("sluice: {line}"));
    ExitCode::FAILURE
}

fn run(cli: Cli) -> anyhow::Result<()> {
    // Keeps prompts out of core dumps, and keys from a child that would read our /proc entries.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false)?;
    // Each legacy session holds a connection or two, and the usual soft limit is 1,024.
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(MAX_FILES).max(soft), hard);
    let is_service = matches!(cli.command, Command::Proxy { .. } | Command::Serve { .. });
    let default_level =
        || std::env::var("RUST_LOG").unwrap_or_else(|_| if is_service { "info" } else { "off" }.into());
    let exporter = if is_service { Exporter::from_environment(client::for_url) } else { Ok(None) };
    logs::init(&cli.log.unwrap_or_else(default_level), exporter.as_ref().ok().and_then(Option::as_ref))?;
    // The variables may be meant for the agent that started this process, so they must not stop it.
    if let Err(error) = &exporter {
        tracing::warn!(cause = format!("{error:#}"), "no spans will be exported");
    }
    // A sidecar's work is mostly system calls, so a second thread would cost more than it gave.
    let is_worker = matches!(cli.command, Command::Serve { .. });
    let runtime = if is_worker { Builder::new_multi_thread() } else { Builder::new_current_thread() }
        .enable_all()
        .build()?;
    runtime.spawn(give_memory_back());
    let result = runtime.block_on(execute(cli.command));
    // A read of stdin cannot be interrupted, and must not be waited for.
    runtime.shutdown_background();
    result
}

/// The allocator does so only while it is busy, so a burst's memory would stay with an idle sidecar.
async fn give_memory_back() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        mimalloc::collect(true);
    }
}

async fn execute(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Proxy { settings, stdio } => {
            app::proxy::run(
                settings.into(),
                if stdio { Front::Stdio } else { Front::Http },
                Shutdown::on_signals()?,
            )
            .await
        }
        Command::Serve { roles, settings, admin } => {
            app::serve::run(settings.into(), &roles, admin.map(|address| address.0), Shutdown::on_signals()?)
                .await
        }
        Command::Check { settings, connect } => check(&settings.into(), connect).await,
        Command::Status { settings, json } => controls::status(&reach(settings).await?, json).await,
        Command::Audit { settings, audit } => audit.run(&reach(settings).await?.keeper).await,
        Command::Usage { settings, usage } => usage.run(&reach(settings).await?.keeper).await,
        Command::Stop(switch) => {
            controls::change(&reach(switch.settings).await?, Action::Stop, switch.scope.into(), switch.reason)
                .await
        }
        Command::Resume(switch) => {
            controls::change(
                &reach(switch.settings).await?,
                Action::Resume,
                switch.scope.into(),
                switch.reason,
            )
            .await
        }
        Command::Mode { mode, period, scope, reason, settings, .. } => {
            let until = period.map(|period| jiff::Timestamp::now().checked_add(period.0)).transpose()?;
            let action = mode.map_or(Action::ClearMode, |sampling| Action::SetMode { sampling, until });
            controls::change(&reach(settings).await?, action, scope.into(), reason).await
        }
        Command::Issuer { seed_file, out } => {
            let line =
                format!("issuer: {}\n", crate::keeper::callout::Issuer::from_file(&seed_file)?.public_key());
            Ok(out.map_or_else(|| write!(stdout(), "{line}"), |path| std::fs::write(path, &line))?)
        }
        Command::Schema { cedar: true } => Ok(write!(stdout(), "{}", crate::keeper::POLICY_SCHEMA)?),
        Command::Schema { cedar: false } => Ok(writeln!(stdout(), "{:#}", config::schema())?),
    }
}

/// Says which store it is, since stopping the wrong one would look like success.
async fn reach(settings: Settings) -> anyhow::Result<Operator> {
    // A typo elsewhere in the file must not disable the stop switch.
    let config = Source::from(settings).load().or_else(|mut faults| {
        let Some(config) = faults.take_for_store() else { return Err(faults) };
        faults.to_string().lines().for_each(|fault| eprintln!("warning: {fault}"));
        Ok(config)
    })?;
    let operator = Operator::connect(config.into()).await?;
    eprintln!("Using {}.", operator.reached);
    Ok(operator)
}

async fn check(source: &Source, connect: bool) -> anyhow::Result<()> {
    let (config, mut out) = (app::check::load(source)?, stdout());
    ensure!(
        source.file.is_some() || !config.servers.is_empty(),
        "there is nothing to check; name a file with -c"
    );
    app::check::describe(&config).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    writeln!(out, "ok    settings")?;
    let findings = if connect { app::check::connect(config).await? } else { Vec::new() };
    for (what, outcome) in &findings {
        match outcome {
            Ok(found) => writeln!(out, "ok    {what}: {found}")?,
            Err(fault) => writeln!(out, "FAIL  {what}: {fault:#}")?,
        }
    }
    let failed = findings.iter().filter(|(_, outcome)| outcome.is_err()).count();
    ensure!(failed == 0, "{failed} of {} checks failed", findings.len());
    Ok(())
}
