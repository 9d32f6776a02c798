//! What operators change: the controls, and which store counts.

use std::time::Duration;

use super::log::Event;
use super::transaction::Transaction;
use crate::domain::{Action, Change, MAX_USER_BYTES, Scope, user_name};
use crate::protocol::{KeeperFault, Record, RestorePart};

const MAX_CONTROLS: usize = 1024;
const MAX_GRANTS: usize = 256;
const MAX_CONTROL_TEXT: usize = 512;
/// A change that seems to have taken longer to arrive comes from another clock.
const MAX_TRANSIT: Duration = Duration::from_secs(1);

impl Transaction<'_> {
    pub(super) fn change(&mut self, change: &Change) -> Result<(), KeeperFault> {
        let controls = self.state.controls.filtered(self.draft.time, |_| true);
        let invalid = |cause: String| Err(KeeperFault::Invalid(cause));
        let has = |list: &[Change]| list.iter().any(|earlier| earlier.scope == change.scope);
        match change.action {
            _ if self.state.has(&change.id) => return Ok(()),
            _ if change.by.len().max(change.reason.as_ref().map_or(0, String::len)) > MAX_CONTROL_TEXT => {
                return invalid(format!("a name or a reason may have {MAX_CONTROL_TEXT} bytes at most"));
            }
            _ if change.scope.user.as_ref().is_some_and(|user| user_name(user).as_ref() != Some(user)) => {
                return invalid(format!(
                    "a user's name has 1 to {MAX_USER_BYTES} bytes, and no space at its ends"
                ));
            }
            Action::SetMode { .. } | Action::Grant { .. } if change.scope.user.is_some() => {
                return invalid("only a stop can be for one user".into());
            }
            // Stopping everything must always be possible.
            Action::Stop { .. } | Action::SetMode { .. }
                if controls.stops.len() + controls.modes.len() >= MAX_CONTROLS
                    && !change.scope.is_everything() =>
            {
                return invalid(format!("{MAX_CONTROLS} stops and overrides are in force already"));
            }
            Action::Resume if !has(&controls.stops) && !change.scope.is_everything() => {
                let in_force: Vec<_> = controls.stops.iter().map(|stop| stop.scope.to_string()).collect();
                let in_force = if in_force.is_empty() { "none".into() } else { in_force.join("; ") };
                return invalid(format!(
                    "no stop is for exactly {}. Stops in force: {in_force}",
                    change.scope
                ));
            }
            Action::Grant { .. } if controls.grants.len() >= MAX_GRANTS => {
                return invalid(format!("{MAX_GRANTS} grants are in force already"));
            }
            Action::ClearMode if !has(&controls.modes) => {
                return invalid(format!("no override is for exactly {}", change.scope));
            }
            Action::AcceptStore if self.state.identity.problem().is_none() => {
                return invalid(
                    "there is nothing to accept: no process has reported another store than this".into(),
                );
            }
            Action::RestoreStore => return invalid("a restore needs a backup".into()),
            _ => {}
        }
        self.record_change(change);
        Ok(())
    }

    /// Returns the offset of the part that must come next, unless the restore is complete.
    pub(super) fn restore(&mut self, part: &RestorePart) -> Result<Option<u64>, KeeperFault> {
        let (invalid, state) = (|cause: &str| KeeperFault::Invalid(cause.into()), &*self.state);
        let is_in_use = !state.open.is_empty() && !state.identity.halts(&Scope::default());
        let loaded = match &state.identity.restoring {
            _ if state.has(&part.change.id) => return Ok(None),
            _ if part.change.action != Action::RestoreStore => return Err(invalid("it is no restore")),
            Some((backup, loaded)) if *backup == part.backup => Some(*loaded),
            Some(_) => {
                return Err(invalid(
                    "a restore of another file was broken off; finish that, or start with an empty store",
                ));
            }
            None if state.has_records || is_in_use => {
                return Err(invalid(
                    "the store has records of requests or of a restore, and a backup is loaded only into one that has none",
                ));
            }
            None => None,
        };
        if part.offset != loaded.unwrap_or(0) {
            return Ok(Some(loaded.unwrap_or(0)));
        }
        let items: Result<Vec<_>, _> =
            part.items.iter().map(|item| serde_json::from_str(item.get())).collect();
        let items = items.map_err(|_| {
            invalid("the keeper cannot read the backup; are both the same version of Sluice?")
        })?;
        if loaded.is_none() {
            self.emit(Event::RestoreBegan(part.backup.clone()));
        }
        items.into_iter().for_each(|item| self.emit(Event::Restored(item)));
        if part.is_last {
            self.record_change(&part.change);
        }
        Ok((!part.is_last).then_some(part.offset + part.items.len() as u64))
    }

    /// At the keeper's time. It lasts for as long as its author meant, whatever their clock said.
    fn record_change(&mut self, change: &Change) {
        let (now, mut action) = (self.draft.time, change.action.clone());
        let skew = now.duration_since(change.time);
        if let Some(until) = action.until_mut().filter(|_| skew.unsigned_abs() > MAX_TRANSIT) {
            *until = until.checked_add(skew).unwrap_or(*until);
        }
        self.record_once(Record::Control(Change { time: now, action, ..change.clone() }));
    }
}
