//! A login's tokens expire, rotate, and are shared by several proxies.

use std::os::unix::fs::PermissionsExt;

use futures::future::join_all;
use http::StatusCode;
use serde_json::json;

use super::login::login_file;
use super::mock::Mock;
use super::user::{log_in, work};
use crate::harness::agent::Agent;
use crate::harness::messages::call;
use crate::harness::process::Process;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::{assert_has, assert_lacks, eventually};

/// The access token has expired.
async fn expired() -> (Mock, Config, Sluice) {
    let mock = Mock::start().await;
    let config = mock.config("");
    log_in(&config, "docs").await.unwrap();
    mock.state().access_tokens.clear();
    let sluice = Sluice::start(&mut config.command(&["proxy", "--log", "trace"])).await;
    (mock, config, sluice)
}

#[tokio::test]
async fn proxies_share_one_rotating_refresh_token_and_are_not_blocked_by_its_lock() {
    let (mock, config, first) = expired().await;
    let proxies = [first, config.proxy().await, config.proxy().await];
    for round in 1..=3 {
        let (pause, before) = (mock.pause.write().await, mock.seen("/mcp").len());
        let calls = join_all(proxies.iter().flat_map(|proxy| [work(proxy), work(proxy)]));
        let release = async {
            eventually("every call to be refused", async || mock.seen("/mcp").len() == before + 6).await;
            for proxy in &proxies {
                assert_eq!(proxy.admin("/healthz").await.status(), 200);
            }
            drop(pause);
        };
        assert_eq!(tokio::join!(calls, release).0, [const { Ok(()) }; 6]);
        assert_eq!(mock.seen("/token").len(), 1 + round);
        mock.state().access_tokens.clear();
    }
    assert_eq!(mock.sent("/token", "resource"), [&*mock.url; 4]);
}

#[tokio::test]
async fn a_call_that_is_cancelled_during_a_renewal_does_not_lose_the_new_token() {
    let (mock, _config, sluice) = expired().await;
    let (pause, mut agent) = (mock.pause.write().await, Agent::http(sluice.url("docs")));
    agent.send(call(1)).await;
    eventually("the renewal", async || mock.seen("/token").len() == 2).await;
    agent.disconnect();
    let ended = async || sluice.metric("sluice_mcp_request_duration_seconds_count", &[]).await == 1.0;
    eventually("the call to end", ended).await;
    drop(pause);
    work(&sluice).await.unwrap();
    assert_eq!(mock.seen("/token").len(), 2);
}

#[tokio::test]
async fn a_logout_during_a_renewal_stays_a_logout() {
    let (mock, config, sluice) = expired().await;
    let (pause, file) = (mock.pause.write().await, login_file(&config));
    let logout = async {
        eventually("the renewal", async || mock.seen("/token").len() == 2).await;
        let mut logout = Process::start(&mut config.command(&["logout", "docs"]));
        drop(pause);
        logout.exit().await
    };
    assert!(tokio::join!(work(&sluice), logout).1.success());
    assert!(!file.exists());
    assert_eq!(
        mock.sent("/revoke", "token"),
        mock.state().refresh_tokens.keys().cloned().collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn a_token_is_renewed_before_the_server_refuses_it() {
    let mock = Mock::start().await;
    // In quotes, and with no new refresh token, as some servers answer.
    mock.state().token_members = json!({"expires_in": "1"});
    let config = mock.config("");
    log_in(&config, "docs").await.unwrap();
    mock.state().token_members = json!({"refresh_token": null});
    let sluice = config.proxy().await;
    eventually("a renewal", async || work(&sluice).await.is_ok() && mock.seen("/token").len() == 2).await;
    assert_has(
        std::fs::read_to_string(login_file(&config)).unwrap(),
        &mock.sent("/token", "refresh_token")[1],
    );
}

#[tokio::test]
async fn a_login_outlasts_an_outage_of_the_authorization_server() {
    let (mock, _config, sluice) = expired().await;
    mock.answer("/token", (StatusCode::BAD_GATEWAY, r#"{"error":"invalid_grant"}"#));
    assert_has(
        work(&sluice).await.unwrap_err(),
        "could not be renewed: the authorization server answered HTTP 502",
    );
    mock.state().answers.clear();
    eventually("a renewal", async || work(&sluice).await.is_ok()).await;
}

#[tokio::test]
async fn a_revoked_login_is_tried_once_and_its_token_is_not_logged() {
    let (mock, _config, sluice) = expired().await;
    mock.state().refresh_tokens.clear();
    assert_has(work(&sluice).await.unwrap_err(), "no longer accepts the login; run `sluice login docs");
    assert_has(work(&sluice).await.unwrap_err(), "needs a login; run `sluice login docs");
    assert_eq!(mock.seen("/token").len(), 2);
    assert_has(sluice.process.line_with("a login has ended").await, "invalid_grant: … is spent");
    assert_lacks(sluice.process.output(), "hidden");
}

#[tokio::test]
async fn a_server_that_refuses_every_token_causes_one_renewal_for_a_call() {
    let (mock, _config, sluice) = expired().await;
    mock.answer("/mcp", StatusCode::UNAUTHORIZED);
    assert_has(work(&sluice).await.unwrap_err(), "no longer accepts the login");
    assert_eq!(mock.seen("/token").len(), 2);
}

#[tokio::test]
async fn a_file_that_is_damaged_or_open_to_others_is_not_used_and_a_login_mends_it() {
    let (_mock, config, sluice) = expired().await;
    let file = login_file(&config);
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o640)).unwrap();
    assert_has(work(&sluice).await.unwrap_err(), "is open to other users; run `sluice login docs");
    log_in(&config, "docs").await.unwrap();
    std::fs::write(&file, r#"{"v":"hidden"}"#).unwrap();
    assert_has(
        work(&sluice).await.unwrap_err(),
        "is damaged, or is from a newer release; run `sluice login docs",
    );
    log_in(&config, "docs").await.unwrap();
    work(&sluice).await.unwrap();
}
