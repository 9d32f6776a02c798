//! The webhook by itself, with the test as the API server.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{Request, StatusCode};
use serde_json::{Value, json};
use sluice::config::Provider;
use sluice::domain::Allow;
use sluice::limits::Account;
use sluice::net::client;

use super::release::agent_pod;
use super::{items, named, text};
use crate::harness::sluice::{Config, Sluice};
use crate::harness::{assert_has, assert_lacks, within};

const FILE: &str = "
injector: {listen: '127.0.0.1:0', certFile: tls.crt, keyFile: tls.key, audience: sluice, image: sluice, imagePullSecrets: [pull]}
nats: {url: 'tls://keeper:hunter2@nats.example:4222', caFile: ca.pem}
defaults: {sampling: approve, maxTokens: 77}
directListen: 8644
directTls: {certFile: /in/the/image.crt, keyFile: door.key}
models:
  own: {provider: agent}
  small: {provider: mcp, baseUrl: 'https://models/sk-written', accepts: [images]}
servers:
  docs: {url: 'https://docs/${SHELF:-main}', headers: {X-Key: '${DOCS_KEY}'}, caFile: docs-ca.pem, direct: {token: '${DOOR}'}}
  files: {command: files}
user: {header: X-User}
hooks: {dlp: {url: 'https://dlp/hunter2'}}
agents: {support/*: {servers: {docs: {maxPerCall: 2, reviewers: [dlp]}, files: {}}, labels: {team: support}}}
";

struct Webhook {
    sluice: Sluice,
    config: Config,
    url: String,
    ca: PathBuf,
}

impl Webhook {
    async fn start() -> Self {
        let config = Config::new(FILE);
        config.write("ca.pem", "the broker's CA");
        let ca = issue(&config, "first");
        let sluice = config.serve(&["injector"]).await;
        let line: Value =
            serde_json::from_str(&sluice.process.line_with("injecting sidecars").await).unwrap();
        Self { url: format!("https://{}/inject", text(&line["listen"])), sluice, config, ca }
    }

    async fn post(&self, body: String) -> Option<(StatusCode, Value)> {
        let client = client::for_url(&self.url.parse().unwrap(), Some(&self.ca)).unwrap();
        let response =
            within("the webhook", client.request(Request::post(&self.url).body(body.into()).unwrap()))
                .await
                .ok()?;
        let (status, body) = (
            response.status(),
            sluice::net::body::read_body(response.into_body(), 1 << 20, &Account::unlimited()).await.ok()?,
        );
        Some((status, serde_json::from_slice(&body).unwrap()))
    }

    /// The pod as it would be stored, or why it is refused.
    async fn admit(&self, mut pod: Value) -> Result<Value, String> {
        let request = json!({"uid": "1", "operation": "CREATE", "namespace": "support", "object": pod});
        let response = self.post(json!({"request": request}).to_string()).await.unwrap().1["response"].take();
        if response["allowed"] != true {
            return Err(text(&response["status"]["message"]).into());
        }
        let patch = response.get("patch").map(|patch| STANDARD.decode(text(patch)).unwrap());
        for step in items(&patch.map_or(Value::Null, |patch| serde_json::from_slice(&patch).unwrap())) {
            let (parent, key) = text(&step["path"]).rsplit_once('/').unwrap();
            pod.pointer_mut(parent).unwrap()[key] = step["value"].clone();
        }
        Ok(pod)
    }
}

/// Puts a new certificate in place, and returns a copy to trust.
fn issue(config: &Config, name: &str) -> PathBuf {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    config.write("tls.key", &issued.signing_key.serialize_pem());
    config.write("tls.crt", &issued.cert.pem());
    config.write(name, &issued.cert.pem())
}

fn annotated(annotations: Value) -> Value {
    let mut pod = agent_pod("triage");
    pod["metadata"]["annotations"] = annotations;
    pod
}

#[tokio::test]
async fn a_sidecar_gets_its_own_servers_and_their_secrets_by_reference() {
    let webhook = Webhook::start().await;
    let pod = webhook
        .admit(annotated(json!({"sluice.dev/servers": "docs", "sluice.dev/secret": "ours"})))
        .await
        .unwrap();
    assert_eq!(webhook.sluice.metric("sluice_injections_total", &[r#"outcome="injected""#]).await, 1.0);
    let (sidecar, annotations) = (&pod["spec"]["initContainers"][0], &pod["metadata"]["annotations"]);
    let part = crate::config::parse(text(&annotations["sluice.dev/config"])).unwrap();
    assert_eq!((part.servers.len(), part.servers["docs"].rules.max_tokens), (1, 77));
    let docs = &part.servers["docs"];
    assert_eq!((docs.rules.max_per_call, &*docs.rules.reviewers[0], docs.user.is_some()), (2, "dlp", true));
    assert_eq!(part.labels("support", "triage")["team"], "support");
    assert_eq!(part.models["small"].accepts, [Allow::Images]);
    assert_eq!(
        ["own", "envelope"].map(|name| part.models[name].provider),
        [Provider::Agent, Provider::Envelope]
    );
    assert_eq!(part.direct_listen.unwrap().port(), 8644);
    assert_eq!(part.nats.unwrap().url.resolve().unwrap(), "tls://nats.example:4222");
    assert_eq!(annotations["sluice.dev/nats-ca"], "the broker's CA");
    for secret in ["hunter2", "sk-written"] {
        assert_lacks(&pod, secret);
    }
    for (key, optional) in [("DOCS_KEY", false), ("DOOR", false), ("SHELF", true)] {
        let reference = &named(&sidecar["env"], key)["valueFrom"]["secretKeyRef"];
        assert_eq!(*reference, json!({"name": "ours", "key": key, "optional": optional}));
    }
    let files = &named(&pod["spec"]["volumes"], "sluice")["projected"]["sources"][2]["secret"];
    let wanted = ["docs-ca.pem", "door.key"].map(|name| json!({"key": name, "path": name}));
    assert_eq!(*files, json!({"name": "ours", "items": wanted}));
    assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "pull"}]));
    assert_eq!(webhook.admit(pod.clone()).await, Ok(pod));

    let with_server = webhook.admit(annotated(json!({"sluice.dev/image": "files"}))).await.unwrap();
    assert_eq!(with_server["spec"]["initContainers"][0]["image"], "files");
    assert_eq!(webhook.admit(with_server.clone()).await, Ok(with_server));
}

#[tokio::test]
async fn an_oauth_secret_reaches_a_sidecar_only_by_reference() {
    let (webhook, pod) = (Webhook::start().await, annotated(json!({"sluice.dev/servers": "docs"})));
    webhook.config.edit("headers:", "oauth: {clientId: a, clientSecret: '${CRM_SECRET}'}, headers:");
    webhook.sluice.process.line_with("reloaded the settings").await;
    let admitted = webhook.admit(pod.clone()).await.unwrap();
    let variable = named(&admitted["spec"]["initContainers"][0]["env"], "CRM_SECRET");
    assert_eq!(variable["valueFrom"]["secretKeyRef"]["key"], "CRM_SECRET");
    webhook.config.edit("${CRM_SECRET}", "hunter2");
    webhook.sluice.process.lines_with("reloaded the settings", 2).await;
    assert_has(webhook.admit(pod).await.unwrap_err(), "servers.docs.oauth has a secret written out");
}

#[tokio::test]
async fn a_doubtful_pod_is_refused_and_an_unlabelled_one_is_left_alone() {
    let webhook = Webhook::start().await;
    let changed = |key: &str, value: Value| {
        let mut pod = annotated(json!({"sluice.dev/servers": "docs"}));
        pod["spec"][key] = value;
        pod
    };
    for (pod, why) in [
        (annotated(json!({})), "`files` is a command"),
        (annotated(json!({"sluice.dev/servers": "docs, payroll"})), "has no server"),
        (changed("hostNetwork", json!(true)), "hostNetwork"),
        (changed("containers", json!([{"name": "sluice"}])), "named `sluice` already"),
        (changed("volumes", json!([{"name": "sluice"}])), "are the sidecar's"),
        (changed("serviceAccountName", json!("a".repeat(129))), "is not a name"),
        (changed("containers", json!(7)), "cannot be read"),
    ] {
        assert_has(webhook.admit(pod).await.unwrap_err(), why);
    }
    let mut unlabelled = agent_pod("triage");
    unlabelled["metadata"]["labels"]["sluice.dev/inject"] = "false".into();
    assert_eq!(webhook.admit(unlabelled.clone()).await, Ok(unlabelled));
    for nonsense in ["", "[]", r#"{"request": {}}"#] {
        assert_eq!(webhook.post(nonsense.into()).await.unwrap().0, 400);
    }
}

#[tokio::test]
async fn a_new_certificate_and_new_settings_are_used_without_a_restart() {
    let mut webhook = Webhook::start().await;
    webhook.config.write("tls.key", &rcgen::KeyPair::generate().unwrap().serialize_pem());
    assert!(webhook.post(String::new()).await.is_some(), "half of a new pair is not used");
    let second = issue(&webhook.config, "second");
    assert!(webhook.post(String::new()).await.is_none(), "the first is no longer shown");
    webhook.ca = second;
    webhook.config.write("sluice.yaml", &FILE.replace("77", "88"));
    webhook.sluice.process.line_with("reloaded the settings").await;
    let pod = webhook.admit(annotated(json!({"sluice.dev/servers": "docs"}))).await.unwrap();
    assert_has(&pod["metadata"]["annotations"]["sluice.dev/config"], "88");
}
