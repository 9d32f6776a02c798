//! `sluice store`.

use std::io::{Write, stdout};

use anyhow::Result;

use super::args::StoreCommand;
use super::controls;
use super::reach::reach;
use crate::domain::{Action, Scope};
use crate::keeper::backup;

pub(super) async fn run(command: StoreCommand) -> Result<()> {
    match command {
        StoreCommand::Backup { path, settings } => {
            let keeper = reach(settings).await?.keeper;
            keeper.status().await?.problem.inspect(|problem| eprintln!("warning: {problem}"));
            let records = backup::write(&keeper, &path).await?;
            Ok(writeln!(
                stdout(),
                "Wrote {records} records, with the budgets, totals and controls, to {}.",
                path.display()
            )?)
        }
        StoreCommand::Restore { path, settings } => {
            let file = backup::Backup::verify(&path)?;
            let keeper = reach(settings).await?.keeper;
            file.restore(&keeper, controls::by_this_user(Action::RestoreStore, Scope::default(), None))
                .await?;
            writeln!(stdout(), "Restored {} records from the backup of {:.0}.", file.records, file.time)?;
            controls::show(&keeper.status().await?.controls)
        }
        StoreCommand::Accept { reason, settings } => {
            let change = controls::by_this_user(Action::AcceptStore, Scope::default(), reason);
            let changed = reach(settings).await?.keeper.change(change).await?;
            writeln!(stdout(), "Accepted the store as it is. Sampling goes on.")?;
            controls::show(&changed.controls)
        }
    }
}
