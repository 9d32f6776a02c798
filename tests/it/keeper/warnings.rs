//! A budget's `warnAt`.

use serde_json::{Value, json};

use super::{STORES, Site};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::{assert_has, closed_port, eventually};

#[tokio::test]
async fn spending_and_not_a_reservation_warns_once_in_a_window_even_across_a_restart() {
    for store in STORES {
        let (provider, chat) = (Provider::answering("hi").await, Provider::answering("ok").await);
        let (_socket, port) = closed_port();
        let rest = format!(
            "models: {{{}}}\nconsole: {{listen: {port}, webhook: '{}'}}
budgets: [{{name: cap, window: month, tokens: 1000, warnAt: 0.05}}]",
            provider.model(),
            chat.url
        );
        let mut site = Site::start(store, "sampling: auto", &rest).await;
        let warnings = async |site: &Site| -> Vec<Value> {
            let records = site.stage.config.json(&["audit"]).await;
            records.into_iter().filter(|record| record["event"] == "budget.warning").collect()
        };
        for _ in 0..2 {
            site.stage.sampled(prompt("hi")).await;
        }
        assert_eq!(warnings(&site).await.len(), 0);
        for _ in 0..2 {
            site.stage.sampled(prompt("hi")).await;
        }
        eventually("the webhook", async || !chat.sent().is_empty()).await;
        assert_has(&chat.sent()[0].body["text"], "budget `cap` has used 54 of 1000 tokens");
        assert_eq!(site.keeper().process.output().matches("has reached its warnAt").count(), 1);
        eventually("the gauge", async || site.keeper().metric("sluice_budget_warning", &[]).await == 1.0)
            .await;

        site.restart().await;
        site.stage.handshake(json!({})).await;
        site.until_answered().await;
        let [warning] = &warnings(&site).await[..] else { panic!("there is not exactly one") };
        assert_eq!(
            json!([warning["budget"], warning["used"], warning["limit"]]),
            json!(["cap", 54.0, 1000.0])
        );
        assert_eq!(chat.sent().len(), 1);
    }
}
