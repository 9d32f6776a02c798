//! What to give a cluster: a thousand sidecars on one broker and one keeper, idle and at a steady pace.

use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::time::{interval, sleep};

use crate::agent::{Agent, Script};
use crate::load::micros;
use crate::message::Era;
use crate::report::{Table, grouped};
use crate::rounds::{Figures, quantile};
use crate::stage::Variant::SluiceOverNats;
use crate::stage::{CpuClock, Placement, Stage, heap_mib};
use crate::work::{SMALL, Shape, Work};

const AGENTS: usize = 1000;
const QUICK_AGENTS: usize = 100;
/// Each agent makes one call in this time, and each idle sidecar asks the keeper once.
const PERIOD: Duration = Duration::from_secs(5);
const PERIODS: usize = 4;

/// A column, which gives the mean of its processes.
struct Part {
    name: &'static str,
    pids: Vec<u32>,
}

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    if !stage.options.wants("fleet") {
        return Ok(());
    }
    eprintln!("fleet");
    stage.place(Placement::Apart)?;
    let count = if stage.options.quick { QUICK_AGENTS } else { AGENTS };
    let (mut target, script) =
        (stage.start(&SluiceOverNats).await?, Script::new(Era::Modern, Work::json(Shape::Prompt, SMALL)));
    let mut agents = Vec::new();
    for url in stage.multiply(&mut target, count).await? {
        let mut agent = Agent::over_http(&url, &script).await?;
        agent.call(&script).await?;
        agents.push(agent);
    }
    let mut parts = vec![Part { name: "each sidecar", pids: target.proxy_pids().collect() }];
    let backing = ["`serve`", "NATS"].into_iter().zip(target.backing_pids());
    parts.extend(backing.map(|(name, pid)| Part { name, pids: vec![pid] }));

    let (mut table, mut latencies) = (Table::plain(format!("{} agents", grouped(count as u64))), Vec::new());
    let pace = PERIOD / count as u32;
    let idle = async {
        sleep(PERIOD * 2).await;
        Ok(())
    };
    let steady = async {
        let mut ticks = interval(pace);
        for turn in 0..count * PERIODS {
            ticks.tick().await;
            let began = Instant::now();
            agents[turn % count].call(&script).await?;
            latencies.push(micros(began.elapsed()));
        }
        Ok(())
    };
    table.row("idle: CPU, millicores", millicores(&parts, idle).await?);
    let (stored_before, began) = (target.stored_bytes().await?, Instant::now());
    table.row("sampling: CPU, millicores", millicores(&parts, steady).await?);
    let (calls, seconds) = (latencies.len(), began.elapsed().as_secs_f64());
    table.row(
        "memory of its own, MiB",
        means(&parts, |_, part| part.pids.iter().copied().map(heap_mib).sum())?,
    );
    table.note(format!(
        "{:.0} sampled calls a second, with a median latency of {:.0} µs. Each added {} bytes to the log.",
        calls as f64 / seconds,
        quantile(&mut latencies, 0.5).context("no call was made")?,
        grouped((target.stored_bytes().await? - stored_before) / calls as u64),
    ));
    println!("### A fleet\n");
    table.print();
    Ok(())
}

async fn millicores(
    parts: &[Part],
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<Figures> {
    let clocks = parts.iter().map(|part| CpuClock::start(part.pids.iter().copied()));
    let (clocks, began) = (clocks.collect::<Result<Vec<_>, _>>()?, Instant::now());
    work.await?;
    let length = began.elapsed();
    means(parts, |index, _| Ok(clocks[index].elapsed()?.div_duration_f64(length) * 1e3))
}

fn means(parts: &[Part], total: impl Fn(usize, &Part) -> anyhow::Result<f64>) -> anyhow::Result<Figures> {
    let mean = |(index, part): (usize, &Part)| {
        Ok((part.name.into(), Some(total(index, part)? / part.pids.len() as f64)))
    };
    parts.iter().enumerate().map(mean).collect::<anyhow::Result<_>>().map(Figures)
}
