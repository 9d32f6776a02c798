//! A user at a terminal and a browser, and their agent.

use serde_json::Value;
use tokio::process::Command;
use url::Url;

use crate::harness::agent::Agent;
use crate::harness::http;
use crate::harness::messages::{call, done};
use crate::harness::process::Process;
use crate::harness::sluice::{Config, Sluice};

/// `sluice login`, waiting for the browser.
pub(crate) struct Login {
    process: Process,
    pub(crate) url: Url,
}

impl Login {
    pub(crate) async fn start(command: &mut Command) -> Self {
        let process = Process::start(command.arg("--no-browser"));
        Self { url: process.line_with("  http").await.trim().parse().unwrap(), process }
    }

    /// Consents, and returns where the authorization server then sends the browser.
    pub(crate) async fn consent(&self) -> Url {
        let response = http().get(self.url.clone()).send().await.unwrap();
        response.headers()["location"].to_str().unwrap().parse().unwrap()
    }

    /// What the command printed, as an error if it failed.
    pub(crate) async fn come_back(mut self, url: Url) -> Result<String, String> {
        assert_eq!(http().get(url).send().await.unwrap().status(), 200);
        if self.process.exit().await.success() {
            Ok(self.process.output())
        } else {
            Err(self.process.output())
        }
    }

    pub(crate) async fn finish(self) -> Result<String, String> {
        let answer = self.consent().await;
        self.come_back(answer).await
    }
}

pub(crate) async fn log_in(config: &Config, server: &str) -> Result<String, String> {
    Login::start(&mut config.command(&["login", server])).await.finish().await
}

/// Calls a tool of server `docs`, and returns the error's message if there is one.
pub(super) async fn work(sluice: &Sluice) -> Result<(), String> {
    work_as(&mut Agent::http(sluice.url("docs"))).await
}

pub(super) async fn work_as(agent: &mut Agent) -> Result<(), String> {
    agent.send(call(1)).await;
    let response = agent.receive().await;
    if let Value::String(message) = &response["error"]["message"] {
        return Err(message.clone());
    }
    assert_eq!(response["result"], done());
    Ok(())
}
