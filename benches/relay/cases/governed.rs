//! A tool call in which the server asks for one completion. Sluice answers with the `echo` model;
//! the others relay the request to an agent that answers at once.

use super::{Case, chosen};
use crate::agent::Script;
use crate::load::{MANY_CONNECTIONS, Trial};
use crate::message::Era;
use crate::report::Table;
use crate::rounds::Rounds;
use crate::stage::Variant::{self, Nginx, Sluice, SluiceOverNats};
use crate::stage::{Placement, Stage, Target};
use crate::work::{SMALL, Shape, Work};

const VARIANTS: [Variant; 3] = [Nginx, Sluice, SluiceOverNats];
const PROMPTS: [(usize, &str); 2] = [(SMALL, "200B"), (100 << 10, "100KiB")];

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    latency(stage).await?;
    throughput(stage).await
}

async fn latency(stage: &Stage) -> anyhow::Result<()> {
    let Some(cases) = chosen(stage, cases("governed-latency")) else { return Ok(()) };
    let targets = stage.line_up(Placement::OneCore, &VARIANTS).await?;
    let mut median = Table::against(Nginx, "median latency, µs");
    for case in cases {
        median.row(case.label(), measure(stage, &case, &targets, 1).await?.median(|trial| trial.median));
    }
    println!("### A call with one completion, by size of prompt: one connection, everything on one core\n");
    median.print();
    Ok(())
}

async fn throughput(stage: &Stage) -> anyhow::Result<()> {
    let Some(cases) = chosen(stage, cases("governed-throughput")) else { return Ok(()) };
    let targets = stage.line_up(Placement::Apart, &VARIANTS).await?;
    let mut throughput = Table::against(Nginx, "calls a second");
    let mut cpu = Table::against(Nginx, "the proxy's CPU per call, µs");
    let mut total_cpu = Table::against(Nginx, "the same with NATS and the worker, µs");
    for case in cases {
        let rounds = measure(stage, &case, &targets, MANY_CONNECTIONS).await?;
        throughput.row(case.label(), rounds.median(|trial| trial.calls_per_second));
        cpu.row(case.label(), rounds.median(|trial| trial.cpu));
        total_cpu.row(case.label(), rounds.median(|trial| trial.total_cpu));
    }
    println!("### A call with one completion, by size of prompt: {MANY_CONNECTIONS} connections\n");
    [throughput, cpu, total_cpu].iter().for_each(Table::print);
    Ok(())
}

fn cases(group: &str) -> impl Iterator<Item = Case> {
    [Era::Legacy, Era::Modern].into_iter().flat_map(move |era| {
        PROMPTS.map(|(size, label)| Case {
            name: format!("{group}/{era}/{label}"),
            era,
            work: Work::json(Shape::Prompt, size),
        })
    })
}

async fn measure(
    stage: &Stage,
    case: &Case,
    targets: &[Target],
    connections: usize,
) -> anyhow::Result<Rounds<Trial>> {
    let (unable, answering) = (Script::new(case.era, case.work), Script::answering(case.era, case.work));
    let trial = async |target: &Target| {
        let script = if matches!(target.as_ref(), Sluice | SluiceOverNats) { &unable } else { &answering };
        Trial::over_http(target, target.url()?, script, connections, stage.options.trial()).await
    };
    Rounds::run(&case.name, stage.options.rounds(), targets, trial).await
}
