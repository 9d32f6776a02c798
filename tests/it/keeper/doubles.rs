//! Ways in which a row could be stored twice, because a keeper has forgotten that it has it.

use sluice::domain::*;
use sluice::protocol::*;

use super::contract::{
    Backend, TOKENS, admission, admit, answered_by_day, close, closing, records, row, used,
};
use super::{STORES, Store};
use crate::harness::eventually;

/// After that, a keeper that starts remembers no id of what is stored so far.
async fn bring_about_a_checkpoint(backend: &Backend, keeper: &Keeper) {
    let store = backend.store().await;
    let before = store.load("books").await.unwrap();
    for _ in 0..1030 {
        close(keeper, vec![closing(&row(), 0)]).await;
    }
    eventually("a checkpoint", async || store.load("books").await.unwrap() != before).await;
}

async fn copies(keeper: &Keeper, row: &Row) -> usize {
    records(keeper, AuditQuery { id: Some(row.id.clone()), ..AuditQuery::default() }).await.len()
}

/// Their senders gave up on the frozen keeper long ago, and turned to the other.
#[tokio::test]
async fn requests_that_a_frozen_keeper_finds_on_waking_change_nothing() {
    for store in STORES {
        let backend = Backend::new(store).await;
        let (frozen, row) = (backend.standby_keeper(TOKENS).await, row());
        used(&frozen).await;
        let other = backend.keeper(TOKENS).await;
        admit(&other, &row, 800).await.unwrap();
        close(&other, vec![closing(&row, 100)]).await;
        bring_about_a_checkpoint(&backend, &other).await;

        let stale_close = frozen.close(vec![closing(&row, 100)]);
        let (_, admitted) = tokio::join!(stale_close, admit(&frozen, &row, 800));
        assert!(!matches!(admitted, Ok(Admitted::Granted(_))));
        assert_eq!((copies(&other, &row).await, used(&frozen).await), (1, 100.0));
    }
}

#[tokio::test]
async fn nor_do_they_if_it_slept_through_more_rows_than_it_can_remember() {
    let backend = Backend::new(Store::Sqlite).await;
    let (frozen, first) = (backend.standby_keeper(TOKENS).await, row());
    used(&frozen).await;
    let other = backend.standby_keeper(TOKENS).await;
    close(&other, vec![closing(&first, 1)]).await;
    for _ in 0..130 {
        close(&other, (0..256).map(|_| closing(&row(), 1)).collect()).await;
    }
    let stale = frozen.close(vec![closing(&first, 1)]).await;
    assert_eq!(stale, Err(KeeperFault::Silent));
    assert_eq!(answered_by_day(&frozen).await.iter().map(|(_, count)| count).sum::<u64>(), 1 + 130 * 256);
}

#[tokio::test]
async fn a_keeper_that_loses_a_race_forgets_nothing_and_keeps_nothing_unstored() {
    let backend = Backend::new(Store::JetStream).await;
    let (keeper, old, new) = (backend.keeper(TOKENS).await, row(), row());
    close(&keeper, vec![closing(&old, 1)]).await;
    bring_about_a_checkpoint(&backend, &keeper).await;
    close(&backend.standby_keeper(TOKENS).await, vec![closing(&row(), 1)]).await;

    close(&keeper, vec![closing(&old, 1), closing(&new, 1)]).await;
    assert_eq!((copies(&keeper, &old).await, copies(&keeper, &new).await), (1, 1));
}

/// The sidecar never heard that it was admitted, so it takes its refusal's row for a new one.
#[tokio::test]
async fn a_request_that_was_given_up_as_lost_gets_no_second_row_from_a_later_keeper() {
    let backend = Backend::new(Store::Sqlite).await;
    let (keeper, row) = (backend.keeper(TOKENS).await, row());
    let admission = Admission { timeout_ms: 0, ..admission(&row, 800) };
    keeper.admit(admission).await.unwrap();
    eventually("the request to count as lost", async || copies(&keeper, &row).await == 1).await;
    let query = AuditQuery { id: Some(row.id.clone()), ..AuditQuery::default() };
    let lost = serde_json::json!(records(&keeper, query).await[0]);
    assert_eq!(lost["cause"], "its sidecar and the keeper lost touch, or one of them ended");
    bring_about_a_checkpoint(&backend, &keeper).await;

    let later = backend.keeper(TOKENS).await;
    close(&later, vec![row.clone().into()]).await;
    assert_eq!(copies(&later, &row).await, 1);
}

#[tokio::test]
async fn a_late_copy_of_a_request_that_timed_out_is_not_admitted_by_a_later_keeper() {
    let backend = Backend::new(Store::Sqlite).await;
    let (keeper, row) = (backend.keeper(TOKENS).await, row());
    let timed_out = Row { outcome: Ending::Refused, reason: Some(Reason::Timeout), ..row.clone() };
    close(&keeper, vec![timed_out.into()]).await;
    bring_about_a_checkpoint(&backend, &keeper).await;

    let later = backend.keeper(TOKENS).await;
    assert!(matches!(admit(&later, &row, 800).await, Ok(Admitted::Refused(_))));
}
