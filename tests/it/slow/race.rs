//! Many sidecars race at one budget.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::routing::post;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::provider::Provider;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::{eventually, serve};

const REQUESTS: usize = 2000;
const AT_ONCE: usize = 4;
/// The scripted provider reports 11 tokens in and 7 out, at 1 and 10 USD a million.
const COST: f64 = 0.000081;
const BUDGET: f64 = 0.1;

/// A modern server whose tool asks once, and returns the answer.
async fn asking_server() -> String {
    let handle = async |body: String| {
        let request: Value = serde_json::from_str(&body).unwrap();
        let reply = match &request["params"]["inputResponses"]["a"] {
            _ if request["method"] == "server/discover" => discovered(),
            Value::Null => input_required(json!({"a": sampling_input("hi")}), "s"),
            answer => json!({"content": [answer["content"]]}),
        };
        ([("content-type", "application/json")], result(request["id"].clone(), reply).to_string())
    };
    serve(axum::Router::new().route("/", post(handle))).await
}

async fn file(provider: &Provider, broker: &str) -> Config {
    let model = provider.model().replace('}', ", price: {input: 1, output: 10}}");
    let server = asking_server().await;
    Config::new(&format!(
        "{broker}\nservers: {{docs: {{url: '{server}', sampling: auto}}}}\nmodels: {{{model}}}\nbudgets: [{{name: all, window: month, usd: {BUDGET}}}]"
    ))
}

async fn sidecars(config: &Config, count: usize) -> Vec<Sluice> {
    join_all((0..count).map(async |number| {
        Sluice::start(&mut config.command(&["proxy", "--agent", &format!("agent-{number}")])).await
    }))
    .await
}

async fn ask(agent: &Agent) -> String {
    agent.post(modern(call(1))).send().await.unwrap().text().await.unwrap()
}

/// Returns how many requests were answered. All others must have been refused for the budget, but for
/// `may_be_cut_off` that were at a keeper when it was killed.
async fn race(sidecars: &[Sluice], begun: &AtomicUsize, may_be_cut_off: usize) -> usize {
    let cut_off = AtomicUsize::new(0);
    let agents: Vec<_> = sidecars.iter().map(|sidecar| Agent::http(sidecar.url("docs"))).collect();
    let run = async |agent: &Agent| {
        let mut answered = 0;
        while begun.fetch_add(1, Ordering::Relaxed) < REQUESTS {
            let reply = ask(agent).await;
            let is_excused = || {
                reply.contains("Reason: unavailable.")
                    && cut_off.fetch_add(1, Ordering::Relaxed) < may_be_cut_off
            };
            assert!(reply.contains("Paris") || reply.contains("Reason: budget.") || is_excused(), "{reply}");
            answered += usize::from(reply.contains("Paris"));
        }
        answered
    };
    join_all(agents.iter().flat_map(|agent| [agent; AT_ONCE]).map(run)).await.iter().sum()
}

/// Only a request that was cut off may have been charged without an answer, or for more than one call.
async fn assert_stored(config: &Config, provider: &Provider, answered: usize, may_be_cut_off: usize) {
    eventually("every request to be closed", async || config.json(&["status"]).await[0]["inFlight"] == 0)
        .await;
    let (spent, rows) = (config.used("all").await, config.records(REQUESTS).await);
    eprintln!("{answered} answered, {spent} USD of {BUDGET}");
    let is_spent = |amount: f64| (amount - spent).abs() < 1e-9;
    assert!((0.9 * BUDGET..=BUDGET).contains(&spent), "{spent}");
    assert_eq!(rows.iter().map(|row| &row["id"]).collect::<HashSet<_>>().len(), REQUESTS);
    assert!(is_spent(rows.iter().filter_map(|row| row["costUsd"].as_f64()).sum()));
    let cleared = rows.iter().filter(|row| row["outcome"] == "answered").count();
    let estimated = rows.iter().filter(|row| row["estimated"] == true).count();
    let calls = provider.sent().len();
    assert!(
        answered <= cleared && cleared <= calls && calls <= answered + may_be_cut_off,
        "{cleared} {calls}"
    );
    assert!(estimated <= may_be_cut_off && calls as f64 * COST <= spent + 1e-9);
    assert!(estimated > 0 || is_spent(calls as f64 * COST), "{calls} calls, and {spent} in the ledger");
    let usage = config.json(&["usage", "--since", "1d", "--by", "namespace"]).await.remove(0);
    assert_eq!((&usage["answered"], &usage["refused"]), (&json!(cleared), &json!(REQUESTS - cleared)));
    assert!(is_spent(usage["costUsd"].as_f64().unwrap()));
}

