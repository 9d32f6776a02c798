//! One server has a long backlog, and another needs the same model, approvers or budget.

use std::collections::VecDeque;

use serde_json::Value;
use tokio::time::Instant;

use super::asker::{Asker, asking};
use super::site::{Site, session, until_waiting};
use crate::approvals::fixture::{ConsoleApi, FORMS, Form, USERS, allow};
use crate::harness::agent::Agent;
use crate::harness::eventually;
use crate::harness::provider::Provider;
use crate::harness::sluice::Sluice;
use crate::harness::stage::Transport;

const BACKLOG: usize = 128;
const CONCURRENCY: usize = 4;
/// How many of a server's requests keep asking a full worker, or a full budget.
const ASKING: usize = 32;

/// Servers `flood` and `calm`, and a model that answers when the test says so.
struct TwoServers {
    site: Site,
    provider: Provider,
    calm: Asker,
}

impl TwoServers {
    async fn start(form: Form, rules: &str, rest: &str) -> Self {
        let (provider, flood, calm) =
            tokio::join!(Provider::manual(), Asker::start(Transport::Http), Asker::start(Transport::Http));
        let file = format!(
            "defaults: {{{rules}, maxPerCall: {BACKLOG}}}
servers: {{flood: {{{}}}, calm: {{{}}}}}
models: {{{}}}
{rest}",
            flood.keys,
            calm.keys,
            provider.model().replace('}', &format!(", concurrency: {CONCURRENCY}}}"))
        );
        Self { site: Site::start(form, &file).await, provider, calm }
    }
}

/// Returns once they all wait at `stage`. The server's name is their prompt.
async fn ask(sidecar: &Sluice, server: &str, count: usize, stage: &str) -> Agent {
    let mut agent = session(sidecar, server).await;
    agent.send(asking(count, &format!("from {server}"), 1)).await;
    until_waiting(sidecar, server, stage, count).await;
    agent
}

#[tokio::test]
async fn another_server_gets_the_next_places_at_a_full_model() {
    for (form, other_sidecars) in [(Form::Embedded, 0), (Form::OverNats, 0), (Form::OverNats, 2)] {
        let TwoServers { site, mut provider, mut calm } = TwoServers::start(form, "sampling: auto", "").await;
        let others = futures::future::join_all((0..other_sidecars).map(|_| site.config.proxy())).await;
        let mut floods = Vec::new();
        for sidecar in if others.is_empty() { std::slice::from_ref(&site.sidecar) } else { &others } {
            floods.push(ask(sidecar, "flood", BACKLOG, "model").await);
        }
        let mut running = VecDeque::new();
        while running.len() < CONCURRENCY {
            running.push_back(provider.next().await);
        }
        let _agent = ask(&site.sidecar, "calm", 1, "model").await;

        let mut ended = 0;
        let own_call = loop {
            // However slow the machine is, the worker has then just heard of it.
            if let Some(mut offers) = site.tap("sluice.model.*.*.*.calm").await {
                offers.next().await;
            }
            running.pop_front().unwrap().answer("for the flood");
            ended += 1;
            let call = provider.next().await;
            if call.sent.body.to_string().contains("from calm") {
                break call;
            }
            assert!(ended < CONCURRENCY, "{form:?}: the flood got {ended} places in a row");
            running.push_back(call);
        };
        println!("{form:?}, {} floods of {BACKLOG}: the other server got free place {ended}", floods.len());
        own_call.answer("for calm");
        calm.expect(1, "answered").await;
    }
}

#[tokio::test]
async fn a_backlog_is_not_sent_to_a_full_worker_over_and_over_and_is_all_served_in_the_end() {
    let TwoServers { site, mut provider, .. } = TwoServers::start(Form::OverNats, "sampling: auto", "").await;
    let mut offers = site.tap("sluice.model.>").await.unwrap();
    let mut agent = ask(&site.sidecar, "flood", BACKLOG, "model").await;
    let repeated = offers.repeated_ids("/id", 2 * BACKLOG).await;
    assert!(repeated <= ASKING + CONCURRENCY, "{repeated} jobs were offered again");

    let answer_all = async {
        loop {
            provider.next().await.answer("at last");
        }
    };
    tokio::select! { _ = agent.receive() => {}, () = answer_all => {} }
    let answered = site.sidecar.metric("sluice_sampling_requests_total", &["outcome=\"answered\""]).await;
    assert_eq!(answered, BACKLOG as f64);
}

#[tokio::test]
async fn a_backlog_behind_a_budget_does_not_keep_the_keeper_busy() {
    // There is room for one reservation at a time.
    let budget = "budgets: [{name: each, per: server, window: month, tokens: 600}]";
    let TwoServers { site, mut provider, mut calm } =
        TwoServers::start(Form::OverNats, "sampling: auto", budget).await;
    let (mut flooder, began) = (session(&site.sidecar, "flood").await, Instant::now());
    flooder.send(asking(BACKLOG, "from flood", 1)).await;
    let _running = provider.next().await;
    let admissions =
        async || site.workers().metric("sluice_keeper_orders_total", &[r#"order="admit""#]).await;
    eventually("many admissions", async || admissions().await > 5.0 * BACKLOG as f64).await;
    // Each that may ask does so six times while its pause grows, and then eight times a second at most.
    let (admissions, each) = (admissions().await, 7.0 + 8.0 * began.elapsed().as_secs_f64());
    assert!(admissions <= BACKLOG as f64 + ASKING as f64 * each, "{admissions} in {:?}", began.elapsed());

    let _agent = ask(&site.sidecar, "calm", 1, "model").await;
    provider.next().await.answer("for calm");
    calm.expect(1, "answered").await;
}

#[tokio::test]
async fn another_server_passes_the_screen_and_the_console_while_a_backlog_waits_there() {
    for form in FORMS {
        let console = format!("console: {{listen: '127.0.0.1:0', {USERS}}}");
        let TwoServers { site, mut provider, mut calm } =
            TwoServers::start(form, "sampling: approve, approvers: [screen, console]", &console).await;
        let second = if form == Form::OverNats { Some(site.config.proxy().await) } else { None };
        let _flood = ask(second.as_ref().unwrap_or(&site.sidecar), "flood", BACKLOG, "approval").await;
        let _agent = ask(&site.sidecar, "calm", 1, "approval").await;

        let (api, mut review) = (ConsoleApi::at(&site.workers().process).await, None::<Value>);
        eventually("the other server's review", async || {
            review = api.list("reviews?server=calm").await.pop();
            review.is_some()
        })
        .await;
        assert_eq!(api.decide(&review.unwrap(), allow()).await, 200);
        provider.next().await.answer("for calm");
        calm.expect(1, "answered").await;
    }
}
