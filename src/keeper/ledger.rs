//! What has been spent in each window: under each budget's name, and by each agent's use of a server and a model.
//! The second is what a budget counts once its shape has been edited.

use std::time::Duration;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::{Budget, BudgetMatch, Config, Per, Window};
use crate::domain::{Amount, NO_USER, Name, Scope, Who};
use crate::protocol::BudgetWarning;

/// A reboot takes longer than a minute's window, so those need not wait for the time to be settled.
const MINUTES_KEPT: Duration = Duration::from_mins(10);
/// In one month. An agent can make up any number of users, and every checkpoint holds them all.
const MAX_SPENDERS: usize = 50_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    #[serde(with = "indexmap::map::serde_seq")]
    pub(super) counters: IndexMap<CounterKey, Counter, RandomState>,
    /// By the window and its end.
    #[serde(default, with = "indexmap::map::serde_seq")]
    pub(super) spending: IndexMap<(Window, Timestamp), Spending>,
    /// Of each budget that a keeper has loaded, or `None` once it has had another.
    #[serde(default)]
    pub(super) shapes: IndexMap<Name, Option<Shape>, RandomState>,
    #[serde(default)]
    pub(super) warned: IndexSet<WarningKey>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct WarningKey {
    pub(super) budget: Name,
    pub(super) share: Scope,
    pub(super) resets: Timestamp,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Spender {
    #[serde(flatten)]
    pub(super) who: Who,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) model: Option<Name>,
    /// `None` for all users together. The others cannot be added up, since one call may count for several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Spending(#[serde(with = "indexmap::map::serde_seq")] pub(super) IndexMap<Spender, Counter>);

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
    matches: BudgetMatch,
    per: Per,
    window: Window,
}

impl From<&BudgetWarning> for WarningKey {
    fn from(BudgetWarning { budget, share, resets, .. }: &BudgetWarning) -> Self {
        Self { budget: budget.clone(), share: share.clone(), resets: *resets }
    }
}

impl Counter {
    pub(super) fn add(&mut self, other: Self) {
        *self = Self { spent: self.spent + other.spent, reserved: self.reserved + other.reserved };
    }
}

impl Ledger {
    pub(super) fn reserve(
        &mut self,
        keys: &[CounterKey],
        spenders: impl Iterator<Item = Spender>,
        time: Timestamp,
        held: Amount,
    ) {
        let reserved = Counter { spent: held, reserved: held };
        keys.iter().for_each(|key| self.counters.entry(key.clone()).or_default().add(reserved));
        for spender in spenders {
            for window in Window::ALL {
                self.spent_by(spender.clone(), window, window.end(time)).add(reserved);
            }
        }
    }

    /// Whom a call is charged to. Users for whom there is no more room share the allowance of calls with none.
    pub(super) fn users_to_charge(
        &self,
        who: &Who,
        model: &Name,
        users: &[&str],
        now: Timestamp,
    ) -> Vec<String> {
        let month = self.spending.get(&(Window::Month, Window::Month.end(now)));
        let full = month.filter(|spending| spending.0.len() >= MAX_SPENDERS);
        let has_room = |user: &str| {
            let spender =
                || Spender { who: who.clone(), model: Some(model.clone()), user: Some(user.into()) };
            full.is_none_or(|spending| spending.0.contains_key(&spender()))
        };
        let charged: IndexSet<_> =
            users.iter().map(|user| if has_room(user) { user } else { NO_USER }).collect();
        charged.into_iter().map(String::from).collect()
    }

    /// `time` is that of the reservation.
    pub(super) fn settle(
        &mut self,
        keys: &[CounterKey],
        spenders: impl Iterator<Item = Spender>,
        time: Option<Timestamp>,
        held: Amount,
        used: Amount,
    ) {
        let settle = |counter: &mut Counter| {
            *counter = Counter { spent: counter.spent - held + used, reserved: counter.reserved - held }
        };
        keys.iter().for_each(|key| self.counters.get_mut(key).into_iter().for_each(settle));
        for spender in spenders {
            for window in Window::ALL {
                let spending = time.and_then(|time| self.spending.get_mut(&(window, window.end(time))));
                spending.and_then(|spending| spending.0.get_mut(&spender)).into_iter().for_each(settle);
            }
        }
    }

