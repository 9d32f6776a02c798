//! The commands and their flags. Doc comments here are the help text.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand};
use clap_complete::Shell;
use jiff::Timestamp;

use super::audit::Audit;
use super::console::Console;
use super::import::Import;
use super::login::{Login, Logout};
use super::scope::ScopeArgs;
use super::settings::{ProxySettings, SamplingSettings, Settings, WorkerSettings};
use super::time::parse_time;
use super::usage::Usage;
use super::{examples, log_filter};
use crate::app::serve::Role;
use crate::config::{Address, Period};
use crate::domain::Mode;

/// Answers and governs the model requests of MCP servers.
#[derive(Parser)]
#[command(name = "sluice", version, after_help = examples::SLUICE)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
    /// error, warn, info, debug or trace. Default: RUST_LOG, or else info
    #[arg(long, global = true, env = "SLUICE_LOG", value_name = "LEVEL", value_parser = log_filter::parse)]
    pub(super) log: Option<String>,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Relay between an agent and its servers, and answer their sampling requests
    #[command(after_help = examples::PROXY)]
    Proxy {
        /// Speak to the agent on stdin and stdout, in place of HTTP
        #[arg(long, env = "SLUICE_STDIO", conflicts_with = "listen", value_parser = clap::builder::BoolishValueParser::new())]
        stdio: bool,
        #[command(flatten)]
        settings: ProxySettings,
    },
    /// Print the entry for a desktop agent's config that runs `sluice proxy --stdio` with these settings
    #[command(after_help = examples::WRAP, mut_arg("listen", |listen| listen.hide(true)))]
    Wrap {
        /// Implied, and taken so that the flags of `sluice proxy` can be pasted
        #[arg(long, hide = true)]
        stdio: bool,
        #[command(flatten)]
        settings: ProxySettings,
    },
    /// Wrap every server in a desktop agent's MCP config
    #[group(skip)]
    #[command(after_help = examples::IMPORT)]
    Import {
        #[command(flatten)]
        import: Import,
        #[command(flatten)]
        settings: SamplingSettings,
    },
    /// Log in to a server that uses OAuth, in the browser
    #[group(skip)]
    #[command(after_help = super::login::LOGIN_EXAMPLES)]
    Login {
        #[command(flatten)]
        login: Login,
        #[command(flatten)]
        settings: Settings,
    },
    /// Forget the login to a server
    #[group(skip)]
    #[command(after_help = super::login::LOGOUT_EXAMPLES)]
    Logout {
        #[command(flatten)]
        logout: Logout,
        #[command(flatten)]
        settings: Settings,
    },
    /// Open the console of the local store in the browser, logged in
    #[group(skip)]
    #[command(after_help = examples::CONSOLE)]
    Console {
        #[command(flatten)]
        console: Console,
        #[command(flatten)]
        settings: Settings,
    },
    /// Run workers that proxies reach over NATS
    #[command(after_help = examples::SERVE)]
    Serve {
        /// Default: all that the file calls for
        roles: Vec<Role>,
        #[command(flatten)]
        settings: WorkerSettings,
        /// Serve /metrics, /healthz and /readyz here
        #[arg(long, env = "SLUICE_ADMIN", value_name = "ADDR")]
        admin: Option<Address>,
    },
    /// Report every fault in the settings
    #[command(after_help = examples::CHECK)]
    Check {
        /// Also try the broker, the workers, the keys and the servers. No model is called
        #[arg(long)]
        connect: bool,
        #[command(flatten)]
        settings: ProxySettings,
    },
    /// Show the store, the workers, the stops and how full each budget is
    #[command(after_help = examples::STATUS)]
    Status {
        #[command(flatten)]
        settings: Settings,
        /// One JSON object
        #[arg(long)]
        json: bool,
    },
    /// List sampling requests and changes of the controls
    #[group(skip)]
    #[command(after_help = examples::AUDIT)]
    Audit {
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        audit: Audit,
    },
    /// Add up requests, tokens and cost over a period
    #[group(skip)]
    #[command(after_help = examples::USAGE)]
    Usage {
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        usage: Usage,
    },
    /// Run the recorded requests through another config file, and show what would change
    #[group(skip)]
    #[command(after_help = examples::REPLAY)]
    Replay {
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        period: Since,
        /// One JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print limits and a budget for each server, from what it has really done
    #[group(skip)]
    #[command(after_help = examples::ADVISE)]
    Advise {
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        period: Since,
    },
    /// Refuse servers' sampling requests, and end those under way. Tool calls go on
    #[command(after_help = examples::STOP)]
    #[group(skip)]
    Stop {
        #[command(flatten)]
        switch: Switch,
        /// Lift it after this long, such as 2h
        #[arg(long = "for", value_name = "PERIOD")]
        period: Option<Period>,
    },
    /// Lift the stop that has exactly this scope or, with --all, every stop
    #[command(after_help = examples::RESUME)]
    Resume(Switch),
    /// Override a server's `sampling` mode, or go back to the file's
    #[command(after_help = examples::MODE, mut_arg("server", |server| server.required(true)), mut_arg("user", |user| user.hide(true)))]
    Mode {
        #[arg(ignore_case = true, required_unless_present = "clear")]
        mode: Option<Mode>,
        /// Remove the override
        #[arg(long, conflicts_with_all = ["mode", "period"])]
        clear: bool,
        /// Remove it after this long, such as 2h
        #[arg(long = "for", value_name = "PERIOD")]
        period: Option<Period>,
        #[command(flatten)]
        scope: ScopeArgs,
        /// Why, for the audit record
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Back up the keeper's store, restore it, or accept that it is lost
    #[command(subcommand, after_help = examples::STORE)]
    Store(StoreCommand),
    /// Print the line of NATS's `auth_callout` that names the keeper's public key
    #[command(after_help = examples::ISSUER)]
    Issuer {
        /// The file that `callout.seedFile` names
        seed_file: PathBuf,
        /// Write the line here, for NATS to include
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Print the JSON Schema of the config file
    #[command(after_help = examples::SCHEMA)]
    Schema {
        /// Print the Cedar schema of policies instead
        #[arg(long)]
        cedar: bool,
    },
    /// Print a script that completes these commands in a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

#[derive(Subcommand)]
pub(super) enum StoreCommand {
    /// Write a consistent copy of the record, the budgets and the controls, while everything runs
    Backup {
        /// A file that does not exist yet
        path: PathBuf,
        #[command(flatten)]
        settings: Settings,
    },
    /// Load a backup into a store of either kind that has no records
    Restore {
        /// A file that `sluice store backup` wrote
        path: PathBuf,
        #[command(flatten)]
        settings: Settings,
    },
    /// Go on with a store that has replaced another, without the stops and the spending that were lost
    Accept {
        /// Why, for the audit record
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
}

#[derive(Args)]
#[command(group = ArgGroup::new("scope").args(["all", "namespace", "agent", "server", "user"]).multiple(true).required(true))]
pub(super) struct Switch {
    /// Everything
    #[arg(long, conflicts_with_all = ["namespace", "agent", "server", "user"])]
    all: bool,
    #[command(flatten)]
    pub(super) scope: ScopeArgs,
    /// Why, for the audit record
    #[arg(long, value_name = "TEXT")]
    pub(super) reason: Option<String>,
    #[command(flatten)]
    pub(super) settings: Settings,
}

#[derive(Args)]
pub(super) struct Since {
    /// From this time: 2h, 7d, 2027-01-31, or 2027-01-31T09:00Z. UTC unless it says otherwise
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "7d")]
    pub(super) since: Timestamp,
}

#[test]
fn the_flags_of_every_command_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
