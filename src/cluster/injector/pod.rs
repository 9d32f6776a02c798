//! What changes in a pod, and which pods are refused.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::part::Part;
use super::sidecar::{CA_ANNOTATION, CONFIG_ANNOTATION, NAME, SCRATCH, Sidecar};
use crate::config::{Config, identity};

pub(super) const LABEL: &str = "sluice.dev/inject";
const SERVERS_ANNOTATION: &str = "sluice.dev/servers";
const SECRET_ANNOTATION: &str = "sluice.dev/secret";
const IMAGE_ANNOTATION: &str = "sluice.dev/image";
const DEFAULT_SECRET: &str = "sluice-servers";
const URL_VARIABLE: &str = "SLUICE_URL";

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    service_account_name: Option<String>,
    host_network: bool,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    volumes: Vec<Value>,
    image_pull_secrets: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
struct Container {
    name: String,
    #[serde(default)]
    env: Vec<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The JSON Patch that gives the pod its sidecar. Applied to its own result, it changes nothing.
pub(super) fn patch(pod: Value, namespace: &str, config: &Config) -> anyhow::Result<Value> {
    // The parser's own error might quote a variable's value.
    let Ok(Pod { metadata: Metadata { mut annotations }, mut spec }) = serde_json::from_value(pod) else {
        bail!("the pod cannot be read")
    };
    // A copy of a pod has the old sidecar, which gives way to today's.
    if annotations.remove(CONFIG_ANNOTATION).is_some() {
        annotations.remove(CA_ANNOTATION);
        spec.init_containers.retain(|container| container.name != NAME);
        spec.volumes.retain(|volume| !is_ours(volume));
    }
    spec.check()?;

    let settings = config.injector.as_ref().context("the injector's settings have no `injector`")?;
    let (namespace, agent) = identity(namespace, spec.service_account_name.as_deref().unwrap_or("default"))?;
    let annotation = |key| annotations.get(key).map(String::as_str);
    let part = Part::cut(config, &settings.file, &namespace, &agent, annotation(SERVERS_ANNOTATION))?;
    let own_image = annotation(IMAGE_ANNOTATION);
    if let (Some(server), None) = (&part.stdio_server, own_image) {
        bail!(
            "server `{server}` is a command, which Sluice's image lacks; name an image that has both in the annotation {IMAGE_ANNOTATION}"
        );
    }
    let secret = annotation(SECRET_ANNOTATION).unwrap_or(DEFAULT_SECRET);
    let sidecar = Sidecar { settings, part: &part, secret, own_image };

    for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
        if !container.env.iter().any(|variable| variable["name"] == URL_VARIABLE) {
            // First, so that the container's other variables can refer to it.
            container.env.insert(0, json!({"name": URL_VARIABLE, "value": part.url}));
        }
    }
    // First, so that it is ready for the pod's other init containers too, and is the last to stop.
    spec.init_containers.insert(0, serde_json::from_value(sidecar.container())?);
    spec.volumes.extend(sidecar.volumes());
    for secret in settings.image_pull_secrets.iter().map(|name| json!({"name": name})) {
        if !spec.image_pull_secrets.contains(&secret) {
            spec.image_pull_secrets.push(secret);
        }
    }
    annotations.insert(CONFIG_ANNOTATION.into(), part.text);
    annotations.extend(part.nats_ca.map(|pem| (CA_ANNOTATION.into(), pem)));

    // To JSON Patch, adding a member that exists replaces it.
    Ok(json!([
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
        {"op": "add", "path": "/spec/initContainers", "value": spec.init_containers},
        {"op": "add", "path": "/spec/containers", "value": spec.containers},
        {"op": "add", "path": "/spec/volumes", "value": spec.volumes},
        {"op": "add", "path": "/spec/imagePullSecrets", "value": spec.image_pull_secrets},
    ]))
}

impl Spec {
    fn check(&self) -> anyhow::Result<()> {
        ensure!(
            !self.host_network,
            "with hostNetwork, everything on the node could use this agent's sidecar"
        );
        ensure!(
            !self.volumes.iter().any(is_ours),
            "the volume names `{NAME}` and `{SCRATCH}` are the sidecar's"
        );
        for Container { name, rest, .. } in self.init_containers.iter().chain(&self.containers) {
            ensure!(name != NAME, "the pod has a container named `{NAME}` already; remove that or the label");
            let mounts = rest.get("volumeMounts").and_then(Value::as_array);
            ensure!(
                !mounts.is_some_and(|mounts| mounts.iter().any(is_ours)),
                "container `{name}` mounts a volume that is for the sidecar alone"
            );
        }
        Ok(())
    }
}

/// Of a volume or a mount.
fn is_ours(volume: &Value) -> bool {
    volume["name"] == NAME || volume["name"] == SCRATCH
}
