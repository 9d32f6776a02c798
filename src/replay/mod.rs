//! `sluice replay`: what another file would have made of the recorded requests.
//!
//! Each rule is decided by the gate's and the keeper's own code. What a model or a person did cannot be
//! decided again, so it is taken from the row.

mod assumption;
mod attempts;
mod hints;
mod order;
mod predict;
mod recorded;
mod report;
mod request;
mod server;
mod steps;
mod typical;

use std::sync::Arc;

use jiff::Timestamp;

pub use self::assumption::Assumption;
use self::predict::Predictor;
pub use self::report::{Change, End, Report, Tally};
use crate::config::Config;
use crate::keeper::{self, KeeperSettings};
use crate::protocol::Keeper;

/// It only reads from `keeper`.
pub async fn run(keeper: &Keeper, config: Arc<Config>, since: Timestamp) -> anyhow::Result<Report> {
    // A window that is under way at `since` already holds what was spent before.
    let lead = config.budgets.iter().map(|budget| budget.window.longest()).max().unwrap_or_default();
    let predictor = Predictor::new(KeeperSettings::new(config)?, since);
    Ok(keeper::scan(keeper, since.checked_sub(lead).unwrap_or(since), predictor, Predictor::add)
        .await?
        .finish())
}
