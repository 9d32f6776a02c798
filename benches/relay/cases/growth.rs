//! Whether memory grows faster than the message. Each size gets a fresh Sluice, and one connection.

use anyhow::Context;

use crate::agent::Script;
use crate::load;
use crate::message::Era::{self, Legacy, Modern};
use crate::report::Table;
use crate::rounds::Rounds;
use crate::stage::{Contender, Placement, Stage, peak_resident_mib};
use crate::work::{MIB, Reply, SMALL, Shape, Work};

const KINDS: [(Shape, Era, Reply); 10] = [
    (Shape::Text, Legacy, Reply::Json),
    (Shape::Text, Legacy, Reply::Sse),
    (Shape::Escapes, Legacy, Reply::Json),
    (Shape::NonAscii, Legacy, Reply::Json),
    (Shape::Base64, Legacy, Reply::Json),
    (Shape::Deep, Legacy, Reply::Json),
    (Shape::Tools, Legacy, Reply::Json),
    (Shape::Request, Modern, Reply::Json),
    (Shape::Prompt, Legacy, Reply::Json),
    (Shape::Prompt, Modern, Reply::Json),
];
/// The larger is within the 4 MiB that a sampling request may have.
const SIZES: [(usize, &str); 2] = [(MIB * 3 / 10, "0.3MiB"), (3 * MIB, "3MiB")];
const BYTES_OF_A_TOOL: usize = 540;

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    let mut kinds = KINDS.map(|kind| (format!("growth/{}/{}/{}", kind.0, kind.1, kind.2), kind)).to_vec();
    kinds.retain(|(case, _)| stage.options.wants(case));
    if kinds.is_empty() {
        return Ok(());
    }
    stage.place(Placement::Apart)?;
    let mut table = Table::plain("peak memory above that of small calls, MiB");
    for (case, (shape, era, reply)) in kinds {
        let mut row = Vec::new();
        for (bytes, label) in SIZES {
            let scripts = [SMALL, bytes].map(|bytes| {
                let size = if shape == Shape::Tools { bytes.div_ceil(BYTES_OF_A_TOOL) } else { bytes };
                Script::new(era, Work { shape, size, reply })
            });
            let trial = async |contender: &Contender| added_peak(stage, contender, &scripts).await;
            let rounds =
                Rounds::run(&case, stage.options.memory_rounds(), &[Contender::Sluice], trial).await?;
            row.push((label, rounds.median(|mib| *mib)));
        }
        table.row(format!("{shape}, {era}, {reply}"), row.into_iter().collect());
    }
    println!("### Memory by size of message: one connection\n");
    table.print();
    Ok(())
}

async fn added_peak(
    stage: &Stage,
    contender: &Contender,
    [small, large]: &[Script; 2],
) -> anyhow::Result<f64> {
    let target = stage.start(contender).await?;
    let pid = target.pid.context("it is no process")?;
    let mut agents = load::connect(target.url()?, small, 1).await?;
    load::drive(&mut agents, small, stage.options.trial()).await?;
    let before = peak_resident_mib(pid)?;
    load::drive(&mut agents, large, stage.options.trial()).await?;
    Ok(peak_resident_mib(pid)? - before)
}
