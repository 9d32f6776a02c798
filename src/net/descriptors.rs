//! How this process's limit of open files is divided.

use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit};

/// Read once, after the process has raised it.
static LIMIT: LazyLock<usize> =
    LazyLock::new(|| getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.min(1 << 30) as usize));

/// For clients that have connected and sent nothing yet.
pub(super) fn for_silent_clients() -> usize {
    (*LIMIT / 4).min(4096)
}

/// For clients that have not shown whose they are. Each may hold a whole head in memory.
pub(super) fn for_unknown_clients() -> usize {
    (*LIMIT / 16).min(256)
}

/// What is left after those, and after some for the store, the broker and providers.
pub fn for_servers() -> usize {
    *LIMIT - for_silent_clients() - for_unknown_clients() - (*LIMIT / 8).min(2048)
}
