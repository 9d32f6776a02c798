//! A store that has no more room.

use crate::harness::messages::*;
use crate::harness::stage::ECHO;
use crate::harness::{assert_has, assert_lacks, eventually};
use crate::keeper::{Site, Store};

const FULL: &str = "the keeper's store is full";

impl Site {
    /// Samples until the store is full. Returns how many requests that took.
    async fn fill(&mut self) -> usize {
        for sent in 1..20_000 {
            if self.stage.sampled(prompt("hi")).await.to_string().contains(FULL) {
                return sent;
            }
        }
        panic!("the store does not fill");
    }

    pub(crate) async fn assert_a_full_store_takes_controls_and_is_trimmed(&mut self) {
        self.fill().await;
        self.stage.assert_quiet(std::convert::identity).await;
        eventually("the metric", async || self.keeper().metric("sluice_store_used_ratio", &[]).await == 1.0)
            .await;
        for _ in 0..3 {
            assert_has(self.stage.config.succeed(&["stop", "--all"]).await, "STOPPED for everything");
            assert_has(self.stage.config.succeed(&["resume", "--all"]).await, "PROBLEM: the store is full");
        }
        // Without the server, which the test would have to play.
        let file = self.stage.config.read();
        self.stage.config.write("bare.yaml", &file[file.find("namespace:").unwrap()..]);
        let checked = self.stage.config.run(&["check", "--connect", "-c", "bare.yaml"]).await;
        assert!(!checked.succeeded);
        assert_has(checked.stdout + &checked.stderr, "the store is full");

        self.stage.config.succeed(&["stop", "--all", "--reason", "kept"]).await;
        let answered = self.stage.config.json(&["usage", "--by", "server"]).await[0]["answered"].clone();
        self.stage.config.edit("namespace:", "retention: {audit: 1s}\nnamespace:");
        let status = async || self.stage.config.succeed(&["status"]).await;
        eventually("room", async || !status().await.contains("PROBLEM")).await;
        assert_has(status().await, ": kept");
        // The last may have been withheld, and stored only now.
        let now = self.stage.config.json(&["usage", "--by", "server"]).await[0]["answered"].clone();
        assert!(now.as_u64() >= answered.as_u64());
        assert_lacks(self.stage.config.succeed(&["resume", "--all"]).await, "PROBLEM");
        self.until_answered().await;
    }
}

async fn on_a_small_jetstream() -> Site {
    let mut site = Site::start(Store::JetStream, "sampling: auto", ECHO).await;
    site.nats.as_mut().unwrap().restart_with_room("256KB").await;
    site
}

#[tokio::test]
async fn a_full_jetstream_takes_controls_and_is_trimmed_by_a_lower_retention() {
    on_a_small_jetstream().await.assert_a_full_store_takes_controls_and_is_trimmed().await;
}

#[tokio::test]
async fn a_full_jetstream_refuses_sampling_until_it_has_room_and_loses_no_row() {
    let mut site = on_a_small_jetstream().await;
    let mut sent = site.fill().await;
    site.nats.as_mut().unwrap().restart_with_room("100MB").await;
    eventually("an answer", async || {
        sent += 1;
        site.stage.sampled(prompt("hi")).await.get("result").is_some()
    })
    .await;
    site.stage.config.records(sent).await;
}
