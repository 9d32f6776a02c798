//! The load generator: each agent makes its next call as soon as its last is answered.

use std::time::{Duration, Instant};

use anyhow::Context;
use futures::stream::{self, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use url::Url;

use crate::agent::{Agent, Script};
use crate::rounds::quantile;
use crate::stage::{CpuClock, Target};

pub(crate) const MANY_CONNECTIONS: usize = 32;
const MOST_CALLS_PER_AGENT: usize = 5_000_000;

/// What one trial measured. Times are in microseconds.
pub(crate) struct Trial {
    pub(crate) calls_per_second: f64,
    pub(crate) median: f64,
    pub(crate) p99: f64,
    /// The proxy's CPU time per call.
    pub(crate) cpu: Option<f64>,
    /// The same with NATS and the worker.
    pub(crate) total_cpu: Option<f64>,
}

impl Trial {
    pub(crate) async fn over_http(
        target: &Target,
        url: &Url,
        script: &Script,
        connections: usize,
        length: Duration,
    ) -> anyhow::Result<Self> {
        let mut agents = connect(url, script, connections).await?;
        let trial = Self::run(target, &mut agents, script, length).await?;
        leave(agents).await?;
        Ok(trial)
    }

    pub(crate) async fn run(
        target: &Target,
        agents: &mut [Agent],
        script: &Script,
        length: Duration,
    ) -> anyhow::Result<Self> {
        Self::of(target, length, async |length| drive(agents, script, length).await).await
    }

    /// `calls` makes calls for about as long as it is told, and gives the latency of each.
    pub(crate) async fn of(
        target: &Target,
        length: Duration,
        mut calls: impl AsyncFnMut(Duration) -> anyhow::Result<Vec<f64>>,
    ) -> anyhow::Result<Self> {
        // Fills the proxy's pools and the server's cache.
        calls(length / 8).await?;
        let (proxy, backing) =
            (CpuClock::start(target.proxy_pids())?, CpuClock::start(target.backing_pids())?);
        let began = Instant::now();
        let mut latencies = calls(length).await?;
        let (elapsed, calls) = (began.elapsed(), latencies.len() as f64);
        let (cpu, backing_cpu) = (target.pid.and(Some(proxy.elapsed()?)), backing.elapsed()?);
        Ok(Self {
            calls_per_second: calls / elapsed.as_secs_f64(),
            median: quantile(&mut latencies, 0.5).context("no call was made")?,
            p99: quantile(&mut latencies, 0.99).context("no call was made")?,
            cpu: cpu.map(|cpu| micros(cpu) / calls),
            total_cpu: cpu.map(|cpu| micros(cpu + backing_cpu) / calls),
        })
    }

    /// The share of its core that the proxy used. Far below 100, something else set the pace.
    pub(crate) fn busy_percent(&self) -> Option<f64> {
        self.cpu.map(|cpu| cpu * self.calls_per_second / 1e4)
    }
}

pub(crate) async fn connect(url: &Url, script: &Script, count: usize) -> anyhow::Result<Vec<Agent>> {
    let agents = stream::iter(0..count).map(|_| Agent::over_http(url, script));
    agents.buffer_unordered(MANY_CONNECTIONS).try_collect().await
}

pub(crate) async fn leave(agents: Vec<Agent>) -> anyhow::Result<()> {
    all(agents.into_iter().map(Agent::leave)).await.map(drop)
}

/// The latency of every call. Each agent makes at least one.
pub(crate) async fn drive(
    agents: &mut [Agent],
    script: &Script,
    length: Duration,
) -> anyhow::Result<Vec<f64>> {
    let end = Instant::now() + length;
    let keep_calling = async |agent: &mut Agent| {
        let (mut latencies, mut began) = (Vec::new(), Instant::now());
        for _ in 0..MOST_CALLS_PER_AGENT {
            agent.call(script).await?;
            let now = Instant::now();
            latencies.push(micros(now - std::mem::replace(&mut began, now)));
            if now >= end {
                break;
            }
        }
        Ok(latencies)
    };
    Ok(all(agents.iter_mut().map(keep_calling)).await?.concat())
}

/// As `drive`, but the agents take turns, so that one call is made at a time.
pub(crate) async fn take_turns(
    agents: &mut [Agent],
    script: &Script,
    length: Duration,
) -> anyhow::Result<Vec<f64>> {
    let (end, mut latencies) = (Instant::now() + length, Vec::new());
    while Instant::now() < end {
        for agent in &mut *agents {
            let began = Instant::now();
            agent.call(script).await?;
            latencies.push(micros(began.elapsed()));
        }
    }
    Ok(latencies)
}

async fn all<T>(work: impl Iterator<Item: Future<Output = anyhow::Result<T>>>) -> anyhow::Result<Vec<T>> {
    work.collect::<FuturesUnordered<_>>().try_collect().await
}

pub(crate) fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
