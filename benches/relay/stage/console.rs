//! A target's console: its API, and its inbox in Chromium.

use std::time::Instant;

use anyhow::Context;
use serde_json::Value;
use url::Url;

use super::Target;
use super::process::{Process, tethered, tool};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/browser/open.mjs");

pub(crate) struct Console {
    /// With the token in its fragment.
    link: Url,
    client: reqwest::Client,
}

impl Console {
    pub(crate) async fn of(target: &mut Target) -> anyhow::Result<Self> {
        let host = target.backing.first_mut().or(target.process.as_mut()).context("it is no process")?;
        let link = host.text_after("Log in to the Sluice console: ").await?.parse()?;
        sluice::net::tls::install_for_libraries();
        Ok(Self { link, client: reqwest::Client::builder().no_proxy().build()? })
    }

    /// A GET, or with `body` a POST. Gives the reply, and the milliseconds that it took.
    pub(crate) async fn call(&self, path: &str, body: Option<Value>) -> anyhow::Result<(Value, f64)> {
        let token = self.link.fragment().and_then(|fragment| fragment.strip_prefix("token="));
        let request = match body {
            Some(body) => self.client.post(self.link.join(path)?).json(&body),
            None => self.client.get(self.link.join(path)?),
        };
        let began = Instant::now();
        let response = request.bearer_auth(token.context("the link has no token")?).send().await?;
        let reply = response.error_for_status()?.bytes().await?;
        let millis = began.elapsed().as_secs_f64() * 1e3;
        Ok((serde_json::from_slice(&reply)?, millis))
    }

    /// Waits until the inbox has `count` reviews, and gives the milliseconds that it then takes to open.
    pub(crate) async fn open_inbox(&self, count: usize) -> anyhow::Result<f64> {
        let (mut command, home) = (tethered("node")?, tempfile::tempdir()?);
        command.args([SCRIPT, self.link.as_str(), &count.to_string()]).env("CHROMIUM", tool("chromium"));
        command.env("PATH", std::env::var("PATH")?).env("HOME", home.path());
        Ok(Process::start(&mut command)?.text_after("milliseconds: ").await?.parse()?)
    }
}
