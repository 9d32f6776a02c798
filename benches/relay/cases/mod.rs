//! The cases. Each module measures one group, and prints its tables.

mod calls;
mod doors;
mod fleet;
mod governed;
mod growth;
mod large;
mod latency;
mod memory;
mod reports;
mod sessions;
mod sidecars;
mod transports;
mod waiting;

use crate::agent::Script;
use crate::load::Trial;
use crate::message::Era;
use crate::rounds::Rounds;
use crate::stage::{Stage, Target};
use crate::work::{Reply, SMALL, Shape, Work};

pub(crate) async fn run(stage: &Stage) -> anyhow::Result<()> {
    let (rounds, trial) = (stage.options.rounds(), stage.options.trial());
    println!("{} Medians of {rounds} interleaved rounds of {trial:?}.\n", stage.describe()?);
    // First, while a proxy that the benchmark cannot restart is still fresh.
    memory::run(stage).await?;
    sessions::run(stage).await?;
    calls::run(stage).await?;
    large::run(stage).await?;
    growth::run(stage).await?;
    latency::run(stage).await?;
    transports::run(stage).await?;
    transports::startup(stage).await?;
    governed::run(stage).await?;
    doors::run(stage).await?;
    sidecars::run(stage).await?;
    fleet::run(stage).await?;
    waiting::run(stage).await?;
    reports::run(stage).await
}

struct Case {
    name: String,
    era: Era,
    work: Work,
}

impl Case {
    /// The name without its group.
    fn label(&self) -> String {
        self.name.split('/').skip(1).collect::<Vec<_>>().join(", ")
    }

    async fn measure(
        &self,
        stage: &Stage,
        targets: &[Target],
        connections: usize,
    ) -> anyhow::Result<Rounds<Trial>> {
        let script = Script::new(self.era, self.work);
        let trial = async |target: &Target| {
            Trial::over_http(target, target.url()?, &script, connections, stage.options.trial()).await
        };
        Rounds::run(&self.name, stage.options.rounds(), targets, trial).await
    }
}

/// Those of `cases` that the filters choose; `None` if there are none, and nothing need be started.
fn chosen(stage: &Stage, cases: impl IntoIterator<Item = Case>) -> Option<Vec<Case>> {
    let cases: Vec<_> = cases.into_iter().filter(|case| stage.options.wants(&case.name)).collect();
    (!cases.is_empty()).then_some(cases)
}

/// A small call in each era, with each kind of reply.
fn small_calls(group: &str) -> impl Iterator<Item = Case> {
    [Era::Legacy, Era::Modern].into_iter().flat_map(move |era| {
        [Reply::Json, Reply::Sse].map(|reply| Case {
            name: format!("{group}/{era}/{reply}"),
            era,
            work: Work { shape: Shape::Text, size: SMALL, reply },
        })
    })
}
