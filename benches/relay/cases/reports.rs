//! `sluice usage`, `audit`, `replay` and the console's API over a month of rows.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::ensure;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};
use sluice::domain::{
    Attempt, AttemptOutcome, CallPlace, Door, Ending, Mode, Name, Origin, PromptShape, Row, Tokens, Usd, Who,
};
use sluice::keeper::{self, KeeperSettings};
use sluice::protocol::Closing;
use sluice::telemetry::Metrics;
use tokio::sync::watch;

use crate::report::{Table, grouped};
use crate::rounds::Rounds;
use crate::stage::Variant::{self, Full, FullOverNats};
use crate::stage::{Console, Placement, Stage, Target};

const ROWS: u64 = 1_000_000;
const QUICK_ROWS: u64 = 20_000;
const MONTH: SignedDuration = SignedDuration::from_hours(30 * 24);
const ROWS_PER_BATCH: u64 = 100;
const AGENTS: u64 = 40;
const SERVERS: u64 = 7;
const MODELS: u64 = 3;
const POLICY: &str = r#"permit (principal, action, resource);
forbid (principal in Namespace::"namespace-1", action, resource == Model::"model-2");"#;

struct Filled {
    target: Target,
    console: Console,
}

pub(super) async fn run(stage: &Stage) -> anyhow::Result<()> {
    if !stage.options.wants("reports") {
        return Ok(());
    }
    stage.place(Placement::AllCores)?;
    let most = if stage.options.quick { QUICK_ROWS } else { ROWS };
    let mut columns = Vec::new();
    for rows in [most / 10, most] {
        let mut stores = Vec::new();
        for variant in [Full, FullOverNats] {
            let mut target = stage.start(&variant).await?;
            fill(&target, rows).await?;
            stores.push(Filled { console: Console::of(&mut target).await?, target });
        }
        let mut column = Vec::new();
        for (query, expected) in queries(rows) {
            let trial = async |filled: &Filled| {
                let (items, millis) = filled.ask(query).await?;
                let counted =
                    items.iter().map(|item| item.answered.or(item.requests).unwrap_or(1)).sum::<u64>();
                ensure!(counted == expected, "it counts {counted} requests, not {expected}");
                Ok(millis)
            };
            let rounds =
                Rounds::run(&format!("reports/{query}"), stage.options.memory_rounds(), &stores, trial)
                    .await?;
            column.push(rounds.median(|millis| *millis));
        }
        columns.push((grouped(rows), column));
    }
    let mut table = Table::plain("ms, by number of rows");
    for (index, (query, _)) in queries(most).iter().enumerate() {
        table.row(
            format!("`{query}`"),
            columns.iter().map(|(rows, column)| (rows, column[index].clone())).collect(),
        );
    }
    table.note(format!("{AGENTS} agents, each with {SERVERS} servers and {MODELS} models, over 30 days."));
    println!("### Reports\n");
    table.print();
    Ok(())
}

/// Commands and paths, each with the number of requests that it must find.
fn queries(rows: u64) -> [(&'static str, u64); 8] {
    [
        ("usage --since 31d --by namespace", rows),
        ("usage --since 31d --by agent,server,model", rows),
        ("/api/usage?since=DATE&by=namespace", rows),
        ("audit -n 50", 50),
        ("/api/audit?limit=50", 50),
        // These read every row.
        ("audit --agent agent-7", rows / AGENTS),
        ("audit", rows),
        ("replay --since 31d", rows),
    ]
}

impl Filled {
    /// What was found, and the milliseconds that it took.
    async fn ask(&self, query: &str) -> anyhow::Result<(Vec<Item>, f64)> {
        if query.starts_with('/') {
            let since = (Timestamp::now() - MONTH * 31 / 30).strftime("%F").to_string();
            let (mut reply, millis) = self.console.call(&query.replace("DATE", &since), None).await?;
            return Ok((serde_json::from_value(reply["items"].take())?, millis));
        }
        let (args, began): (Vec<_>, _) = (query.split(' ').chain(["--json"]).collect(), Instant::now());
        let lines = match args[0] {
            "replay" => self.target.operate_with(&proposal(), POLICY, &args).await?,
            _ => self.target.operate(&args).await?,
        };
        let millis = began.elapsed().as_secs_f64() * 1e3;
        Ok((serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>()?, millis))
    }
}

/// The keys of a file that has something for each step of a replay to decide: a quota, a cap, policy, listed
/// prices, and budgets that some requests run into.
fn proposal() -> Value {
    let named = |kind: &str, count, keys: Value| {
        (0..count).map(|number| (format!("{kind}-{number}"), keys.clone())).collect::<Value>()
    };
    let models = named("model", MODELS, json!({"provider": "openai", "model": "gpt-6-luna"}));
    let names: Vec<_> = (0..MODELS).map(|number| format!("model-{number}")).collect();
    json!({
        "defaults": {"sampling": "auto", "maxPerCall": 4, "maxTokens": 150, "models": names},
        "user": {"header": "X-User"},
        "servers": named("server", SERVERS, json!({"command": "unused"})),
        "models": models,
        "budgets": [
            {"name": "all", "window": "month", "usd": 1000},
            {"name": "agents", "per": "agent", "window": "day", "tokens": 400_000},
            {"name": "users", "per": "user", "window": "hour", "requests": 100},
        ],
    })
}

impl AsRef<Variant> for Filled {
    fn as_ref(&self) -> &Variant {
        self.target.as_ref()
    }
}

/// A line of totals, a replay's report, or one row.
#[derive(Deserialize)]
struct Item {
    answered: Option<u64>,
    requests: Option<u64>,
}

/// Through one more keeper on the target's store, as another replica would write them.
async fn fill(target: &Target, rows: u64) -> anyhow::Result<()> {
    let keeper_settings =
        KeeperSettings::new(sluice::config::Config::parse("{}", None, &Default::default())?.into())?;
    let (keeper_settings, is_leader) = (watch::channel(keeper_settings.into()).1, watch::channel(true).1);
    let keeper = keeper::start(target.store().await?, keeper_settings, is_leader, Metrics::new()?.keeper()?);
    let (now, batches) = (Timestamp::now(), rows / ROWS_PER_BATCH);
    for batch in 0..batches {
        let time = now - MONTH.mul_f64(1.0 - batch as f64 / batches as f64);
        let closings: Vec<_> =
            (0..ROWS_PER_BATCH).map(|index| closing(batch % AGENTS, index, time)).collect();
        keeper.close(closings).await?;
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
    let (input, worst_tokens) = (500 + index, 2000 + agent * ROWS_PER_BATCH + index);
    row.set_origins(&[Origin { tool: "work".into(), user: Some(format!("user-{}", index % 25)) }]);
    row.set_call(CallPlace {
        id: row.id[..CallPlace::ID_LENGTH].into(),
        number: 1 + index as u32 % 5,
        possible_calls: 1,
        last_in_round: None,
    });
    (row.messages, row.max_tokens_requested, row.max_tokens_applied) = (Some(1), Some(200), Some(200));
    let hints = vec![PromptShape::digest(&name("model", index % MODELS))];
    row.shape = Some(PromptShape { bytes: worst_tokens - 80, worst_tokens, hints, ..PromptShape::default() });
    row.admission_time = Some(time);
    let answered = Attempt::new(name("model", index % MODELS), AttemptOutcome::Answered);
    row.add_attempt(answered.billed(
        Tokens { input, output: 100, ..Tokens::default() },
        Some(Usd(700 + index)),
        false,
    ));
    row.into()
}
