//! A hostile server beside the honest ones, which every sidecar's agent keeps calling.

use std::time::Duration;

use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::harness::agent::Agent;
use crate::harness::hostile::Abuse;
use crate::harness::stage::initialize;

pub(super) const SERVER: &str = "hostile";
/// A new abuse begins so often, and the one before it is cut off.
const PERIOD: Duration = Duration::from_secs(4);
const ABUSES: [Abuse; 6] = [
    Abuse::Prompts(1200, 1),
    Abuse::UnfinishedAcknowledgements(48),
    Abuse::UnfinishedResult { is_stream: false },
    Abuse::LongIds(2),
    Abuse::NeverAccepts(300),
    Abuse::UnfinishedResult { is_stream: true },
];

/// It never returns. The sidecar may be down, so any call may fail.
pub(super) async fn keep_calling(sidecar: String) {
    let (agent, mut pace) = (Agent::http(format!("{sidecar}/mcp/{SERVER}")), interval(PERIOD));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for abuse in ABUSES.into_iter().cycle() {
        pace.tick().await;
        let mut session = None;
        let call = async {
            let greeted = agent.post(initialize(json!({}))).send().await.ok()?;
            let id = session.insert(greeted.headers().get("mcp-session-id")?.clone()).clone();
            agent.post(abuse.call()).header("mcp-session-id", id).send().await.ok()?.bytes().await.ok()
        };
        let _ = timeout(PERIOD, call).await;
        if let Some(id) = session {
            let _ = timeout(PERIOD, agent.request(http::Method::DELETE).header("mcp-session-id", id).send())
                .await;
        }
    }
}
