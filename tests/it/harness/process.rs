use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;

use super::within;

/// A process in a group of its own, which ends with the test. A failing test shows what it wrote.
pub(crate) struct Process {
    name: String,
    pid: Pid,
    child: Child,
    lines: watch::Receiver<Vec<String>>,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::spawn(command, true)
    }

    /// For a process that speaks on stdin and stdout.
    pub(crate) fn start_piped(command: &mut Command) -> (Self, ChildStdin, ChildStdout) {
        let mut process = Self::spawn(command, false);
        let (stdin, stdout) = (process.child.stdin.take().unwrap(), process.child.stdout.take().unwrap());
        (process, stdin, stdout)
    }

    fn spawn(command: &mut Command, log_stdout: bool) -> Self {
        let name = format!("{:?}", command.as_std().get_program());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{name} does not start: {error}"));
        let (log, lines) = watch::channel(Vec::new());
        if log_stdout {
            tokio::spawn(record(child.stdout.take().unwrap(), log.clone()));
        }
        tokio::spawn(record(child.stderr.take().unwrap(), log));
        Self { name, pid: Pid::from_raw(child.id().unwrap().cast_signed()), child, lines }
    }

    /// The first line that has `part`.
    pub(crate) async fn line_with(&self, part: &str) -> String {
        self.lines_with(part, 1).await.remove(0)
    }

    /// Waits until `count` lines have `part`.
    pub(crate) async fn lines_with(&self, part: &str, count: usize) -> Vec<String> {
        let found = |lines: &Vec<String>| {
            lines.iter().filter(|line| line.contains(part)).cloned().collect::<Vec<_>>()
        };
        let (mut lines, what) = (self.lines.clone(), format!("{part:?} from {}", self.name));
        let lines = within(&what, lines.wait_for(|lines| found(lines).len() >= count)).await;
        found(&lines.unwrap_or_else(|_| panic!("ended without {what}")))
    }

    pub(crate) fn output(&self) -> String {
        self.lines.borrow().join("\n")
    }

    pub(crate) fn id(&self) -> Pid {
        self.pid
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.pid, signal).unwrap();
        // Its threads run on for a moment.
        if signal == Signal::SIGSTOP {
            assert_eq!(
                waitpid(self.pid, Some(WaitPidFlag::WUNTRACED)),
                Ok(WaitStatus::Stopped(self.pid, signal))
            );
        }
    }

    pub(crate) async fn exit(&mut self) -> ExitStatus {
        let status = within(&format!("{} to exit", self.name), self.child.wait()).await.unwrap();
        within("its last output", async { while self.lines.changed().await.is_ok() {} }).await;
        status
    }

    pub(crate) async fn kill(&mut self) {
        killpg(self.pid, Signal::SIGKILL).unwrap();
        self.exit().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be another's.
        if self.child.id().is_some() {
            let _ = killpg(self.pid, Signal::SIGKILL);
        }
        if std::thread::panicking() {
            let lines = self.lines.borrow();
            eprintln!("--- {} wrote:", self.name);
            lines.iter().skip(lines.len().saturating_sub(8)).for_each(|line| eprintln!("{line:.500}"));
        }
    }
}

async fn record(output: impl AsyncRead + Unpin, log: watch::Sender<Vec<String>>) {
    let mut lines = BufReader::new(output).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        log.send_modify(|lines| lines.push(String::from_utf8_lossy_owned(line)));
    }
}

/// A process that has ended but has no parent to reap it does not count.
pub(crate) fn is_running(pid: &str) -> bool {
    let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    !state.trim_ascii().is_empty() && !state.trim_ascii().starts_with(b"Z")
}
