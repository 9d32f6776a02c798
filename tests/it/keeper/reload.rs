//! Settings and policy change under running processes.

use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{STORES, Site, Store};
use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{ECHO, Stage, Transport};
use crate::harness::{assert_has, eventually};

pub(super) const RELOADED: &str = "reloaded the settings";

impl Site {
    fn roles(&self) -> Vec<&Sluice> {
        [Some(&self.stage.sluice), self.stage.keeper.as_ref(), self.worker.as_ref()]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Waits until every role has logged `outcome` for the `count`th time.
    pub(super) async fn edit(&self, from: &str, to: &str, outcome: &str, count: usize) {
        self.stage.config.edit(from, to);
        for role in self.roles() {
            role.process.lines_with(outcome, count).await;
        }
    }
}

#[tokio::test]
async fn every_role_reloads_without_dropping_a_call_and_a_bad_file_keeps_the_last_good_one() {
    for store in STORES {
        let (mut old, new) = (Provider::manual().await, Provider::answering("new").await);
        let rest =
            format!("models: {{{}}}\nbudgets: [{{name: all, window: month, requests: 3}}]", old.model());
        let mut site = Site::start(store, "sampling: auto, maxTokens: 11", &rest).await;
        let call = site.stage.sample(prompt("hi")).await;
        let under_way = old.next().await;
        site.edit(&old.url, &new.url, RELOADED, 1).await;
        site.edit("maxTokens: 11", "maxTokens: 22", RELOADED, 2).await;
        under_way.answer("old");
        assert_answered(&site.stage.server.receive().await.json, "old");
        site.stage.finish(call).await;
        assert_answered(&site.stage.sampled(prompt("hi")).await, "new");
        assert_eq!(new.sent()[0].body["max_tokens"], 22);

        site.edit("requests: 3", "requests: many", "the last good ones stay in force", 1).await;
        for role in site.roles() {
            assert_has(role.process.line_with("last good").await, "budgets.0.requests");
            assert_eq!(role.metric("sluice_config_stale", &[]).await, 1.0);
        }
        assert_answered(&site.stage.sampled(prompt("hi")).await, "new");
        assert_refused(&site.stage.sampled(prompt("hi")).await, "budget");
        site.edit("requests: many", "requests: 4", RELOADED, 3).await;
        assert_answered(&site.stage.sampled(prompt("hi")).await, "new");
        assert_eq!(site.stage.sluice.metric("sluice_config_stale", &[]).await, 0.0);
    }
}

/// As the kubelet does: a new folder, and then one symlink is replaced.
fn swap_config_map(config: &Config, version: usize, file: &str, policy: &str) {
    let (folder, name) = (config.folder(), format!("..{version}"));
    std::fs::create_dir(folder.join(&name)).unwrap();
    config.write(&format!("{name}/sluice.yaml"), file);
    config.write(&format!("{name}/policy.cedar"), policy);
    symlink(&name, folder.join("..next")).unwrap();
    std::fs::rename(folder.join("..next"), folder.join("..data")).unwrap();
}

#[tokio::test]
async fn a_config_map_that_is_swapped_again_and_again_is_followed_each_time() {
    let (server, config) = (Server::start(Transport::Http).await, Config::new(""));
    let file = Stage::file(&server, "sampling: auto", &format!("{ECHO}\npolicyFile: policy.cedar"));
    let policy = |effect| format!("{effect} (principal, action, resource);");
    swap_config_map(&config, 0, &file, &policy("permit"));
    std::fs::remove_file(config.folder().join("sluice.yaml")).unwrap();
    for name in ["sluice.yaml", "policy.cedar"] {
        symlink(format!("..data/{name}"), config.folder().join(name)).unwrap();
    }
    let mut stage = Stage::with(Transport::Http, server, config).await;
    stage.handshake(json!({})).await;

    swap_config_map(&stage.config, 1, &file, &policy("forbid"));
    stage.sluice.process.lines_with(RELOADED, 1).await;
    assert_refused(&stage.sampled(prompt("hi")).await, "policy");
    swap_config_map(&stage.config, 2, &file, &policy("allow"));
    assert_has(stage.sluice.process.line_with("last good").await, "policy.cedar:1:");
    assert_refused(&stage.sampled(prompt("hi")).await, "policy");
    swap_config_map(&stage.config, 3, &file, &policy("permit"));
    stage.sluice.process.lines_with(RELOADED, 2).await;
    assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
}

#[tokio::test]
async fn servers_come_and_go_and_keys_that_need_a_restart_are_named() {
    let mut site = Site::start(Store::Sqlite, "headers: {x-key: old}", "").await;
    site.edit("x-key: old", "x-key: new", RELOADED, 1).await;
    let open = site.stage.send(call(1)).await;
    assert_eq!((open.header("x-key"), open.header("mcp-session-id")), (Some("new"), Some("s1")));

    site.edit("  docs:", "  renamed:", RELOADED, 2).await;
    assert_eq!(site.stage.agent.post(call(2)).send().await.unwrap().status(), 404);
    site.stage.finish(open).await;
    site.stage.agent = Agent::http(site.stage.sluice.url("renamed"));
    site.stage.assert_quiet(modern).await;

    site.edit("agent: triage", "agent: other", "these keys need a restart", 1).await;
    assert_has(site.stage.sluice.process.line_with("need a restart").await, r#""keys":"agent""#);
}

#[tokio::test]
async fn a_server_that_is_added_during_a_shutdown_takes_no_request() {
    let mut site = Site::start(Store::Sqlite, "", "").await;
    let open = site.stage.send(call(1)).await;
    site.stage.sluice.process.signal(Signal::SIGTERM);
    eventually("readiness to end", async || site.stage.sluice.admin("/readyz").await.status() == 503).await;
    site.edit("  docs:", "  renamed:", RELOADED, 1).await;

    let mut late = Agent::http(site.stage.sluice.url("renamed"));
    late.send(modern(call(2))).await;
    assert_has(&late.receive().await["error"]["message"], "shutting down");
    site.stage.finish(open).await;
    assert!(site.stage.sluice.process.exit().await.success());
}
