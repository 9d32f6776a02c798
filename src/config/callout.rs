use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::fault_list::FaultList;
use super::values::within;
use super::{Nats, Period, Template};

/// How the keeper admits sidecars to NATS by their Kubernetes service account. The chart writes this.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Callout {
    /// The NATS user that gets the server's auth requests, in an account of its own.
    user: Template,
    password: Template,
    /// The NATS account that sidecars join.
    pub account: String,
    /// A file of random text, from which the signing key is made. `sluice issuer` prints its public half.
    pub seed_file: PathBuf,
    /// What a sidecar's token must have been issued for.
    pub audience: String,
    /// How long a connection lasts before its token is reviewed again.
    pub lease: Period,
    /// The URL of the Kubernetes API server.
    pub api_server: Template,
    /// The keeper's own token, which may create TokenReviews. It is read for each review.
    pub token_file: PathBuf,
    /// PEM certificates to trust for `apiServer`.
    pub ca_file: PathBuf,
}

impl Callout {
    /// The same broker, as the callout's own user.
    pub fn login(&self, nats: &Nats) -> Nats {
        let (user, password) = (Some(self.user.clone()), Some(self.password.clone()));
        Nats { user, password, creds_file: None, token_file: None, ..nats.clone() }
    }

    pub(super) fn secrets(&self) -> [&Template; 2] {
        [&self.user, &self.password]
    }

    pub(super) fn resolve(mut self, folder: &Path, faults: &mut FaultList) -> Self {
        if let Some(fault) = self.api_server.fault(Template::resolve_url) {
            faults.add("callout.apiServer", fault);
        }
        // To Kubernetes, no audience means the API server's own, which every pod's token has.
        if self.audience.is_empty() {
            faults.add("callout.audience", "cannot be empty");
        }
        for path in [&mut self.seed_file, &mut self.token_file, &mut self.ca_file] {
            *path = within(folder, path);
        }
        self
    }
}
