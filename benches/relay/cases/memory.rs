//! Resident memory over a proxy's life: idle, under load, and through a burst of large messages.

use std::time::Duration;

use anyhow::Context;
use tokio::time::sleep;

use crate::agent::Script;
use crate::load::{self, MANY_CONNECTIONS};
use crate::message::Era;
use crate::report::Table;
use crate::rounds::Rounds;
use crate::stage::Variant::{self, Nginx, Sluice};
use crate::stage::{Placement, Stage, peak_resident_mib, resident_mib};
use crate::work::{MIB, SMALL, Shape, Work};

const CASE: &str = "memory";
const SETTLING: Duration = Duration::from_millis(200);
const BURST_CONNECTIONS: usize = 8;
const BURST_MIB: usize = 8;
const AFTER_BURST: Duration = Duration::from_secs(2);

struct Life {
    idle: f64,
    loaded: f64,
    peak: f64,
    after_burst: f64,
}

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    if !stage.options.wants(CASE) {
        return Ok(());
    }
    stage.place(Placement::Apart)?;
    let live = async |variant: &Variant| live(stage, variant).await;
    let mut rounds = Rounds::run(CASE, stage.options.memory_rounds(), &[Nginx, Sluice], live).await?;
    if !stage.others().is_empty() {
        // They cannot be restarted, so only their first round begins idle.
        rounds.extend(Rounds::run(CASE, 1, &stage.others(), live).await?);
    }
    let mut table = Table::against(Nginx, "resident memory, MiB");
    table.row("idle", rounds.median(|life| life.idle));
    table.row(
        format!("under small calls on {MANY_CONNECTIONS} connections"),
        rounds.median(|life| life.loaded),
    );
    table.row(
        format!("peak, in a burst of {BURST_MIB} MiB results on {BURST_CONNECTIONS} connections"),
        rounds.median(|life| life.peak),
    );
    table
        .row(format!("{AFTER_BURST:?} later, with those still open"), rounds.median(|life| life.after_burst));
    println!("### Memory\n");
    table.print();
    Ok(())
}

async fn live(stage: &Stage, variant: &Variant) -> anyhow::Result<Life> {
    let target = stage.start(variant).await?;
    let pid = target.pid.context("it is no process")?;
    sleep(SETTLING).await;
    let idle = resident_mib(pid)?;

    let small = Script::new(Era::Legacy, Work::json(Shape::Text, SMALL));
    let mut agents = load::connect(target.url()?, &small, MANY_CONNECTIONS).await?;
    let late_in_the_load = async {
        sleep(stage.options.trial()).await;
        resident_mib(pid)
    };
    let (_, loaded) =
        tokio::try_join!(load::drive(&mut agents, &small, stage.options.trial() * 2), late_in_the_load)?;

    let large = Script::new(Era::Legacy, Work::json(Shape::Text, BURST_MIB * MIB));
    load::drive(&mut agents[..BURST_CONNECTIONS], &large, stage.options.trial()).await?;
    sleep(AFTER_BURST).await;
    let life = Life { idle, loaded, peak: peak_resident_mib(pid)?, after_burst: resident_mib(pid)? };
    load::leave(agents).await?;
    Ok(life)
}
