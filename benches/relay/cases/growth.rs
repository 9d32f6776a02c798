//! Whether memory grows faster than the message. Each size gets a fresh Sluice, and one connection.

use anyhow::Context;

use super::{Case, chosen, large};
use crate::agent::Script;
use crate::load;
use crate::message::Era::{self, Legacy, Modern};
use crate::report::Table;
use crate::rounds::Rounds;
use crate::stage::{Placement, Stage, Variant, peak_resident_mib};
use crate::work::{MIB, Reply, SMALL, Shape, Work};

const PROMPTS: [(Shape, Era, Reply); 2] =
    [(Shape::Prompt, Legacy, Reply::Json), (Shape::Prompt, Modern, Reply::Json)];
/// The larger is within the 4 MiB that a sampling request may have.
const SIZES: [(usize, &str); 2] = [(MIB * 3 / 10, "0.3MiB"), (3 * MIB, "3MiB")];
const BYTES_OF_A_TOOL: usize = 540;

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    let cases = large::KINDS.into_iter().chain(PROMPTS).map(|(shape, era, reply)| Case {
        name: format!("growth/{shape}/{era}/{reply}"),
        era,
        work: Work { shape, size: SMALL, reply },
    });
    let Some(cases) = chosen(stage, cases) else { return Ok(()) };
    stage.place(Placement::Apart)?;
    let mut table = Table::plain("peak memory above that of small calls, MiB");
    for case in cases {
        let mut row = Vec::new();
        for (bytes, label) in SIZES {
            let scripts = [SMALL, bytes].map(|bytes| {
                let size =
                    if case.work.shape == Shape::Tools { bytes.div_ceil(BYTES_OF_A_TOOL) } else { bytes };
                Script::new(case.era, Work { size, ..case.work })
            });
            let trial = async |variant: &Variant| added_peak(stage, variant, &scripts).await;
            let rounds =
                Rounds::run(&case.name, stage.options.memory_rounds(), &[Variant::Sluice], trial).await?;
            row.push((label, rounds.median(|mib| *mib)));
        }
        table.row(case.label(), row.into_iter().collect());
    }
    println!("### Memory by size of message: one connection\n");
    table.print();
    Ok(())
}

async fn added_peak(stage: &Stage, variant: &Variant, [small, large]: &[Script; 2]) -> anyhow::Result<f64> {
    let target = stage.start(variant).await?;
    let pid = target.pid.context("it is no process")?;
    let mut agents = load::connect(target.url()?, small, 1).await?;
    load::drive(&mut agents, small, stage.options.trial()).await?;
    let before = peak_resident_mib(pid)?;
    load::drive(&mut agents, large, stage.options.trial()).await?;
    Ok(peak_resident_mib(pid)? - before)
}
