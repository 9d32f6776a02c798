//! SQLite on a small file system of its own, which really fills.

use serde_json::json;
use tokio::process::Command;

use crate::harness::messages::*;
use crate::harness::process::Process;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, run};
use crate::harness::stage::{ECHO, Stage, Transport};
use crate::keeper::Site;

#[tokio::test]
async fn a_full_disk_takes_controls_and_is_trimmed_by_a_lower_retention() {
    let server = Server::start(Transport::Http).await;
    let rest = format!("namespace: support\nstateDir: state\n{ECHO}");
    let mut config = Config::new(&Stage::file(&server, "sampling: auto", &rest));
    let mount = "mkdir state && mount -t tmpfs -o size=24m tmpfs state && echo mounted && exec cat";
    let holder = Process::start(
        Command::new("unshare").args(["-Urm", "sh", "-c", mount]).current_dir(config.folder()),
    );
    holder.line_with("mounted").await;
    let enter = ["nsenter", "-t", &holder.id().to_string(), "-U", "-m", "-w", "--preserve-credentials"]
        .map(String::from);
    config.wrapper = enter.to_vec();

    let mut stage = Stage::with(Transport::Http, server, config).await;
    stage.handshake(json!({})).await;
    for _ in 0..1500 {
        assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
    }
    let filled =
        run(Command::new(&enter[0]).args(&enter[1..]).args(["cp", "/dev/zero", "state/other"])).await;
    assert!(!filled.succeeded);
    Site { stage, worker: None, nats: None }.assert_a_full_store_takes_controls_and_is_trimmed().await;
}
