//! What an earlier release stored must open whole. `tests/stored` has a sample of each format.

use sluice::domain::{Mode, Reason};
use sluice::protocol::{AuditQuery, Record};

use super::STORES;
use super::contract::{Backend, answered_by_day, records};
use crate::harness::in_repo;

#[tokio::test]
async fn format_1_opens_whole() {
    let sample = |name: &str| std::fs::read_to_string(in_repo("tests/stored/1").join(name)).unwrap();
    for store in STORES {
        let backend = Backend::new(store).await;
        let store = backend.store().await;
        for (number, entry) in (1..).zip(sample("log.jsonl").lines()) {
            assert!(store.append(number, entry.to_owned().into()).await.unwrap());
        }
        for name in ["books", "usage-2027-01-02"] {
            store.save(name, 1, sample(&format!("{name}.json")).into()).await.unwrap();
        }
        // Kept for as long as can be, so that the sample does not expire under the test.
        let keeper = backend.keeper("retention: {audit: 3650d, usage: 3650d}").await;

        let controls = keeper.status().await.unwrap().controls;
        assert_eq!(controls.stops[0].reason.as_deref(), Some("runaway loop"));
        std::assert_matches!(
            controls.modes[0].action,
            sluice::domain::Action::SetMode { sampling: Mode::Approve, .. }
        );
        assert_eq!(answered_by_day(&keeper).await, [("2027-01-02".into(), 2)]);
        let records = records(&keeper, AuditQuery { oldest_first: true, ..AuditQuery::default() }).await;
        let rows = records
            .iter()
            .filter_map(|record| if let Record::Sampling(row) = record { Some(row) } else { None });
        let rows: Vec<_> = rows
            .map(|row| (row.reason, row.cost_usd.map(|cost| cost.to_string()), row.decisions.len()))
            .collect();
        assert_eq!(
            rows,
            [
                (None, Some("0.000003".into()), 1),
                (Some(Reason::Denied), None, 1),
                (None, Some("0.000003".into()), 1)
            ]
        );
    }
}
