//! Requests wait for a person: what each costs, what other calls feel of it, and how the console keeps up.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use serde_json::json;
use tokio::time::sleep;

use crate::agent::Script;
use crate::load::{Trial, connect, micros};
use crate::message::Era;
use crate::report::{Table, grouped};
use crate::rounds::{Rounds, quantile};
use crate::stage::{Console, CpuClock, Placement, Stage, Target, Variant, resident_mib};
use crate::work::{SMALL, Shape, Work};

const WAITING: [usize; 3] = [10, 1000, 10_000];
/// A console asks about each review once in this time.
const BEAT: Duration = Duration::from_secs(2);
const DECISIONS: usize = 9;

struct Measured {
    /// Of every process, in a second with no other work.
    idle_cpu: f64,
    resident: f64,
    plain: Trial,
    sampled: Trial,
    opening_ms: f64,
    listing_ms: f64,
    deciding_ms: f64,
}

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    stage.place(Placement::Apart)?;
    let mut measured = Vec::new();
    for count in WAITING {
        let case = format!("waiting/{count}/");
        if stage.options.wants(&case) {
            let trial = async |variant: &Variant| hold(stage, variant, count).await;
            let variants = [Variant::Full, Variant::FullOverNats];
            measured
                .push((count, Rounds::run(&case, stage.options.memory_rounds(), &variants, trial).await?));
        }
    }
    if measured.is_empty() {
        return Ok(());
    }
    let mut table = Table::plain("by number waiting");
    let mut row = |label: &str, figure: fn(&Measured) -> f64| {
        let figures = measured.iter().map(|(count, rounds)| (grouped(*count as u64), rounds.median(figure)));
        table.row(label, figures.collect());
    };
    row("another tool call, median µs", |round| round.plain.median);
    row("another sampled call, median µs", |round| round.sampled.median);
    row("the same, p99 µs", |round| round.sampled.p99);
    row("CPU of all processes while they wait, ms a second", |round| round.idle_cpu / 1e3);
    row("the sidecar's memory, MiB", |round| round.resident);
    row("`GET /api/reviews`, ms", |round| round.listing_ms);
    row("`POST /api/reviews/{id}`, ms", |round| round.deciding_ms);
    row("the inbox opens in Chromium, ms", |round| round.opening_ms);
    println!("### Requests waiting at the console\n");
    table.print();
    Ok(())
}

async fn hold(stage: &Stage, variant: &Variant, count: usize) -> anyhow::Result<Measured> {
    let mut target = stage.start(variant).await?;
    let (console, script) = (Console::of(&mut target).await?, script(Shape::Prompt));
    let mut held = connect(&target.url_of("held")?, &script, count).await?;
    let calls = held.iter_mut().map(|agent| agent.call(&script)).collect::<FuturesUnordered<_>>();
    tokio::select! {
        measured = measure(stage, &target, &console, count) => measured,
        ended = calls.try_collect::<()>() => ended.and(Err(anyhow::anyhow!("no call waited"))),
    }
}

async fn measure(
    stage: &Stage,
    target: &Target,
    console: &Console,
    count: usize,
) -> anyhow::Result<Measured> {
    let opening_ms = console.open_inbox(count).await?;
    let (clock, began) = (CpuClock::start(target.proxy_pids().chain(target.backing_pids()))?, Instant::now());
    sleep(BEAT).await;
    let idle_cpu = micros(clock.elapsed()?) / began.elapsed().as_secs_f64();
    let resident = resident_mib(target.pid.context("it is no process")?)?;
    let beside =
        async |shape| Trial::over_http(target, target.url()?, &script(shape), 1, stage.options.trial()).await;
    let (plain, sampled) = (beside(Shape::Text).await?, beside(Shape::Prompt).await?);

    let (mut listings, mut decisions) = (Vec::new(), Vec::new());
    for _ in 0..DECISIONS {
        let (page, millis) = console.call("/api/reviews", None).await?;
        let id = page["items"][0]["id"].as_str().context("no review is listed")?;
        listings.push(millis);
        let (reply, millis) =
            console.call(&format!("/api/reviews/{id}"), Some(json!({"decision": "allow"}))).await?;
        ensure!(reply.get("error").is_none(), "{reply}");
        decisions.push(millis);
    }
    let median = |values: &mut [f64]| quantile(values, 0.5).unwrap_or_default();
    let (listing_ms, deciding_ms) = (median(&mut listings), median(&mut decisions));
    Ok(Measured { idle_cpu, resident, plain, sampled, opening_ms, listing_ms, deciding_ms })
}

fn script(shape: Shape) -> Script {
    Script::new(Era::Modern, Work::json(shape, SMALL))
}
