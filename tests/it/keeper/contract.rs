//! What the keeper relies on, held against both stores: first the store, then keepers that share one.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use sluice::domain::*;
use sluice::keeper::{self, KeeperSettings};
use sluice::protocol::*;
use sluice::store::{self, JetStream, Sqlite};
use sluice::telemetry::Metrics;
use tempfile::TempDir;
use tokio::sync::watch;

use super::{STORES, Store};
use crate::harness::nats::Nats;
use crate::harness::{assert_has, eventually};

pub(super) enum Backend {
    Folder(TempDir),
    Broker(Box<Nats>),
}

impl Backend {
    pub(super) async fn new(store: Store) -> Self {
        eprintln!("{store:?}");
        match store {
            Store::Sqlite => Self::Folder(TempDir::new().unwrap()),
            Store::JetStream => {
                let nats = Nats::start().await;
                // NATS can lose the replies to requests that arrive together with its very first. A keeper
                // would ask again, but `store` does not.
                eventually("JetStream", async || nats.ask_jetstream("INFO").await.is_some()).await;
                Self::Broker(nats.into())
            }
        }
    }

    /// Each has a connection of its own, as another process would.
    pub(super) async fn store(&self) -> Arc<dyn store::Store> {
        let store: Arc<dyn store::Store> = match self {
            Self::Folder(folder) => Arc::new(Sqlite::in_folder(folder.path())),
            Self::Broker(nats) => Arc::new(JetStream::new(nats.client().await, None)),
        };
        store.open().await.unwrap();
        store
    }

    pub(super) async fn keeper(&self, settings: &str) -> Keeper {
        self.start_keeper(settings, true).await
    }

    /// It reads the log only when it is asked something.
    pub(super) async fn standby_keeper(&self, settings: &str) -> Keeper {
        self.start_keeper(settings, false).await
    }

    async fn start_keeper(&self, settings: &str, is_leader: bool) -> Keeper {
        let keeper_settings = KeeperSettings::new(crate::config::parse(settings).unwrap().into()).unwrap();
        keeper::start(
            self.store().await,
            watch::channel(keeper_settings.into()).1,
            watch::channel(is_leader).1,
            Metrics::new().unwrap().keeper().unwrap(),
        )
    }
}

pub(super) const TOKENS: &str = "budgets: [{name: all, window: month, tokens: 1000}]";

pub(super) fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub(super) fn row() -> Row {
    Row::new(
        Who { namespace: name("support"), agent: name("triage"), server: name("docs") },
        Door::Request,
        Mode::Auto,
    )
}

pub(super) fn admission(row: &Row, tokens: u64) -> Admission {
    let (row, models) = (row.clone(), vec![name("small")]);
    Admission {
        row,
        holder: Holder::default(),
        seen: None,
        attempt: 1,
        previous: None,
        models,
        origins: vec![Origin { tool: "work".into(), user: None }],
        worst: Tokens { input: tokens - 1, output: 1, ..Tokens::default() },
        timeout_ms: 60_000,
    }
}

pub(super) async fn admit(keeper: &Keeper, row: &Row, tokens: u64) -> Result<Admitted, KeeperFault> {
    keeper.admit(admission(row, tokens)).await.map(|(admitted, _)| admitted)
}

pub(super) fn closing(row: &Row, tokens: u64) -> Closing {
    let mut row = row.clone();
    let answered = Attempt::new(name("small"), AttemptOutcome::Answered);
    row.add_attempt(answered.billed(Tokens { input: tokens, ..Tokens::default() }, None, false));
    row.end(None);
    Closing {
        row,
        holder: Some(Holder::default()),
        last: Some(Charge { attempt: 1, used: Amount::of_one_call(tokens, 0, None) }),
        again: false,
    }
}

pub(super) async fn close(keeper: &Keeper, closings: Vec<Closing>) {
    keeper.close(closings).await.unwrap();
}

pub(super) async fn used(keeper: &Keeper) -> f64 {
    keeper.status().await.unwrap().budgets[0].used
}

pub(super) async fn records(keeper: &Keeper, query: AuditQuery) -> Vec<Record> {
    let (mut query, mut records) = (AuditQuery { limit: query.limit.max(37), ..query }, Vec::new());
    loop {
        let page = keeper.audit(query.clone()).await.unwrap();
        records.extend(page.items.into_iter().map(|stored| stored.1));
        let Some(cursor) = page.next_cursor else { return records };
        query.cursor = Some(cursor);
    }
}

