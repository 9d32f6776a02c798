//! Follows the config and policy files.
//!
//! It reads them rather than watching them, since Kubernetes swaps a symlink that a watch would miss.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::config::{Config, Live, Source};
use crate::telemetry::Metrics;

const PERIOD: Duration = Duration::from_millis(400);

/// The text of both files, or `None` where one cannot be read.
type Contents = (Option<String>, Option<String>);

pub(super) struct Reloader {
    source: Source,
    /// What the role makes of the settings.
    adapt: fn(Config) -> Config,
    replace: watch::Sender<Arc<Config>>,
    handled: Contents,
    /// That of the newest file, which may be the one whose repair is awaited.
    policy_file: Option<std::path::PathBuf>,
}

impl Reloader {
    pub(super) fn load(source: Source) -> anyhow::Result<(Self, Live)> {
        Self::load_adapted(source, std::convert::identity)
    }

    /// Its servers then have the rules of the one agent that it serves.
    pub(super) fn load_for_proxy(source: Source) -> anyhow::Result<(Self, Live)> {
        Self::load_adapted(source, Config::for_own_agent)
    }

    fn load_adapted(source: Source, adapt: fn(Config) -> Config) -> anyhow::Result<(Self, Live)> {
        let text = source.text()?;
        let config = adapt(parse(&text, &source)?);
        let policy_file = config.policy_file.clone();
        let (live, replace) = Live::new(config);
        let mut reloader = Self { source, adapt, replace, handled: (None, None), policy_file };
        reloader.handled = (Some(text), reloader.contents().1);
        Ok((reloader, live))
    }

    /// Never returns. `apply` must change nothing unless it succeeds.
    pub(super) async fn follow(
        mut self,
        metrics: &Metrics,
        mut apply: impl AsyncFnMut(&Arc<Config>) -> anyhow::Result<()>,
    ) {
        if self.source.file.is_none() {
            return std::future::pending().await;
        }
        let mut previous = self.handled.clone();
        loop {
            tokio::time::sleep(PERIOD).await;
            let contents = self.contents();
            // Seen twice, because half of a file that is being written may be a valid one, with no budgets.
            if std::mem::replace(&mut previous, contents.clone()) != contents || contents == self.handled {
                continue;
            }
            self.handled = contents;
            let outcome = self.reload(&mut apply).await;
            metrics.config_stale.set((!outcome.as_ref().is_ok_and(Vec::is_empty)).into());
            match outcome {
                Ok(keys) if keys.is_empty() => tracing::info!("reloaded the settings"),
                Ok(keys) => tracing::warn!(
                    keys = keys.join(", "),
                    "reloaded the settings, but these keys need a restart"
                ),
                Err(error) => tracing::error!(
                    cause = format!("{error:#}"),
                    "the new settings are refused; the last good ones stay in force"
                ),
            }
        }
    }

    /// Returns the keys that were changed in vain.
    async fn reload(
        &mut self,
        apply: &mut impl AsyncFnMut(&Arc<Config>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<&'static str>> {
        let text = self.handled.0.clone().map_or_else(|| self.source.text(), Ok)?;
        let mut config = parse(&text, &self.source)?;
        self.policy_file.clone_from(&config.policy_file);
        self.handled.1 = self.contents().1;
        let unchanged = config.keep_fixed_keys(&self.replace.borrow());
        let config = Arc::new((self.adapt)(config));
        apply(&config).await?;
        self.replace.send_replace(config);
        Ok(unchanged)
    }

    fn contents(&self) -> Contents {
        (
            self.source.text().ok(),
            self.policy_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok()),
        )
    }
}

fn parse(text: &str, source: &Source) -> anyhow::Result<Config> {
    let config = Config::parse(text, source.file.as_deref(), &source.flags)?;
    config.quick_warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(config)
}
