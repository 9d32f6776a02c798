//! The settings that the keeper enforces.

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
}
