//! Starts the server and the variants, and places them on cores.

mod console;
mod fastmcp;
mod machine;
mod nats;
mod nginx;
mod process;
mod sluice;
mod target;

use anyhow::{Context, ensure};
use tempfile::TempDir;
use url::Url;

pub(crate) use self::console::Console;
pub(crate) use self::machine::{CpuClock, heap_mib, peak_resident_mib, resident_mib};
use self::process::tethered;
pub(crate) use self::process::{Process, exec_tethered};
use self::sluice::Sluice;
pub(crate) use self::target::{Target, Variant};
use crate::options::{Options, Other};

const FIRST_AGENT: &str = "first";

pub(crate) struct Stage {
    pub(crate) options: Options,
    upstream: Process,
    upstream_url: Url,
    _fastmcp: Option<Process>,
    proxy_core: usize,
    other_cores: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum Placement {
    /// The proxy has a core to itself.
    Apart,
    /// No call waits for a core to wake, so latency is the work done.
    OneCore,
    /// A command has every core, as it does when a user runs it.
    AllCores,
}

impl Stage {
    pub(crate) async fn new(mut options: Options) -> anyhow::Result<Self> {
        let mut other_cores = machine::cores_of(std::process::id())?;
        let proxy_core = other_cores.pop().unwrap_or_default();
        ensure!(!other_cores.is_empty(), "the benchmark needs two cores");
        let port = options.upstream_port.unwrap_or(0).to_string();
        let mut upstream =
            Process::start(tethered(std::env::current_exe()?)?.args(["http-upstream", &port]))?;
        let address = upstream.text_after(crate::upstream::http::READY).await?;
        let upstream_url = format!("http://{address}/mcp").parse()?;
        let mut fastmcp = None;
        if options.fastmcp {
            let (process, url) = fastmcp::start(&upstream_url).await?;
            options.others.push(Other { name: "FastMCP".into(), url, pid: process.pid() });
            fastmcp = Some(process);
        }
        Ok(Self { options, upstream, upstream_url, _fastmcp: fastmcp, proxy_core, other_cores })
    }

    pub(crate) fn describe(&self) -> anyhow::Result<String> {
        let store = &self.options.store;
        Ok(format!(
            "{}. nginx {}; NATS {}; Sluice {}, `{}` profile, with its state on {}.",
            machine::describe(self.other_cores.len() + 1)?,
            nginx::version()?,
            nats::version()?,
            env!("CARGO_PKG_VERSION"),
            env!("CARGO_BIN_EXE_sluice").rsplit('/').nth(1).unwrap_or_default(),
            machine::file_system(store).with_context(|| format!("--store {}", store.display()))?,
        ))
    }

    /// Moves the agents and the server. What starts later inherits their cores, but for a proxy.
    pub(crate) fn place(&self, placement: Placement) -> anyhow::Result<()> {
        let cores = match placement {
            Placement::Apart => &self.other_cores[..],
            Placement::OneCore => &[self.proxy_core],
            Placement::AllCores => &[&self.other_cores[..], &[self.proxy_core]].concat(),
        };
        [std::process::id(), self.upstream.pid()].into_iter().try_for_each(|pid| machine::pin(pid, cores))
    }

    pub(crate) fn others(&self) -> Vec<Variant> {
        self.options.others.iter().cloned().map(Variant::Other).collect()
    }

    /// Starts `ours`, and adds the proxies that the command line names.
    pub(crate) async fn line_up(
        &self,
        placement: Placement,
        ours: &[Variant],
    ) -> anyhow::Result<Vec<Target>> {
        self.place(placement)?;
        let mut targets = Vec::new();
        for variant in ours.iter().chain(&self.others()) {
            targets.push(self.start(variant).await.with_context(|| variant.name().to_owned())?);
        }
        Ok(targets)
    }

    /// Starts sidecars of other agents on the target's broker, and gives the URLs of all `count`.
    pub(crate) async fn multiply(&self, target: &mut Target, count: usize) -> anyhow::Result<Vec<Url>> {
        let mut urls = vec![target.url()?.clone()];
        for number in 1..count {
            let (process, url) = Sluice::at(target.folder.path()).proxy(&format!("agent-{number}")).await?;
            machine::pin(process.pid(), &[self.proxy_core])?;
            target.more_sidecars.push(process);
            urls.push(url);
        }
        Ok(urls)
    }

    pub(crate) async fn start(&self, variant: &Variant) -> anyhow::Result<Target> {
        let mut target = Target {
            variant: variant.clone(),
            url: None,
            pid: None,
            process: None,
            backing: Vec::new(),
            nats_url: None,
            more_sidecars: Vec::new(),
            former_cores: None,
            folder: TempDir::with_prefix_in("sluice-bench-", self.options.store.canonicalize()?)?,
        };
        let (folder, upstream) = (target.folder.path(), &self.upstream_url);
        let sluice = |upstream| Sluice::configure(folder, upstream, None);
        let listening = |(process, url)| (Some(process), Some(url));
        (target.process, target.url) = match variant {
            Variant::Direct => (None, Some(upstream.clone())),
            Variant::Other(other) => (None, Some(other.url.clone())),
            Variant::Nginx => listening(nginx::start(folder, upstream).await?),
            Variant::Sluice => listening(sluice(Some(upstream))?.proxy(FIRST_AGENT).await?),
            Variant::Full => listening(Sluice::in_full(folder, upstream, None)?.proxy(FIRST_AGENT).await?),
            Variant::HttpToStdio => listening(sluice(None)?.proxy(FIRST_AGENT).await?),
            Variant::StdioToHttp => (Some(sluice(Some(upstream))?.stdio_proxy()?), None),
            Variant::StdioToStdio => (Some(sluice(None)?.stdio_proxy()?), None),
            Variant::DirectStdio => {
                (Some(Process::start(tethered(std::env::current_exe()?)?.arg("stdio-upstream"))?), None)
            }
            Variant::SluiceOverNats | Variant::FullOverNats => {
                let (broker, url) = nats::start(folder).await?;
                let sluice = match variant {
                    Variant::FullOverNats => Sluice::in_full(folder, upstream, Some(&url))?,
                    _ => Sluice::configure(folder, Some(upstream), Some(&url))?,
                };
                (target.backing, target.nats_url) = (vec![sluice.serve().await?, broker], Some(url));
                listening(sluice.proxy(FIRST_AGENT).await?)
            }
        };
        (target.pid, target.former_cores) = match variant {
            Variant::Other(other) => (Some(other.pid), Some(machine::cores_of(other.pid)?)),
            Variant::DirectStdio => (None, None),
            _ => (target.process.as_ref().map(Process::pid), None),
        };
        target.pid.map(|pid| machine::pin(pid, &[self.proxy_core])).transpose()?;
        Ok(target)
    }
}
