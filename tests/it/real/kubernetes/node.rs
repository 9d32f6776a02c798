//! Stands in for a kubelet: runs a pod's containers as processes, with the arguments, variables and files
//! that its spec gives them. Only paths and addresses are changed, to a folder and to loopback.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::cluster::{API_PORT, Cluster};
use super::{items, text};
use crate::harness::nats::NEWEST;
use crate::harness::process::Process;
use crate::harness::sluice::{BINARY, Ran, run};
use crate::harness::{eventually, http, tool};

/// Where the volumes of the chart, the injector and Kubernetes are mounted.
const MOUNTED: [&str; 4] = ["/etc/sluice", "/etc/nats", "/var/lib/nats", "/var/run/secrets"];

pub(super) struct Node {
    pub(super) cluster: Cluster,
    addresses: HashMap<String, Ipv4Addr>,
    /// The cluster's DNS.
    hosts: HashMap<String, Ipv4Addr>,
    folder: TempDir,
}

impl Node {
    pub(super) fn join(cluster: Cluster) -> Self {
        Self { cluster, addresses: HashMap::new(), hosts: HashMap::new(), folder: TempDir::new().unwrap() }
    }

    /// The first pod of a Service gets its address, since nothing here forwards connections.
    pub(super) async fn schedule(&mut self, pod: &Value) {
        let (name, namespace) = (text(&pod["metadata"]["name"]), text(&pod["metadata"]["namespace"]));
        let mut address = Ipv4Addr::from(self.cluster.block + 257 + self.addresses.len() as u32);
        let services = self.cluster.get(&format!("/api/v1/namespaces/{namespace}/services")).await.unwrap();
        for service in items(&services["items"]) {
            let mut selector = service["spec"]["selector"].as_object().unwrap().iter();
            if !selector.all(|(key, value)| pod["metadata"]["labels"][key] == *value) {
                continue;
            }
            let host = format!("{}.{namespace}.svc.cluster.local", text(&service["metadata"]["name"]));
            match text(&service["spec"]["clusterIP"]).parse() {
                Ok(own) if !self.hosts.contains_key(&host) => {
                    address = *self.hosts.entry(host).or_insert(own)
                }
                Ok(_) => {}
                // The API server lists by name, so a headless Service comes after the one it is named for.
                Err(_) => drop(self.hosts.insert(format!("{name}.{host}"), address)),
            }
        }
        assert!(address.is_loopback());
        self.addresses.insert(name.into(), address);
    }

    pub(super) fn address(&self, pod: &Value) -> Ipv4Addr {
        self.addresses[text(&pod["metadata"]["name"])]
    }

    /// Runs the init containers that end, and starts the first container that stays.
    pub(super) async fn start(&self, pod: &Value) -> Process {
        for container in items(&pod["spec"]["initContainers"]).filter(|container| !is_sidecar(container)) {
            let ran = run(&mut self.command(pod, container, &words(container)).await).await;
            assert!(ran.succeeded, "{}", ran.stderr);
        }
        Process::start(&mut self.command(pod, lasting(pod), &words(lasting(pod))).await)
    }

    /// As `kubectl exec` would.
    pub(super) async fn exec(&self, pod: &Value, line: &str) -> Ran {
        run(&mut self.command(pod, lasting(pod), &line.split(' ').collect::<Vec<_>>()).await).await
    }

    pub(super) async fn passes_probes(&self, pod: &Value) -> bool {
        for probe in
            ["startupProbe", "livenessProbe", "readinessProbe"].iter().filter_map(|key| lasting(pod).get(key))
        {
            let url = format!(
                "http://{}:{}{}",
                self.address(pod),
                probe["httpGet"]["port"],
                text(&probe["httpGet"]["path"])
            );
            if !http().get(url).send().await.is_ok_and(|response| response.status().is_success()) {
                return false;
            }
        }
        true
    }

    pub(super) async fn until_ready(&self, pod: &Value) {
        eventually(text(&pod["metadata"]["name"]), async || self.passes_probes(pod).await).await;
    }

    async fn command(&self, pod: &Value, container: &Value, words: &[&str]) -> Command {
        let home = self.folder.path().join(text(&pod["metadata"]["name"]));
        let root = home.join(text(&container["name"]));
        let adapt = |original: &str| self.adapt(original, &root, self.address(pod));
        for mount in items(&container["volumeMounts"]) {
            let (shared, at) =
                (home.join("volumes").join(text(&mount["name"])), root.join(&text(&mount["mountPath"])[1..]));
            std::fs::create_dir_all(&shared).unwrap();
            std::fs::create_dir_all(at.parent().unwrap()).unwrap();
            if at.exists() {
                continue;
            }
            std::os::unix::fs::symlink(&shared, &at).unwrap();
            for (name, content) in
                self.files(pod, super::named(&pod["spec"]["volumes"], text(&mount["name"]))).await
            {
                std::fs::write(at.join(name), adapt(&content)).unwrap();
            }
        }
        let program = match words[0] {
            "sluice" => PathBuf::from(BINARY),
            "nats-server" => tool(NEWEST),
            other => other.into(),
        };
        let mut command = Command::new(program);
        command.args(words[1..].iter().map(|word| adapt(word))).env_clear();
        command.envs(self.env(pod, container).await.iter().map(|(name, value)| (name, adapt(value))));
        command.env("KUBERNETES_SERVICE_HOST", self.cluster.address.to_string());
        command.env("KUBERNETES_SERVICE_PORT", API_PORT.to_string());
        command
    }

