//! Cores, and what /proc says. Sluice is not dumpable, so only files that anyone may read are used.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// The CPU time of some processes, over all their threads.
pub(crate) struct CpuClock {
    pids: Vec<u32>,
    at_start: HashMap<i32, u64>,
}

impl CpuClock {
    pub(crate) fn start(pids: impl Iterator<Item = u32>) -> anyhow::Result<Self> {
        let mut clock = Self { pids: pids.collect(), at_start: HashMap::new() };
        clock.at_start = clock.read()?;
        Ok(clock)
    }

    /// Thread by thread, so that one which has ended does not take its earlier time off the sum.
    pub(crate) fn elapsed(&self) -> anyhow::Result<Duration> {
        let since = |(thread, now): (i32, u64)| now.saturating_sub(*self.at_start.get(&thread).unwrap_or(&0));
        Ok(Duration::from_nanos(self.read()?.into_iter().map(since).sum()))
    }

    fn read(&self) -> anyhow::Result<HashMap<i32, u64>> {
        let each: Vec<_> = self.pids.iter().copied().map(nanos_by_thread).collect::<Result<_, _>>()?;
        Ok(each.into_iter().flatten().collect())
    }
}

fn nanos_by_thread(pid: u32) -> anyhow::Result<HashMap<i32, u64>> {
    let nanos = |thread| {
        let text = fs::read_to_string(format!("/proc/{pid}/task/{thread}/schedstat")).ok()?;
        Some((thread, text.split(' ').next()?.parse().ok()?))
    };
    let all: HashMap<_, _> = threads(pid)?.into_iter().filter_map(nanos).collect();
    anyhow::ensure!(!all.is_empty(), "process {pid} has no schedstat files");
    Ok(all)
}

fn threads(pid: u32) -> anyhow::Result<Vec<i32>> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).with_context(|| format!("no process {pid}"))?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

pub(crate) fn resident_mib(pid: u32) -> anyhow::Result<f64> {
    Ok(first_number(&format!("/proc/{pid}/status"), "VmRSS")? / 1024.0)
}

/// Without the program's own pages, which the processes of a machine share.
pub(crate) fn heap_mib(pid: u32) -> anyhow::Result<f64> {
    Ok(first_number(&format!("/proc/{pid}/status"), "RssAnon")? / 1024.0)
}

pub(crate) fn peak_resident_mib(pid: u32) -> anyhow::Result<f64> {
    Ok(first_number(&format!("/proc/{pid}/status"), "VmHWM")? / 1024.0)
}

pub(super) fn cores_of(pid: u32) -> anyhow::Result<Vec<usize>> {
    let allowed =
        sched_getaffinity(Pid::from_raw(pid.try_into()?)).with_context(|| format!("no process {pid}"))?;
    Ok((0..CpuSet::count()).filter(|core| allowed.is_set(*core) == Ok(true)).collect())
}

pub(super) fn pin(pid: u32, cores: &[usize]) -> anyhow::Result<()> {
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|core| set.set(*core))?;
    threads(pid)?.into_iter().try_for_each(|thread| match sched_setaffinity(Pid::from_raw(thread), &set) {
        Ok(()) | Err(Errno::ESRCH) => Ok(()),
        Err(fault) => Err(fault).with_context(|| format!("cannot pin process {pid}")),
    })
}

pub(super) fn describe(cores: usize) -> anyhow::Result<String> {
    let cpu = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
    let gib = first_number("/proc/meminfo", "MemTotal")? / f64::from(1 << 20);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!("{cpu}, {cores} cores, {gib:.0} GiB, Linux {}", kernel.trim()))
}

/// The type of the file system that holds `folder`.
pub(super) fn file_system(folder: &Path) -> anyhow::Result<String> {
    let (folder, mounts) = (folder.canonicalize()?, fs::read_to_string("/proc/self/mounts")?);
    let points = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        fields.next().zip(fields.next())
    });
    let nearest = points.filter(|(point, _)| folder.starts_with(point)).max_by_key(|(point, _)| point.len());
    Ok(nearest.map_or("an unknown file system", |(_, kind)| kind).into())
}

fn first_number(path: &str, key: &str) -> anyhow::Result<f64> {
    Ok(field(path, key)?.split_whitespace().next().unwrap_or_default().parse()?)
}

fn field(path: &str, key: &str) -> anyhow::Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(key));
    Ok(value.with_context(|| format!("{path} has no {key}"))?.trim_start_matches([':', '\t', ' ']).into())
}
