//! The config files that keepers of this store have run on. Several may share a SQLite store.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Retention;

/// A keeper notes its file again so often, so none has recorded anything later than that.
pub(super) const RENEWAL: Duration = Duration::from_hours(24);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Files(pub(super) IndexMap<String, LoadedFile>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LoadedFile {
    pub(super) time: Timestamp,
    pub(super) digests: BTreeMap<String, String>,
    pub(super) kept: Kept,
}

/// How long rows are kept, and how long totals.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Kept {
    pub(super) audit: Duration,
    pub(super) usage: Duration,
}

impl From<Retention> for Kept {
    fn from(retention: Retention) -> Self {
        Self { audit: retention.audit.0, usage: retention.usage.0 }
    }
}

impl LoadedFile {
    /// Whether anything that it recorded may still have to be kept, for so long in all.
    fn needs(&self, kept: Duration, settled: Timestamp) -> bool {
        self.time.checked_add(RENEWAL.saturating_add(kept)).map_or(true, |end| end > settled)
    }
}

impl Files {
    /// The log is trimmed from its start, so the longest retention holds for the rows of all.
    pub(super) fn kept(&self, own_name: &str, own: Kept, settled: Timestamp) -> Kept {
        let longest = |of: fn(Kept) -> Duration| {
            let others =
                self.0.iter().filter(|(name, file)| *name != own_name && file.needs(of(file.kept), settled));
            others.map(|(_, file)| of(file.kept)).fold(of(own), Duration::max)
        };
        Kept { audit: longest(|kept| kept.audit), usage: longest(|kept| kept.usage) }
    }

    pub(super) fn forget_unused(&mut self, settled: Timestamp) {
        self.0.retain(|_, file| file.needs(file.kept.audit.max(file.kept.usage), settled));
    }
}
