//! Several stdio proxies with one file, and so with one port for the console.

use serde_json::json;
use tokio::net::TcpListener;

use super::fixture::{ConsoleApi, USERS, allow};
use crate::harness::closed_port;
use crate::harness::messages::*;
use crate::harness::server::Server;
use crate::harness::sluice::Config;
use crate::harness::stage::{ECHO, Stage, Transport};

async fn proxy(port: u16, state: &tempfile::TempDir) -> Stage {
    let server = Server::start(Transport::Http).await;
    let rest =
        format!("{ECHO}\nstateDir: '{}'\nconsole: {{listen: {port}, {USERS}}}", state.path().display());
    let config = Config::new(&Stage::file(&server, "sampling: approve", &rest));
    let mut stage = Stage::with(Transport::Stdio, server, config).await;
    stage.handshake(json!({})).await;
    stage
}

#[tokio::test]
async fn one_console_shows_the_reviews_of_all_and_another_proxy_takes_it_over() {
    let ((_reserved, port), state) = (closed_port(), tempfile::tempdir().unwrap());
    let (mut host, mut guest) = (proxy(port, &state).await, proxy(port, &state).await);
    let api = ConsoleApi::at(&host.sluice.process).await;
    let call = guest.send(call(1)).await;
    call.send(sample(1, "one"));
    assert_eq!(api.decide(&api.next().await, with(allow(), json!({"request": prompt("edited")}))).await, 200);
    assert_answered(&guest.server.receive().await.json, &echoed("edited"));

    call.send(sample(2, "two"));
    api.next().await;
    call.send(cancelled(2));
    api.waiting(0).await;

    call.send(sample(3, "three"));
    let review = api.next().await;
    host.sluice.process.kill().await;
    let api = ConsoleApi::at(&guest.sluice.process).await;
    assert_eq!(api.next().await["id"], review["id"]);
    assert_eq!(api.decide(&review, allow()).await, 200);
    assert_answered(&guest.server.receive().await.json, &echoed("three"));
}

#[tokio::test]
async fn a_port_that_another_program_holds_refuses_reviews_and_breaks_nothing_else() {
    let (taken, state) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), tempfile::tempdir().unwrap());
    let mut stage = proxy(taken.local_addr().unwrap().port(), &state).await;
    assert_refused(&stage.sampled(prompt("hi")).await, "no_approver");
    stage.assert_quiet(std::convert::identity).await;
}