pub(super) async fn answered_by_day(keeper: &Keeper) -> Vec<(String, u64)> {
    let (from, to) = (jiff::civil::date(2000, 1, 1), jiff::civil::date(2999, 1, 1));
    let query = UsageQuery {
        from,
        to,
        by: vec![Dimension::Day],
        scope: Scope::default(),
        namespaces: None,
        offset: 0,
    };
    keeper
        .usage(query)
        .await
        .unwrap()
        .lines
        .into_iter()
        .map(|(mut day, totals)| (day.remove(0), totals.answered))
        .collect()
}

#[tokio::test]
async fn a_store_takes_each_entry_number_once() {
    for store in STORES {
        let backend = Backend::new(store).await;
        let stores = join_all((0..4).map(|_| backend.store())).await;
        assert_eq!(stores[0].bounds().await.unwrap(), 1..1);
        for number in 1..=5 {
            let won =
                join_all(stores.iter().map(|store| store.append(number, number.to_string().into()))).await;
            assert_eq!(won.into_iter().filter(|won| *won.as_ref().unwrap()).count(), 1);
        }
        let store = &stores[1];
        assert!(!store.append(7, "ahead".into()).await.unwrap());
        store.trim(1).await.unwrap();
        assert_eq!(store.bounds().await.unwrap(), 1..6);
        store.trim(4).await.unwrap();
        assert_eq!(store.bounds().await.unwrap(), 4..6);
        assert_eq!(store.read(2..9).await.unwrap(), [(4, "4".into()), (5, "5".into())]);
        assert!(!store.append(1, "again".into()).await.unwrap());
    }
}

#[tokio::test]
async fn a_store_keeps_the_latest_version_of_a_document_of_any_size() {
    for store in STORES {
        let backend = Backend::new(store).await;
        let (store, large) =
            (backend.store().await, Bytes::from_iter((0..3_000_000_u32).map(|n| (n % 251) as u8)));
        assert_eq!(store.load("a").await.unwrap(), None);
        store.save("a", 1, "first".into()).await.unwrap();
        store.save("a", 3, large.clone()).await.unwrap();
        store.save("a", 2, "stale".into()).await.unwrap();
        store.save("b", 1, "other".into()).await.unwrap();
        assert!(store.load("a").await.unwrap() == Some(large));
        store.remove("a").await.unwrap();
        assert_eq!(
            (store.load("a").await.unwrap(), store.load("b").await.unwrap()),
            (None, Some("other".into()))
        );
    }
}

#[tokio::test]
async fn ten_requests_of_800_tokens_with_1000_left_let_one_through_whichever_keeper_hears_them() {
    for store in STORES {
        let backend = Backend::new(store).await;
        // A leader writes a checkpoint after a second. A keeper that reloads from it has its callers ask again.
        let (keepers, rows) =
            (join_all((0..3).map(|_| backend.standby_keeper(TOKENS))).await, [(); 10].map(|()| row()));
        let told =
            join_all(rows.iter().enumerate().map(|(index, row)| admit(&keepers[index % 3], row, 800))).await;
        let granted: Vec<_> =
            told.iter().zip(&rows).filter(|(told, _)| matches!(told, Ok(Admitted::Granted(_)))).collect();
        assert_eq!(granted.len(), 1);
        assert_eq!(told.iter().filter(|told| matches!(told, Ok(Admitted::Wait(_)))).count(), 9);

        close(&keepers[0], vec![closing(granted[0].1, 201)]).await;
        assert!(matches!(
            admit(&keepers[1], &row(), 800).await,
            Ok(Admitted::Refused(Refusal { reason: Reason::Budget, .. }))
        ));
        assert!(matches!(admit(&keepers[2], &row(), 799).await, Ok(Admitted::Granted(_))));
    }
}

#[tokio::test]
async fn an_order_that_is_repeated_or_late_changes_nothing() {
    for store in STORES {
        let backend = Backend::new(store).await;
        let (first, second, row) = (backend.keeper(TOKENS).await, backend.keeper(TOKENS).await, row());
        for keeper in [&first, &second] {
            assert!(matches!(admit(keeper, &row, 800).await, Ok(Admitted::Granted(_))));
        }
        assert_eq!(used(&first).await, 800.0);
        for keeper in [&first, &second] {
            close(keeper, vec![closing(&row, 100), closing(&row, 100)]).await;
        }
        assert!(matches!(admit(&first, &row, 800).await, Ok(Admitted::Refused(_))));
        assert_eq!((used(&second).await, records(&first, AuditQuery::default()).await.len()), (100.0, 1));
    }
}

