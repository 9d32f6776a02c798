//! The console's inbox, opened in Chromium.

use anyhow::Context;

use super::Target;
use super::process::{Process, tethered, tool};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/browser/open.mjs");

impl Target {
    /// Waits until the inbox has `count` reviews, and gives the milliseconds that it then takes to open.
    pub(crate) async fn open_inbox(&mut self, count: usize) -> anyhow::Result<f64> {
        let host = self.backing.first_mut().or(self.process.as_mut()).context("it is no process")?;
        let link = host.text_after("Log in to the Sluice console: ").await?;
        let mut command = tethered(tool("node"))?;
        command.args([SCRIPT, &link, &count.to_string()]).env("CHROMIUM", tool("chromium"));
        command.env("PATH", std::env::var("PATH")?).env("HOME", self.folder.path());
        Ok(Process::start(&mut command)?.text_after("milliseconds: ").await?.parse()?)
    }
}
