//! The flags that stand for settings, and the `SLUICE_*` variable of each. Doc comments here are the help text.

use std::path::PathBuf;

use clap::builder::FalseyValueParser;
use clap::{Args, value_parser};
use http::HeaderName;

use super::scope::parse_own_agent;
use crate::config::{Address, Flags, Protocol, Source};
use crate::desktop::is_variable_name;
use crate::domain::{Mode, Name};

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

// What holds for every server of a proxy.
#[derive(Args)]
pub(super) struct SamplingSettings {
    /// What happens to sampling requests. Default: off
    #[arg(long, env = "SLUICE_SAMPLING", value_name = "MODE", ignore_case = true)]
    sampling: Option<Mode>,
    #[command(flatten)]
    workers: WorkerSettings,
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
    /// With --agent, who is charged. Default: default
    #[arg(long, env = "SLUICE_NAMESPACE", value_name = "NAME")]
    namespace: Option<Name>,
    /// The agent that this proxy serves, as triage or support/triage. Default: default
    #[arg(long, env = "SLUICE_AGENT", value_name = "NAME", value_parser = parse_own_agent)]
    agent: Option<String>,
}

#[derive(Args)]
pub(super) struct ProxySettings {
    #[command(flatten)]
    sampling: SamplingSettings,
    /// Point the OpenAI, Anthropic and Google SDKs of a stdio server at Sluice, so that it needs no key
    #[arg(long, env = "SLUICE_DIRECT", value_parser = FalseyValueParser::new(), conflicts_with = "upstream")]
    direct: bool,
    /// Where to serve MCP. Default: 127.0.0.1:8642
    #[arg(long, env = "SLUICE_LISTEN", value_name = "ADDR")]
    listen: Option<Address>,
    /// Where to serve /metrics, /healthz and /readyz. Default: 127.0.0.1:9642, but none with --stdio
    #[arg(long, env = "SLUICE_ADMIN", value_name = "ADDR")]
    admin: Option<Address>,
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
    /// Send this header to --upstream, if the variable has a value for it
    #[arg(long, env = "SLUICE_HEADER_ENV", value_name = "HEADER=VARIABLE", value_delimiter = ',', value_parser = parse_header, requires = "upstream", conflicts_with = "command")]
    header_env: Vec<(String, String)>,
    /// Send the token in this variable to --upstream
    #[arg(long, env = "SLUICE_BEARER_ENV", value_name = "VARIABLE", value_parser = parse_variable, requires = "upstream", conflicts_with = "command")]
    bearer_env: Option<String>,
    /// Let COMMAND inherit this variable, although it is a provider's key or another secret of Sluice's
    #[arg(long, env = "SLUICE_KEEP_ENV", value_name = "VARIABLE", value_delimiter = ',', value_parser = parse_variable, requires = "command", conflicts_with = "upstream")]
    keep_env: Vec<String>,
    /// Let COMMAND inherit every provider's key, as it would without Sluice
    #[arg(long, env = "SLUICE_KEEP_KEYS", value_parser = FalseyValueParser::new(), requires = "command", conflicts_with_all = ["upstream", "direct"])]
    keep_keys: bool,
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

impl From<SamplingSettings> for Source {
    fn from(settings: SamplingSettings) -> Self {
        let Self { file, flags } = settings.workers.into();
        Self {
            file,
            flags: Flags {
                sampling: settings.sampling,
                max_tokens: settings.max_tokens,
                max_per_call: settings.max_per_call,
                protocol: settings.protocol,
                namespace: settings.namespace,
                agent: settings.agent,
                ..flags
            },
        }
    }
}

impl From<ProxySettings> for Source {
    fn from(settings: ProxySettings) -> Self {
        let Self { file, flags } = settings.sampling.into();
        Self {
            file,
            flags: Flags {
                listen: settings.listen,
                admin: settings.admin,
                direct: settings.direct,
                server: settings.server,
                upstream: settings.upstream,
                command: settings.command,
                header_env: settings.header_env,
                bearer_env: settings.bearer_env,
                keep_env: settings.keep_env,
                keep_keys: settings.keep_keys,
                ..flags
            },
        }
    }
}

fn parse_header(text: &str) -> Result<(String, String), String> {
    let (header, variable) = text.split_once('=').ok_or("write it as in X-Api-Key=DOCS_KEY")?;
    header.parse::<HeaderName>().map_err(|_| "what is before the `=` is not the name of a header")?;
    Ok((header.into(), parse_variable(variable)?))
}

fn parse_variable(text: &str) -> Result<String, String> {
    is_variable_name(text)
        .then(|| text.into())
        .ok_or_else(|| "give the name of a variable, without `$`".into())
}
