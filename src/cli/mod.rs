//! The commands.

mod args;
mod audit;
mod check;
mod console;
mod controls;
mod examples;
mod failed_start;
mod import;
mod launcher;
mod log_filter;
mod login;
mod predict;
mod process;
mod reach;
mod scope;
mod settings;
mod store;
mod table;
mod time;
mod tips;
mod usage;
mod wrap;

use std::io::{ErrorKind, Write, stdout};
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches};

use self::args::{Cli, Command};
use self::reach::reach;
use self::settings::{ProxySettings, SamplingSettings};
use crate::app::{self, Shutdown};
use crate::config;
use crate::domain::Action;
use crate::protocol::KeeperFault;
use crate::relay::Front;
use crate::telemetry::logs;
use crate::transport::watchdog;

/// Every command and flag.
pub fn command() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|word| word == watchdog::ARGUMENT) {
        watchdog::run();
        return ExitCode::SUCCESS;
    }
    let _last_lines = std::mem::DropGuard::new((), |()| logs::flush());
    let matches = match command().try_get_matches().map_err(tips::add) {
        Ok(matches) => matches,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let _ = error.print();
            failed_start::tell_agent(error.to_string().split("\n\nUsage:").next().unwrap_or_default());
            return ExitCode::from(2);
        }
    };
    let Err(error) = run(&matches) else { return ExitCode::SUCCESS };
    // The reader has all that it wanted, as with `| head`.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let message = error.downcast_ref().map_or_else(|| format!("{error:#}"), KeeperFault::detail);
    message.lines().for_each(|line| logs::write_line(format!("sluice: {line}\n")));
    failed_start::tell_agent(&message);
    ExitCode::FAILURE
}

fn run(matches: &ArgMatches) -> anyhow::Result<()> {
    let cli = Cli::from_arg_matches(matches)?;
    process::set_limits()?;
    let _exporter = process::start_telemetry(&cli)?;
    let runtime = process::runtime(&cli.command)?;
    let result = runtime.block_on(execute(cli.command, matches));
    // A read of stdin cannot be interrupted, and must not be waited for.
    runtime.shutdown_background();
    result
}

async fn execute(command: Command, matches: &ArgMatches) -> anyhow::Result<()> {
    match command {
        Command::Proxy { settings, stdio } => {
            app::proxy::run(
                settings.into(),
                if stdio { Front::Stdio } else { Front::Http },
                Shutdown::on_signals()?,
            )
            .await
        }
        Command::Wrap { settings, .. } => {
            let source = settings.into();
            wrap::run(&source, &launcher::of::<ProxySettings>(&source, matches)?)
        }
        Command::Import { import, settings } => {
            let source = settings.into();
            import.run(&source, &launcher::of::<SamplingSettings>(&source, matches)?)
        }
        Command::Login { settings, login } => login.run(&settings.into()).await,
        Command::Logout { settings, logout } => logout.run(&settings.into()).await,
        Command::Console { settings, console } => console.run(&settings.into()).await,
        Command::Serve { roles, settings, admin } => {
            app::serve::run(settings.into(), &roles, admin.map(|address| address.0), Shutdown::on_signals()?)
                .await
        }
        Command::Check { settings, connect } => check::run(&settings.into(), connect).await,
        Command::Status { settings, json } => controls::status(&reach(settings).await?, json).await,
        Command::Audit { settings, audit } => audit.run(&reach(settings).await?).await,
        Command::Usage { settings, usage } => usage.run(&reach(settings).await?.keeper).await,
        Command::Replay { settings, period, json } => predict::replay(settings, period.since, json).await,
        Command::Advise { settings, period } => predict::advise(settings, period.since).await,
        Command::Stop { switch, period } => {
            let operator = reach(switch.settings).await?;
            controls::change(
                &operator,
                Action::Stop { until: time::after(period)? },
                switch.scope.into_scope()?,
                switch.reason,
            )
            .await
        }
        Command::Store(command) => store::run(command).await,
        Command::Resume(switch) => {
            controls::change(
                &reach(switch.settings).await?,
                Action::Resume,
                switch.scope.into_scope()?,
                switch.reason,
            )
            .await
        }
        Command::Mode { mode, period, scope, reason, settings, .. } => {
            let (operator, until) = (reach(settings).await?, time::after(period)?);
            let action = mode.map_or(Action::ClearMode, |sampling| Action::SetMode { sampling, until });
            controls::change(&operator, action, scope.into_scope()?, reason).await
        }
        Command::Issuer { seed_file, out } => {
            let line =
                format!("issuer: {}\n", crate::cluster::callout::Issuer::from_file(&seed_file)?.public_key());
            Ok(out.map_or_else(|| write!(stdout(), "{line}"), |path| std::fs::write(path, &line))?)
        }
        Command::Schema { cedar: true } => Ok(write!(stdout(), "{}", crate::keeper::POLICY_SCHEMA)?),
        Command::Schema { cedar: false } => Ok(writeln!(stdout(), "{:#}", config::schema())?),
        Command::Completions { shell } => {
            // The library would panic if stdout were closed.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "sluice", &mut script);
            Ok(stdout().write_all(&script)?)
        }
    }
}
