//! What a process holds, as Linux and its own metrics show it.

use std::fmt;

use crate::harness::sluice::Sluice;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Resources {
    /// Without the program's own pages, which come and go with the system's cache.
    pub(crate) heap_mib: f64,
    pub(crate) descriptors: usize,
    pub(crate) tasks: usize,
    /// With those that have ended and were never waited for, and without the watchdog.
    pub(crate) children: usize,
    pub(crate) series: usize,
}

impl Resources {
    pub(crate) const HEADING: &str = "heap MiB  descriptors  tasks  children  series";

    pub(crate) async fn of(sluice: &Sluice) -> Self {
        let mut pgrep = tokio::process::Command::new("pgrep");
        let children =
            pgrep.args(["-a", "-P", &sluice.process.id().to_string()]).output().await.unwrap().stdout;
        Self {
            heap_mib: mib(sluice, "RssAnon:"),
            descriptors: sluice.metric("process_open_fds", &[]).await as usize,
            tasks: sluice.metric("sluice_tasks", &[]).await as usize,
            children: str::from_utf8(&children)
                .unwrap()
                .lines()
                .filter(|line| !line.ends_with("--watchdog"))
                .count(),
            series: sluice.metrics().await.lines().filter(|line| !line.starts_with('#')).count(),
        }
    }

    pub(crate) fn is_within(&self, most: Self) -> bool {
        self.heap_mib <= most.heap_mib
            && self.descriptors <= most.descriptors
            && self.tasks <= most.tasks
            && self.children <= most.children
            && self.series <= most.series
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { heap_mib, descriptors, tasks, children, series } = self;
        write!(f, "{heap_mib:8.1}  {descriptors:11}  {tasks:5}  {children:8}  {series:6}")
    }
}

/// The most that has been resident so far.
pub(crate) fn peak_mib(sluice: &Sluice) -> f64 {
    mib(sluice, "VmHWM:")
}

fn mib(sluice: &Sluice, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", sluice.process.id())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_circumfix(field, "kB")).unwrap();
    kib.trim().parse::<f64>().unwrap() / 1024.0
}
