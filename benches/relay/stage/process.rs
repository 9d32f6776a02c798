//! Child processes that cannot outlive the run.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::signal::Signal;
use tempfile::NamedTempFile;
use tokio::process::{ChildStdin, ChildStdout};

const POLL: Duration = Duration::from_millis(5);
const POLLS_UNTIL_READY: usize = 4000;

/// Killed when it is dropped.
pub(crate) struct Process {
    child: Child,
    /// A file, since draining a pipe would be work for the load generator.
    log: NamedTempFile,
}

/// A command for `Process::start`, with none of the developer's own settings.
pub(super) fn tethered(program: impl AsRef<OsStr>) -> anyhow::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["tether", "--"]).arg(program).env_clear();
    Ok(command)
}

/// Becomes `program`, which the kernel then ends even if the benchmark is killed outright.
pub(crate) fn exec_tethered(program: &OsStr, args: &[OsString]) -> anyhow::Result<()> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    Err(Command::new(program).args(args).exec()).with_context(|| format!("cannot run {}", program.display()))
}

/// A program that `scripts/setup` installs.
pub(super) fn tool(name: &str) -> PathBuf {
    let default = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(".tools");
    std::env::var_os("SLUICE_TOOLS").map_or_else(default, PathBuf::from).join("bin").join(name)
}

impl Process {
    pub(super) fn start(command: &mut Command) -> anyhow::Result<Self> {
        let log = NamedTempFile::with_prefix("sluice-bench-log-")?;
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen()?).spawn()?;
        Ok(Self { child, log })
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn take_pipes(&mut self) -> anyhow::Result<(ChildStdin, ChildStdout)> {
        let pipes = self.child.stdin.take().zip(self.child.stdout.take());
        let (stdin, stdout) = pipes.context("another agent has the pipes")?;
        Ok((ChildStdin::from_std(stdin)?, ChildStdout::from_std(stdout)?))
    }

    /// Waits for a whole line of its log that has `words`.
    pub(super) async fn line_with(&mut self, words: &str) -> anyhow::Result<String> {
        let mut log = String::new();
        for _ in 0..POLLS_UNTIL_READY {
            let has_ended = self.child.try_wait()?.is_some();
            log = std::fs::read_to_string(&self.log)?;
            let mut lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            if let Some(line) = lines.find(|line| line.contains(words)) {
                return Ok(line.trim_end().into());
            }
            if has_ended {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("a process did not start. Its log:\n{log}")
    }

    /// Waits for a line of its log that has `words`, and gives what follows them.
    pub(super) async fn text_after(&mut self, words: &str) -> anyhow::Result<String> {
        Ok(self.line_with(words).await?.split(words).last().unwrap_or_default().into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
