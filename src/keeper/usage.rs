//! Daily totals. They outlive the rows, and a report reads one document a day, however many rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::format;
use crate::domain::{Name, Row, Who};
use crate::protocol::{Dimension, Totals, UsageQuery, UsageReport};
use crate::store::{Store, StoreReader};

/// Of one reply, which must fit in a NATS message.
const PAGE_BYTES: usize = 512 << 10;
const TOTALS_BYTES: usize = 256;
/// Peers name tools and users. Past so many lines in a day, new tools count as `OTHER`, and then new users.
const LINES_WITH_TOOLS: usize = 10_000;
const LINES_WITH_USERS: usize = 20_000;
const OTHER: &str = "(other)";
const SEVERAL: &str = "(several)";

/// What has not yet been merged into the daily documents.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Usage {
    /// Every day that has totals, here or in a document.
    days: BTreeSet<Date>,
    /// By the checkpoint's entry. Every keeper seals the same totals there, so any may merge them.
    sealed: BTreeMap<u64, Arc<Days>>,
    fresh: Days,
    /// Documents up to this entry are from before a restore, and count for nothing.
    #[serde(default)]
    discarded: u64,
}

pub(super) type Days = BTreeMap<Date, Day>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Day {
    /// In a document: the last checkpoint whose totals it has.
    merged: u64,
    #[serde(with = "indexmap::map::serde_seq")]
    totals: IndexMap<Key, Totals>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Key {
    pub(super) who: Who,
    pub(super) model: Option<Name>,
    labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
}

impl Day {
    fn add(&mut self, other: &Self) {
        other.totals.iter().for_each(|(key, totals)| self.add_line(key.clone(), totals));
    }

    fn add_line(&mut self, mut key: Key, totals: &Totals) {
        let is_over = |key: &Key, lines| self.totals.len() >= lines && !self.totals.contains_key(key);
        if is_over(&key, LINES_WITH_TOOLS) {
            key.tool = key.tool.and(Some(OTHER.into()));
        }
        if is_over(&key, LINES_WITH_USERS) {
            key.user = key.user.and(Some(OTHER.into()));
        }
        self.totals.entry(key).or_default().add(totals);
    }
}

fn document(date: Date) -> String {
    format!("usage-{date}")
}

impl Usage {
    /// On the day when the request began, or was stored if a wrong clock puts that earlier.
    pub(super) fn count(&mut self, row: &Row, stored: Timestamp) {
        let date = row.time.min(stored).to_zoned_datetime(TimeZone::UTC).date();
        let tools_differ = row.candidates.iter().any(|origin| Some(&origin.tool) != row.tool.as_ref());
        let key = |model: Option<&Name>| Key {
            who: row.who.clone(),
            model: model.cloned(),
            labels: row.labels.clone(),
            tool: if tools_differ { Some(SEVERAL.into()) } else { row.tool.clone() },
            user: if row.users().len() > 1 { Some(SEVERAL.into()) } else { row.user.clone() },
        };
        let mut own = Totals::of_request(row);
        for attempt in row.all_attempts().iter().filter(|attempt| attempt.tokens.is_some()) {
            match Some(&attempt.model) == row.model.as_ref() {
                true => own.add(&Totals::of_attempt(attempt)),
                false => self.add(date, key(Some(&attempt.model)), &Totals::of_attempt(attempt)),
            }
        }
        self.add(date, key(row.model.as_ref()), &own);
    }

    pub(super) fn add(&mut self, date: Date, key: Key, totals: &Totals) {
        self.days.insert(date);
        self.fresh.entry(date).or_default().add_line(key, totals);
    }

    pub(super) fn discard_through(&mut self, entry: u64) {
        *self = Self { days: std::mem::take(&mut self.days), discarded: entry, ..Self::default() };
    }

    pub(super) fn seal(&mut self, checkpoint: u64, merged: u64) {
        self.drop_merged(merged);
        if !self.fresh.is_empty() {
            self.sealed.insert(checkpoint, std::mem::take(&mut self.fresh).into());
        }
    }

    pub(super) fn drop_merged(&mut self, merged: u64) {
        self.sealed.retain(|checkpoint, _| *checkpoint > merged);
    }

    /// Returns the days that are forgotten.
    pub(super) fn forget_before(&mut self, first_kept: Date) -> BTreeSet<Date> {
        let kept = self.days.split_off(&first_kept);
        std::mem::replace(&mut self.days, kept)
    }

    /// Brings the documents up to the last checkpoint.
    pub(super) async fn merge(&self, store: &dyn Store, expired: &BTreeSet<Date>) -> Result<()> {
        let changed: BTreeSet<_> = self.sealed.values().flat_map(|days| days.keys().copied()).collect();
        for &date in changed.difference(expired) {
            let day = self.sealed_day(store, date).await?;
            store.save(&document(date), day.merged, format::encode(&day)?).await?;
        }
        for &date in expired {
            store.remove(&document(date)).await?;
        }
        Ok(())
    }

    /// The documents of the days from `first` on.
    pub(super) async fn documents(&self, store: &dyn StoreReader, first: Date) -> Result<Days> {
        let load = |date: Date| async move {
            anyhow::Ok((date, format::load(store, &document(date)).await?.unwrap_or_default()))
        };
        let dates: Vec<_> = self.days.range(first..).copied().collect();
        stream::iter(dates).map(load).buffered(4).try_collect().await
    }

    /// Every total from `first` on, given `documents` that are no newer than this.
    pub(super) fn totals(
        &self,
        mut documents: Days,
        first: Date,
    ) -> impl Iterator<Item = (Date, Key, Totals)> {
        self.days.range(first..).flat_map(move |&date| {
            let mut day = self.with_sealed(documents.remove(&date), date);
            self.fresh.get(&date).into_iter().for_each(|fresh| day.add(fresh));
            day.totals.into_iter().map(move |(key, totals)| (date, key, totals))
        })
    }

    async fn sealed_day(&self, store: &dyn Store, date: Date) -> Result<Day> {
        Ok(self.with_sealed(format::load(store, &document(date)).await?, date))
    }

    /// The day's document, with the sealed totals that it lacks.
    fn with_sealed(&self, document: Option<Day>, date: Date) -> Day {
        let mut day = document.filter(|day| day.merged > self.discarded).unwrap_or_default();
        for (&checkpoint, days) in self.sealed.range(day.merged + 1..) {
            days.get(&date).into_iter().for_each(|part| day.add(part));
            day.merged = checkpoint;
        }
        day
    }
}

/// `usage` is as of entry `applied`.
pub(super) async fn report(
    store: &dyn Store,
    query: &UsageQuery,
    usage: &Usage,
    applied: u64,
) -> Result<UsageReport> {
    let dates: Vec<_> =
        usage.days.iter().copied().filter(|date| (query.from..=query.to).contains(date)).collect();
    let mut days = stream::iter(dates)
        .map(|date| async move { anyhow::Ok((date, usage.sealed_day(store, date).await?)) })
        .buffered(4);
    let mut groups: BTreeMap<Vec<String>, Totals> = BTreeMap::new();
    while let Some((date, day)) = days.try_next().await? {
        // A checkpoint since then has put the fresh totals in the document too.
        let fresh = usage.fresh.get(&date).filter(|_| day.merged <= applied);
        for (key, totals) in day.totals.iter().chain(fresh.into_iter().flat_map(|fresh| &fresh.totals)) {
            if query.scope.covers_any(&key.who, key.user.as_deref().as_slice())
                && query.namespaces.as_ref().is_none_or(|allowed| allowed.contains(&key.who.namespace))
            {
                groups
                    .entry(query.by.iter().map(|dimension| key.value(dimension, date)).collect())
                    .or_default()
                    .add(totals);
            }
        }
    }
    let (count, mut bytes) = (groups.len(), 0);
    let fits = |(values, _): &(Vec<String>, Totals)| {
        let has_room = bytes < PAGE_BYTES;
        bytes += TOTALS_BYTES + serde_json::to_vec(values).map_or(0, |json| json.len());
        has_room
    };
    let lines: Vec<_> = groups.into_iter().skip(query.offset).take_while(fits).collect();
    Ok(UsageReport { has_more: count > query.offset.saturating_add(lines.len()), lines })
}

impl Key {
    fn value(&self, dimension: &Dimension, date: Date) -> String {
        match dimension {
            Dimension::Namespace => self.who.namespace.to_string(),
            // Two namespaces may each have an agent of one name.
            Dimension::Agent => format!("{}/{}", self.who.namespace, self.who.agent),
            Dimension::Server => self.who.server.to_string(),
            Dimension::Model => self.model.as_deref().unwrap_or_default().into(),
            Dimension::Tool => self.tool.clone().unwrap_or_default(),
            Dimension::User => self.user.clone().unwrap_or_default(),
            Dimension::Day => date.to_string(),
            Dimension::Label(key) => self.labels.get(key).cloned().unwrap_or_default(),
        }
    }
}
