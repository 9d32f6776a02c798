//! Parts whose node is lost: no connection is closed, and NATS, at its defaults, notices only after minutes.

use std::time::{Duration, Instant};

use crate::approvals::fixture::{ConsoleApi, USERS, allow};
use crate::harness::link::Link;
use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{ECHO, Stage, Transport};

const ROUNDS: u32 = 20;
/// For all rounds, on a busy machine. If every other order waited for a timeout, they would take twice that.
const BOUND: Duration = Duration::from_secs(20);

struct Site {
    stage: Stage,
    /// Every role. Some have another copy behind the link.
    live: Sluice,
    link: Link,
    _rest: (Nats, Config, Sluice),
}

/// `doomed` are the roles behind the link. They start first, so a keeper among them leads.
async fn start(rules: &str, doomed: &[&str]) -> Site {
    let (nats, server) = tokio::join!(Nats::start(), Server::start(Transport::Http));
    let link = Link::to(&nats.url).await;
    let file = |url| {
        let rest = format!("{ECHO}\nnats: {{url: '{url}'}}\nconsole: {{listen: '127.0.0.1:0', {USERS}}}");
        Config::new(&Stage::file(&server, rules, &rest))
    };
    let (far, near) = (file(&link.url), file(&nats.url));
    let behind = far.serve(doomed).await;
    let live = near.serve(&["keeper", "model", "screen", "console"]).await;
    if doomed.contains(&"keeper") {
        live.process.line_with("this keeper is on standby").await;
    }
    let mut stage = Stage::with(Transport::Http, server, near).await;
    stage.handshake(serde_json::json!({})).await;
    Site { stage, live, link, _rest: (nats, far, behind) }
}

/// Prints the times, of which the first is the one that the manual states.
async fn assert_rounds_go_on(link: &Link, mut round: impl AsyncFnMut()) {
    round().await;
    link.set_silent(true);
    let (lost, mut ends) = (Instant::now(), Vec::new());
    for _ in 0..ROUNDS {
        round().await;
        ends.push(lost.elapsed());
    }
    eprintln!("rounds ended after {ends:.1?}");
    assert!(lost.elapsed() < BOUND, "{ends:.1?}");
}

#[tokio::test]
async fn orders_go_to_the_live_keeper() {
    let Site { mut stage, link, live: _live, _rest } = start("sampling: auto", &["keeper"]).await;
    assert_rounds_go_on(&link, async || {
        stage.config.succeed(&["mode", "auto", "--server", "docs"]).await;
        assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
    })
    .await;
    stage.config.succeed(&["stop", "--all"]).await;

    // What was held up arrives, at a keeper that still believes that it leads.
    link.set_silent(false);
    assert_refused(&stage.sampled(prompt("hi")).await, "stopped");
    stage.config.records(2 * (ROUNDS as usize + 2)).await;
}

#[tokio::test]
async fn jobs_go_to_the_live_model_worker_and_screen() {
    let Site { mut stage, link, live: _live, _rest } =
        start("sampling: approve, approvers: [screen]", &["model", "screen"]).await;
    assert_rounds_go_on(&link, async || assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi")))
        .await;
}

#[tokio::test]
async fn reviews_go_to_the_live_console() {
    let Site { mut stage, link, live, _rest } =
        start("sampling: approve, approvers: [console]", &["console"]).await;
    let api = ConsoleApi::at(&live.process).await;
    assert_rounds_go_on(&link, async || {
        let call = stage.sample(prompt("hi")).await;
        assert_eq!(api.decide(&api.next().await, allow()).await, 200);
        assert_answered(&stage.server.receive().await.json, &echoed("hi"));
        stage.finish(call).await;
    })
    .await;
}
