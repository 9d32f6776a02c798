//! The real keeper, with the admissions of several flooding servers arriving at once.

use std::sync::Arc;

use futures::FutureExt;
use sluice::domain::*;
use sluice::keeper::{self, KeeperSettings};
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
    let (folder, keeper_settings) =
        (TempDir::new().unwrap(), KeeperSettings::new(crate::config::parse("{}").unwrap().into()));
    let (store, keeper_settings) =
        (Arc::new(Sqlite::in_folder(folder.path())), watch::channel(keeper_settings.unwrap().into()).1);
    let keeper = keeper::start(
        store,
        keeper_settings,
        watch::channel(true).1,
        Metrics::new().unwrap().keeper().unwrap(),
    );
    let admit =
        |who: &Who| futures::TryFutureExt::map_ok(keeper.admit(admission(who)), |(admitted, _)| admitted);

    // Nothing here yields, so the keeper serves none of them meanwhile.
    let mut held = Vec::new();
    for who in (0..FLOODS).map(|number| who(&format!("flood{number}"))) {
        for _ in 0..EACH {
            let mut request = Box::pin(tokio::task::coop::unconstrained(admit(&who)));
            match (&mut request).now_or_never() {
                Some(response) => assert_eq!(response.err(), Some(KeeperFault::Overloaded)),
                None => held.push(request),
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
        "the keeper held {all} of {} requests, and served another after {ahead}, in {took:.1?}",
        FLOODS * EACH
    );
    assert!(ahead <= FLOODS * 256, "{ahead} requests went first");
}

fn who(agent: &str) -> Who {
    Who { namespace: Name::nearest("support"), agent: Name::nearest(agent), server: Name::nearest("docs") }
}

fn admission(who: &Who) -> Admission {
    Admission {
        row: Row::new(who.clone(), Door::Request, Mode::Auto),
        holder: Holder::default(),
        seen: None,
        attempt: 1,
        previous: None,
        models: vec![who.server.clone()],
        origins: Vec::new(),
        worst: Tokens { input: 1, output: 1, ..Tokens::default() },
        timeout_ms: 60_000,
    }
}
