//! Rows that the keeper will never take as they are sent, and the other rows behind them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::StreamExt;
use serde_json::{Value, json};
use sluice::domain::Reason;
use sluice::protocol::{AuditQuery, Keeper, KeeperFault, KeeperRequest, Record};
use tower::ServiceExt;

use super::Store;
use super::contract::{Backend, name, records, used};
use crate::harness::messages::{assert_answered, assert_refused, echoed, prompt, request};
use crate::harness::nats::Nats;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{ECHO, HTTP, Stage, Transport};
use crate::harness::{assert_lacks, eventually};

/// A prompt with this cap stands for one whose row has a value that the older keeper does not know.
const NEW_VALUE: u64 = 77;

/// A real sidecar, with a keeper that reads requests as an older release does until it is upgraded.
pub(crate) struct RollingUpgrade {
    pub(crate) stage: Stage,
    keeper: Keeper,
    is_upgraded: Arc<AtomicBool>,
    _running: (Nats, Sluice, Backend),
}

impl RollingUpgrade {
    pub(crate) async fn start(rules: &str) -> Self {
        let (nats, backend) = (Nats::start().await, Backend::new(Store::Sqlite).await);
        let keeper = backend.keeper("budgets: [{name: all, window: month, tokens: 100000}]").await;
        let is_upgraded = Arc::<AtomicBool>::default();
        serve(nats.client().await, keeper.clone(), is_upgraded.clone()).await;
        let server = Server::start(Transport::Http).await;
        let rest = format!("namespace: support\nagent: triage\nnats: {{url: '{}'}}\n{ECHO}", nats.url);
        let config = Config::new(&Stage::file(&server, rules, &rest));
        let worker = config.serve(&["model"]).await;
        let mut stage = Stage::with(Transport::Http, server, config).await;
        stage.handshake(json!({})).await;
        Self { stage, keeper, is_upgraded, _running: (nats, worker, backend) }
    }

    pub(crate) async fn sample_with_a_new_value(&mut self) -> Value {
        let mut params = prompt("secret");
        params["maxTokens"] = NEW_VALUE.into();
        self.stage.sampled(params).await
    }

    /// Returns once the sidecar has no row left.
    pub(crate) async fn upgrade(&self) {
        self.is_upgraded.store(true, Ordering::Relaxed);
        eventually("the rows to be taken", async || self.metric("sluice_audit_backlog").await == 0.0).await;
    }

    /// The reason and the tokens of each row, the newest first.
    pub(crate) async fn rows(&self) -> Vec<(Option<Reason>, f64)> {
        let summary = |record| {
            let Record::Sampling(row) = record else { panic!("{record:?}") };
            (row.reason, (row.input_tokens.unwrap() + row.output_tokens.unwrap()) as f64)
        };
        records(&self.keeper, AuditQuery::default()).await.into_iter().map(summary).collect()
    }

    pub(crate) async fn used(&self) -> f64 {
        used(&self.keeper).await
    }

    async fn metric(&self, name: &str) -> f64 {
        self.stage.sluice.metric(name, &[]).await
    }
}

/// One closing that it cannot read makes it reject the whole batch.
async fn serve(client: async_nats::Client, keeper: Keeper, is_upgraded: Arc<AtomicBool>) {
    let mut messages = client.subscribe("sluice.keeper.support.triage").await.unwrap();
    client.flush().await.unwrap();
    tokio::spawn(async move {
        while let Some(message) = messages.next().await {
            let sent: Value = serde_json::from_slice(&message.payload).unwrap();
            let mut closings = sent["close"].as_array().into_iter().flatten();
            let has_new_value = closings.any(|closing| closing["row"]["maxTokensRequested"] == NEW_VALUE);
            let response = if has_new_value && !is_upgraded.load(Ordering::Relaxed) {
                Err(KeeperFault::Invalid("the keeper cannot read it".into()))
            } else {
                let (namespace, agent) = (name("support"), name("triage"));
                let request = serde_json::from_value(sent).unwrap();
                keeper.0.clone().oneshot(KeeperRequest::Agent { namespace, agent, request }).await
            };
            client.publish(message.reply.unwrap(), json!(response).to_string().into()).await.unwrap();
        }
    });
}

#[tokio::test]
async fn a_row_that_an_older_keeper_cannot_read_blocks_no_other_and_is_stored_after_the_upgrade() {
    let mut fleet = RollingUpgrade::start("sampling: auto").await;
    let withheld = fleet.sample_with_a_new_value().await;
    assert_refused(&withheld, "unavailable");
    assert_lacks(withheld, "secret");
    assert_answered(&fleet.stage.sampled(prompt("hi")).await, &echoed("hi"));
    let [(None, answered)] = fleet.rows().await[..] else { panic!("{:?}", fleet.rows().await) };
    assert!(fleet.used().await > answered + NEW_VALUE as f64, "its worst case stays reserved");
    assert_eq!(fleet.metric("sluice_audit_backlog").await, 1.0);

    fleet.upgrade().await;
    let [(Some(Reason::Unavailable), withheld), _] = fleet.rows().await[..] else {
        panic!("{:?}", fleet.rows().await)
    };
    assert_eq!(fleet.used().await, answered + withheld);
    assert_eq!(fleet.metric("sluice_audit_dropped_total").await, 0.0);
}

/// The keeper adds the labels, so a batch that the broker takes can still make an entry that it does not.
#[tokio::test]
async fn rows_that_are_too_large_for_the_broker_together_are_stored_apart() {
    const ROWS: usize = 64;
    let nats = Nats::with("max_payload: 16KB").await;
    let agents =
        format!("agents: {{default/default: {{servers: [docs], labels: {{team: {}}}}}}}", "x".repeat(600));
    let rest = format!("nats: {{url: '{}'}}\n{agents}\n{ECHO}", nats.url);
    let mut stage = Stage::legacy(HTTP, "sampling: auto, maxPerCall: 1", &rest).await;
    let _worker = stage.config.serve(&["model"]).await;

    // They gather while there is no keeper.
    stage.keeper.as_mut().unwrap().process.kill().await;
    let call = stage.sample(json!({})).await;
    (1..ROWS).for_each(|id| call.send(request(id, "sampling/createMessage", json!({}))));
    for _ in 0..ROWS {
        stage.server.receive().await;
    }
    stage.finish(call).await;

    let _keeper = stage.config.serve(&["keeper"]).await;
    assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
    eventually("every row", async || stage.sluice.metric("sluice_audit_backlog", &[]).await == 0.0).await;
    assert_eq!(
        stage.config.json(&["usage"]).await.iter().map(|line| line["refused"].as_u64().unwrap()).sum::<u64>(),
        ROWS as u64
    );
}
