//! Whatever a sidecar's credential sends, no model is called past the keeper. The chart's tests do the same.

use std::sync::Arc;

use async_nats::ConnectOptions;
use serde_json::{Value, json};

use crate::commands::words;
use crate::harness::messages::with;
use crate::harness::nats::Nats;
use crate::harness::nats_user::NatsUser;
use crate::harness::provider::Provider;
use crate::harness::rogue::{Rogue, submission};
use crate::harness::sluice::{Config, Sluice};
use crate::harness::{assert_has, assert_lacks};

pub(crate) const POLICY: &str = r#"permit (principal, action, resource);
forbid (principal, action, resource) when { context.server == "forbidden" };"#;

const STORE: [&str; 5] = [
    "$JS.API.STREAM.PURGE.SLUICE_LOG",
    "$JS.API.STREAM.DELETE.SLUICE_DOCUMENTS",
    "$JS.API.INFO",
    "sluice.store.log",
    "sluice.store.document.books.head",
];
/// With `STORE`, each kind of subject that any part of Sluice listens on, but for the sidecar's own two.
const OTHERS: [&str; 15] = [
    "sluice.model.small.support.triage.open",
    "sluice.review.screen.support.triage.open",
    "sluice.reply.support.triage.model.x",
    "sluice.reply.support.triage.review.screen.x",
    "sluice.reply.support.triage.keeper.x",
    "sluice.reply.support.other.keeper.x",
    "sluice.keeper.support.other",
    "sluice.run.x.submit.support.other.open",
    "sluice.admin",
    "sluice.controls",
    "sluice.consoles",
    "sluice.keepers",
    "sluice.inbox.operator.x",
    "sluice.inbox.keeper.x",
    "_INBOX.x",
];

/// The keeper's file. Each server is named for what stands in its way.
pub(crate) fn settings(provider: &Provider) -> Value {
    let server = |rules| with(json!({"url": "http://127.0.0.1:1/mcp", "sampling": "auto"}), rules);
    let listed = ["open", "off", "screened", "stopped", "forbidden", "broke"];
    let model = json!({"provider": "openai", "model": "m", "baseUrl": provider.url});
    json!({
        "defaults": {"models": ["small"], "maxTokens": 50},
        "models": {"small": model, "large": model},
        "servers": {
            "open": server(json!({})), "stopped": server(json!({})), "forbidden": server(json!({})),
            "broke": server(json!({})), "unlisted": server(json!({})), "off": server(json!({"sampling": "off"})),
            "screened": server(json!({"sampling": "approve", "approvers": ["screen"]})),
        },
        "screen": {"rules": {"secret": {"pattern": "secret", "action": "deny"}}},
        "agents": {"support/triage": {"servers": listed}, "support/other": {"servers": ["open"]}},
        "policyFile": "policy.cedar",
        "budgets": [
            {"name": "none", "match": {"server": "broke"}, "window": "month", "requests": 0},
            {"name": "own", "match": {"agent": "triage"}, "window": "month", "tokens": 1_000_000},
        ],
    })
}

struct Trial<Operate> {
    rogue: Rogue,
    victim: Rogue,
    provider: Provider,
    operate: Operate,
}

/// The logins are those of `support/triage`, the rogue, and `support/other`. `operate` runs a command line.
pub(crate) async fn assert_buys_nothing(
    [mut own, other]: [NatsUser; 2],
    provider: Provider,
    operate: impl AsyncFn(&str) -> String,
) {
    own.cannot_publish(&[&STORE[..], &OTHERS].concat()).await;
    own.cannot_read(&[&STORE[..], &OTHERS[..4], &OTHERS[5..9], &OTHERS[10..], &[">"]].concat()).await;
    let rogue = Rogue { client: own.client, agent: "triage" };
    let mut trial =
        Trial { rogue, victim: Rogue { client: other.client, agent: "other" }, provider, operate };
    trial.passes_no_rule().await;
    trial.pays_in_full_and_replays_nothing().await;
    trial.disturbs_no_other_agent().await;
}

