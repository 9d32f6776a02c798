//! What each login to the chart's NATS is refused.

use async_nats::{Client, ConnectOptions, Event, Subscriber};
use futures::{FutureExt, StreamExt};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::cluster::Cluster;
use super::release::{Release, agent_pod, values};
use crate::harness::messages::*;
use crate::harness::server::Server;
use crate::harness::stage::Transport;
use crate::harness::{assert_has, assert_lacks, eventually, within};

const PURGE: &str = "$JS.API.STREAM.PURGE.SLUICE_LOG";
const STORE: [&str; 4] = [PURGE, "$JS.API.STREAM.DELETE.SLUICE_LOG", "$JS.API.INFO", "sluice.store.log"];
const CONTROLS: [&str; 2] = ["sluice.admin", "sluice.controls"];
/// Of `support/triage`, whom the others must leave alone.
const PRIVATE: [&str; 7] = [
    ">",
    "sluice.review.manual.support.triage.docs",
    "sluice.model.echo.support.triage.docs",
    "sluice.reply.support.triage.>",
    "sluice.keeper.support.triage",
    "sluice.inbox.operator.>",
    "$SYS.REQ.USER.AUTH",
];

struct NatsUser {
    client: Client,
    events: mpsc::UnboundedReceiver<Event>,
}

impl NatsUser {
    async fn connect(release: &Release, options: ConnectOptions) -> Result<Self, async_nats::ConnectError> {
        let (report, events) = mpsc::unbounded_channel();
        let options = options.event_callback(move |event| {
            let _ = report.send(event);
            std::future::ready(())
        });
        let client = options.connect(format!("{}:4222", release.node.address(release.pod("nats")))).await?;
        Ok(Self { client, events })
    }

    async fn user(release: &Release, name: &str) -> Self {
        let login = ConnectOptions::with_user_and_password(name.into(), release.secret(name).await);
        Self::connect(release, login).await.unwrap()
    }

    async fn hears(&mut self, part: &str) {
        while !within(part, self.events.recv()).await.unwrap().to_string().contains(part) {}
    }

