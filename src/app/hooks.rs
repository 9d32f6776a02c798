//! The hooks of the process that has the pipeline, as the settings now have them.

use std::collections::HashMap;

use tokio::sync::watch;
use tower::{ServiceExt, service_fn};

use crate::config::Config;
use crate::domain::Name;
use crate::hooks;
use crate::protocol::{Decision, Offer, Workers};
use crate::telemetry::Metrics;

pub(super) struct Hooks(watch::Sender<HashMap<Name, Workers<Decision>>>);

impl Hooks {
    pub(super) fn new(config: &Config, metrics: &Metrics) -> anyhow::Result<Self> {
        Ok(Self(watch::Sender::new(hooks::services(config, metrics)?)))
    }

    /// Returns the step that puts the new settings in force, which cannot fail.
    pub(super) fn prepare(
        &self,
        config: &Config,
        metrics: &Metrics,
    ) -> anyhow::Result<impl FnOnce() + use<'_>> {
        let services = hooks::services(config, metrics)?;
        Ok(move || drop(self.0.send_replace(services)))
    }

    /// Every approver: a hook if one has the name, and otherwise one of `others`.
    pub(super) fn before(&self, others: Workers<Decision>) -> Workers<Decision> {
        let hooks = self.0.subscribe();
        Workers::new(service_fn(move |offer: Offer| {
            hooks.borrow().get(&offer.to).unwrap_or(&others).clone().oneshot(offer)
        }))
    }
}
