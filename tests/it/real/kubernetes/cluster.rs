//! A control plane with no node: etcd, the API server and the controllers that make pods.

use std::net::Ipv4Addr;
use std::path::Path;

use http::{Method, Request, StatusCode};
use serde_json::{Value, json};
use sluice::limits::Account;
use sluice::net::client::{self, Client};
use tokio::process::Command;

use super::{items, loopback_block, text};
use crate::harness::process::Process;
use crate::harness::sluice::{Config, Ran, run};
use crate::harness::{eventually, in_repo, tool, within};

pub(super) const API_PORT: u16 = 6443;

pub(super) struct Cluster {
    /// Services get the 255 addresses after this one, and the rest of the block is for pods.
    pub(super) block: u32,
    pub(super) address: Ipv4Addr,
    client: Client,
    token: String,
    processes: Vec<Process>,
    files: Config,
}

impl Cluster {
    pub(super) async fn start() -> Self {
        let (files, block, token) =
            (Config::new(""), loopback_block(), format!("{:x}", rand::random::<u128>()));
        let address = Ipv4Addr::from(block + 1);
        let url = format!("https://{address}:{API_PORT}");
        let serving = rcgen::generate_simple_self_signed([address.to_string()]).unwrap();
        let (ca, signer) = (files.write("api.crt", &serving.cert.pem()), rcgen::KeyPair::generate().unwrap());
        files.write("api.key", &serving.signing_key.serialize_pem());
        files.write("accounts.key", &signer.serialize_pem());
        files.write("accounts.pub", &signer.public_key_pem());
        files.write("tokens.csv", &format!("{token},admin,admin,system:masters"));
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": ca}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        });
        files.write("kubeconfig", &kubeconfig.to_string());
        let client = client::for_url(&url.parse().unwrap(), Some(&ca)).unwrap();
        let mut cluster = Self { block, address, client, token, processes: Vec::new(), files };

        let (clients, peers) = (format!("http://{address}:2379"), format!("http://{address}:2380"));
        cluster.launch(&format!(
            "etcd --data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients} \
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        ));
        cluster.launch(&format!(
            "kube-apiserver --etcd-servers={clients} --bind-address={address} --advertise-address={address} \
             --secure-port={API_PORT} --tls-cert-file=api.crt --tls-private-key-file=api.key \
             --service-cluster-ip-range={}/24 --endpoint-reconciler-type=none \
             --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer={url} \
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key",
            Ipv4Addr::from(block)
        ));
        eventually("the API server", async || {
            cluster.send(Method::GET, "/readyz", &Value::Null).await.is_some_and(|(status, _)| status == 200)
        })
        .await;
        cluster.launch(
            "kube-controller-manager --kubeconfig=kubeconfig --root-ca-file=api.crt --secure-port=0 --leader-elect=false \
             --kube-api-qps=200 --controllers=deployment,replicaset,statefulset,job,serviceaccount,root-ca-cert-publisher",
        );
        cluster
    }

    fn launch(&mut self, line: &str) {
        let mut words = line.split_whitespace();
        let mut command = Command::new(tool(&format!("bin/{}", words.next().unwrap())));
        self.processes.push(Process::start(command.args(words).current_dir(self.files.folder()).env_clear()));
    }

    /// `helm <verb> sluice`, in the namespace `sluice`.
    pub(super) async fn helm(&self, verb: &str, values: &Value) -> Ran {
        let mut command = helm(self.files.folder());
        command.args([verb, "sluice", "--namespace", "sluice"]);
        if !values.is_null() {
            command
                .arg(in_repo("charts/sluice"))
                .arg("-f")
                .arg(self.files.write("values.json", &values.to_string()));
        }
        let ran = run(&mut command).await;
        assert!(ran.succeeded, "helm {verb}: {}", ran.stderr);
        ran
    }

    pub(super) async fn send(&self, method: Method, path: &str, body: &Value) -> Option<(StatusCode, Value)> {
        let request =
            Request::builder().method(method).uri(format!("https://{}:{API_PORT}{path}", self.address));
        let request = request
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", "application/json");
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let response = within(path, self.client.request(request.body(body.into()).unwrap())).await.ok()?;
        let (status, body) = (
            response.status(),
            sluice::net::body::read_body(response.into_body(), 16 << 20, &Account::unlimited()).await.ok()?,
        );
        Some((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    /// The object, or the message with which it was refused.
    pub(super) async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        let (status, reply) = self.send(method, path, body).await.unwrap();
        if status.is_success() { Ok(reply) } else { Err(reply["message"].to_string()) }
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value, String> {
        self.call(Method::GET, path, &Value::Null).await
    }

    pub(super) async fn create(&self, namespace: &str, object: &Value) -> Result<Value, String> {
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase());
        let group = if version == "v1" { "api" } else { "apis" };
        let path = format!("/{group}/{version}/namespaces/{namespace}/{kind}s?fieldValidation=Strict");
        self.call(Method::POST, &path, object).await
    }

    /// A `restricted` one, with these service accounts.
    pub(super) async fn add_namespace(&self, name: &str, accounts: &[&str]) {
        let metadata = json!({"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
        self.call(Method::POST, "/api/v1/namespaces", &json!({"metadata": metadata})).await.unwrap();
        for account in accounts {
            let account =
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}});
            self.create(name, &account).await.unwrap();
        }
        for made in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
            eventually(made, async || self.get(&format!("/api/v1/namespaces/{name}/{made}")).await.is_ok())
                .await;
        }
    }

    pub(super) async fn add_secret(&self, namespace: &str, name: &str, data: Value) {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        self.create(namespace, &secret).await.unwrap();
    }

    /// Waits until the controllers have made `count` pods with the label.
    pub(super) async fn pods(&self, namespace: &str, label: &str, count: usize) -> Vec<Value> {
        let (path, mut pods) =
            (format!("/api/v1/namespaces/{namespace}/pods?labelSelector={label}"), Vec::new());
        eventually(&format!("{count} pods with {label}"), async || {
            pods = items(&self.get(&path).await.unwrap()["items"]).cloned().collect();
            pods.len() >= count
        })
        .await;
        pods
    }

    pub(super) async fn token(&self, namespace: &str, account: &str, spec: Value) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        text(&self.call(Method::POST, &path, &json!({"spec": spec})).await.unwrap()["status"]["token"]).into()
    }
}

/// With none of the developer's own settings, and so none of their clusters.
pub(super) fn helm(home: &Path) -> Command {
    let mut command = Command::new(tool("bin/helm"));
    command.env_clear().env("HOME", home).env("KUBECONFIG", home.join("kubeconfig"));
    command
}
