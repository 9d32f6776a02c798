//! Ends the children's process groups when Sluice dies without having done so, as it does on SIGKILL.
//!
//! The watchdog is this same program, in a process group of its own. Sluice writes `+GROUP` and `-GROUP`
//! lines to it, and the end of that input is the end of Sluice.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;

/// The argument that makes the program a watchdog.
pub const ARGUMENT: &str = "--watchdog";
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

static WATCHDOG: Mutex<Watchdog> = Mutex::new(Watchdog { groups: BTreeSet::new(), running: None });

struct Watchdog {
    groups: BTreeSet<Pid>,
    running: Option<(Child, UnixStream)>,
}

/// The group is watched until this is dropped.
pub(super) struct Watched(Pid);

/// Call it before starting a child, so that there is no moment to speak of in which the child is unwatched.
pub(super) fn start() -> io::Result<()> {
    WATCHDOG.lock().send("")
}

pub(super) fn watch(group: Pid) -> io::Result<Watched> {
    let (watched, mut watchdog) = (Watched(group), WATCHDOG.lock());
    watchdog.groups.insert(group);
    let sent = watchdog.send(&format!("+{group}\n"));
    drop(watchdog);
    sent.map(|()| watched)
}

/// The watchdog's own main function.
pub fn run() {
    // It ends with its input, and must outlast a signal that is sent to everything named `sluice`.
    let _ = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block();
    let mut groups = BTreeSet::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        match line.parse::<i32>() {
            Ok(group @ 2..) => groups.insert(Pid::from_raw(group)),
            Ok(group) => groups.remove(&Pid::from_raw(group.saturating_neg())),
            Err(_) => continue,
        };
    }
    groups.retain(|group| killpg(*group, Signal::SIGTERM).is_ok());
    let deadline = Instant::now() + GRACE;
    while !groups.is_empty() && Instant::now() < deadline {
        std::thread::sleep(GRACE / 50);
        groups.retain(|group| killpg(*group, None).is_ok());
    }
    groups.into_iter().for_each(|group| killpg(group, Signal::SIGKILL).unwrap_or_default());
}

impl Watchdog {
    /// One that has died or does not read is replaced, and the new one is told of every group.
    fn send(&mut self, line: &str) -> io::Result<()> {
        // The kernel ends every process of a container with its first.
        if std::process::id() == 1 {
            return Ok(());
        }
        if let Some((process, input)) = &mut self.running {
            if matches!(process.try_wait(), Ok(None)) && input.write_all(line.as_bytes()).is_ok() {
                return Ok(());
            }
            let _ = process.kill().and_then(|()| process.wait());
        }
        let (_, input) = self.running.insert(spawn()?);
        input.write_all(self.groups.iter().map(|group| format!("+{group}\n")).collect::<String>().as_bytes())
    }
}

fn spawn() -> io::Result<(Child, UnixStream)> {
    let (ours, its) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    // The link still leads to this program after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("sluice").arg(ARGUMENT).env_clear().current_dir("/").process_group(0);
    Ok((command.stdin(OwnedFd::from(its)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?, ours))
}

impl Drop for Watched {
    fn drop(&mut self) {
        let mut watchdog = WATCHDOG.lock();
        watchdog.groups.remove(&self.0);
        let _ = watchdog.send(&format!("-{}\n", self.0));
    }
}
