//! A server sends ten times what may wait, while the model answers nothing.
//!
//! The limits are lowered so that this takes seconds. `OVERLOAD=full` leaves them at their defaults.

use sluice::config::Limits;
use tokio::time::Instant;

use super::asker::{Asker, asking};
use super::site::{Site, session, until_waiting};
use crate::approvals::fixture::{FORMS, Form};
use crate::harness::messages::assert_done;
use crate::harness::provider::Provider;
use crate::harness::resources::peak_mib;
use crate::harness::stage::Transport;

const MIB: usize = 1 << 20;
/// For the connections, the rows on their way, and the code that a first request pages in.
const OVERHEAD_MIB: f64 = 48.0;
const PROBES: usize = 9;

fn is_full() -> bool {
    std::env::var_os("OVERLOAD").is_some_and(|size| size == "full")
}

#[tokio::test]
async fn ten_times_too_many_requests_are_refused_at_once_in_bounded_memory() {
    let waiting = if is_full() { Limits::default().waiting as usize } else { 128 };
    for form in FORMS {
        // At 32 KiB for each request that waits.
        flood(form, &format!("waiting: {waiting}"), waiting, 100, (waiting / 32) as f64).await;
    }
}

#[tokio::test]
async fn ten_times_too_many_bytes_are_refused_at_once_in_bounded_memory() {
    let (room, prompt) =
        if is_full() { (Limits::default().waiting_bytes.0, 4 * MIB) } else { (8 * MIB, MIB / 2) };
    for form in FORMS {
        // A prompt is held as it came, with Sluice's system prompt, and on its way to NATS or the provider.
        let (limit, allowed_mib) = (format!("waitingBytes: {}MiB", room / MIB), (5 * room / MIB) as f64);
        flood(form, &limit, room / prompt, prompt - 1024, allowed_mib).await;
    }
}

/// `capacity` prompts of `bytes` reach the limit.
async fn flood(form: Form, limit: &str, capacity: usize, bytes: usize, allowed_mib: f64) {
    let (provider, mut flood, mut calm) =
        tokio::join!(Provider::manual(), Asker::start(Transport::Http), Asker::start(Transport::Http));
    let file = format!(
        "defaults: {{sampling: auto, maxPerCall: 1000000, timeout: 1h}}
limits: {{{limit}}}
servers: {{flood: {{{}}}, calm: {{{}, models: [echo]}}}}
models: {{{}, echo: {{provider: echo}}}}",
        flood.keys,
        calm.keys,
        provider.model().replace('}', ", concurrency: 4}")
    );
    let site = Site::start(form, &file).await;
    let (mut flooder, mut other) =
        tokio::join!(session(&site.sidecar, "flood"), session(&site.sidecar, "calm"));
    let processes = [Some(&site.sidecar), site.serve.as_ref()].into_iter().flatten();
    let (before, began): (Vec<_>, _) = (processes.clone().map(peak_mib).collect(), Instant::now());

    flooder.send(asking(10 * capacity, "x", bytes)).await;
    flood.expect(9 * capacity, "overloaded").await;
    let burst = began.elapsed();
    until_waiting(&site.sidecar, "flood", "model", capacity).await;

    let (mut refusals, mut answers) = (Vec::new(), Vec::new());
    for _ in 0..PROBES {
        for (agent, server, bytes, ending, times) in [
            (&mut flooder, &mut flood, bytes, "overloaded", &mut refusals),
            (&mut other, &mut calm, 100, "answered", &mut answers),
        ] {
            agent.send(asking(1, "x", bytes)).await;
            let outcome = server.next().await;
            let notice = assert_done(&agent.receive().await["result"]);
            assert_eq!((&*outcome.ending, notice.is_some()), (ending, ending == "overloaded"));
            times.push(outcome.took);
            times.sort();
        }
    }
    let grown: Vec<_> = processes.zip(before).map(|(process, before)| peak_mib(process) - before).collect();
    println!(
        "{form:?}, {limit}: {} of {} refused in {burst:.1?}; then a refusal takes {:.1?} and another server's \
         answer {:.1?}; peak memory (sidecar, serve) rose by {grown:.0?} MiB",
        9 * capacity,
        10 * capacity,
        refusals[PROBES / 2],
        answers[PROBES / 2],
    );
    assert!(grown.iter().all(|mib| *mib < allowed_mib + OVERHEAD_MIB), "{grown:?}");

    flooder.leave().await;
    until_waiting(&site.sidecar, "flood", "model", 0).await;
    session(&site.sidecar, "flood").await.send(asking(1, "x", bytes)).await;
    until_waiting(&site.sidecar, "flood", "model", 1).await;
}
