//! Large messages of many shapes, at two sizes ten times apart.

use std::collections::HashMap;

use super::{Case, chosen};
use crate::message::Era;
use crate::report::Table;
use crate::stage::Variant::{Nginx, Sluice};
use crate::stage::{Placement, Stage};
use crate::work::{MIB, Reply, Shape, Work};

const CONNECTIONS: usize = 4;
pub(super) const KINDS: [(Shape, Era, Reply); 9] = [
    (Shape::Text, Era::Legacy, Reply::Json),
    (Shape::Text, Era::Legacy, Reply::Sse),
    (Shape::Escapes, Era::Legacy, Reply::Json),
    (Shape::NonAscii, Era::Legacy, Reply::Json),
    (Shape::Base64, Era::Legacy, Reply::Json),
    (Shape::Deep, Era::Legacy, Reply::Json),
    (Shape::Tools, Era::Legacy, Reply::Json),
    (Shape::Request, Era::Legacy, Reply::Json),
    // Sluice edits this one.
    (Shape::Request, Era::Modern, Reply::Json),
];

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    let Some(cases) = chosen(stage, KINDS.into_iter().flat_map(two_sizes)) else { return Ok(()) };
    let targets = stage.line_up(Placement::Apart, &[Nginx, Sluice]).await?;
    let mut cpu = Table::against(Nginx, "CPU per call, µs");
    let mut growth = Table::plain("CPU as a multiple of that for a tenth of the size");
    let mut smaller = HashMap::new();
    for case in cases {
        let rounds = case.measure(stage, &targets, CONNECTIONS).await?;
        let per_call = rounds.median(|trial| trial.cpu);
        if let Some(tenth) = smaller.insert((case.work.shape, case.era, case.work.reply), per_call.clone()) {
            growth.row(case.label(), per_call.divided_by(&tenth));
        }
        cpu.row(case.label(), per_call);
    }
    println!("### Large messages: {CONNECTIONS} connections\n");
    [cpu, growth].iter().for_each(Table::print);
    Ok(())
}

fn two_sizes((shape, era, reply): (Shape, Era, Reply)) -> [Case; 2] {
    let sizes = match shape {
        Shape::Tools => [(200, "200"), (2000, "2000")],
        _ => [(MIB / 10, "0.1MiB"), (MIB, "1MiB")],
    };
    sizes.map(|(size, label)| Case {
        name: format!("large/{shape}/{era}/{reply}/{label}"),
        era,
        work: Work { shape, size, reply },
    })
}
