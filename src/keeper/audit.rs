//! Pages of the audit record, read straight from the log.

use anyhow::Result;
use tokio::time::{Duration, Instant};

use super::log::{self, ENTRIES_PER_READ};
use super::state::Drift;
use crate::domain::Name;
use crate::protocol::{AuditPage, AuditQuery, Cursor, Record, Stored};
use crate::store::Store;

/// A page must fit in a NATS message, and arrive before its asker gives up.
const MAX_RECORDS: usize = 250;
const MAX_BYTES: usize = 384 << 10;
const MAX_TIME: Duration = Duration::from_millis(500);

/// A cursor stands just before the event that it names, whichever way the pages go.
pub(super) async fn page(
    store: &dyn Store,
    query: &AuditQuery,
    drift: Drift,
    id: Option<String>,
) -> Result<AuditPage> {
    let (began, bounds, limit) = (Instant::now(), store.bounds().await?, query.limit.clamp(1, MAX_RECORDS));
    let (mut from, mut to) = (Cursor(bounds.start, 0), Cursor(bounds.end, 0));
    let end = to;
    match (query.cursor.filter(|_| query.oldest_first), query.since) {
        (Some(cursor), _) => from = from.max(cursor),
        (None, Some(since)) => {
            from.0 = log::position(store, bounds.clone(), drift.earliest_storing(since)).await?
        }
        (None, None) => {}
    }
    match (query.cursor.filter(|_| !query.oldest_first), query.until) {
        (Some(cursor), _) => to = to.min(cursor),
        (None, Some(until)) => to.0 = log::position(store, bounds, drift.latest_storing(until)).await?,
        (None, None) => {}
    }

    let (mut items, mut entries_read, mut length) = (Vec::new(), 0, 2);
    while from < to
        && items.len() < limit
        && (began.elapsed() < MAX_TIME || query.cursor == Some(if query.oldest_first { from } else { to }))
    {
        let entries = from.0..to.0 + u64::from(to.1 > 0);
        let range = match query.oldest_first {
            true => entries.start..entries.end.min(entries.start + length),
            false => entries.start.max(entries.end.saturating_sub(length))..entries.end,
        };
        let mut found: Vec<_> = records(store, range.clone())
            .await?
            .filter(|(at, record)| (from..to).contains(at) && matches(query, record))
            .collect();
        let room = limit - items.len();
        if query.oldest_first {
            from = found.get(room).map_or(Cursor(range.end, 0), |(first_left, _)| *first_left);
        } else {
            found.reverse();
            to = if found.len() > room { found[room - 1].0 } else { Cursor(range.start, 0) };
        }
        items.extend(found.into_iter().take(room).map(|(at, record)| Stored(at, record)));
        // An entry may hold one record or hundreds, so read about as many as should fill the page.
        entries_read += length;
        length = ((limit - items.len()) as u64 * entries_read)
            .div_ceil(items.len().max(1) as u64)
            .min(ENTRIES_PER_READ);
    }
    let mut next_cursor = (from < to).then_some(if query.oldest_first { from } else { to });
    let kept = fitting(&items);
    if let [.., Stored(last, _), Stored(first_left, _)] = items[..items.len().min(kept + 1)]
        && kept < items.len()
    {
        next_cursor = Some(if query.oldest_first { first_left } else { last });
        items.truncate(kept);
    }
    Ok(AuditPage { items, next_cursor, end, store: id })
}

/// How many fit in a page. Only a row's cause and its lists can make it large.
fn fitting(items: &[Stored]) -> usize {
    let mut bytes = 0;
    let fits = |Stored(_, record): &&Stored| {
        let has_room = bytes < MAX_BYTES;
        if let Record::Sampling(row) = record
            && (row.reason.is_some() || row.attempts.len() + row.candidates.len() + row.decisions.len() > 1)
        {
            bytes += serde_json::to_vec(row).map_or(0, |json| json.len());
        }
        has_room
    };
    items.iter().take_while(fits).count()
}

async fn records(
    store: &dyn Store,
    entries: std::ops::Range<u64>,
) -> Result<impl Iterator<Item = (Cursor, Record)>> {
    let of_entry = |(number, entry): (u64, log::Entry)| {
        entry
            .events
            .into_iter()
            .enumerate()
            .filter_map(move |(index, event)| Some((Cursor(number, index), event.into_record()?)))
    };
    Ok(log::read(store, entries).await?.into_iter().flat_map(of_entry))
}

fn matches(query: &AuditQuery, record: &Record) -> bool {
    fn is<T: PartialEq>(wanted: &Option<T>, actual: Option<&T>) -> bool {
        wanted.as_ref().is_none_or(|wanted| Some(wanted) == actual)
    }
    let is_visible =
        |namespace: &Name| query.namespaces.as_ref().is_none_or(|allowed| allowed.contains(namespace));
    let in_general = query.id.as_ref().is_none_or(|id| record.id().starts_with(id))
        && query.since.is_none_or(|since| record.time() >= since)
        && query.until.is_none_or(|until| record.time() < until);
    let is_unfiltered =
        query.tool.is_none() && query.model.is_none() && query.outcome.is_none() && query.reason.is_none();
    in_general
        && match record {
            Record::Sampling(row) => {
                query.scope.covers_any(&row.who, &query.scope.user.as_ref().map_or_default(|_| row.users()))
                    && is_visible(&row.who.namespace)
                    && is(&query.tool, row.tool.as_ref())
                    && is(&query.model, row.model.as_ref())
                    && is(&query.outcome, Some(&row.outcome))
                    && is(&query.reason, row.reason.as_ref())
            }
            // A change shows wherever it had an effect.
            Record::Control(change) => {
                is_unfiltered
                    && change.scope.overlaps(&query.scope)
                    && change.scope.namespace.as_ref().is_none_or(is_visible)
            }
            Record::Settings(_) => is_unfiltered,
            // One that spans namespaces would tell of the others' spending.
            Record::Budget(warning) => {
                is_unfiltered
                    && warning.share.overlaps(&query.scope)
                    && warning.share.namespace.as_ref().map_or(query.namespaces.is_none(), is_visible)
            }
        }
}
