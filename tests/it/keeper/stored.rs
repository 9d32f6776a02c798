//! What an earlier release stored must open whole. `tests/stored` has a sample of each format.

use sluice::domain::{Action, Change, Mode, Reason, Scope};
use sluice::keeper::backup::Backup;
use sluice::protocol::{AuditQuery, Keeper, Record};
use sluice::replay::Assumption;

use super::STORES;
use super::contract::{Backend, answered_by_day, records};
use crate::harness::in_repo;

/// For as long as can be, so that no sample expires under the test.
const KEPT: &str = "retention: {audit: 3650d, usage: 3650d}";
/// Each with the day of its rows.
const FORMATS: [(u32, &str); 2] = [(1, "2027-01-02"), (2, "2027-01-06")];

async fn load(backend: &Backend, format: u32, day: &str) {
    let (store, folder) = (backend.store().await, in_repo(&format!("tests/stored/{format}")));
    let sample = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    for (number, entry) in (1..).zip(sample("log.jsonl").lines()) {
        assert!(store.append(number, entry.to_owned().into()).await.unwrap());
    }
    for name in ["books", &format!("usage-{day}")] {
        store.save(name, 1, sample(&format!("{name}.json")).into()).await.unwrap();
    }
}

async fn assert_is_whole(keeper: &Keeper, day: &str) {
    let status = keeper.status().await.unwrap();
    assert_eq!(status.problem, None);
    assert_eq!(status.controls.stops[0].reason.as_deref(), Some("runaway loop"));
    std::assert_matches!(status.controls.modes[0].action, Action::SetMode { sampling: Mode::Approve, .. });
    assert_eq!(answered_by_day(keeper).await, [(day.into(), 2)]);
    let records = records(keeper, AuditQuery { oldest_first: true, ..AuditQuery::default() }).await;
    let rows =
        records.iter().filter_map(|record| if let Record::Sampling(row) = record { Some(row) } else { None });
    let rows: Vec<_> = rows
        .map(|row| (row.reason, row.cost_usd.map(|cost| cost.to_string()), row.decisions.len()))
        .collect();
    let answered = (None, Some("0.000003".into()), 1);
    assert_eq!(rows, [answered.clone(), (Some(Reason::Denied), None, 1), answered]);
}

#[tokio::test]
async fn every_format_opens_whole() {
    for (format, day) in FORMATS {
        for store in STORES {
            let backend = Backend::new(store).await;
            load(&backend, format, day).await;
            assert_is_whole(&backend.keeper(KEPT).await, day).await;
            // With what that one has added in today's format.
            assert_is_whole(&backend.keeper(KEPT).await, day).await;
        }
    }
}

#[tokio::test]
async fn a_backup_of_format_2_is_restored_whole() {
    let backend = Backend::new(STORES[0]).await;
    let (keeper, backup) =
        (backend.keeper(KEPT).await, Backup::verify(&in_repo("tests/stored/2/backup.jsonl")).unwrap());
    backup
        .restore(&keeper, Change::new(Action::RestoreStore, Scope::default(), "test".into(), None))
        .await
        .unwrap();
    assert_is_whole(&keeper, FORMATS[1].1).await;
}

#[tokio::test]
async fn rows_of_every_format_replay_as_far_as_their_fields_allow() {
    for ((format, day), (model, approver)) in FORMATS.into_iter().zip([("echo", "user"), ("small", "screen")])
    {
        let file = |rest: &str| {
            let model = format!("{model}: {{provider: echo, price: {{input: 1, output: 2}}}}");
            let server = format!("docs: {{command: docs, sampling: approve, approvers: [{approver}]}}");
            crate::config::parse(&format!("models: {{{model}}}\nservers: {{{server}}}\n{rest}")).unwrap()
        };
        let backend = Backend::new(STORES[0]).await;
        load(&backend, format, day).await;
        let (keeper, since) = (backend.keeper(KEPT).await, "2027-01-01T00:00Z".parse().unwrap());
        let same = sluice::replay::run(&keeper, file("").into(), since).await.unwrap();
        assert_eq!((same.all.requests, same.changed(), same.all.cost_change()), (3, 0, 0.0));
        assert_eq!(same.assumptions[&Assumption::OldRow], 3);
        let budget = "budgets: [{name: one, window: day, requests: 1}]";
        let tighter = sluice::replay::run(&keeper, file(budget).into(), since).await.unwrap();
        assert!(tighter.changes.keys().all(|change| change.cause == "budgets.one"));
        assert_eq!((tighter.changed(), tighter.all.cost_change()), (2, -0.000003));
    }
}
