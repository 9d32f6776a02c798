//! The time that a proxy adds to one small call.

use super::{chosen, small_calls};
use crate::report::Table;
use crate::stage::Variant::{Direct, Nginx, Sluice};
use crate::stage::{Placement, Stage};
use crate::work::SMALL;

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    let Some(cases) = chosen(stage, small_calls("latency")) else { return Ok(()) };
    let targets = stage.line_up(Placement::OneCore, &[Direct, Nginx, Sluice]).await?;
    let mut whole = Table::plain("median latency, µs");
    let mut median = Table::against(Nginx, "median latency added, µs");
    let mut p99 = Table::against(Nginx, "p99 latency added, µs");
    for case in cases {
        let rounds = case.measure(stage, &targets, 1).await?;
        whole.row(case.label(), rounds.median(|trial| trial.median));
        median.row(case.label(), rounds.median(|trial| trial.median).added_to(&Direct));
        p99.row(case.label(), rounds.median(|trial| trial.p99).added_to(&Direct));
    }
    println!("### Latency: {SMALL}-byte result, one connection, everything on one core\n");
    [whole, median, p99].iter().for_each(Table::print);
    Ok(())
}