    fn adapt(&self, original: &str, root: &Path, own: Ipv4Addr) -> String {
        let mut text =
            original.replace("0.0.0.0", &own.to_string()).replace("127.0.0.1:8642", &format!("{own}:8642"));
        for path in MOUNTED {
            text = text.replace(path, &format!("{}{path}", root.display()));
        }
        for (host, address) in &self.hosts {
            text = text.replace(host, &address.to_string());
        }
        assert!(!text.contains(".svc.cluster.local:4222"), "no Service has the broker's name");
        text
    }

    pub(super) async fn env(&self, pod: &Value, container: &Value) -> BTreeMap<String, String> {
        let mut env = BTreeMap::new();
        for source in items(&container["envFrom"]) {
            env.extend(self.data(pod, "secrets", &source["secretRef"]["name"]).await);
        }
        for variable in items(&container["env"]) {
            let from = &variable["valueFrom"];
            let value = match (from.get("secretKeyRef"), from.get("fieldRef")) {
                (Some(key), _) => {
                    match self.data(pod, "secrets", &key["name"]).await.remove(text(&key["key"])) {
                        None if key["optional"] == true => continue,
                        value => value.unwrap(),
                    }
                }
                (_, Some(reference)) => field(pod, reference),
                _ if from["resourceFieldRef"]["resource"] == "limits.memory" => {
                    let limit = text(&container["resources"]["limits"]["memory"]);
                    limit.parse::<sluice::config::Size>().unwrap().0.to_string()
                }
                _ => env
                    .iter()
                    .fold(text(&variable["value"]).to_owned(), |value, (name, earlier): (_, &String)| {
                        value.replace(&format!("$({name})"), earlier)
                    }),
            };
            env.insert(text(&variable["name"]).to_owned(), value);
        }
        env
    }

    pub(super) async fn files(&self, pod: &Value, volume: &Value) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        for source in items(&volume["projected"]["sources"]).chain([volume]) {
            for (key, kind) in [("configMap", "configmaps"), ("secret", "secrets")] {
                let Some(source) = source.get(key) else { continue };
                let data = self.data(pod, kind, source.get("name").unwrap_or(&source["secretName"])).await;
                let chosen =
                    |item: &Value| (text(&item["path"]).to_owned(), data[text(&item["key"])].clone());
                files.extend(
                    source.get("items").map_or(data.clone(), |list| items(list).map(chosen).collect()),
                );
            }
            for item in items(&source["downwardAPI"]["items"]) {
                files.insert(text(&item["path"]).into(), field(pod, &item["fieldRef"]));
            }
            if let Some(token) = source.get("serviceAccountToken") {
                let metadata = &pod["metadata"];
                let spec = json!({
                    "audiences": token.get("audience").into_iter().collect::<Vec<_>>(),
                    "expirationSeconds": token["expirationSeconds"],
                    "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]},
                });
                let account = pod["spec"]["serviceAccountName"].as_str().unwrap_or("default");
                files.insert(
                    text(&token["path"]).into(),
                    self.cluster.token(text(&metadata["namespace"]), account, spec).await,
                );
            }
        }
        files
    }

    /// Of a ConfigMap or a Secret in the pod's own namespace.
    pub(super) async fn data(&self, pod: &Value, kind: &str, name: &Value) -> BTreeMap<String, String> {
        let path =
            format!("/api/v1/namespaces/{}/{kind}/{}", text(&pod["metadata"]["namespace"]), text(name));
        let mut data: BTreeMap<String, String> =
            serde_json::from_value(self.cluster.get(&path).await.unwrap()["data"].take()).unwrap();
        for value in data.values_mut().filter(|_| kind == "secrets") {
            *value = String::from_utf8(STANDARD.decode(&value).unwrap()).unwrap();
        }
        data
    }
}

fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

/// The test itself plays any container after this one.
pub(super) fn lasting(pod: &Value) -> &Value {
    items(&pod["spec"]["initContainers"])
        .find(|container| is_sidecar(container))
        .unwrap_or(&pod["spec"]["containers"][0])
}

fn words(container: &Value) -> Vec<&str> {
    items(&container["command"]).chain(items(&container["args"])).map(text).collect()
}

fn field(pod: &Value, reference: &Value) -> String {
    let path = text(&reference["fieldPath"]).strip_prefix("metadata.").unwrap();
    let annotation = path
        .strip_prefix("annotations['")
        .map(|key| &pod["metadata"]["annotations"][key.trim_end_matches("']")]);
    text(annotation.unwrap_or(&pod["metadata"][path])).into()
}
