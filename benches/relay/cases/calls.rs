//! Small tool calls on many connections.

use super::{chosen, small_calls};
use crate::load::{MANY_CONNECTIONS, Trial};
use crate::report::Table;
use crate::stage::Variant::{Direct, Nginx, Sluice};
use crate::stage::{Placement, Stage};
use crate::work::SMALL;

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    let Some(cases) = chosen(stage, small_calls("calls")) else { return Ok(()) };
    let targets = stage.line_up(Placement::Apart, &[Direct, Nginx, Sluice]).await?;
    let mut cpu = Table::against(Nginx, "CPU per call, µs");
    let mut throughput = Table::against(Nginx, "calls a second");
    let mut busy = Table::plain("use of the proxy's core, %");
    for case in cases {
        let rounds = case.measure(stage, &targets, MANY_CONNECTIONS).await?;
        cpu.row(case.label(), rounds.median(|trial| trial.cpu));
        throughput.row(case.label(), rounds.median(|trial| trial.calls_per_second));
        busy.row(case.label(), rounds.median(Trial::busy_percent));
    }
    println!("### Tool calls: {SMALL}-byte result, {MANY_CONNECTIONS} connections\n");
    [cpu, throughput, busy].iter().for_each(Table::print);
    Ok(())
}
