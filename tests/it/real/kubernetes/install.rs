//! From `helm install` to a sampling request, and back to nothing.

use std::convert::identity;

use http::Method;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::node::lasting;
use super::release::{IMAGE, Release, agent_pod, values};
use super::{documents, items, named, text};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::server::Server;
use crate::harness::stage::{Stage, Transport};
use crate::harness::{assert_has, assert_lacks, eventually, in_repo, tool};

const WEBHOOK: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/sluice.sluice";

#[tokio::test]
async fn one_install_and_one_label_answer_a_sampling_request() {
    let (cluster, server, mut provider) =
        tokio::join!(Cluster::start(), Server::start(Transport::Http), Provider::manual());
    cluster.add_namespace("sluice", &[]).await;
    cluster.add_secret("sluice", "keys", json!({"MODEL_KEY": "sk-provider"})).await;
    cluster.add_namespace("support", &["triage.v2", "stranger"]).await;
    cluster.add_secret("support", "sluice-servers", json!({"DOCS_TOKEN": "for-docs"})).await;
    let mut values = values(json!({
        "model": {"replicas": 1, "secrets": ["keys"]},
        "files": {"policy.cedar": "permit (principal, action, resource);"},
        "config": {
            "servers": {
                "docs": {"url": server.url, "sampling": "auto", "headers": {"Authorization": "Bearer ${DOCS_TOKEN}"}},
                "payroll": {"url": "http://payroll/mcp", "sampling": false},
            },
            "agents": {"support/triage_v2": {"servers": ["docs"]}, "finance/clerk": {"servers": ["payroll"]}},
            "models": {"small": {"provider": "openai", "model": "small-1", "baseUrl": provider.url, "apiKey": "${MODEL_KEY}"}},
            "budgets": [{"name": "ceiling", "per": "total", "window": "day", "tokens": 5_000_000}],
            "policyFile": "policy.cedar",
        },
    }));
    assert_has(cluster.helm("install", &values).await.stdout, "$SLUICE_URL/mcp/docs");
    fails_closed_for_labelled_pods_only(&cluster).await;

    let mut release = Release::run(cluster).await;
    for (pod, _) in &release.running {
        let has_key = release.node.env(pod, lasting(pod)).await.contains_key("MODEL_KEY");
        assert_eq!(has_key, pod == release.pod("model"), "{}", pod["metadata"]["name"]);
    }
    let pod = injected_pod(release.cluster()).await;
    refuses_pods_that_it_cannot_serve_safely(release.cluster()).await;

    let mut stage = release.stage(&pod, server).await;
    let call = stage.sample(prompt("hi")).await;
    assert_eq!(call.header("authorization"), Some("Bearer for-docs"));
    let asked = provider.next().await;
    assert_eq!(asked.sent.headers["authorization"], "Bearer sk-provider");
    asked.answer("Paris");
    assert_answered(&stage.server.receive().await.json, "Paris");
    stage.finish(call).await;
    let row: Value = serde_json::from_str(&release.operate("sluice audit --json").await).unwrap();
    assert_eq!((text(&row["namespace"]), text(&row["agent"])), ("support", "triage_v2"));
    assert_has(release.operate("sluice status").await, "a worker answers");

    outlives_the_broker(&mut release, &pod, &mut stage).await;
    drains_on_sigterm(stage, &mut provider).await;

    let cluster = release.cluster();
    let generated = async || {
        let data = async |name| {
            cluster.get(&format!("/api/v1/namespaces/sluice/secrets/{name}")).await.unwrap()["data"].take()
        };
        let ca = cluster.get(WEBHOOK).await.unwrap()["webhooks"][0]["clientConfig"]["caBundle"].take();
        (data("sluice-generated").await, data("sluice-injector").await, ca)
    };
    let before = generated().await;
    values["extraApprovers"] = json!({"mine": {"image": "mine", "autoscaling": {"maxReplicas": 4}, "resources": {"requests": {"cpu": "10m"}}}});
    values["networkPolicy"] = json!({"consoleFrom": [{"podSelector": {}}]});
    cluster.helm("upgrade", &values).await;
    let mut after = generated().await;
    assert!(after.0.as_object_mut().unwrap().shift_remove("approver-mine").is_some());
    assert!(before == after, "an upgrade keeps what was generated");
    cluster
        .get("/apis/autoscaling/v2/namespaces/sluice/horizontalpodautoscalers/sluice-approver-mine")
        .await
        .unwrap();

    cluster.helm("uninstall", &Value::Null).await;
    for gone in [
        WEBHOOK,
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/sluice.sluice",
        "/api/v1/namespaces/sluice/secrets/sluice-generated",
    ] {
        assert_has(cluster.get(gone).await.unwrap_err(), "not found");
    }
    eventually("the label to mean nothing", async || {
        let made = cluster.create("support", &agent_pod("triage.v2")).await;
        made.is_ok_and(|pod| pod["spec"]["initContainers"].is_null())
    })
    .await;
}

