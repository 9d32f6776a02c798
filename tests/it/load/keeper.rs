//! The real keeper, with the admissions of several flooding servers arriving at once.

use std::sync::Arc;

use futures::FutureExt;
use sluice::domain::*;
use sluice::keeper::{self, Terms};
use sluice::protocol::*;
use sluice::store::Sqlite;
use sluice::telemetry::Metrics;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::harness::within;

const FLOODS: usize = 4;
/// Together, ten times what the keeper holds for one server.
const EACH: usize = 81_920;

#[tokio::test]
async fn floods_at_the_keeper_are_refused_and_hold_up_neither_another_server_nor_an_operator() {
    let (folder, terms) = (TempDir::new().unwrap(), Terms::new(crate::config::parse("{}").unwrap().into()));
    let (store, terms) =
        (Arc::new(Sqlite::in_folder(folder.path())), watch::channel(terms.unwrap().into()).1);
    let keeper =
        keeper::start(store, terms, watch::channel(true).1, Metrics::new().unwrap().keeper().unwrap());
    let admit = |who: &Who| keeper.admit(who.namespace.clone(), who.agent.clone(), admission(who));

    // Nothing here yields, so the keeper serves none of them meanwhile.
    let mut held = Vec::new();
    for who in (0..FLOODS).map(|number| who(&format!("flood{number}"))) {
        for _ in 0..EACH {
            let mut order = Box::pin(tokio::task::coop::unconstrained(admit(&who)));
            match (&mut order).now_or_never() {
                Some(told) => assert_eq!(told.err(), Some(KeeperFault::Overloaded)),
                None => held.push(order),
            }
        }
    }
    assert!((32_768..=65_536).contains(&held.len()), "{}", held.len());

    let began = Instant::now();
    let (admitted, status) =
        within("the keeper", async { tokio::join!(admit(&who("calm")), keeper.status()) }).await;
    let (took, all) = (began.elapsed(), held.len());
    assert!(matches!(admitted, Ok(Admitted::Granted(_))) && status.is_ok());
    let ahead = held.iter_mut().filter_map(FutureExt::now_or_never).count();
    println!(
        "the keeper held {all} of {} orders, and served another after {ahead}, in {took:.1?}",
        FLOODS * EACH
    );
    assert!(ahead <= FLOODS * 256, "{ahead} orders went first");
}

fn who(agent: &str) -> Who {
    Who { namespace: Name::nearest("support"), agent: Name::nearest(agent), server: Name::nearest("docs") }
}

fn admission(who: &Who) -> Admission {
    Admission {
        row: Row::new(who.clone(), Door::Request, Mode::Auto),
        attempt: 1,
        previous: None,
        models: vec![who.server.clone()],
        preferences: None,
        tools: Vec::new(),
        prompt_bytes: 1,
        input_tokens: 1,
        max_tokens: 1,
        timeout_ms: 60_000,
    }
}
