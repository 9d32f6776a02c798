//! The time since the machine started. No setting of the clock changes it, and it goes on during sleep.

use std::sync::LazyLock;
use std::time::Duration;

/// Two uptimes can be compared only if this is the same. It is empty where the system has none.
pub(super) static BOOT: LazyLock<String> = LazyLock::new(|| {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
});

/// From the kernel's own file, which no library that is preloaded to shift time can reach.
#[cfg(target_os = "linux")]
pub(super) fn uptime() -> Option<Duration> {
    let text = std::fs::read_to_string("/proc/uptime").ok()?;
    Duration::try_from_secs_f64(text.split(' ').next()?.parse().ok()?).ok()
}

#[cfg(not(target_os = "linux"))]
pub(super) fn uptime() -> Option<Duration> {
    nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC).ok().map(Into::into)
}
