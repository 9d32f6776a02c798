//! The load: tool calls that sample, and ordinary ones beside them, through every sidecar in both eras.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reqwest::header::HeaderValue;
use reqwest::{Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::journal::{Call, Ending, Era, Journal, Request, Route, Rules, tool};
use crate::harness::agent::Agent;
use crate::harness::messages::{done, modern, notification, request, with};
use crate::harness::stage::initialize;

const SESSION: &str = "mcp-session-id";
const TICK: Duration = Duration::from_millis(50);
/// A tick that is this late shows that the machine gave the test no time.
const STANDSTILL: Duration = Duration::from_millis(250);
/// For each sidecar. It bounds the work that piles up in a fault, or on a busy machine.
const AT_ONCE: usize = 64;
/// Far beyond any deadline.
const GIVE_UP: Duration = Duration::from_secs(40);

pub(super) struct Agents {
    journal: Arc<Journal>,
    sidecars: Vec<String>,
    /// By URL.
    clients: Mutex<HashMap<String, Arc<Client>>>,
    calls: TaskTracker,
    stop: CancellationToken,
}

struct Client {
    agent: Agent,
    legacy_session: tokio::sync::Mutex<Option<Session>>,
}

#[derive(Clone, PartialEq)]
struct Session {
    id: HeaderValue,
    opened: Instant,
}

impl Agents {
    /// `sidecars` has the URL of each, and its requests a second.
    pub(super) fn start(journal: &Arc<Journal>, sidecars: &[(String, f64)], seed: u64) -> Arc<Self> {
        let agents = Arc::new(Self {
            journal: journal.clone(),
            sidecars: sidecars.iter().map(|(url, _)| url.clone()).collect(),
            clients: Mutex::default(),
            calls: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        let until_stopped = || agents.stop.clone();
        for (sidecar, (_, rate)) in sidecars.iter().enumerate() {
            let dice = StdRng::seed_from_u64(seed.wrapping_add(sidecar as u64));
            let sampling = agents.clone().keep_sampling(sidecar, *rate, dice);
            agents.calls.spawn(until_stopped().run_until_cancelled_owned(sampling));
        }
        agents.calls.spawn(until_stopped().run_until_cancelled_owned(agents.clone().keep_calling()));
        agents
    }

    /// Returns once every call has ended.
    pub(super) async fn stop(&self) {
        self.stop.cancel();
        self.calls.close();
        self.calls.wait().await;
    }

    async fn keep_sampling(self: Arc<Self>, sidecar: usize, rate: f64, mut dice: StdRng) {
        let (mut pace, places) =
            (pace(Duration::from_secs_f64(1.0 / rate)), Arc::new(Semaphore::new(AT_ONCE)));
        loop {
            pace.tick().await;
            let place = places.clone().acquire_owned().await.unwrap();
            let mut seen = self.journal.seen();
            let rules = match dice.random_range(0..10) {
                0..3 => Rules::Auto,
                3..5 => Rules::Screened,
                5..7 => Rules::Reviewed,
                _ => Rules::Capped(seen.waves.len().saturating_sub(1)),
            };
            let route = Route { sidecar, era: if dice.random() { Era::Legacy } else { Era::Modern }, rules };
            let (number, agents) = (seen.requests.len(), self.clone());
            seen.requests.push(Request::new(route, dice.random_ratio(1, 10)));
            self.calls.spawn(async move {
                agents.sample(number, route).await;
                drop(place);
            });
        }
    }

    /// On the sessions that also carry sampling, so that a request that waits could hold them up.
    async fn keep_calling(self: Arc<Self>) {
        let routes = (0..self.sidecars.len()).flat_map(|sidecar| {
            [Era::Legacy, Era::Modern].map(|era| Route { sidecar, era, rules: Rules::Auto })
        });
        let mut pace = pace(TICK);
        for route in routes.cycle() {
            let due = pace.tick().await.into_std();
            if due.elapsed() > STANDSTILL {
                self.journal.seen().standstills.push(due..Instant::now());
            }
            let agents = self.clone();
            self.calls.spawn(async move {
                let (responses, call) = agents.call(route, "ordinary").await;
                let succeeded = matches!(&responses[..], [response] if response["result"] == done());
                agents.journal.note_ordinary(call, succeeded);
            });
        }
    }

    async fn sample(&self, number: usize, route: Route) {
        let (responses, call) = self.call(route, &tool(number)).await;
        // A modern server cannot be told of a refusal, so its agent is.
        for text in responses.iter().filter_map(|response| response["result"]["content"][0]["text"].as_str())
        {
            if let Some((reason, _)) = text.split_once("Reason: ").and_then(|(_, rest)| rest.split_once('.'))
            {
                self.journal.note_ending(number, Ending::Refused(reason.into()));
            }
        }
        self.journal.note(number, |request| request.call = Some(call));
    }

    /// The responses to one tool call.
    async fn call(&self, route: Route, tool: &str) -> (Vec<Value>, Call) {
        let (sent, mut session) = (Instant::now(), None);
        let url = format!("{}/mcp/{}", self.sidecars[route.sidecar], route.rules.server());
        let new_client =
            |url: &String| Client { agent: Agent::http(url.clone()), legacy_session: None.into() }.into();
        let client = self.clients.lock().entry(url).or_insert_with_key(new_client).clone();
        let call = request(rand::random::<u64>().to_string(), "tools/call", json!({"name": tool}));
        let body = async {
            match route.era {
                Era::Legacy => client.post_in_session(&call, &mut session).await?.text().await,
                Era::Modern => client.agent.post(modern(call.clone())).send().await?.text().await,
            }
        };
        let body = timeout(GIVE_UP, body).await.ok().and_then(Result::ok).unwrap_or_default();
        let messages =
            body.lines().filter_map(|line| serde_json::from_str(line.trim_start_matches("data:")).ok());
        let responses: Vec<_> = messages.filter(|message: &Value| message["id"] == call["id"]).collect();
        let (during, session_opened) = (sent..Instant::now(), session.map(|session| session.opened));
        let call = Call { sidecar: route.sidecar, during, session_opened, responses: responses.len() };
        (responses, call)
    }
}

impl Client {
    /// As the specification asks, it starts a new session when the old one gets 404.
    async fn post_in_session(&self, call: &Value, used: &mut Option<Session>) -> reqwest::Result<Response> {
        let mut ended = None;
        loop {
            let mut session = self.legacy_session.lock().await;
            if session.is_none() || *session == ended {
                // Under the call's id, so that a handshake's error counts as the call's.
                let handshake = with(initialize(json!({})), json!({"id": call["id"]}));
                let opened = Instant::now();
                let greeting = self.agent.post(handshake).send().await?;
                let Some(id) = greeting.headers().get(SESSION).cloned() else { return Ok(greeting) };
                greeting.bytes().await?;
                let initialized = notification("notifications/initialized", json!({}));
                self.agent.post(initialized).header(SESSION, &id).send().await?;
                *session = Some(Session { id, opened });
            }
            let current = used.insert(session.clone().unwrap());
            drop(session);
            let response = self.agent.post(call).header(SESSION, &current.id).send().await?;
            if response.status() != StatusCode::NOT_FOUND || ended.replace(current.clone()).is_some() {
                return Ok(response);
            }
        }
    }
}

/// What a stall has cost is not made up for in a burst.
fn pace(period: Duration) -> Interval {
    let mut pace = interval(period);
    pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
    pace
}
