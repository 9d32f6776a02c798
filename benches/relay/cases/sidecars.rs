//! The same sampled calls, spread over more and more sidecars on one broker and one keeper.

use crate::agent::Script;
use crate::load::{self, Trial};
use crate::message::Era;
use crate::report::Table;
use crate::rounds::Rounds;
use crate::stage::Variant::SluiceOverNats;
use crate::stage::{Placement, Stage, Target};
use crate::work::{SMALL, Shape, Work};

const SIDECARS: [usize; 3] = [1, 10, 100];
const AGENTS: usize = 100;

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    if !stage.options.wants("sidecars") {
        return Ok(());
    }
    stage.place(Placement::Apart)?;
    let script = Script::new(Era::Modern, Work::json(Shape::Prompt, SMALL));
    let mut measured = Vec::new();
    for count in SIDECARS {
        let mut target = stage.start(&SluiceOverNats).await?;
        let urls = stage.multiply(&mut target, count).await?;
        let trial = async |target: &Target| {
            let (mut agents, length) = (Vec::new(), stage.options.trial() * 2);
            for url in &urls {
                agents.extend(load::connect(url, &script, AGENTS / count).await?);
            }
            let in_turn = Trial::of(target, length, async |length| {
                load::take_turns(&mut agents, &script, length).await
            })
            .await?;
            Ok([in_turn, Trial::run(target, &mut agents, &script, length).await?])
        };
        let rounds =
            Rounds::run(&format!("sidecars/{count}"), stage.options.rounds(), &[target], trial).await?;
        measured.push((count, rounds));
    }
    let mut table = Table::plain("by number of sidecars");
    for (index, pace) in ["one call at a time", "all at once"].into_iter().enumerate() {
        let mut row = |label: &str, figure: fn(&Trial) -> Option<f64>| {
            let figures = measured
                .iter()
                .map(|(count, rounds)| (count, rounds.median(|trials| figure(&trials[index]))));
            table.row(format!("{pace}: {label}"), figures.collect());
        };
        row("the sidecars' CPU per call, µs", |trial| trial.cpu);
        row("that of NATS and the worker, µs", |trial| Some(trial.total_cpu? - trial.cpu?));
        row("calls a second", |trial| Some(trial.calls_per_second));
    }
    println!("### Sampled calls of {AGENTS} agents\n");
    table.print();
    Ok(())
}