/// While no injector runs.
async fn fails_closed_for_labelled_pods_only(cluster: &Cluster) {
    let mut pod = agent_pod("triage.v2");
    eventually("the API server to learn of the webhook", async || {
        let tried = cluster.call(Method::POST, "/api/v1/namespaces/support/pods?dryRun=All", &pod).await;
        tried.is_err_and(|message| message.contains("failed calling webhook"))
    })
    .await;
    pod["metadata"]["labels"] = json!({});
    assert_eq!(cluster.create("support", &pod).await.unwrap()["spec"]["initContainers"], Value::Null);
}

async fn injected_pod(cluster: &Cluster) -> Value {
    let mut template = agent_pod("triage.v2");
    let claim = json!({"sluice.dev/config": "{namespace: finance, agent: clerk}"});
    template["metadata"] =
        json!({"labels": {"app": "triage", "sluice.dev/inject": "true"}, "annotations": claim});
    let spec = json!({"selector": {"matchLabels": {"app": "triage"}}, "template": {"metadata": template["metadata"], "spec": template["spec"]}});
    let deployment =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "triage"}, "spec": spec});
    cluster.create("support", &deployment).await.unwrap();
    let pod = cluster.pods("support", "app=triage", 1).await.remove(0);

    let (sidecar, agent) = (&pod["spec"]["initContainers"][0], &pod["spec"]["containers"][0]);
    assert_eq!(
        (text(&sidecar["restartPolicy"]), text(&sidecar["image"])),
        ("Always", &*format!("{IMAGE}:0.1.0"))
    );
    assert_eq!(
        (&sidecar["startupProbe"]["httpGet"]["path"], &sidecar["readinessProbe"]),
        (&json!("/readyz"), &Value::Null)
    );
    assert_eq!(named(&agent["env"], "SLUICE_URL")["value"], "http://127.0.0.1:8642");
    assert!(items(&agent["volumeMounts"]).all(|mount| mount["name"] != "sluice"));
    let settings = text(&pod["metadata"]["annotations"]["sluice.dev/config"]);
    for not_its_own in ["finance", "payroll", "MODEL_KEY", "ceiling", "policy", "PASSWORD", "CONSOLE_TOKEN"] {
        assert_lacks(settings, not_its_own);
    }
    let secrets = cluster.get("/api/v1/namespaces/support/secrets").await.unwrap();
    assert_eq!(items(&secrets["items"]).count(), 1, "no Secret is copied");

    let metadata = json!({"name": "copy", "labels": {"sluice.dev/inject": "true"}, "annotations": pod["metadata"]["annotations"]});
    let copy = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]});
    assert_eq!(cluster.create("support", &copy).await.unwrap()["spec"], pod["spec"]);
    pod
}

