//! One Sluice process, through all its lives: it keeps its ports, its folder and its logs.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use futures::future::join_all;
use tokio::net::TcpSocket;
use tokio::process::Command;

use crate::approvals::fixture::USERS;
use crate::harness::closed_port;
use crate::harness::link::Link;
use crate::harness::nats::Nats;
use crate::harness::process::Process;
use crate::harness::sluice::{Config, Sluice, run, under_limit};

pub(super) struct Part {
    /// Each role uses the ports that it has a use for.
    pub(super) mcp_url: String,
    pub(super) console_url: String,
    pub(super) config: Config,
    /// To each node of NATS.
    links: Vec<Link>,
    name: String,
    args: &'static [&'static str],
    sluice: Option<Sluice>,
    lives: usize,
    _ports: [TcpSocket; 2],
}

impl Part {
    pub(super) async fn start(
        name: String,
        args: &'static [&'static str],
        file: &str,
        nodes: &[Nats],
    ) -> Self {
        let links = join_all(nodes.iter().map(|node| Link::to(&node.url))).await;
        let urls: Vec<_> = links.iter().map(|link| link.url.as_str()).collect();
        let broker =
            if urls.is_empty() { String::new() } else { format!("nats: {{url: '{}'}}", urls.join(",")) };
        let [(mcp, mcp_port), (console, console_port)] = [closed_port(), closed_port()];
        let own = format!("agent: {name}\nlisten: 127.0.0.1:{mcp_port}\nstateDir: state");
        let console_keys = format!("console: {{listen: '127.0.0.1:{console_port}', {USERS}}}");
        let mut part = Self {
            mcp_url: format!("http://127.0.0.1:{mcp_port}"),
            console_url: format!("http://127.0.0.1:{console_port}"),
            config: Config::new(&format!("{file}\n{own}\n{console_keys}\n{broker}")).with_own_clock(),
            links,
            name,
            args,
            sluice: None,
            lives: 0,
            _ports: [mcp, console],
        };
        part.restart().await;
        part
    }

    pub(super) fn sluice(&self) -> &Sluice {
        self.sluice.as_ref().unwrap()
    }

    pub(super) fn process(&self) -> &Process {
        &self.sluice().process
    }

    pub(super) fn set_silent(&self, is_silent: bool) {
        self.links.iter().for_each(|link| link.set_silent(is_silent));
    }

    pub(super) fn database(&self) -> PathBuf {
        self.config.folder().join("state/sluice.db")
    }

    /// Its log goes into its folder, where the search for prompts finds it.
    pub(super) async fn kill(&mut self) {
        let mut process = self.sluice.take().unwrap().process;
        process.kill().await;
        self.keep_log(&process);
    }

    pub(super) async fn restart(&mut self) {
        self.restart_with_file_limit(None).await;
    }

    /// A write beyond so many bytes of any file fails.
    pub(super) async fn restart_with_file_limit(&mut self, bytes: Option<u64>) {
        let mut command =
            under_limit(self.config.command(self.args).env_remove("SLUICE_LISTEN"), &file_limit(bytes));
        (self.sluice, self.lives) = (Some(Sluice::start(&mut command).await), self.lives + 1);
    }

    pub(super) async fn set_file_limit(&self, bytes: Option<u64>) {
        let ran =
            run(Command::new("prlimit").args([format!("--pid={}", self.process().id()), file_limit(bytes)]))
                .await;
        assert!(ran.succeeded, "{}", ran.stderr);
    }

    fn keep_log(&self, process: &Process) {
        let (name, log) = (format!("{}.{}.log", self.name, self.lives), process.output());
        self.config.write(&name, &log);
        export_log(&name, &log);
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.sluice.iter().for_each(|sluice| self.keep_log(&sluice.process));
    }
}

/// With `FAULTS_LOGS` set, a copy outlives the test.
pub(super) fn export_log(name: &str, log: &str) {
    if let Some(folder) = std::env::var_os("FAULTS_LOGS") {
        let file = File::options().create(true).append(true).open(PathBuf::from(folder).join(name));
        writeln!(file.unwrap(), "{log}").unwrap();
    }
}

fn file_limit(bytes: Option<u64>) -> String {
    format!("--fsize={}:", bytes.map_or("unlimited".into(), |bytes| bytes.to_string()))
}
