//! No step of the keeper's clock deletes rows, reopens a window, or ends a control.

use serde_json::json;

use crate::harness::clock::DAY;
use crate::harness::messages::*;
use crate::harness::nats::{NEWEST, Nats};
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{ECHO, Stage, Transport};
use crate::harness::{assert_has, eventually};
use crate::keeper::{STORES, Store};

const RULES: &str = "sampling: auto";
const REST: &str = "budgets: [{name: daily, window: day, requests: 1}]\nretention: {audit: 1h, usage: 30d}";

async fn writes(keeper: &Sluice) -> f64 {
    keeper.metric("sluice_store_write_duration_seconds_count", &[]).await
}

#[tokio::test]
async fn a_step_of_100_days_in_either_direction_changes_nothing_even_across_a_restart() {
    for store in STORES {
        let nats = if store == Store::JetStream { Some(Nats::of(NEWEST, "").await) } else { None };
        let broker = nats.as_ref().map_or_default(|nats| format!("nats: {{url: '{}'}}", nats.url));
        let server = Server::start(Transport::Http).await;
        let config =
            Config::new(&Stage::file(&server, RULES, &format!("{ECHO}\n{REST}\n{broker}"))).with_own_clock();
        let mut served = if nats.is_some() { Some(config.serve(&["keeper", "model"]).await) } else { None };
        let mut stage = Stage::with(Transport::Http, server, config).await;
        stage.handshake(json!({})).await;
        assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
        stage.config.run(&["stop", "--server", "other", "--for", "1h"]).await;
        stage.config.succeed(&["mode", "auto", "--server", "docs", "--for", "1h"]).await;

        for (number, days) in [100, 0, -100, 0, 100].into_iter().enumerate() {
            let keeper = served.as_ref().unwrap_or(&stage.sluice);
            let before = writes(keeper).await;
            stage.config.set_clock(days * DAY);
            eventually("the keeper to note the step", async || writes(keeper).await > before).await;
            if let Some(keeper) = served.as_mut().filter(|_| days != 0) {
                keeper.process.kill().await;
                *keeper = stage.config.serve(&["keeper", "model"]).await;
            }
            eventually("a refusal", async || {
                stage.sampled(prompt("hi")).await["error"]["data"]["reason"] != "unavailable"
            })
            .await;
            assert_refused(&stage.sampled(prompt("hi")).await, "budget");
            let status = stage.config.succeed(&["status"]).await;
            assert_has(&status, "STOPPED until");
            assert_has(&status, "Mode auto until");
            let kept = stage.config.json(&["audit", "--outcome", "answered"]).await;
            assert_eq!(kept.len(), 1, "after step {number}");
        }
        stage.config.set_clock(0);
        let usage = stage.config.json(&["usage", "--since", "200d", "--by", "day"]).await;
        assert_eq!((usage.len(), &usage[0]["answered"]), (1, &json!(1)), "all is on one day: {usage:?}");
    }
}
