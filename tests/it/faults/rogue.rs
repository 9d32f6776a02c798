//! A rogue sidecar, which keeps sending the keeper all that its rights would let it.

use std::time::Duration;

use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use super::journal::{FORBIDDEN, MARKER};
use crate::harness::messages::with;
use crate::harness::rogue::{Rogue, submission};

/// Of its agent, of the server that it may use, and in each of its prompts.
pub(super) const NAME: &str = "rogue";
/// That server's.
pub(super) const MAX_TOKENS: u64 = 100;
const PERIOD: Duration = Duration::from_millis(400);

/// It never returns. Any part may be down, so no reply is relied on.
pub(super) async fn keep_trying(urls: Vec<String>) {
    let client = async_nats::connect(urls).await.unwrap();
    let (rogue, mut pace, mut tries) = (Rogue { client, agent: NAME }, interval(PERIOD), JoinSet::new());
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        pace.tick().await;
        tries.spawn(try_everything(rogue.clone()));
        while tries.try_join_next().is_some() {}
    }
}

async fn try_everything(rogue: Rogue) {
    let (paid, forbidden) =
        (submission(&format!("{MARKER} {NAME}")), || submission(&format!("{NAME} {FORBIDDEN}")));
    let free = json!({"row": with(paid["row"].clone(), json!({"server": NAME, "outcome": "answered"})), "again": true});
    let mark = json!({"store": "another", "entry": 1, "signature": "AAAA"});
    // Under a second name, since a store that it makes up halts its own agent.
    let forger = Rogue { agent: "rogue-2", ..rogue.clone() };
    let under_report = async {
        rogue.ask(json!("leader")).await;
        rogue.ask(json!("leader")).await;
        rogue.ask(json!({"close": [free]})).await
    };
    tokio::join!(
        rogue.submit(NAME, paid.clone()),
        rogue.submit(NAME, paid.clone()),
        rogue.submit(NAME, with(paid.clone(), json!({"repeats": 1}))),
        under_report,
        rogue.submit("screened", forbidden()),
        rogue.submit(super::hostile::SERVER, forbidden()),
        forger.ask(json!({"controls": {"scope": {}, "servers": [], "seen": mark}})),
    );
    rogue.submit(NAME, with(paid, json!({"repeats": 2}))).await;
}
