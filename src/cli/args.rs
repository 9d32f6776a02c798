//! Flags, and the `SLUICE_*` variable of each. Doc comments here are the help text.

use std::path::PathBuf;

use clap::builder::FalseyValueParser;
use clap::{ArgGroup, Args, Parser, Subcommand, value_parser};
use clap_complete::Shell;
use jiff::Timestamp;

use super::audit::Audit;
use super::console::Console;
use super::import::Import;
use super::login::{Login, Logout};
use super::scope::{ScopeArgs, parse_own_agent};
use super::time::parse_time;
use super::usage::Usage;
use super::{examples, log_filter};
use crate::app::serve::Role;
use crate::config::{Address, Flags, Period, Protocol, Source};
use crate::domain::{Mode, Name};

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
    #[command(after_help = super::import::EXAMPLES)]
    Import(Import),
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
    #[command(after_help = super::console::EXAMPLES)]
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

#[derive(Args)]
pub(super) struct Settings {
    /// The config file, in YAML or JSON. Flags and variables win over it
    #[arg(short, long, env = "SLUICE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The NATS broker. Without one, the proxy runs the workers itself
    #[arg(long, env = "SLUICE_NATS", hide_env_values = true, value_name = "URL")]
    nats: Option<String>,
}

#[derive(Args)]
pub(super) struct WorkerSettings {
    #[command(flatten)]
    settings: Settings,
    /// The model that answers: openai/gpt-6-luna, echo, or a name from the file. Its key comes from
    /// SLUICE_API_KEY or, with the provider's own URL, from the provider's usual variable
    #[arg(long, env = "SLUICE_MODEL", value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    /// The model that gives embeddings at the direct door, such as openai/text-embedding-3-small
    #[arg(long, env = "SLUICE_EMBEDDING_MODEL", value_name = "PROVIDER/MODEL")]
    embedding_model: Option<String>,
    /// The endpoint of --model and --embedding-model, such as http://127.0.0.1:8080/v1
    #[arg(long, env = "SLUICE_BASE_URL", hide_env_values = true, value_name = "URL")]
    base_url: Option<String>,
}

#[derive(Args)]
pub(super) struct ProxySettings {
    /// What happens to sampling requests. Default: off
    #[arg(long, env = "SLUICE_SAMPLING", value_name = "MODE", ignore_case = true)]
    sampling: Option<Mode>,
    #[command(flatten)]
    workers: WorkerSettings,
    /// Point the OpenAI, Anthropic and Google SDKs of a stdio server at Sluice, so that it needs no key
    #[arg(long, env = "SLUICE_DIRECT", value_parser = FalseyValueParser::new(), conflicts_with = "upstream")]
    direct: bool,
    /// The most tokens in one answer. Default: 1024
    #[arg(long, env = "SLUICE_MAX_TOKENS", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,
    /// Sampling requests in one call. Default: 5
    #[arg(long, env = "SLUICE_MAX_PER_CALL", value_name = "N")]
    max_per_call: Option<u32>,
    /// legacy makes agents that speak both eras fall back to the handshake. modern lets those that speak
    /// only the modern era discover a legacy server. Default: auto
    #[arg(long, env = "SLUICE_PROTOCOL", ignore_case = true)]
    protocol: Option<Protocol>,
    /// Where to serve MCP. Default: 127.0.0.1:8642
    #[arg(long, env = "SLUICE_LISTEN", value_name = "ADDR")]
    listen: Option<Address>,
    /// Where to serve /metrics, /healthz and /readyz. Default: 127.0.0.1:9642, but none with --stdio
    #[arg(long, env = "SLUICE_ADMIN", value_name = "ADDR")]
    admin: Option<Address>,
    /// With --agent, who is charged. Default: default
    #[arg(long, env = "SLUICE_NAMESPACE", value_name = "NAME")]
    namespace: Option<Name>,
    /// The agent that this proxy serves, as triage or support/triage. Default: default
    #[arg(long, env = "SLUICE_AGENT", value_name = "NAME", value_parser = parse_own_agent)]
    agent: Option<String>,
    /// The one server of the file to relay, or a name for that of --upstream or COMMAND
    #[arg(long, env = "SLUICE_SERVER", value_name = "NAME")]
    server: Option<Name>,
    /// The Streamable HTTP endpoint of the server
    #[arg(
        long,
        env = "SLUICE_UPSTREAM",
        hide_env_values = true,
        value_name = "URL",
        conflicts_with = "command"
    )]
    upstream: Option<String>,
    /// The command of a stdio server
    #[arg(last = true)]
    command: Vec<String>,
}

impl From<Settings> for Source {
    fn from(Settings { config, nats }: Settings) -> Self {
        Self::new(config.as_deref(), Flags { nats, ..Flags::default() })
    }
}

impl From<WorkerSettings> for Source {
    fn from(WorkerSettings { settings, model, embedding_model, base_url }: WorkerSettings) -> Self {
        let Self { file, flags } = settings.into();
        Self { file, flags: Flags { model, embedding_model, base_url, ..flags } }
    }
}

impl From<ProxySettings> for Source {
    fn from(settings: ProxySettings) -> Self {
        let Self { file, flags } = settings.workers.into();
        Self {
            file,
            flags: Flags {
                sampling: settings.sampling,
                max_tokens: settings.max_tokens,
                max_per_call: settings.max_per_call,
                protocol: settings.protocol,
                listen: settings.listen,
                admin: settings.admin,
                namespace: settings.namespace,
                agent: settings.agent,
                direct: settings.direct,
                server: settings.server,
                upstream: settings.upstream,
                command: settings.command,
                ..flags
            },
        }
    }
}

#[test]
fn the_flags_of_every_command_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
