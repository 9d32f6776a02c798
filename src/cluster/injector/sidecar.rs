//! The sidecar's container and volumes, which pass the `restricted` Pod Security level.

use serde_json::{Value, json};

use super::part::{CA_FILE, CONFIG_FILE, Part, TOKEN_FILE};
use crate::config::{CONTAINER_MEMORY_VARIABLE, Injector};

/// Of the container, and of the volume that holds its settings and its token.
pub(super) const NAME: &str = "sluice";
pub(super) const SCRATCH: &str = "sluice-tmp";
pub(super) const CONFIG_ANNOTATION: &str = "sluice.dev/config";
pub(super) const CA_ANNOTATION: &str = "sluice.dev/nats-ca";

const FOLDER: &str = "/etc/sluice";
const USER: u32 = 65532;
/// The shortest that Kubernetes issues.
const TOKEN_SECONDS: u32 = 600;

pub(super) struct Sidecar<'a> {
    pub(super) settings: &'a Injector,
    pub(super) part: &'a Part,
    /// The Secret, in the pod's own namespace, that has what its servers need.
    pub(super) secret: &'a str,
    /// An image that has a stdio server besides Sluice.
    pub(super) own_image: Option<&'a str>,
}

impl Sidecar<'_> {
    pub(super) fn container(&self) -> Value {
        let mut mounts = vec![json!({"name": NAME, "mountPath": FOLDER, "readOnly": true})];
        mounts.extend(self.own_image.map(|_| json!({"name": SCRATCH, "mountPath": "/tmp"})));
        let port = self.part.admin_port;
        // No readiness probe: a pod whose broker is down can still make ordinary tool calls.
        json!({
            "name": NAME,
            "image": self.own_image.unwrap_or(&self.settings.image),
            "restartPolicy": "Always",
            "command": ["sluice", "proxy", "-c", format!("{FOLDER}/{CONFIG_FILE}")],
            "env": self.env(),
            "ports": [{"name": "sluice-admin", "containerPort": port}],
            "startupProbe": {"httpGet": {"path": "/readyz", "port": port}, "periodSeconds": 1, "failureThreshold": 60},
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": port}, "timeoutSeconds": 5},
            "resources": self.settings.resources,
            "volumeMounts": mounts,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "readOnlyRootFilesystem": true,
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    }

    fn env(&self) -> Vec<Value> {
        let given = &self.settings.env;
        let secrets = self.part.variables.iter().filter(|(name, _)| !given.contains_key(*name));
        let secrets = secrets.map(|(name, is_needed)| {
            let key = json!({"name": self.secret, "key": name, "optional": !is_needed});
            json!({"name": name, "valueFrom": {"secretKeyRef": key}})
        });
        let memory = json!({"name": CONTAINER_MEMORY_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}});
        // Without a limit, Kubernetes would give the size of the node.
        let memory = self.settings.resources.has_memory_limit().then_some(memory);
        let given = given.iter().map(|(name, value)| json!({"name": name, "value": value}));
        memory.into_iter().chain(given).chain(secrets).collect()
    }

    pub(super) fn volumes(&self) -> Vec<Value> {
        let annotation = |key, path| json!({"path": path, "fieldRef": {"fieldPath": format!("metadata.annotations['{key}']")}});
        let mut annotations = vec![annotation(CONFIG_ANNOTATION, CONFIG_FILE)];
        annotations.extend(self.part.nats_ca.as_ref().map(|_| annotation(CA_ANNOTATION, CA_FILE)));
        let token = json!({"audience": self.settings.audience, "expirationSeconds": TOKEN_SECONDS, "path": TOKEN_FILE});
        let mut sources =
            vec![json!({"downwardAPI": {"items": annotations}}), json!({"serviceAccountToken": token})];
        // With no items, a source would bring every key.
        if !self.part.files.is_empty() {
            let items: Vec<_> =
                self.part.files.iter().map(|file| json!({"key": file, "path": file})).collect();
            sources.push(json!({"secret": {"name": self.secret, "items": items}}));
        }
        let mut volumes = vec![json!({"name": NAME, "projected": {"sources": sources}})];
        volumes.extend(self.own_image.map(|_| json!({"name": SCRATCH, "emptyDir": {}})));
        volumes
    }
}
