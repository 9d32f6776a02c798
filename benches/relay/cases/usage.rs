//! `sluice usage` over a month of rows, from the start of the command to its end.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::ensure;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use sluice::keeper::{self, Terms};
use sluice::sampling::{Closing, Door, Ending, Mode, Name, Row, Usd, Who};
use sluice::telemetry::Metrics;
use tokio::sync::watch;

use crate::report::{Table, grouped};
use crate::rounds::Rounds;
use crate::stage::Contender::{Sluice, SluiceOverNats};
use crate::stage::{Placement, Stage, Target};

const ROWS: u64 = 1_000_000;
const QUICK_ROWS: u64 = 20_000;
const MONTH: SignedDuration = SignedDuration::from_hours(30 * 24);
const ROWS_PER_ORDER: u64 = 100;
const AGENTS: u64 = 40;
const SERVERS: u64 = 7;
const MODELS: u64 = 3;

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    if !stage.options.wants("usage") {
        return Ok(());
    }
    stage.place(Placement::Apart)?;
    let rows = if stage.options.quick { QUICK_ROWS } else { ROWS };
    let targets = [stage.start(&Sluice).await?, stage.start(&SluiceOverNats).await?];
    for target in &targets {
        fill(target, rows).await?;
    }
    let mut table = Table::plain("time of the command, ms");
    for by in ["namespace", "agent,server,model", "day,label:team"] {
        let trial = async |target: &Target| {
            let began = Instant::now();
            let report = target.operate(&["usage", "--since", "31d", "--by", by, "--json"]).await?;
            let millis = began.elapsed().as_secs_f64() * 1e3;
            let lines = serde_json::Deserializer::from_slice(&report).into_iter::<Value>();
            let counted: Option<u64> = lines.map(|line| line.ok()?["answered"].as_u64()).sum();
            ensure!(counted == Some(rows), "the report counts {counted:?} of {rows} requests");
            Ok(millis)
        };
        let rounds = Rounds::run(&format!("usage/{by}"), stage.options.rounds(), &targets, trial).await?;
        table.row(format!("`--by {by}`"), rounds.median(|millis| *millis));
    }
    table.note(format!("{AGENTS} agents, each with {SERVERS} servers and {MODELS} models, on every day."));
    println!("### `sluice usage` over {} rows in 30 days\n", grouped(rows));
    table.print();
    Ok(())
}

/// Through one more keeper on the target's store, as another replica would write them.
async fn fill(target: &Target, rows: u64) -> anyhow::Result<()> {
    let terms = Terms::new(sluice::config::Config::parse("{}", None, &Default::default())?.into())?;
    let (terms, in_charge) = (watch::channel(terms.into()).1, watch::channel(true).1);
    let keeper = keeper::start(target.store().await?, terms, in_charge, Metrics::new()?.keeper()?);
    let (now, orders) = (Timestamp::now(), rows / ROWS_PER_ORDER);
    for order in 0..orders {
        let time = now - MONTH.mul_f64(1.0 - order as f64 / orders as f64);
        let closings: Vec<_> =
            (0..ROWS_PER_ORDER).map(|index| closing(order % AGENTS, index, time)).collect();
        let Who { namespace, agent, .. } = closings[0].row.who.clone();
        keeper.close(namespace, agent, closings).await?;
    }
    Ok(())
}

fn closing(agent: u64, index: u64, time: Timestamp) -> Closing {
    let name = |kind: &str, number: u64| Name::nearest(&format!("{kind}-{number}"));
    let who = Who {
        namespace: name("namespace", agent % 4),
        agent: name("agent", agent),
        server: name("server", index % SERVERS),
    };
    let labels = BTreeMap::from([("team".into(), name("team", agent % 8).to_string())]);
    let mut row = Row { time, labels, outcome: Ending::Answered, ..Row::new(who, Door::Request, Mode::Auto) };
    row.charge(&name("model", index % MODELS), 500 + index, 100, Some(Usd(700 + index)), false);
    Closing { row, last: None, again: false }
}
