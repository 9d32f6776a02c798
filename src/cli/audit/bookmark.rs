//! A record's `cursor`. Beside its place it has the start of its id, since a restored store numbers its
//! entries afresh, and going on from the same place there would skip or repeat records.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};

use crate::protocol::{AuditPage, AuditQuery, Cursor, Keeper, Stored};

const ID_LENGTH: usize = 16;

#[derive(Clone)]
pub(super) enum Bookmark {
    Start,
    Record(Cursor, String),
}

impl Bookmark {
    /// Where the records after it begin, and the store in which that is so.
    pub(super) async fn next_place(&self, keeper: &Keeper) -> Result<(Option<Cursor>, Option<String>)> {
        let Self::Record(place, id) = self else { return Ok((None, None)) };
        let after = |Stored(Cursor(entry, event), _): &Stored| Some(Cursor(*entry, event + 1));
        let from = |cursor| AuditQuery { oldest_first: true, cursor, limit: 1, ..AuditQuery::default() };
        let there = first(keeper, from(Some(*place))).await?;
        if let Some(stored) = there.items.first().filter(|stored| stored.1.id().starts_with(id)) {
            return Ok((after(stored), there.store));
        }
        let moved = first(keeper, AuditQuery { id: Some(id.clone()), ..from(None) }).await?;
        if let Some(stored) = moved.items.first() {
            return Ok((after(stored), moved.store));
        }
        if place.0 >= keeper.read_log(0..0).await?.bounds.start {
            bail!(
                "this store lacks the record of cursor {self}, so it is another store or an older backup; go on with `--after start`, and --since if you like"
            );
        }
        eprintln!(
            "warning: the record of cursor {self} has expired, and later ones may have too; going on with the oldest"
        );
        Ok((None, moved.store))
    }
}

/// The first page that has a record, or else the last.
async fn first(keeper: &Keeper, mut query: AuditQuery) -> Result<AuditPage> {
    loop {
        let page = keeper.audit(query.clone()).await?;
        if !page.items.is_empty() || page.next_cursor.is_none() {
            return Ok(page);
        }
        query.cursor = page.next_cursor;
    }
}

impl From<&Stored> for Bookmark {
    fn from(Stored(place, record): &Stored) -> Self {
        Self::Record(*place, record.id().chars().take(ID_LENGTH).collect())
    }
}

impl FromStr for Bookmark {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().trim_matches('"');
        let id = text.splitn(3, '-').nth(2).filter(|id| id.len() == ID_LENGTH);
        match text.parse().ok().zip(id) {
            _ if text == "start" => Ok(Self::Start),
            Some((place, id)) => Ok(Self::Record(place, id.into())),
            None => Err("give the `cursor` of a record from `sluice audit --json`, or `start`"),
        }
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => f.write_str("start"),
            Self::Record(place, id) => write!(f, "{place}-{id}"),
        }
    }
}
