//! A process's memory and open files, shared among its servers.
//!
//! Half of a capacity is split evenly between its accounts, and no account can take another's part of
//! that. The other half goes to whoever asks first.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

/// A number of bytes, or of descriptors.
#[derive(Clone)]
pub struct Capacity(Arc<Mutex<Ledger>>);

/// One server's use of a capacity.
#[derive(Clone)]
pub struct Account(Arc<Entry>);

/// Part of an account, in use until this is dropped.
pub struct Permit {
    account: Account,
    units: usize,
}

/// What one server's connections, messages and records are counted against.
#[derive(Clone)]
pub struct Accounts {
    pub memory: Account,
    pub descriptors: Account,
}

/// The account has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exhausted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("this server has used its share of Sluice's memory (limits.memory)")]
    Memory,
    #[error("this server has used its share of Sluice's open files (ulimit -n)")]
    Descriptors,
}

struct Ledger {
    total: usize,
    /// By account. `None` where one has been closed.
    used: Vec<Option<usize>>,
    /// What each account can have, whatever the others do.
    guaranteed: usize,
}

struct Entry {
    capacity: Capacity,
    index: usize,
}

impl Capacity {
    pub fn new(total: usize) -> Self {
        Self(Arc::new(Mutex::new(Ledger { total, used: Vec::new(), guaranteed: 0 })))
    }

    /// The account lasts until it and all its permits are dropped.
    pub fn open_account(&self) -> Account {
        let mut ledger = self.0.lock();
        let index = ledger.used.iter().position(Option::is_none).unwrap_or(ledger.used.len());
        if index == ledger.used.len() {
            ledger.used.push(None);
        }
        ledger.set(index, Some(0));
        Account(Arc::new(Entry { capacity: self.clone(), index }))
    }
}

impl Account {
    /// For what has a small bound of its own.
    pub fn unlimited() -> Self {
        static UNLIMITED: LazyLock<Account> = LazyLock::new(|| Capacity::new(usize::MAX / 4).open_account());
        UNLIMITED.clone()
    }

    pub fn try_take(&self, units: usize) -> Result<Permit, Exhausted> {
        self.add(units, |limit| limit).map(|()| Permit { account: self.clone(), units })
    }

    /// For a session, a call or a waiting request. These leave a quarter of the account free, or the
    /// messages that would end them could not be read.
    pub fn try_take_long_term(&self, units: usize) -> Result<Permit, Exhausted> {
        self.add(units, |limit| limit / 4 * 3).map(|()| Permit { account: self.clone(), units })
    }

    /// For what exists already, and was made from something that had a permit. It may overdraw the
    /// account, which then refuses everything else.
    pub fn take(&self, units: usize) -> Permit {
        let mut permit = Permit { account: self.clone(), units: 0 };
        permit.grow(units);
        permit
    }

    pub fn used(&self) -> usize {
        self.0.capacity.0.lock().used[self.0.index].unwrap_or_default()
    }

    /// Whether there is room for what is nice to keep, and is not needed.
    pub fn is_mostly_free(&self) -> bool {
        let (ledger, index) = (self.0.capacity.0.lock(), self.0.index);
        ledger.used[index].unwrap_or_default() < ledger.limit_of(index) / 4
    }

    fn add(&self, units: usize, part_of: fn(usize) -> usize) -> Result<(), Exhausted> {
        let (mut ledger, index) = (self.0.capacity.0.lock(), self.0.index);
        let wanted = ledger.used[index].unwrap_or_default().saturating_add(units);
        (wanted <= part_of(ledger.limit_of(index))).ok_or(Exhausted)?;
        ledger.used[index] = Some(wanted);
        Ok(())
    }

    fn update(&self, change: impl FnOnce(usize) -> usize) {
        let used = &mut self.0.capacity.0.lock().used[self.0.index];
        *used = used.map(change);
    }
}

impl Permit {
    pub fn units(&self) -> usize {
        self.units
    }

    pub fn is_of(&self, account: &Account) -> bool {
        Arc::ptr_eq(&self.account.0, &account.0)
    }

    /// It never shrinks.
    pub fn try_grow_to(&mut self, units: usize) -> Result<(), Exhausted> {
        if units > self.units {
            self.account.add(units - self.units, |limit| limit)?;
            self.units = units;
        }
        Ok(())
    }

    /// As [`Account::take`].
    pub fn grow(&mut self, more: usize) {
        if more > 0 {
            self.account.update(|used| used + more);
            self.units += more;
        }
    }
}

impl Accounts {
    pub fn unlimited() -> Self {
        Self { memory: Account::unlimited(), descriptors: Account::unlimited() }
    }

    /// For a connection or a child. Returns the permit for its memory, and then that for its descriptors.
    pub fn try_take(&self, bytes: usize, descriptors: usize) -> Result<(Permit, Permit), Shortage> {
        Ok((
            self.memory.try_take(bytes).map_err(|Exhausted| Shortage::Memory)?,
            self.descriptors.try_take(descriptors).map_err(|Exhausted| Shortage::Descriptors)?,
        ))
    }
}

impl Ledger {
    fn set(&mut self, index: usize, used: Option<usize>) {
        self.used[index] = used;
        self.guaranteed = self.total / 2 / self.used.iter().flatten().count().max(1);
    }

    fn limit_of(&self, index: usize) -> usize {
        let others = self.used.iter().enumerate().filter(|(other, _)| *other != index);
        let theirs: usize = others.filter_map(|(_, used)| Some((*used)?.max(self.guaranteed))).sum();
        self.total.saturating_sub(theirs).max(self.guaranteed)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.units > 0 {
            self.account.update(|used| used - self.units);
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.capacity.0.lock().set(self.index, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(account: &Account) -> Vec<Permit> {
        std::iter::from_fn(|| account.try_take(1).ok()).collect()
    }

    #[test]
    fn one_account_can_take_all_but_what_the_others_are_guaranteed() {
        let capacity = Capacity::new(120);
        let flood = capacity.open_account();
        assert_eq!(fill(&flood).len(), 120);

        let others = [capacity.open_account(), capacity.open_account()];
        let held = fill(&flood);
        assert_eq!((held.len(), others.each_ref().map(|other| fill(other).len())), (80, [20, 20]));
        drop((held, others));
        assert_eq!(fill(&flood).len(), 120);
    }

    #[test]
    fn an_overdraft_stops_its_own_account_and_no_other() {
        let capacity = Capacity::new(100);
        let (flood, calm) = (capacity.open_account(), capacity.open_account());
        let overdraft = flood.take(500);
        assert_eq!((fill(&flood).len(), fill(&calm).len()), (0, 25));
        drop(overdraft);
        assert_eq!(flood.used(), 0);
    }

    #[test]
    fn long_term_use_leaves_room_for_messages() {
        let account = Capacity::new(100).open_account();
        let kept: Vec<_> = std::iter::from_fn(|| account.try_take_long_term(1).ok()).collect();
        assert_eq!((kept.len(), fill(&account).len()), (75, 25));
    }
}
