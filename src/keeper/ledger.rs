//! What has been spent in each window: under each budget's name, and by each agent's use of a server.
//! The second is what a budget counts once its shape has been edited.

use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::{Budget, Per, Window};
use crate::domain::{Amount, Name, Scope, Who};

/// A reboot takes longer than a minute's window, so those need not wait for the time to be settled.
const MINUTES_KEPT: Duration = Duration::from_mins(10);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    #[serde(with = "indexmap::map::serde_seq")]
    pub(super) counters: IndexMap<CounterKey, Counter>,
    /// By the window and its end.
    #[serde(default, with = "indexmap::map::serde_seq")]
    pub(super) spending: IndexMap<(Window, Timestamp), Spending>,
    /// Of each budget that a keeper has loaded, or `None` once it has had another.
    #[serde(default)]
    pub(super) shapes: IndexMap<Name, Option<Shape>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Spending(#[serde(with = "indexmap::map::serde_seq")] pub(super) IndexMap<Who, Counter>);

/// One budget, for one of those that it counts apart, in one window.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct CounterKey {
    pub(super) budget: Name,
    pub(super) share: Scope,
    pub(super) window: Window,
    pub(super) ends: Timestamp,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Counter {
    /// Reservations included.
    pub(super) spent: Amount,
    pub(super) reserved: Amount,
}

/// What decides which calls a budget counts together.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Shape {
    matches: Scope,
    per: Per,
    window: Window,
}

impl Counter {
    pub(super) fn add(&mut self, other: Self) {
        *self = Self { spent: self.spent + other.spent, reserved: self.reserved + other.reserved };
    }
}

impl Ledger {
    pub(super) fn reserve(&mut self, keys: &[CounterKey], who: &Who, time: Timestamp, held: Amount) {
        let reserved = Counter { spent: held, reserved: held };
        keys.iter().for_each(|key| self.counters.entry(key.clone()).or_default().add(reserved));
        Window::ALL.into_iter().for_each(|window| self.spent_by(who, window, window.end(time)).add(reserved));
    }

    /// `time` is that of the reservation.
    pub(super) fn settle(
        &mut self,
        keys: &[CounterKey],
        who: &Who,
        time: Option<Timestamp>,
        held: Amount,
        used: Amount,
    ) {
        let settle = |counter: &mut Counter| {
            *counter = Counter { spent: counter.spent - held + used, reserved: counter.reserved - held }
        };
        keys.iter().for_each(|key| self.counters.get_mut(key).into_iter().for_each(settle));
        for window in Window::ALL {
            let spending = time.and_then(|time| self.spending.get_mut(&(window, window.end(time))));
            spending.and_then(|spending| spending.0.get_mut(who)).into_iter().for_each(settle);
        }
    }

    pub(super) fn spent_by(&mut self, who: &Who, window: Window, ends: Timestamp) -> &mut Counter {
        self.spending.entry((window, ends)).or_default().0.entry(who.clone()).or_default()
    }

    pub(super) fn forget_ended(&mut self, settled: Timestamp, now: Timestamp) {
        let for_minutes = settled.max(now.checked_sub(MINUTES_KEPT).unwrap_or(settled));
        let is_kept = |window, ends| ends > if window == Window::Minute { for_minutes } else { settled };
        self.counters.retain(|key, _| is_kept(key.window, key.ends));
        self.spending.retain(|(window, ends), _| is_kept(*window, *ends));
    }

    /// `None` if the budget has had another, so that its own counters miss some of its calls.
    pub(super) fn only_shape(&self, budget: &Budget) -> Option<Shape> {
        let shape = Shape { matches: budget.matches.clone(), per: budget.per, window: budget.window };
        let is_of_another = |key: &CounterKey| {
            key.budget == budget.name && (key.window, per(&key.share)) != (budget.window, budget.per)
        };
        let is_only = match self.shapes.get(&budget.name) {
            Some(earlier) => earlier.as_ref() == Some(&shape),
            None => !self.counters.keys().any(is_of_another),
        };
        is_only.then_some(shape)
    }

    pub(super) fn note_shape(&mut self, budget: Name, shape: Option<Shape>) {
        self.shapes.entry(budget).or_insert(shape.clone()).take_if(|earlier| shape.as_ref() != Some(earlier));
    }

    /// What a budget has counted for one share in the window that ends then, with the key to reserve under.
    pub(super) fn counted(
        &self,
        budget: &Budget,
        share: Scope,
        ends: Timestamp,
    ) -> (Counter, Option<CounterKey>) {
        if self.only_shape(budget).is_some() {
            let key = CounterKey { budget: budget.name.clone(), share, window: budget.window, ends };
            return (self.counters.get(&key).copied().unwrap_or_default(), Some(key));
        }
        let mut total = Counter::default();
        self.matching(budget, ends)
            .filter(|(who, _)| share.covers(who))
            .for_each(|(_, counter)| total.add(*counter));
        (total, None)
    }

    /// The same for each share that has spent anything.
    pub(super) fn shares(&self, budget: &Budget, ends: Timestamp) -> IndexMap<Scope, Counter> {
        if self.only_shape(budget).is_some() {
            let own = self.counters.iter().filter(|(key, _)| key.budget == budget.name && key.ends == ends);
            return own.map(|(key, counter)| (key.share.clone(), *counter)).collect();
        }
        let mut shares = IndexMap::<_, Counter>::new();
        self.matching(budget, ends)
            .for_each(|(who, counter)| shares.entry(budget.share_of(who)).or_default().add(*counter));
        shares
    }

    fn matching(&self, budget: &Budget, ends: Timestamp) -> impl Iterator<Item = (&Who, &Counter)> {
        let all = self.spending.get(&(budget.window, ends)).into_iter().flat_map(|spending| &spending.0);
        all.filter(|(who, _)| budget.matches.covers(who))
    }
}

fn per(share: &Scope) -> Per {
    match share {
        Scope { server: Some(_), .. } => Per::Server,
        Scope { agent: Some(_), .. } => Per::Agent,
        Scope { namespace: Some(_), .. } => Per::Namespace,
        _ => Per::Total,
    }
}