async fn assert_counted(sidecars: &[Sluice], answered: usize) {
    let total = async |name, labels: &[&str]| {
        join_all(sidecars.iter().map(|sidecar| sidecar.metric(name, labels))).await.iter().sum::<f64>()
    };
    assert_eq!(total("sluice_sampling_requests_total", &[r#"outcome="answered""#]).await, answered as f64);
    assert_eq!(total("sluice_sampling_requests_total", &[]).await, REQUESTS as f64);
    assert!((total("sluice_cost_usd_total", &[]).await - answered as f64 * COST).abs() < 1e-9);
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_sidecars_and_two_keepers_on_three_nodes_never_overspend() {
    let (mut nodes, provider) = tokio::join!(Nats::cluster(), Provider::answering("Paris"));
    let urls: Vec<_> = nodes.iter().map(|node| node.url.as_str()).collect();
    let config = file(&provider, &format!("nats: {{url: '{}'}}", urls.join(","))).await;
    let (first, second, _worker, sidecars) = tokio::join!(
        config.serve(&["keeper"]),
        config.serve(&["keeper"]),
        config.serve(&["model"]),
        sidecars(&config, 8)
    );
    let mut keepers = [first, second];

    let begun = Arc::new(AtomicUsize::new(0));
    let fail_over = async {
        eventually("the race to be under way", async || begun.load(Ordering::Relaxed) > 500).await;
        eventually("one keeper to lead", async || {
            keepers.iter().filter(|keeper| keeper.is_leading_keeper()).count() == 1
        })
        .await;
        keepers.sort_by_key(Sluice::is_leading_keeper);
        keepers[1].process.kill().await;
    };
    let under_way = sidecars.len() * AT_ONCE;
    let (answered, ()) = tokio::join!(race(&sidecars, &begun, under_way), fail_over);
    assert_stored(&config, &provider, answered, under_way).await;
    assert_counted(&sidecars, answered).await;

    keepers[0].process.kill().await;
    join_all(nodes.iter_mut().map(|node| node.process.kill())).await;
    join_all(nodes.iter_mut().map(Nats::restart)).await;
    Nats::await_leaders(&mut nodes).await;
    let _keeper = config.serve(&["keeper"]).await;
    assert_stored(&config, &provider, answered, under_way).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn four_processes_on_one_sqlite_file_never_overspend() {
    let provider = Provider::answering("Paris").await;
    let config = file(&provider, "").await;
    let mut running = sidecars(&config, 4).await;
    let answered = race(&running, &AtomicUsize::new(0), 0).await;
    assert_stored(&config, &provider, answered, 0).await;
    assert_counted(&running, answered).await;

    join_all(running.iter_mut().map(|sidecar| sidecar.process.kill())).await;
    assert_stored(&config, &provider, answered, 0).await;
    let restarted = sidecars(&config, 1).await.remove(0);
    crate::harness::assert_has(ask(&Agent::http(restarted.url("docs"))).await, "Reason: budget.");
}

/// Prints how long each step took. The figures are not asserted, since this is no benchmark.
#[tokio::test(flavor = "multi_thread")]
async fn a_stop_reaches_every_sidecar_of_a_cluster() {
    let (nodes, mut provider) = tokio::join!(Nats::cluster(), Provider::manual());
    let urls: Vec<_> = nodes.iter().map(|node| node.url.as_str()).collect();
    let config = file(&provider, &format!("nats: {{url: '{}'}}", urls.join(","))).await;
    let (_keeper, _worker, sidecars) =
        tokio::join!(config.serve(&["keeper"]), config.serve(&["model"]), sidecars(&config, 8));
    let agents: Vec<_> = sidecars.iter().map(|sidecar| Agent::http(sidecar.url("docs"))).collect();
    let stop = async {
        let mut running = Vec::new();
        for _ in &agents {
            running.push(provider.next().await);
        }
        let began = std::time::Instant::now();
        config.succeed(&["stop", "--all"]).await;
        let new = join_all(agents.iter().map(ask)).await;
        eprintln!("new requests refused on all sidecars after {:?}", began.elapsed());
        join_all(running.into_iter().map(|call| call.aborted())).await;
        eprintln!("model calls aborted after {:?}", began.elapsed());
        new
    };
    let (running, new) = tokio::join!(join_all(agents.iter().map(ask)), stop);
    running.iter().chain(&new).for_each(|reply| crate::harness::assert_has(reply, "Reason: stopped."));
    assert_eq!(provider.sent().len(), agents.len());
}
