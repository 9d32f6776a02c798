//! A thousand requests wait for a person: how soon the inbox opens, and what other calls feel of it.

use anyhow::{Context, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::agent::Script;
use crate::load::{Trial, connect};
use crate::message::Era;
use crate::report::Table;
use crate::rounds::Rounds;
use crate::stage::{Contender, Placement, Stage};
use crate::work::{SMALL, Shape, Work};

const CASE: &str = "console/waiting";
const WAITING: usize = 1000;

struct Measured {
    opening_ms: f64,
    alone: Trial,
    beside: Trial,
}

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    if !stage.options.wants(CASE) {
        return Ok(());
    }
    stage.place(Placement::Apart)?;
    let (contenders, trial) = ([Contender::Console, Contender::ConsoleOverNats], async |each: &Contender| {
        measure(stage, each).await
    });
    let rounds = Rounds::run(CASE, stage.options.rounds(), &contenders, trial).await?;
    let mut table = Table::plain("median of the rounds");
    table.row("the inbox opens in Chromium, ms", rounds.median(|round| round.opening_ms));
    table.row("a tool call with none waiting, median µs", rounds.median(|round| round.alone.median));
    table.row("the same while they wait", rounds.median(|round| round.beside.median));
    table.row("a tool call with none waiting, p99 µs", rounds.median(|round| round.alone.p99));
    table.row("the same while they wait", rounds.median(|round| round.beside.p99));
    println!("### {WAITING} requests waiting at the console\n");
    table.print();
    Ok(())
}

async fn measure(stage: &Stage, contender: &Contender) -> anyhow::Result<Measured> {
    let [plain, asking] =
        [Shape::Text, Shape::Prompt].map(|shape| Script::new(Era::Modern, Work::json(shape, SMALL)));
    let mut target = stage.start(contender).await?;
    let base = target.url.clone().context("it has no URL")?;
    target.url = Some(base.join("/mcp/held")?);
    let mut held = connect(&target, &asking, WAITING).await?;
    target.url = Some(base.join("/mcp/bench")?);

    let alone = Trial::over_http(&target, &plain, 1, stage.options.trial()).await?;
    let calls = held.iter_mut().map(|agent| agent.call(&asking)).collect::<FuturesUnordered<_>>();
    let measured = async {
        let opening_ms = target.open_inbox(WAITING).await?;
        let beside = Trial::over_http(&target, &plain, 1, stage.options.trial()).await?;
        Ok(Measured { opening_ms, alone, beside })
    };
    tokio::select! {
        measured = measured => measured,
        (ended, _) = calls.into_future() => bail!("a call did not wait: {ended:?}"),
    }
}