    async fn cannot_publish(&mut self, subjects: &[&str]) {
        for subject in subjects {
            self.client.publish(subject.to_string(), r#"{"decision":"allow"}"#.into()).await.unwrap();
            self.hears(&format!("Permissions Violation for Publish to {subject:?}")).await;
        }
    }

    async fn cannot_read(&mut self, subjects: &[&str]) {
        for subject in subjects {
            let _subscription = self.client.subscribe(subject.to_string()).await.unwrap();
            self.hears(&format!("Permissions Violation for Subscription to {subject:?}")).await;
        }
    }

    async fn subscribe(&mut self, subject: &str) -> Subscriber {
        let subscription = self.client.subscribe(subject.to_owned()).await.unwrap();
        self.catch_up().await;
        subscription
    }

    /// The server's refusal proves that it has read all that was sent, and delivered all that it had.
    async fn catch_up(&mut self) {
        self.cannot_publish(&["nothing"]).await;
    }

    async fn send(&self, subject: &str, reply_to: &str, payload: Value) {
        self.client
            .publish_with_reply(subject.to_owned(), reply_to.to_owned(), payload.to_string().into())
            .await
            .unwrap();
    }
}

async fn install(server: &Server, lease: &str) -> Release {
    let cluster = Cluster::start().await;
    cluster.add_namespace("sluice", &[]).await;
    cluster.add_namespace("support", &["triage", "other", "unlisted"]).await;
    let idle = json!({"image": "unused", "replicas": 0});
    let values = values(json!({
        "identity": {"lease": lease},
        "keeper": {"replicas": 1},
        "extraApprovers": {"manual": idle, "rival": idle},
        "extraModels": {"mine": idle},
        "config": {
            "servers": {"docs": {"url": server.url, "sampling": "approve", "approvers": ["manual"]}},
            "agents": {"support/triage": {"servers": ["docs"]}, "support/other": {"servers": ["docs"]}},
            "models": {"echo": {"provider": "echo"}},
        },
    }));
    cluster.helm("install", &values).await;
    Release::run(cluster).await
}

async fn token(release: &Release, account: &str) -> String {
    release.cluster().token("support", account, json!({"audiences": ["sluice"]})).await
}

#[tokio::test]
async fn no_party_can_do_anothers_part_by_subject_or_by_reply_subject() {
    let server = Server::start(Transport::Http).await;
    let mut release = install(&server, "1h").await;
    let pod = release.cluster().create("support", &agent_pod("triage")).await.unwrap();
    let mut stage = release.stage(&pod, server).await;
    let mut approver = NatsUser::user(&release, "approver-manual").await;
    let mut reviews = approver.subscribe("sluice.review.manual.>").await;

    // One request is answered, so that the store has something to lose.
    let call = stage.sample(prompt("first")).await;
    let review = within("a review", reviews.next()).await.unwrap();
    approver.send(&review.reply.unwrap(), PURGE, json!({"decision": "allow"})).await;
    assert_answered(&stage.server.receive().await.json, &echoed("first"));
    stage.finish(call).await;
    // The sidecar acknowledges to whatever subject a worker names, and so needs rights as narrow as these.
    assert_has(stage.sluice.process.line_with("Permissions Violation").await, PURGE);

    let call = stage.sample(prompt("second")).await;
    let review = within("a review", reviews.next()).await.unwrap();
    let (job, decide) = (serde_json::from_slice(&review.payload).unwrap(), review.reply.unwrap().to_string());
    let holder = tokio::spawn(hold(approver.client.clone(), decide.clone()));
    let answer = "sluice.reply.support.triage.model.x";
    let sidecar = async |account| {
        NatsUser::connect(&release, ConnectOptions::with_token(token(&release, account).await)).await.unwrap()
    };
    let (mut own, mut other) = (sidecar("triage").await, sidecar("other").await);
    for sidecar in [&mut own, &mut other] {
        sidecar
            .cannot_publish(
                &[&[&decide, answer, "sluice.reply.support.triage.keeper.x"], &STORE[..], &CONTROLS].concat(),
            )
            .await;
        sidecar
            .cannot_publish(&[
                "sluice.keepers",
                "sluice.consoles",
                "sluice.inbox.operator.x",
                "sluice.inbox.keeper.x",
            ])
            .await;
        sidecar.cannot_read(&["_INBOX.>", "sluice.model.*.support.*.*", "sluice.store.>"]).await;
    }
    other.cannot_publish(&[PRIVATE[1], PRIVATE[2], PRIVATE[4]]).await;
    other.cannot_read(&PRIVATE).await;

    for (user, may_answer, may_control) in [
        ("model", true, false),
        ("model-mine", true, false),
        ("screen", false, false),
        ("approver-rival", false, false),
        ("console", false, true),
        ("operator", false, true),
        ("callout", false, false),
    ] {
        let mut connection = NatsUser::user(&release, user).await;
        connection
            .cannot_publish(&[&[&decide, PRIVATE[1], PRIVATE[2], PRIVATE[4]], &STORE[..]].concat())
            .await;
        connection.cannot_publish(if may_answer { &[] } else { std::slice::from_ref(&answer) }).await;
        connection.cannot_publish(&CONTROLS[may_control.into()..]).await;
        connection.cannot_read(&[PRIVATE[0], PRIVATE[1], PRIVATE[3], PRIVATE[4]]).await;
        connection.cannot_read(if user == "model" { &[] } else { &PRIVATE[2..3] }).await;
    }
    nobody_replies_where_a_sidecar_says(&mut release, &mut other, job, &decide).await;

    // None of that decided the review.
    holder.abort();
    approver.send(&decide, "_INBOX.x", json!({"decision": "deny"})).await;
    assert_refused(&stage.server.receive().await.json, "denied");
    stage.finish(call).await;
    assert_has(release.operate("sluice audit --json").await, "answered");
    release.operate("sluice stop --all").await;
    assert_refused(&stage.sampled(prompt("third")).await, "stopped");
}

/// Keeps a review waiting under the same reply subject.
async fn hold(approver: Client, reply_to: String) {
    let mut beats = tokio::time::interval(std::time::Duration::from_secs(1));
    loop {
        beats.tick().await;
        approver.publish(reply_to.clone(), r#"{"status":"working"}"#.into()).await.unwrap();
    }
}

async fn nobody_replies_where_a_sidecar_says(
    release: &mut Release,
    other: &mut NatsUser,
    job: Value,
    decide: &str,
) {
    let mut operator = NatsUser::user(release, "operator").await;
    let mut to_operator = operator.subscribe("sluice.inbox.operator.forged").await;
    let mut to_itself = other.subscribe("sluice.reply.support.other.>").await;
    let own_review = "sluice.reply.support.other.review.manual.x";
    for reply_to in [decide, own_review, "sluice.inbox.operator.forged", "sluice.admin"].iter().chain(&STORE)
    {
        other.send("sluice.model.echo.support.other.docs", reply_to, job.clone()).await;
        other.send("sluice.keeper.support.other", reply_to, json!("controls")).await;
    }
    release.process("model").lines_with("ignored a message", 3 + STORE.len()).await;
    // With an honest reply subject the same messages are answered, and nothing arrives ahead of that.
    for (subject, reply_to, payload) in [
        ("sluice.model.echo.support.other.docs", "sluice.reply.support.other.model.x", job),
        ("sluice.keeper.support.other", "sluice.reply.support.other.keeper.x", json!("controls")),
    ] {
        other.send(subject, reply_to, payload).await;
        assert_eq!(within("an honest reply", to_itself.next()).await.unwrap().subject.as_str(), reply_to);
    }
    operator.catch_up().await;
    assert!(to_operator.next().now_or_never().is_none());
    assert_lacks(release.process("keeper").output(), "Permissions Violation");
}

#[tokio::test]
async fn only_a_listed_service_accounts_token_for_sluice_connects_and_only_while_it_is_good() {
    let mut release = install(&Server::start(Transport::Http).await, "2s").await;
    let (good, unlisted) = (token(&release, "other").await, token(&release, "unlisted").await);
    let for_the_api = release.cluster().token("support", "triage", json!({})).await;
    let forged = format!("{}.{}", good.rsplit_once('.').unwrap().0, unlisted.rsplit_once('.').unwrap().1);
    let with_password = |user: &str| ConnectOptions::with_user_and_password(user.into(), "wrong".into());
    let tokens = [&unlisted, &for_the_api, &forged, "nonsense"];
    let logins = tokens.map(|token| ConnectOptions::with_token(token.into()));
    for login in
        logins.into_iter().chain([ConnectOptions::new(), with_password("keeper"), with_password("nobody")])
    {
        assert_has(NatsUser::connect(&release, login).await.err().unwrap(), "authorization violation");
    }
    release.process("keeper").line_with("`agents` does not list support/unlisted").await;

    let pod = release.cluster().create("support", &agent_pod("other")).await.unwrap();
    release.node.schedule(&pod).await;
    let sidecar = release.node.start(&pod).await;
    sidecar.lines_with("connected to NATS", 2).await;
    let path = "/api/v1/namespaces/support/serviceaccounts/other";
    release.cluster().call(Method::DELETE, path, &Value::Null).await.unwrap();
    sidecar.line_with("authorization violation").await;
    eventually("the good token to be refused", async || {
        NatsUser::connect(&release, ConnectOptions::with_token(good.clone())).await.is_err()
    })
    .await;

    // Every JWT starts so.
    for output in release.running.iter().map(|(_, process)| process.output()).chain([sidecar.output()]) {
        assert_lacks(output, "eyJ");
    }
}
