//! The memory that idle legacy sessions take. nginx knows nothing of sessions, so it has no figure.

use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};

use crate::agent::{Agent, Script};
use crate::load::MANY_CONNECTIONS;
use crate::message::Era;
use crate::report::{Table, grouped};
use crate::rounds::Rounds;
use crate::stage::{Placement, Stage, Variant, resident_mib};
use crate::work::{SMALL, Shape, Work};

/// For pooled connections, listeners and files.
const SPARE_DESCRIPTORS: u64 = 256;
/// Sluice takes two seconds to find a session idle, and one more to give memory back.
const SETTLING: Duration = Duration::from_millis(3500);

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    let kinds = [
        ("sessions/away", false, "agents not connected"),
        ("sessions/listening", true, "each agent holding a GET stream"),
    ];
    let kinds: Vec<_> = kinds.into_iter().filter(|(case, ..)| stage.options.wants(case)).collect();
    if kinds.is_empty() {
        return Ok(());
    }
    stage.place(Placement::Apart)?;
    let (wanted, limit) = (u64::from(stage.options.sessions), sluice::net::descriptors::for_servers() as u64);
    let mut table = Table::plain("resident memory, MiB");
    for (case, agents_listen, label) in kinds {
        // Sluice holds each session's stream to the server, whether or not the agent holds one.
        let descriptors_each = 1 + u64::from(agents_listen);
        let count = wanted.min(limit.saturating_sub(SPARE_DESCRIPTORS) / descriptors_each);
        if count < wanted {
            let (limit, count, wanted) = (grouped(limit), grouped(count), grouped(wanted));
            table.note(format!(
                "With {label}, a server's {limit} descriptors allow {count} sessions, not {wanted}."
            ));
        }
        let trial = async |variant: &Variant| hold(stage, variant, count, agents_listen).await;
        let rounds = Rounds::run(case, stage.options.memory_rounds(), &[Variant::Sluice], trial).await?;
        table.row(format!("{} sessions, {label}", grouped(count)), rounds.median(|mib| *mib));
    }
    println!("### Idle legacy sessions, each after one call\n");
    table.print();
    Ok(())
}

async fn hold(stage: &Stage, variant: &Variant, count: u64, agents_listen: bool) -> anyhow::Result<f64> {
    let target = stage.start(variant).await?;
    let script = Script::new(Era::Legacy, Work::json(Shape::Text, SMALL));
    let open = async |_| {
        let mut agent = Agent::over_http(target.url()?, &script).await?;
        agent.call(&script).await?;
        if agents_listen {
            agent.listen().await?;
        }
        anyhow::Ok(agents_listen.then_some(agent))
    };
    let _listening: Vec<_> =
        stream::iter(0..count).map(open).buffer_unordered(MANY_CONNECTIONS).try_collect().await?;
    tokio::time::sleep(SETTLING).await;
    resident_mib(target.pid.context("it is no process")?)
}