#[tokio::test]
async fn checkpoints_by_several_keepers_count_each_row_once_and_a_replay_is_still_recognised() {
    for store in STORES {
        let backend = Backend::new(store).await;
        let (store, mut sent) = (backend.store().await, Vec::new());
        for _ in 0..2 {
            // A new keeper starts from the last checkpoint, and so remembers no id from before it.
            let (keeper, before) = (backend.keeper(TOKENS).await, store.load("books").await.unwrap());
            close(
                &keeper,
                sent.iter()
                    .step_by(500)
                    .map(|old: &Closing| Closing { again: true, ..old.clone() })
                    .collect(),
            )
            .await;
            for _ in 0..1030 {
                sent.push(closing(&row(), 1));
                close(&keeper, sent[sent.len() - 1..].to_vec()).await;
            }
            eventually("a checkpoint", async || store.load("books").await.unwrap() != before).await;
            assert_eq!(
                answered_by_day(&keeper).await.iter().map(|(_, count)| count).sum::<u64>(),
                sent.len() as u64
            );
        }
        let keeper = backend.keeper(TOKENS).await;
        let ids =
            |records: Vec<Record>| records.iter().map(|record| record.id().to_owned()).collect::<Vec<_>>();
        let mut expected: Vec<_> = sent.iter().map(|closing| closing.row.id.clone()).collect();
        assert!(
            ids(records(&keeper, AuditQuery { oldest_first: true, limit: 250, ..AuditQuery::default() })
                .await)
                == expected
        );
        expected.reverse();
        assert!(ids(records(&keeper, AuditQuery { limit: 250, ..AuditQuery::default() }).await) == expected);
    }
}

#[tokio::test]
async fn pages_and_periods_find_rows_within_one_entry_and_rows_that_were_stored_late() {
    for store in STORES {
        let backend = Backend::new(store).await;
        let (keeper, now) = (backend.keeper(TOKENS).await, Timestamp::now());
        let hours_ago = |hours| now - SignedDuration::from_hours(hours);
        close(&keeper, (0..100).map(|hours| closing(&Row { time: hours_ago(hours), ..row() }, 1)).collect())
            .await;
        for oldest_first in [true, false] {
            let period = AuditQuery {
                since: Some(hours_ago(90)),
                until: Some(hours_ago(10)),
                oldest_first,
                ..AuditQuery::default()
            };
            assert_eq!(records(&keeper, period).await.len(), 80);
        }
        let elsewhere = AuditQuery { namespaces: Some(vec![name("other")]), ..AuditQuery::default() };
        assert_eq!(records(&keeper, elsewhere).await, []);
    }
}

#[tokio::test]
async fn rows_expire_while_totals_budgets_and_stops_stay() {
    for store in STORES {
        let backend = Backend::new(store).await;
        let settings = format!("{TOKENS}\nretention: {{audit: 1s, usage: 30d}}");
        let (keeper, sleeper, current) =
            (backend.keeper(&settings).await, backend.keeper(TOKENS).await, row());
        admit(&keeper, &current, 800).await.unwrap();
        let ancient = Row { time: Timestamp::now() - SignedDuration::from_hours(24 * 40), ..row() };
        close(&keeper, vec![closing(&current, 100), closing(&ancient, 1)]).await;
        keeper
            .change(Change::new(Action::Stop { until: None }, Scope::default(), "test".into(), None))
            .await
            .unwrap();
        eventually("the rows to expire", async || records(&keeper, AuditQuery::default()).await.is_empty())
            .await;
        eventually("the old day to expire", async || answered_by_day(&keeper).await.len() == 1).await;
        for keeper in [sleeper, backend.keeper(TOKENS).await] {
            assert_eq!(
                (used(&keeper).await, keeper.status().await.unwrap().controls.stops.len()),
                (100.0, 1)
            );
            assert_eq!(answered_by_day(&keeper).await[0].1, 1);
        }
    }
}

#[tokio::test]
async fn a_log_from_a_newer_release_admits_nothing() {
    for store in STORES {
        let backend = Backend::new(store).await;
        backend.store().await.append(1, r#"{"v":3,"new":true}"#.into()).await.unwrap();
        let Err(fault) = admit(&backend.keeper(TOKENS).await, &row(), 1).await else {
            panic!("it was decided")
        };
        assert_has(fault.detail(), "log entry 1: its format is version 3, which needs a newer Sluice");
    }
}