async fn refuses_pods_that_it_cannot_serve_safely(cluster: &Cluster) {
    let refusal = async |pod: &Value| cluster.create("support", pod).await.unwrap_err();
    assert_has(refusal(&agent_pod("stranger")).await, "no server for support/stranger");
    let mut pod = agent_pod("triage.v2");
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "sluice", "mountPath": "/token"}]);
    assert_has(refusal(&pod).await, "for the sidecar alone");
}

async fn outlives_the_broker(release: &mut Release, pod: &Value, stage: &mut Stage) {
    release.process("nats").kill().await;
    stage.sluice.process.line_with("lost the connection to NATS").await;
    assert!(release.node.passes_probes(pod).await);
    stage.assert_quiet(identity).await;
    *release.process("nats") = release.node.start(release.pod("nats")).await;
    stage.sluice.process.lines_with("connected to NATS", 2).await;
    for (pod, _) in &release.running {
        release.node.until_ready(pod).await;
    }
    assert_has(release.operate("sluice audit --json").await, "triage_v2");
}

/// With an idle stream open, too.
async fn drains_on_sigterm(mut stage: Stage, provider: &mut Provider) {
    stage.agent.listen().await;
    let call = stage.sample(prompt("last")).await;
    let asked = provider.next().await;
    stage.sluice.process.signal(Signal::SIGTERM);
    eventually("the drain to begin", async || stage.sluice.admin("/readyz").await.status() == 503).await;
    asked.answer("Rome");
    assert_answered(&stage.server.receive().await.json, "Rome");
    stage.finish(call).await;
    assert!(stage.sluice.process.exit().await.success());
    assert_lacks(stage.sluice.process.output(), "work still open");
}

#[tokio::test]
async fn the_plain_manifests_work_with_three_brokers_and_a_users_own_workers() {
    let cluster = Cluster::start().await;
    cluster.add_namespace("sluice", &[]).await;
    cluster.add_namespace("support", &[]).await;
    let python = |script| json!({"image": "python", "command": [tool("py2/bin/python"), "-B"], "args": [in_repo(script)]});
    let values = values(json!({
        "nats": {"replicas": 3},
        "injector": {"enabled": false},
        "extraApprovers": {"house-rules": python("examples/approver.py")},
        "extraModels": {"mine": python("examples/model_worker.py")},
        "config": {"models": {"mine": {"provider": "external"}}},
    }));
    cluster.helm("install", &values).await;
    let mut release = Release::run(cluster).await;
    for worker in ["approver-house-rules", "model-mine"] {
        release.process(worker).line_with("serving sluice.").await;
    }

    let manifest =
        |name: &str| std::fs::read_to_string(in_repo(&format!("deploy/kubernetes/{name}.yaml"))).unwrap();
    let mut server = Server::start(Transport::Http).await;
    let shared = manifest("agent").replace("http://docs:3000/mcp", &server.url).replace("small", "mine");
    for object in documents(&shared.replace("sampling: auto", "sampling: approve, approvers: [house-rules]"))
    {
        release.cluster().create("support", &object).await.unwrap();
    }
    for name in ["native-sidecar", "ordinary-sidecar", "job"] {
        release.cluster().create("support", &documents(&manifest(name))[0]).await.unwrap();
        let pod = release.cluster().pods("support", &format!("app={name}"), 1).await.remove(0);
        let mut stage = release.stage(&pod, server).await;
        assert_answered(&stage.sampled(prompt("mail a@example.com")).await, "MAIL [EMAIL]");
        // A Job completes only if its sidecar then ends.
        stage.sluice.process.signal(Signal::SIGTERM);
        assert!(stage.sluice.process.exit().await.success());
        server = stage.server;
    }
    let url =
        format!("http://{}:8222/jsz?streams=true&config=true", release.node.address(release.pod("nats")));
    let store: Value = crate::harness::http().get(url).send().await.unwrap().json().await.unwrap();
    assert_eq!(store["config"]["sync_always"], true);
    let streams = &named(&store["account_details"], "SLUICE")["stream_detail"];
    assert_eq!(named(streams, "SLUICE_LOG")["config"]["num_replicas"], 3);
}
