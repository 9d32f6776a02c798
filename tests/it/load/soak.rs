//! Sessions and calls come and go in every way, and nothing that a process holds may grow.
//!
//! It takes seconds, or the minutes in `SOAK_MINUTES`, which `scripts/soak` sets.

use std::time::Duration;

use axum::routing::post;
use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::asker::{Asker, asking};
use super::site::{Site, session, until_waiting};
use crate::approvals::fixture::{Form, USERS};
use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::resources::Resources;
use crate::harness::sluice::Sluice;
use crate::harness::stage::Transport;
use crate::harness::{eventually, serve};

/// Keeps the whole run to about a tenth of a core.
const ROUND: Duration = Duration::from_secs(6);
const QUICK_ROUNDS: u32 = 6;
const READINGS: u32 = 10;
/// Connections that a pool keeps for the next request. Each is a descriptor and a task.
const POOLED: usize = 4;
/// SQLite's cache and the allocator's pages fill slowly.
const CACHES_MIB: f64 = 3.0;
/// So do the keeper's latest 32,768 ids, of which a round makes 20.
const IDS_MIB: f64 = 4.0;
const ROUNDS_TO_FILL_IDS: f64 = 32_768.0 / 20.0;

const SERVERS: [&str; 2] = ["remote", "child"];
/// The screen allows the first, denies the second, and sends the third to a console that nobody reads.
const TEXTS: [&str; 3] = ["hello", "forbidden", "doubtful"];

struct Soak {
    form: Form,
    site: Site,
    servers: [Asker; 2],
}

#[tokio::test]
async fn nothing_grows_while_sessions_come_and_go() {
    let minutes = std::env::var("SOAK_MINUTES").ok().map(|minutes| minutes.parse::<u32>().unwrap());
    let (mut embedded, mut over_nats) =
        tokio::join!(Soak::start(Form::Embedded), Soak::start(Form::OverNats));
    let (readings, rounds, mut pace) = match minutes {
        Some(minutes) => {
            (READINGS, (minutes * 60 / ROUND.as_secs() as u32).div_ceil(READINGS), interval(ROUND))
        }
        None => (2, QUICK_ROUNDS, interval(Duration::from_millis(1))),
    };
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let (began, mut baseline) = (Instant::now(), None::<Vec<Resources>>);
    println!("minute  rounds  process   {}", Resources::HEADING);
    for reading in 1..=readings {
        for _ in 0..rounds {
            pace.tick().await;
            tokio::join!(embedded.round(), over_nats.round());
        }
        tokio::join!(embedded.rest(), over_nats.rest());
        let processes = [&embedded.site.sidecar, &over_nats.site.sidecar, over_nats.site.workers()];
        let most = |index: usize| baseline.as_ref().map(|first| allowed(first[index], reading * rounds));
        let now = join_all((0..3).map(|index| settled(processes[index], most(index)))).await;
        let minute = began.elapsed().as_secs_f64() / 60.0;
        for (name, resources) in ["embedded", "sidecar", "serve"].iter().zip(&now) {
            println!("{minute:6.1}  {:6}  {name:8}  {resources}", reading * rounds);
        }
        for (index, now) in now.iter().enumerate() {
            assert!(most(index).is_none_or(|most| now.is_within(most)), "{now:?} is over {:?}", most(index));
        }
        baseline = baseline.or(Some(now));
    }
    for Soak { form, site, .. } in [embedded, over_nats] {
        let count = async |label| site.sidecar.metric("sluice_sampling_requests_total", &[label]).await;
        let ended = [count("\"answered\"").await, count("\"denied\"").await, count("\"cancelled\"").await];
        println!("{form:?}: sampling requests answered, denied and cancelled: {ended:.0?}");
        assert!(ended.iter().all(|count| *count >= f64::from(readings * rounds * 4)));
    }
}

fn allowed(first: Resources, rounds: u32) -> Resources {
    Resources {
        heap_mib: first.heap_mib + CACHES_MIB + IDS_MIB * (f64::from(rounds) / ROUNDS_TO_FILL_IDS).min(1.0),
        descriptors: first.descriptors + POOLED,
        tasks: first.tasks + POOLED,
        ..first
    }
}

