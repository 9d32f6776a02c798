use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Address;
use super::values::within;

/// The Kubernetes webhook that adds sidecars to pods. The chart writes this.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Injector {
    /// Where to serve the webhook, at /inject.
    pub listen: Address,
    /// A PEM certificate chain. It and `keyFile` are read again when they change.
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// What sidecars' tokens are issued for. The same as `callout.audience`.
    pub audience: String,
    /// The sidecar's image.
    pub image: String,
    /// Secrets for pulling it, in each pod's own namespace.
    #[serde(default)]
    pub image_pull_secrets: Vec<String>,
    #[serde(default)]
    pub resources: Resources,
    /// More variables for the sidecar, such as OTEL_EXPORTER_OTLP_ENDPOINT.
    #[serde(default)]
    pub env: IndexMap<String, String>,
    /// The whole file, from which each sidecar's part is cut.
    #[serde(skip)]
    pub file: serde_json::Value,
}

/// As in a Kubernetes container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Resources {
    requests: IndexMap<String, String>,
    limits: IndexMap<String, String>,
}

impl Resources {
    pub fn has_memory_limit(&self) -> bool {
        self.limits.contains_key("memory")
    }
}

impl Injector {
    pub(super) fn resolve(self, file: serde_json::Value, folder: &Path) -> Self {
        let (cert_file, key_file) = (within(folder, &self.cert_file), within(folder, &self.key_file));
        Self { cert_file, key_file, file, ..self }
    }
}