impl<Operate: AsyncFn(&str) -> String> Trial<Operate> {
    async fn json(&self, line: &str) -> Vec<Value> {
        (self.operate)(line).await.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    async fn rows_of(&self, submission: &Value) -> Vec<Value> {
        let mut records = self.json("sluice audit --json").await;
        records.retain(|record| record["id"] == submission["row"]["id"]);
        records
    }

    async fn passes_no_rule(&self) {
        (self.operate)("sluice stop --server stopped").await;
        let changed = |part: &str, changes| {
            let mut submission = submission("a secret");
            submission[part] = with(submission[part].take(), changes);
            submission
        };
        let allowed = json!({"stage": "prompt", "approver": "screen", "verdict": "allow", "edited": false});
        let image =
            json!({"role": "user", "content": {"type": "image", "data": "", "mimeType": "image/png"}});
        for (server, submission, ending) in [
            ("stopped", submission("hi"), "stopped"),
            ("forbidden", submission("hi"), "policy"),
            ("broke", submission("hi"), "budget"),
            ("unlisted", submission("hi"), "policy"),
            ("off", submission("hi"), "off"),
            ("unknown", submission("hi"), "off"),
            ("screened", submission("a secret"), "denied"),
            ("screened", changed("rules", json!({"mode": "approve"})), "denied"),
            ("screened", changed("row", json!({"mode": "approve", "decisions": [allowed]})), "denied"),
            ("open", changed("rules", json!({"models": ["large"]})), "policy"),
            ("open", changed("prompt", json!({"messages": [image]})), "content"),
            ("open", changed("rules", json!({"maxTokens": 0})), "invalid"),
            ("open", changed("row", json!({"id": "no id"})), "unavailable"),
            ("open", changed("row", json!({"id": "A".repeat(32)})), "unavailable"),
        ] {
            assert_eq!(self.rogue.submit(server, submission.clone()).await, ending, "{server}: {submission}");
        }
        let stop = json!({"id": "1", "time": "2027-01-01T00:00:00Z", "action": "resume", "by": "x"});
        for request in
            [json!({"admit": submission("hi")}), json!({"change": stop}), json!("status"), json!(7)]
        {
            assert_has(self.rogue.ask(request).await, "the keeper cannot read the request");
        }
        // The keeper may publish to all of these.
        let (run, refused) = (self.rogue.run_subject("submit", "open").await, submission("hi"));
        for reply_to in STORE.iter().chain(&OTHERS).filter(|subject| !subject.contains("triage.keeper")) {
            self.rogue.send(&self.rogue.keeper_subject(), reply_to, &json!("leader")).await;
            self.rogue.send(&run, reply_to, &json!({"submission": refused, "can": []})).await;
        }
        assert_eq!(self.rogue.submit("stopped", submission("hi")).await, "stopped");
        assert_eq!(self.provider.sent().len(), 0);
    }

    async fn pays_in_full_and_replays_nothing(&mut self) {
        let (rogue, first) = (self.rogue.clone(), Arc::new(submission("hi")));
        let submit = |changes| {
            let (rogue, first) = (rogue.clone(), first.clone());
            tokio::spawn(async move { rogue.submit("open", with((*first).clone(), changes)).await })
        };
        let (original, held) = (submit(json!({})), self.provider.next().await);
        assert_eq!(held.sent.body["max_tokens"], 50);
        let free =
            with(first["row"].clone(), json!({"outcome": "answered", "inputTokens": 0, "server": "open"}));
        let last = json!({"attempt": 1, "used": {"requests": 0, "tokens": 0, "nanoUsd": 0}});
        let closing = json!({"row": free, "again": true, "last": last, "holder": {"repeats": 9, "nonce": 0}});
        let no_time = with(first["rules"].clone(), json!({"timeout": {"secs": 0, "nanos": 0}}));
        let copies = [json!({}), json!({"repeats": 1}), json!({"repeats": 9, "rules": no_time})].map(submit);
        rogue.ask(json!({"close": [closing]})).await;
        // Once this has been to the keeper and back, so have the copies.
        assert_eq!(rogue.submit("off", submission("hi")).await, "off");
        held.answer("Paris");
        assert_eq!(original.await.unwrap(), "answered");
        for copy in copies {
            assert_ne!(copy.await.unwrap(), "answered");
        }
        assert_eq!(submit(json!({"repeats": 2})).await.unwrap(), "unavailable");
        assert_eq!(self.provider.sent().len(), 1);

        let [row] = &self.rows_of(&first).await[..] else { panic!("it has not just one row") };
        assert_eq!(
            json!([row["agent"], row["outcome"], row["outputTokens"]]),
            json!(["triage", "answered", 7])
        );
        let mut rows: Vec<_> = (0..300).map(|_| submission("hi")["row"].take()).collect();
        (0..).zip(&mut rows).for_each(|(number, row)| row["server"] = format!("made-up-{number}").into());
        let closings: Vec<_> = rows.iter().map(|row| json!({"row": row, "again": false})).collect();
        assert_has(rogue.ask(json!({"close": closings})).await, "stored");
        assert!(self.json("sluice usage --by server --json").await.len() <= 256 + 2);
        let budgets = self.json("sluice status --json").await.remove(0)["budgets"].take();
        let own = budgets.as_array().unwrap().iter().find(|budget| budget["name"] == "own").unwrap();
        assert_eq!(own["used"], 11.0 + 7.0);
    }

    /// Even if it knew the other's id and reply subject.
    async fn disturbs_no_other_agent(&mut self) {
        let (theirs, reply_to) = (submission("hi"), self.victim.reply_subject());
        let interfere = async {
            let held = self.provider.next().await;
            let update = self.rogue.run_subject("update", "open").await;
            self.rogue.send(&update, &reply_to, &json!("cancel")).await;
            let taken_over = with(theirs.clone(), json!({"repeats": 9}));
            assert_eq!(self.rogue.submit("open", taken_over).await, "unavailable");
            assert_has(
                self.rogue.ask(json!({"close": [{"row": theirs["row"], "again": false}]})).await,
                "Err",
            );
            let mark = json!({"store": "another", "entry": 1, "signature": "AAAA"});
            let query = json!({"scope": {}, "servers": [], "seen": mark});
            assert_has(self.rogue.ask(json!({"controls": query})).await, "storeLost");
            held.answer("Paris");
            self.provider.next().await.answer("Rome");
        };
        let honest = async {
            assert_eq!(self.victim.submit_under(&reply_to, "open", theirs.clone()).await, "answered");
            assert_eq!(self.victim.submit("open", submission("hi")).await, "answered");
        };
        tokio::join!(interfere, honest);
        let [row] = &self.rows_of(&theirs).await[..] else { panic!("it has not just one row") };
        assert_eq!((&row["agent"], &row["outputTokens"]), (&json!("other"), &json!(7)));
        assert_eq!(self.provider.sent().len(), 3);
    }
}

#[tokio::test]
async fn under_the_plain_nats_config_a_sidecars_login_buys_nothing() {
    let (nats, provider) = tokio::join!(Nats::with_least_rights(), Provider::manual());
    let login = json!({"nats": {"url": nats.url, "user": "${LOGIN}", "password": "${LOGIN}"}});
    let config = Config::new(&with(settings(&provider), login).to_string());
    config.write("policy.cedar", POLICY);
    let serve = async |role| Sluice::start(config.command(&["serve", role]).env("LOGIN", role)).await;
    let (keeper, _worker, _screen) = tokio::join!(serve("keeper"), serve("model"), serve("screen"));
    let sidecar = async |user: &str| {
        let login = ConnectOptions::with_user_and_password(user.into(), user.into());
        NatsUser::connect(&nats.url, login).await.unwrap()
    };
    let operate = async |line: &str| {
        let words = words(line.trim_prefix("sluice "));
        let mut command = config.command(&words.iter().map(String::as_str).collect::<Vec<_>>());
        let ran = crate::harness::sluice::run(command.env("LOGIN", "operator")).await;
        assert!(ran.succeeded, "{}", ran.stderr);
        ran.stdout
    };
    assert_buys_nothing([sidecar("sidecar").await, sidecar("other").await], provider, &operate).await;
    assert_has(operate("sluice status").await, "% of its room");
    assert_lacks(keeper.process.output(), "Permissions Violation");
}
