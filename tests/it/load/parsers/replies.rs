//! The real gate, with workers that say whatever the input does: one reply a line, in the order in
//! which an approver, a model and a reviewer are asked.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use sluice::config::{Config, Flags, Live};
use sluice::domain::*;
use sluice::gate::{ControlsView, Gate, LocalPipeline, Spool, Waiting};
use sluice::limits::{Account, Capacity};
use sluice::mcp::json::Object;
use sluice::protocol::*;
use sluice::telemetry::Metrics;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;
use tower::service_fn;
use tower::util::BoxCloneSyncService;

const SETTINGS: &str = "
nats: {url: 'nats://unused.invalid'}
servers:
  docs: {command: unused, sampling: approve, approvers: [a], reviewers: [r], maxTokens: 50, allow: [tools]}
models:
  mine: {provider: external, price: {input: 3, output: 15, cachedInput: 1}}";
const PROMPT: &str = r#"{"messages":[{"role":"user","content":{"type":"text","text":"hi"}}],"maxTokens":9}"#;

#[derive(Default)]
struct Script {
    /// The next one is last.
    replies: Vec<String>,
    /// Each job that was offered, with the reply that it got.
    asked: Vec<(Job, String)>,
    closed: Vec<Closing>,
}

static SCRIPT: LazyLock<Mutex<Script>> = LazyLock::new(Mutex::default);
static GATE: LazyLock<(Runtime, Gate)> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let gate = runtime.block_on(async { gate() });
    (runtime, gate)
});

pub(crate) fn check(input: &[u8]) {
    let replies = String::from_utf8_lossy(input).lines().rev().map(String::from).collect();
    *SCRIPT.lock() = Script { replies, ..Script::default() };
    let request = Request {
        server: Name::nearest("docs"),
        door: Door::Request,
        quota: QuotaStatus::Within,
        call: None,
        origins: vec![sluice::domain::Origin { tool: "work".into(), user: None }],
        params: Ok(PROMPT.into()),
        api: None,
        traceparent: None,
    };
    let (outcome, _) =
        GATE.0.block_on(GATE.1.run(request, &Unreachable, &Account::unlimited(), CancellationToken::new()));
    let Script { asked, closed, .. } = std::mem::take(&mut *SCRIPT.lock());

    // The keeper must be able to read the row, or its answer would be withheld.
    let [closing]: [Closing; 1] = serde_json::from_slice(&serde_json::to_vec(&closed).unwrap()).unwrap();
    assert_eq!(closing.row.reason, outcome.as_ref().err().map(|refusal| refusal.reason));
    let model_call = asked.iter().position(|(job, _)| job.stage.is_none());
    assert_eq!(closed[0].last.is_some(), model_call.is_some(), "just a model call is charged");
    let Some(model_call) = model_call else { return assert!(outcome.is_err()) };

    let prompt = &asked[model_call].0.request;
    assert!(is_allow(&asked[model_call - 1].1), "the model was called without an approval");
    assert!((1..=50).contains(&prompt.max_tokens));
    assert!(prompt.system_prompt.as_ref().unwrap().starts_with("This request comes from"));
    assert!(
        !prompt.blocks().any(|block| matches!(block, Block::Image(_) | Block::Audio(_) | Block::Unknown))
    );
    let Ok(answer) = outcome else { return };

    let (review, reply) = asked.last().unwrap();
    assert!(review.stage == Some(Stage::Answer) && is_allow(reply), "it was answered without a review");
    let offered = |call: &ToolUse| prompt.tools().iter().any(|tool| tool.name == call.name);
    assert!(answer.content.tool_uses().all(offered));
    let answer = serde_json::to_value(&answer).unwrap();
    assert_eq!(answer["role"], "assistant");
    assert!(!prompt.tools().is_empty() || answer["content"]["text"].is_string(), "{answer}");
}

/// Nothing but the documented `"decision":"allow"` may count.
fn is_allow(reply: &str) -> bool {
    Object::or_empty(Some(reply)).string("decision").is_some_and(|decision| decision == "allow")
}

fn gate() -> Gate {
    let config = Config::parse(SETTINGS, None, &Flags::default()).unwrap_or_else(|faults| panic!("{faults}"));
    let (keeper, metrics, name) =
        (keeper(config.models["mine"].pricing()), Metrics::new().unwrap(), Name::nearest("n"));
    let (changes, period) = (stream::pending().boxed(), Duration::from_secs(3600));
    let (config, spool) = (Live::new(config).0, Spool::start(keeper.clone(), metrics.clone()));
    let controls = ControlsView::follow(keeper.clone(), ControlsQuery::default, changes, period);
    let pipeline = Arc::new(LocalPipeline {
        config: config.clone(),
        approvers: workers(),
        models: workers(),
        keeper,
        controls: controls.clone(),
        spool: spool.clone(),
        budget_queues: Default::default(),
    });
    Gate {
        memory: Capacity::new(0),
        merged: Default::default(),
        waiting: Waiting::default(),
        namespace: name.clone(),
        agent: name,
        config,
        pipeline,
        controls,
        spool,
        metrics,
    }
}

fn workers<Reply: DeserializeOwned + Send + 'static>() -> Workers<Reply> {
    Workers::new(service_fn(async |offer: Offer| {
        let mut script = SCRIPT.lock();
        let reply = script.replies.pop().unwrap_or_default();
        offer.taken.set();
        script.asked.push((offer.job, reply.clone()));
        // As the broker reads one.
        serde_json::from_str(Object::or_empty(Some(&reply)).text()).map_err(|_| Undelivered::Malformed)
    }))
}

/// It admits everything.
fn keeper(price: Option<Pricing>) -> Keeper {
    let allocation =
        Arc::new(Allocation { model: Name::nearest("mine"), price, max_cost: None, skipped: Vec::new() });
    Keeper(BoxCloneSyncService::new(service_fn(move |request| {
        std::future::ready(Ok(match request {
            KeeperRequest::Admit(_) => {
                KeeperResponse::Admitted(Admitted::Granted((*allocation).clone()), jiff::Timestamp::now())
            }
            KeeperRequest::Close(closings) => {
                SCRIPT.lock().closed.extend(closings);
                KeeperResponse::Stored
            }
            _ => KeeperResponse::Controls(ControlsReport::default()),
        }))
    })))
}

struct Unreachable;

#[async_trait::async_trait]
impl Agent for Unreachable {
    fn can(&self, _: AskKind) -> bool {
        false
    }

    async fn ask(&self, _: Question) -> Result<Reply, AskError> {
        Err(AskError::Unable)
    }
}
