//! The settings that the keeper enforces.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::policy::Policy;
use crate::config::Config;
use crate::domain::{Name, Pricing, Refusal};
use crate::protocol::Admission;

pub struct KeeperSettings {
    pub config: Arc<Config>,
    pub policy: Option<Policy>,
    /// Found at the first request, so that the catalogue slows no start.
    prices: OnceLock<HashMap<Name, Pricing>>,
}

impl KeeperSettings {
    /// Reads and checks the policy file, if there is one.
    pub fn new(config: Arc<Config>) -> anyhow::Result<Self> {
        config.check_prices()?;
        let policy = Policy::of(&config)?;
        Ok(Self { policy, ..Self::without_policy(config) })
    }

    /// For a keeper that admits nothing.
    pub fn without_policy(config: Arc<Config>) -> Self {
        Self { config, policy: None, prices: OnceLock::new() }
    }

    pub(super) fn pricing(&self, model: &Name) -> Option<&Pricing> {
        let models = self.config.models.iter();
        self.prices
            .get_or_init(|| {
                models.filter_map(|(name, model)| Some((name.clone(), model.pricing()?))).collect()
            })
            .get(model)
    }

    /// Why policy does not let the request use this model, if it does not.
    pub(super) fn denial(&self, admission: &Admission, model: &Name) -> Option<Refusal> {
        self.policy.as_ref()?.denial(
            admission,
            model,
            self.config.models.get(model).map(|model| model.provider),
        )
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
