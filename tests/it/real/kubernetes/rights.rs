//! What each login to the chart's NATS is refused.

use async_nats::{Client, ConnectError, ConnectOptions};
use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::release::{Release, agent_pod, values};
use crate::harness::messages::*;
use crate::harness::nats_user::NatsUser;
use crate::harness::provider::Provider;
use crate::harness::server::Server;
use crate::harness::stage::Transport;
use crate::harness::{assert_has, assert_lacks, eventually, within};
use crate::keeper::credential;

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

impl Release {
    async fn connect(&self, options: ConnectOptions) -> Result<NatsUser, ConnectError> {
        NatsUser::connect(&format!("{}:4222", self.node.address(self.pod("nats"))), options).await
    }

    async fn user(&self, name: &str) -> NatsUser {
        self.connect(ConnectOptions::with_user_and_password(name.into(), self.secret(name).await))
            .await
            .unwrap()
    }

    async fn sidecar_login(&self, account: &str) -> NatsUser {
        self.connect(ConnectOptions::with_token(token(self, account).await)).await.unwrap()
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
    let mut approver = release.user("approver-manual").await;
    let mut reviews = approver.subscribe("sluice.review.manual.>").await;

    // One request is answered, so that the store has something to lose.
    let call = stage.sample(prompt("first")).await;
    let review = within("a review", reviews.next()).await.unwrap();
    approver.send(&review.reply.unwrap(), PURGE, json!({"decision": "allow"})).await;
    assert_answered(&stage.server.receive().await.json, &echoed("first"));
    stage.finish(call).await;

    let call = stage.sample(prompt("second")).await;
    let review = within("a review", reviews.next()).await.unwrap();
    let decide = review.reply.unwrap().to_string();
    let holder = tokio::spawn(hold(approver.client.clone(), decide.clone()));
    let answer = "sluice.reply.support.triage.model.x";
    let (mut own, mut other) = (release.sidecar_login("triage").await, release.sidecar_login("other").await);
    own.cannot_publish(&[&decide]).await;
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
        let mut connection = release.user(user).await;
        connection
            .cannot_publish(&[&[&decide, PRIVATE[1], PRIVATE[2], PRIVATE[4]], &STORE[..]].concat())
            .await;
        connection.cannot_publish(if may_answer { &[] } else { std::slice::from_ref(&answer) }).await;
        connection.cannot_publish(&CONTROLS[may_control.into()..]).await;
        connection.cannot_read(&[PRIVATE[0], PRIVATE[1], PRIVATE[3], PRIVATE[4]]).await;
        connection.cannot_read(if user == "model" { &[] } else { &PRIVATE[2..3] }).await;
    }

    // None of that decided the review.
    holder.abort();
    approver.send(&decide, "_INBOX.x", json!({"decision": "deny"})).await;
    assert_refused(&stage.server.receive().await.json, "denied");
    stage.finish(call).await;
    release.operate("sluice stop --all").await;
    assert_refused(&stage.sampled(prompt("third")).await, "stopped");
    assert_eq!(release.operate("sluice audit --json --outcome answered").await.lines().count(), 1);
    assert_lacks(release.process("keeper").output(), "Permissions Violation");
}

/// Keeps a review waiting under the same reply subject.
async fn hold(approver: Client, reply_to: String) {
    let mut beats = tokio::time::interval(std::time::Duration::from_secs(1));
    loop {
        beats.tick().await;
        approver.publish(reply_to.clone(), r#"{"status":"working"}"#.into()).await.unwrap();
    }
}

#[tokio::test]
async fn under_the_callout_a_sidecars_token_buys_nothing() {
    let (cluster, provider) = tokio::join!(Cluster::start(), Provider::manual());
    cluster.add_namespace("sluice", &[]).await;
    cluster.add_namespace("support", &["triage", "other"]).await;
    let (config, files) = (credential::settings(&provider), json!({"policy.cedar": credential::POLICY}));
    let one = json!({"replicas": 1});
    cluster
        .helm("install", &values(json!({"keeper": one, "screen": one, "config": config, "files": files})))
        .await;
    let release = Release::run(cluster).await;
    let logins = [release.sidecar_login("triage").await, release.sidecar_login("other").await];
    credential::assert_buys_nothing(logins, provider, async |line: &str| release.operate(line).await).await;
    assert_has(release.operate("sluice status").await, "% of its room");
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
        assert_has(release.connect(login).await.err().unwrap(), "authorization violation");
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
        release.connect(ConnectOptions::with_token(good.clone())).await.is_err()
    })
    .await;

    // Every JWT starts so.
    for output in release.running.iter().map(|(_, process)| process.output()).chain([sidecar.output()]) {
        assert_lacks(output, "eyJ");
    }
}
