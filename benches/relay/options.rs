//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, value_parser};
use url::Url;

/// Compares Sluice with a direct connection and with nginx, and prints Markdown tables. Linux only.
#[derive(Parser)]
#[command(bin_name = "scripts/bench", disable_help_subcommand = true)]
pub(crate) struct Options {
    /// Run only the cases whose name contains one of these. Names, such as calls/legacy/json, begin
    /// with memory, sessions, calls, large, growth, latency, transports, startup, governed, doors,
    /// sidecars, fleet, waiting or reports
    filters: Vec<String>,
    /// Fewer and shorter rounds: a few minutes, in place of about fifteen
    #[arg(long)]
    pub(crate) quick: bool,
    /// Rounds of each case. Default: 5, or 3 with --quick
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=100))]
    rounds: Option<u16>,
    /// How long each proxy runs in a round. Default: 350, or 100 with --quick
    #[arg(long, value_name = "MS", value_parser = value_parser!(u64).range(10..=60_000))]
    trial_ms: Option<u64>,
    /// Idle legacy sessions to open
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=16_000))]
    pub(crate) sessions: u32,
    /// Where Sluice and NATS keep their state, in a temporary folder
    #[arg(long, value_name = "DIR", default_value = "/dev/shm")]
    pub(crate) store: PathBuf,
    /// The MCP server listens at http://127.0.0.1:PORT/mcp. Default: any free port
    #[arg(long, value_name = "PORT")]
    pub(crate) upstream_port: Option<u16>,
    /// Another proxy, already running in front of --upstream-port. May be repeated
    #[arg(long = "proxy", value_name = "NAME,URL,PID", requires = "upstream_port", value_parser = Other::parse)]
    pub(crate) others: Vec<Other>,
    /// Add FastMCP's proxy
    #[arg(long)]
    pub(crate) fastmcp: bool,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    pub(crate) bench: bool,
    #[command(subcommand)]
    pub(crate) role: Option<Role>,
}

/// What the benchmark runs itself as.
#[derive(Subcommand)]
pub(crate) enum Role {
    #[command(hide = true)]
    HttpUpstream { port: u16 },
    #[command(hide = true)]
    StdioUpstream,
    #[command(hide = true)]
    Tether { program: OsString, args: Vec<OsString> },
}

/// A proxy that the benchmark does not start.
#[derive(Clone)]
pub(crate) struct Other {
    pub(crate) name: String,
    pub(crate) url: Url,
    pub(crate) pid: u32,
}

impl Options {
    pub(crate) fn wants(&self, case: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| case.contains(filter))
    }

    pub(crate) fn rounds(&self) -> usize {
        self.rounds.unwrap_or(if self.quick { 3 } else { 5 }).into()
    }

    /// A round of a memory case takes seconds, and its figures hardly vary.
    pub(crate) fn memory_rounds(&self) -> usize {
        if self.quick { 1 } else { self.rounds().min(3) }
    }

    pub(crate) fn trial(&self) -> Duration {
        Duration::from_millis(self.trial_ms.unwrap_or(if self.quick { 100 } else { 350 }))
    }
}

impl Other {
    fn parse(text: &str) -> anyhow::Result<Self> {
        let [name, url, pid] = text.split(',').collect::<Vec<_>>()[..] else {
            anyhow::bail!("write it as gateway,http://127.0.0.1:3000/mcp,4242");
        };
        let url = Url::parse(url)?;
        anyhow::ensure!(url.scheme() == "http", "the URL must begin with http://");
        Ok(Self { name: name.into(), url, pid: pid.parse::<std::num::NonZeroU32>()?.get() })
    }
}
