//! `sluice advise`: settings for each server, from what it did.

mod calls;
mod settings;
mod yaml;

use std::collections::BTreeMap;

use jiff::Timestamp;

use self::calls::Calls;
use crate::config::Config;
use crate::domain::Name;
use crate::keeper;
use crate::protocol::{Keeper, Record};

/// A part of a config file, with the evidence in comments. `None` if there are no requests to go by.
pub async fn run(keeper: &Keeper, config: &Config, since: Timestamp) -> anyhow::Result<Option<String>> {
    let add = |servers: &mut BTreeMap<Name, Calls>, record| {
        if let Record::Sampling(row) = record {
            servers.entry(row.who.server.clone()).or_default().add(*row);
        }
    };
    let servers = keeper::scan(keeper, since, BTreeMap::new(), add).await?;
    let advice: Vec<_> =
        servers.into_iter().map(|(name, calls)| settings::advise(name, calls.sorted(), config)).collect();
    Ok((!advice.is_empty()).then(|| yaml::write(&advice)))
}
