//! The pairs of transports that have stdio on one side or both, named from the agent to the server.

use std::time::Instant;

use anyhow::Context;

use super::{Case, chosen};
use crate::agent::{Agent, Script};
use crate::load::Trial;
use crate::message::Era;
use crate::report::Table;
use crate::rounds::Rounds;
use crate::stage::Variant::{self, DirectStdio, HttpToStdio, StdioToHttp, StdioToStdio};
use crate::stage::{Placement, Stage, Target};
use crate::work::{MIB, SMALL, Shape, Work};

const STARTS_PER_ROUND: usize = 5;

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    let kinds = [(Era::Legacy, SMALL, "200B"), (Era::Modern, SMALL, "200B"), (Era::Legacy, MIB, "1MiB")];
    let cases = kinds.map(|(era, size, label)| Case {
        name: format!("transports/{era}/{label}"),
        era,
        work: Work::json(Shape::Text, size),
    });
    let Some(cases) = chosen(stage, cases) else { return Ok(()) };
    stage.place(Placement::OneCore)?;
    let mut median = Table::against(DirectStdio, "median latency, µs");
    let mut p99 = Table::against(DirectStdio, "p99 latency, µs");
    let mut cpu = Table::plain("Sluice's CPU per call, µs");
    for case in cases {
        let script = Script::new(case.era, case.work);
        let trial = async |variant: &Variant| {
            let (target, agent) = start(stage, variant, &script).await?;
            Trial::run(&target, &mut [agent], &script, stage.options.trial()).await
        };
        let pairs = [DirectStdio, HttpToStdio, StdioToHttp, StdioToStdio];
        let rounds = Rounds::run(&case.name, stage.options.rounds(), &pairs, trial).await?;
        median.row(case.label(), rounds.median(|trial| trial.median));
        p99.row(case.label(), rounds.median(|trial| trial.p99));
        cpu.row(case.label(), rounds.median(|trial| trial.cpu));
    }
    println!("### Transports, from agent to server: one call at a time, everything on one core\n");
    [median, p99, cpu].iter().for_each(Table::print);
    Ok(())
}

/// Each start has a new home folder, as on first use.
pub(super) async fn startup(stage: &Stage) -> anyhow::Result<()> {
    if !stage.options.wants("startup") {
        return Ok(());
    }
    stage.place(Placement::OneCore)?;
    let script = Script::new(Era::Legacy, Work::json(Shape::Text, SMALL));
    let trial = async |variant: &Variant| {
        let began = Instant::now();
        let (_target, mut agent) = start(stage, variant, &script).await?;
        let millis = began.elapsed().as_secs_f64() * 1e3;
        agent.call(&script).await.map(|()| millis)
    };
    let starts = stage.options.rounds() * STARTS_PER_ROUND;
    let millis = Rounds::run("startup", starts, &[DirectStdio, StdioToStdio], trial).await?.median(|ms| *ms);
    let mut table = Table::plain("time until `initialize` is answered, ms");
    table.row("in all", millis.clone());
    table.row("less the child's own", millis.added_to(&DirectStdio));
    println!("### Starting `sluice proxy --stdio`\n");
    table.print();
    Ok(())
}

/// A new process each time, since its pipes serve one agent.
async fn start(stage: &Stage, variant: &Variant, script: &Script) -> anyhow::Result<(Target, Agent)> {
    let mut target = stage.start(variant).await?;
    let agent = match &target.url {
        Some(url) => Agent::over_http(url, script).await?,
        None => Agent::over_stdio(target.process.as_mut().context("it is no process")?, script).await?,
    };
    Ok((target, agent))
}
