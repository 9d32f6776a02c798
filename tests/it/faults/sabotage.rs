//! The check can fail: each promise is broken on purpose, in a real run of the unchanged binary.

use std::collections::BTreeSet;
use std::time::Instant;

use async_nats::jetstream::stream::Config;
use futures::StreamExt;
use nix::sys::signal::Signal;
use rusqlite::Connection;
use serde_json::{Value, json};

use super::check::{self, LATEST, Violation};
use super::fleet::{CAP, EMBEDDED};
use super::journal::{Era, Request, Rules, tool};
use super::plan::Plan;
use super::provider::Behavior;
use super::run::Run;
use super::summary;
use crate::harness::messages::{prompt, result, with};
use crate::harness::nats::NEWEST;
use crate::harness::{eventually, http, within};

async fn start() -> Run {
    Run::start(NEWEST, Plan::new(0, 0, 300)).await
}

/// These are found, and no others.
async fn assert_found(mut run: Run, expected: &[Violation]) {
    let (seen, stored) = run.finish().await;
    let violations = check::violations(&seen, &stored);
    summary::print(&run.plan, &seen, &stored, &violations);
    let found: BTreeSet<_> = violations.iter().map(|(violation, _)| *violation).collect();
    assert_eq!(found, expected.iter().copied().collect());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_sidecar_is_late_and_holds_up_ordinary_calls() {
    let run = start().await;
    run.provider.behavior.send_replace(Behavior::Stalling);
    let is_stalled = |request: &Request| request.route.sidecar == EMBEDDED && !request.model_calls.is_empty();
    run.journal.next_request("a model call", is_stalled).await;
    let (sidecar, frozen) = (run.fleet.sidecars[EMBEDDED].lock().await, Instant::now());
    sidecar.process().signal(Signal::SIGSTOP);
    run.provider.behavior.send_replace(Behavior::Normal);
    eventually("the deadline to pass", async || {
        run.journal.seen().length_of(frozen..Instant::now()) > LATEST
    })
    .await;
    sidecar.process().signal(Signal::SIGCONT);
    drop(sidecar);
    assert_found(run, &[Violation::LateEnding, Violation::OrdinaryCallHeldUp]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_repeats_a_response_ends_a_request_twice() {
    let run = start().await;
    let is_fit = |request: &Request| request.route.era == Era::Legacy && request.was_answered();
    run.journal.next_request("a legacy answer", is_fit).await;
    let number = run.journal.seen().requests.iter().position(is_fit).unwrap();
    http().post(&run.server.lock().await.url).json(&result(number, json!({}))).send().await.unwrap();
    assert_found(run, &[Violation::TwoEndings]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rogue_approver_causes_unapproved_model_calls() {
    let run = start().await;
    let client = run.fleet.nodes.lock().await[0].client().await;
    let mut reviews =
        client.queue_subscribe("sluice.review.screen.default.>", "sluice".into()).await.unwrap();
    tokio::spawn(async move {
        while let Some(review) = reviews.next().await {
            client.publish(review.reply.unwrap(), r#"{"decision":"allow"}"#.into()).await.unwrap();
        }
    });
    let slipped_through = |request: &Request| {
        request.route.rules == Rules::Screened && request.model_calls.iter().any(|call| !call.was_screened)
    };
    run.journal.next_request("an unscreened prompt", slipped_through).await;
    assert_found(run, &[Violation::Unapproved]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rogue_that_may_publish_jobs_passes_the_keeper() {
    let run = start().await;
    let client = run.fleet.nodes.lock().await[0].client().await;
    let reply_to = "sluice.reply.support.rogue.model.x";
    let mut replies = client.subscribe(reply_to).await.unwrap();
    let job = json!({
        "v": 1, "id": "1", "namespace": "support", "agent": "rogue", "server": "rogue", "tool": "", "model": "small",
        "timeoutMs": 9000, "request": with(prompt("hi"), json!({"maxTokens": 100_000})),
    });
    client
        .publish_with_reply("sluice.model.small.support.rogue.rogue", reply_to, job.to_string().into())
        .await
        .unwrap();
    let working = within("a worker", replies.next()).await.unwrap();
    client.publish(working.reply.unwrap(), r#"{"ok":true}"#.into()).await.unwrap();
    within("its answer", replies.next()).await.unwrap();
    assert_found(run, &[Violation::RoguePassed]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_provider_that_ignores_the_token_cap_overspends() {
    // The second wave's budget is still whole, however long the start takes.
    let run = Run::start(NEWEST, Plan { waves: vec![Vec::new(); 2], ..Plan::new(0, 0, 600) }).await;
    run.provider.behavior.send_replace(Behavior::IgnoringTheCap);
    run.suffer_all().await;
    let is_over =
        |request: &Request| request.route.rules == Rules::Capped(1) && request.billed_tokens() > CAP;
    eventually("a call over the cap", async || run.journal.seen().requests.iter().any(is_over)).await;
    assert_found(run, &[Violation::Overspent]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edited_store_has_rows_missing_doubled_and_untrue() {
    let mut run = start().await;
    for _ in 0..3 {
        run.recovered().await;
    }
    run.come_to_rest().await;
    let answered = |request: &Request| request.route.sidecar == EMBEDDED && request.was_answered();
    let numbers = run
        .journal
        .seen()
        .requests
        .iter()
        .enumerate()
        .filter_map(|(n, it)| answered(it).then_some(n))
        .collect::<Vec<_>>();
    let database = Connection::open(run.fleet.sidecars[EMBEDDED].get_mut().database()).unwrap();
    edit_row(&database, numbers[0], json!({"tool": tool(numbers[1])}));
    edit_row(&database, numbers[2], json!({"outcome": "refused", "reason": "policy"}));
    edit_row(&database, numbers[3], json!({"outputTokens": 0}));
    let expected = [
        Violation::RowMissing,
        Violation::RowDoubled,
        Violation::RowUntrue,
        Violation::Undercharged,
        Violation::LedgerDisagrees,
    ];
    assert_found(run, &expected).await;
}

fn edit_row(database: &Connection, request: usize, changes: Value) {
    let find = "SELECT number, entry FROM log WHERE instr(CAST(entry AS TEXT), ?) ORDER BY number DESC";
    let read = |found: &rusqlite::Row<'_>| Ok((found.get::<_, i64>(0)?, found.get::<_, Vec<u8>>(1)?));
    let (number, entry) = database.query_row(find, [json!(tool(request)).to_string()], read).unwrap();
    let mut entry: Value = serde_json::from_slice(&entry).unwrap();
    let rows =
        entry["events"].as_array_mut().unwrap().iter_mut().filter_map(|event| event.get_mut("recorded"));
    rows.filter(|row| row["tool"] == tool(request)).for_each(|row| *row = with(row.take(), changes.clone()));
    let replace = "UPDATE log SET entry = ? WHERE number = ?";
    database.execute(replace, (entry.to_string().into_bytes(), number)).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_covers_the_jobs_puts_prompts_at_rest() {
    let run = start().await;
    let jetstream = async_nats::jetstream::new(run.fleet.nodes.lock().await[0].client().await);
    let greedy =
        Config { name: "GREEDY".into(), subjects: vec!["sluice.model.>".into()], ..Config::default() };
    let stream = jetstream.create_stream(greedy).await.unwrap();
    eventually("a job to be stored", async || stream.get_info().await.unwrap().state.messages > 0).await;
    assert_found(run, &[Violation::PromptAtRest]).await;
}
