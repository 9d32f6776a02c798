//! What a keeper writes of its own accord: the time, the store's id, its file, and the proxies that it hears from.

use std::sync::Arc;

use indexmap::IndexSet;
use jiff::Timestamp;

use super::KeeperSettings;
use super::clock::Reading;
use super::files::{LoadedFile, RENEWAL};
use super::log::Event;
use super::state::State;
use super::transaction::Transaction;
use crate::config::Retention;
use crate::domain::Who;
use crate::mcp::build::token;
use crate::protocol::{Record, SettingsChange};

/// In one entry. The others are heard of again.
const MAX_SEEN: usize = 256;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The settings that are known to be in the log.
    loaded: Option<Arc<KeeperSettings>>,
    seen: IndexSet<Who>,
}

impl Upkeep {
    pub(super) fn hear_of(&mut self, who: Who) {
        if self.seen.len() < MAX_SEEN {
            self.seen.insert(who);
        }
    }

    pub(super) fn has_heard_of_any(&self) -> bool {
        !self.seen.is_empty()
    }

    /// Whether a leader should write even if no request does.
    pub(super) fn is_due(
        &self,
        state: &State,
        settings: &Arc<KeeperSettings>,
        reading: &Reading,
        now: Timestamp,
    ) -> bool {
        self.has_heard_of_any()
            || state.clock.has_stepped(reading, now)
            || self.is_new(settings)
            || needs_renewal(state, settings, now)
    }

    /// For any keeper, ahead of anything else in an entry.
    pub(super) fn begin(transaction: &mut Transaction<'_>, reading: &Reading, is_forced: bool) {
        let (state, now) = (&*transaction.state, transaction.draft.time);
        if is_forced || state.clock.is_due(reading, now) {
            transaction.emit(Event::Clock(reading.clone()));
        }
        if transaction.state.identity.id.is_some() {
            return;
        }
        transaction.emit(Event::Created(token()));
        // Format 1 does not say which files shared a SQLite store.
        if transaction.state.has_records && transaction.settings.config.nats.is_none() {
            let file =
                LoadedFile { time: now, digests: Default::default(), kept: Retention::default().into() };
            transaction.emit(Event::Loaded { name: "format 1".into(), file, shapes: Vec::new() });
        }
    }

    /// For a leader. Call `stored` once the entry is.
    pub(super) fn lead(&mut self, transaction: &mut Transaction<'_>, settings: &Arc<KeeperSettings>) {
        if self.has_heard_of_any() {
            transaction.emit(Event::Seen(self.seen.drain(..).collect()));
        }
        let (state, time) = (&*transaction.state, transaction.draft.time);
        if !self.is_new(settings) && !needs_renewal(state, settings, time) {
            return;
        }
        let (name, digests) = (settings.file_name(), settings.digests());
        // A file's first settings are no change.
        let before = state.files.0.get(&name).map(|file| &file.digests);
        let differs =
            |section: &&String| before.is_some_and(|before| before.get(*section) != digests.get(*section));
        let changed: Vec<_> = digests.keys().filter(differs).cloned().collect();
        if changed.is_empty() && !needs_renewal(state, settings, time) {
            return;
        }
        let shapes = settings
            .config
            .budgets
            .iter()
            .map(|budget| (budget.name.clone(), state.ledger.only_shape(budget)))
            .collect();
        let file = LoadedFile { time, digests: digests.clone(), kept: settings.config.retention.into() };
        transaction.emit(Event::Loaded { name: name.clone(), file, shapes });
        if !changed.is_empty() {
            transaction.record_once(Record::Settings(SettingsChange {
                id: token(),
                time,
                file: name,
                changed,
                digests,
            }));
        }
    }

    /// `None` for a keeper that does not lead, since the leader's settings may then differ from its own.
    pub(super) fn stored(&mut self, settings: Option<Arc<KeeperSettings>>) {
        self.loaded = settings;
    }

    fn is_new(&self, settings: &Arc<KeeperSettings>) -> bool {
        self.loaded.as_ref().is_none_or(|loaded| !Arc::ptr_eq(loaded, settings))
    }
}

fn needs_renewal(state: &State, settings: &KeeperSettings, now: Timestamp) -> bool {
    state
        .files
        .0
        .get(&settings.file_name())
        .is_none_or(|file| now.duration_since(file.time).unsigned_abs() >= RENEWAL)
}