/// Memory goes back, and connections close, a moment after their work.
async fn settled(process: &Sluice, most: Option<Resources>) -> Resources {
    let (mut tries, mut last) = (interval(Duration::from_secs(1)), None::<Resources>);
    for _ in 0..30 {
        tries.tick().await;
        let now = Resources::of(process).await;
        assert!(now.tasks > 0 && now.descriptors > 0);
        let is_still = |last: Resources| last.tasks == now.tasks && last.heap_mib - now.heap_mib < 0.1;
        if last.replace(now).is_some_and(is_still) && most.is_none_or(|most| now.is_within(most)) {
            break;
        }
    }
    last.unwrap()
}

impl Soak {
    async fn start(form: Form) -> Self {
        let (remote, child) = tokio::join!(Asker::start(Transport::Http), Asker::start(Transport::Stdio));
        // Not the harness's provider, which keeps all that it is sent.
        let completion = json!({"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]});
        let complete = post(async move |_: String| completion.to_string());
        let file = format!(
            "defaults: {{sampling: approve, approvers: [screen]}}
limits: {{idle: 5s}}
servers: {{remote: {{{}}}, child: {{{}}}}}
models: {{small: {{provider: openai, model: small, baseUrl: '{}/v1', price: {{input: 1, output: 1}}}}}}
budgets: [{{name: burst, per: server, window: minute, usd: 100}}]
screen: {{rules: {{bad: {{pattern: forbidden, action: deny}}, odd: {{pattern: doubtful, action: escalate}}}}}}
console: {{listen: '127.0.0.1:0', {USERS}}}",
            remote.keys,
            child.keys,
            serve(axum::Router::new().fallback(complete)).await
        );
        Self { form, site: Site::start(form, &file).await, servers: [remote, child] }
    }

    /// For each server: three legacy sessions, each with an end of its own, and a modern agent.
    async fn round(&mut self) {
        let sidecar = &self.site.sidecar;
        for server in SERVERS {
            let mut deleted = session(sidecar, server).await;
            deleted.listen().await;
            self.calls(&mut deleted, server, false).await;
            deleted.send(asking(1, TEXTS[2], 1)).await;
            until_waiting(sidecar, server, "approval", 1).await;
            deleted.leave().await;
            until_waiting(sidecar, server, "approval", 0).await;

            let mut vanished = session(sidecar, server).await;
            vanished.send(asking(1, TEXTS[0], 1)).await;
            assert_eq!(vanished.receive().await["result"], done());
            // This one's stream stays open, and nobody answers the ping on it.
            session(sidecar, server).await.listen().await;

            self.calls(&mut Agent::http(sidecar.url(server)), server, true).await;
        }
        self.servers.iter_mut().for_each(Asker::forget_outcomes);
    }

    /// One call without sampling, and one each whose sampling is answered, refused and cancelled.
    async fn calls(&self, agent: &mut Agent, server: &str, is_modern: bool) {
        let in_era = if is_modern { modern } else { std::convert::identity };
        for (count, text) in [(0, ""), (2, TEXTS[0]), (1, TEXTS[1])] {
            agent.send(in_era(asking(count, text, 200))).await;
            match (&agent.receive().await["result"], is_modern && text == TEXTS[1]) {
                (result, true) => assert_tool_refused(result, "denied"),
                (result, false) => assert_eq!(assert_done(result).is_some(), text == TEXTS[1]),
            }
        }
        let call = in_era(asking(1, TEXTS[2], 200));
        agent.send(&call).await;
        until_waiting(&self.site.sidecar, server, "approval", 1).await;
        if is_modern {
            agent.disconnect()
        } else {
            agent.send(cancelled(call["id"].clone())).await
        }
        until_waiting(&self.site.sidecar, server, "approval", 0).await;
    }

    /// Waits until the abandoned sessions have expired, which leaves the child that modern calls share.
    async fn rest(&self) {
        let mut looks = interval(Duration::from_millis(500));
        eventually("abandoned sessions to end", async || {
            looks.tick().await;
            Resources::of(&self.site.sidecar).await.children == 1
                && self.site.workers().metric("sluice_jobs_running", &[]).await == 0.0
        })
        .await;
    }
}
