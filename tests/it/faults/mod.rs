//! The promises of `docs/guarantees.md`, under steady load and seeded faults.
//!
//! A `run` starts the `fleet` of real processes, and surrounds it with an MCP `server`, a `provider`,
//! `agents` and `people`, which write what they see in a `journal`, a `hostile` server and a `rogue`
//! sidecar. It then `inject`s the faults of a `plan`, reads what is `stored`, and has `check` compare
//! the two. `sabotage` shows that the check can fail.

mod agents;
mod check;
mod clock;
mod fleet;
mod hostile;
mod inject;
mod journal;
mod part;
mod people;
mod plan;
mod port;
mod provider;
mod rogue;
mod run;
mod sabotage;
mod server;
mod stored;
mod summary;

use self::plan::{KINDS, Plan};
use self::run::Run;
use crate::harness::nats::{NEWEST, OLDEST, chosen_version};
use crate::harness::{assert_has, in_repo};

async fn assert_promises_hold(nats: &'static str, plan: Plan) {
    let mut run = Run::start(nats, plan).await;
    run.suffer_all().await;
    let (seen, stored) = run.finish().await;
    let violations = check::violations(&seen, &stored);
    summary::print(&run.plan, &seen, &stored, &violations);
    assert!(violations.is_empty(), "{} violations with seed {}", violations.len(), run.plan.seed);
    summary::assert_nothing_was_idle(&seen, &stored);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_fault_once_on_the_oldest_nats() {
    assert_promises_hold(OLDEST, Plan::new(1, KINDS.len(), 2000)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_fault_once_on_the_newest_nats() {
    assert_promises_hold(NEWEST, Plan::new(2, KINDS.len(), 2000)).await;
}

#[test]
fn every_test_that_the_guarantees_name_exists() {
    let page = std::fs::read_to_string(in_repo("docs/guarantees.md")).unwrap();
    let named: Vec<_> = page
        .split('`')
        .filter_map(|code| code.rsplit_once("::"))
        .filter(|(module, _)| !module.contains(' '))
        .collect();
    assert!(named.len() >= 12);
    for (module, test) in named {
        let path = in_repo("tests/it").join(module.replace("::", "/"));
        let file = if path.is_dir() { path.join("mod.rs") } else { path.with_extension("rs") };
        assert_has(std::fs::read_to_string(file).unwrap(), &format!("fn {test}("));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run by scripts/faults"]
async fn the_long_run() {
    let setting =
        |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is unset; run scripts/faults"));
    let [faults, requests] = ["FAULTS_COUNT", "FAULTS_REQUESTS"].map(|name| setting(name).parse().unwrap());
    let plan = Plan::new(setting("FAULTS_SEED").parse().unwrap(), faults, requests);
    assert_promises_hold(chosen_version(), plan).await;
}
