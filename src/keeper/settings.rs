//! The settings that the keeper enforces.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::policy::Policy;
use crate::config::Config;

pub struct KeeperSettings {
    pub config: Arc<Config>,
    pub policy: Option<Policy>,
}

impl KeeperSettings {
    /// Reads and checks the policy file, if there is one.
    pub fn new(config: Arc<Config>) -> anyhow::Result<Self> {
        Ok(Self { policy: config.policy_file.as_deref().map(Policy::load).transpose()?, config })
    }

    /// What tells this file from the others that share its store. On a broker, all keepers have one file.
    pub(super) fn file_name(&self) -> String {
        match &self.config.path {
            _ if self.config.nats.is_some() => "the keeper's file".into(),
            Some(path) => path.display().to_string(),
            None => "the flags".into(),
        }
    }

    pub(super) fn digests(&self) -> BTreeMap<String, String> {
        let policy = self.policy.as_ref().map_or("none", |policy| &policy.digest);
        self.config.digests.clone().into_iter().chain([("policy".into(), policy.into())]).collect()
    }
}