    pub(super) fn spent_by(&mut self, spender: Spender, window: Window, ends: Timestamp) -> &mut Counter {
        self.spending.entry((window, ends)).or_default().0.entry(spender).or_default()
    }

    pub(super) fn forget_ended(&mut self, settled: Timestamp, now: Timestamp) {
        let for_minutes = settled.max(now.checked_sub(MINUTES_KEPT).unwrap_or(settled));
        let is_kept = |window, ends| ends > if window == Window::Minute { for_minutes } else { settled };
        self.counters.retain(|key, _| is_kept(key.window, key.ends));
        self.spending.retain(|(window, ends), _| is_kept(*window, *ends));
        self.warned.retain(|key| key.resets > settled);
    }

    /// `None` if the budget has had another, so that its own counters miss some of its calls.
    pub(super) fn only_shape(&self, budget: &Budget) -> Option<Shape> {
        let shape = || Shape { matches: budget.matches.clone(), per: budget.per, window: budget.window };
        self.has_only_shape(budget).then(shape)
    }

    fn has_only_shape(&self, Budget { name, matches, per: own_per, window, .. }: &Budget) -> bool {
        let is_of_another =
            |key: &CounterKey| key.budget == *name && (key.window, per(&key.share)) != (*window, *own_per);
        match self.shapes.get(name) {
            Some(earlier) => earlier.as_ref().is_some_and(|shape| {
                (&shape.matches, &shape.per, &shape.window) == (matches, own_per, window)
            }),
            None => !self.counters.keys().any(is_of_another),
        }
    }

    pub(super) fn note_shape(&mut self, budget: Name, shape: Option<Shape>) {
        self.shapes.entry(budget).or_insert(shape.clone()).take_if(|earlier| shape.as_ref() != Some(earlier));
    }

    /// What a budget has counted for one share in the window that ends then, with the key to reserve under.
    pub(super) fn counted(
        &self,
        config: &Config,
        budget: &Budget,
        share: Scope,
        ends: Timestamp,
    ) -> (Counter, Option<CounterKey>) {
        if self.has_only_shape(budget) {
            let key = CounterKey { budget: budget.name.clone(), share, window: budget.window, ends };
            return (self.counters.get(&key).copied().unwrap_or_default(), Some(key));
        }
        let mut total = Counter::default();
        self.matching(config, budget, ends, &share).for_each(|(_, counter)| total.add(*counter));
        (total, None)
    }

    /// The same for each share that has spent anything.
    pub(super) fn shares(
        &self,
        config: &Config,
        budget: &Budget,
        ends: Timestamp,
    ) -> IndexMap<Scope, Counter> {
        if self.has_only_shape(budget) {
            let own = self.counters.iter().filter(|(key, _)| key.budget == budget.name && key.ends == ends);
            return own.map(|(key, counter)| (key.share.clone(), *counter)).collect();
        }
        let mut shares = IndexMap::<_, Counter>::new();
        for (Spender { who, user, .. }, counter) in self.matching(config, budget, ends, &Scope::default()) {
            shares.entry(budget.share_of(who, user.as_deref().unwrap_or(NO_USER))).or_default().add(*counter);
        }
        shares
    }

    fn matching(
        &self,
        config: &Config,
        budget: &Budget,
        ends: Timestamp,
        share: &Scope,
    ) -> impl Iterator<Item = (&Spender, &Counter)> {
        let all = self.spending.get(&(budget.window, ends)).into_iter().flat_map(|spending| &spending.0);
        all.filter(move |(Spender { who, model, user }, _)| {
            let labels = || budget.matches.needs_labels().then(|| config.labels(&who.namespace, &who.agent));
            user.is_some() == (budget.per == Per::User)
                && share.covers_any(who, user.as_deref().as_slice())
                && budget.matches.counts(who, model.as_ref(), &labels().unwrap_or_default())
        })
    }
}

fn per(share: &Scope) -> Per {
    match share {
        Scope { user: Some(_), .. } => Per::User,
        Scope { server: Some(_), .. } => Per::Server,
        Scope { agent: Some(_), .. } => Per::Agent,
        Scope { namespace: Some(_), .. } => Per::Namespace,
        _ => Per::Total,
    }
}
