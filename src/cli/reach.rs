//! Which store an operator's command reaches. Stopping the wrong one would look like success.

use std::path::Path;

use super::settings::Settings;
use crate::app::Operator;
use crate::config::{Config, Source};

const USUAL_FILE: &str = "sluice.yaml";

pub(super) async fn reach(settings: Settings) -> anyhow::Result<Operator> {
    let source = Source::from(settings);
    // A typo elsewhere in the file must not disable the stop switch.
    let config = source.load().or_else(|mut faults| {
        let Some(config) = faults.take_for_store() else { return Err(faults) };
        faults.to_string().lines().for_each(|fault| eprintln!("warning: {fault}"));
        Ok(config)
    })?;
    connect(config, &source).await
}

/// `config` is that of `source`.
pub(super) async fn connect(config: Config, source: &Source) -> anyhow::Result<Operator> {
    let is_new = config.nats.is_none() && !config.state_dir()?.exists();
    let operator = Operator::connect(config.into()).await?;
    eprintln!("Using {}.", operator.reached);
    if source.file.is_none() && Path::new(USUAL_FILE).is_file() {
        eprintln!("warning: {USUAL_FILE} is not read without `-c {USUAL_FILE}`");
    } else if is_new {
        eprintln!("warning: no proxy has used this store yet; if yours has a config file, name it with -c");
    }
    Ok(operator)
}
