//! Metadata that is wrong or hostile. It names only these mocks, or what is refused before any dial.

use axum::response::Redirect;
use http::StatusCode;
use serde_json::{Value, json};

use super::client_credentials::CLIENT;
use super::mock::{ISSUER_METADATA, Mock, RESOURCE_METADATA};
use super::user::{Login, log_in, work};
use crate::harness::sluice::Config;
use crate::harness::{assert_has, assert_lacks};

/// Both flows refuse, before they have told the authorization server anything.
async fn assert_refused(cause: &str, prepare: impl FnOnce(&Mock)) {
    let mock = Mock::start().await;
    prepare(&mock);
    let (browser, client) = (mock.config(""), mock.config(CLIENT));
    let (login, sluice) = tokio::join!(browser.run(&["login", "docs", "--no-browser"]), client.proxy());
    assert_eq!((login.code, &*login.stdout), (Some(1), ""), "{cause}");
    for error in [login.stderr, work(&sluice).await.unwrap_err()] {
        assert_has(&error, cause);
        assert_lacks(&error, "\x1b");
    }
    assert!(mock.seen("/register").is_empty() && mock.seen("/token").is_empty(), "{cause}");
}

#[tokio::test]
async fn a_wrong_document_of_the_server_is_refused() {
    let cases: [(&str, Value, &str); _] = [
        ("resource", json!("https://bank.invalid/mcp\x1b[2J"), "is for another resource"),
        ("resource", json!(7), "is not valid"),
        ("authorization_servers", json!([]), "names no authorization server"),
        ("authorization_servers", json!(["file:///etc"]), "is not an HTTPS URL"),
        ("authorization_servers", json!(["http://login.invalid"]), "is not an HTTPS URL"),
        ("padding", json!("x".repeat(300 << 10)), "sent more than 256 KiB"),
    ];
    for (member, value, cause) in cases {
        assert_refused(cause, |mock| mock.state().resource_metadata[member] = value).await;
    }
    let named = r#"resource_metadata="file:///etc/passwd""#;
    assert_refused("is not an HTTPS URL", |mock| mock.state().challenge = named.into()).await;
}

#[tokio::test]
async fn a_wrong_document_of_the_authorization_server_is_refused() {
    for (member, value, cause) in [
        ("issuer", "https://honest.invalid", "is for another issuer"),
        ("authorization_endpoint", "javascript:alert(1)", "is not an HTTPS URL"),
        ("authorization_endpoint", "--help", "is not a URL"),
        ("token_endpoint", "http://login.invalid/token", "is not an HTTPS URL"),
        ("token_endpoint", "https://dana@login.invalid/token", "has a user"),
        ("registration_endpoint", "file:///etc/passwd", "is not an HTTPS URL"),
    ] {
        assert_refused(cause, |mock| mock.state().issuer_metadata[member] = value.into()).await;
    }
}

#[tokio::test]
async fn a_document_that_is_missing_or_has_left_its_origin_is_refused() {
    let other = Mock::start().await;
    for path in [RESOURCE_METADATA, ISSUER_METADATA] {
        let away = Redirect::temporary(&format!("{}{path}", other.issuer));
        assert_refused("redirects to another origin", |mock| mock.answer(path, away)).await;
    }
    let (path, circle) = (ISSUER_METADATA, Redirect::temporary(ISSUER_METADATA));
    assert_refused("redirects more than 3 times", |mock| mock.answer(path, circle)).await;
    assert_refused("is not a JSON object", |mock| mock.answer(path, "<html>")).await;
    assert_refused("HTTP 500", |mock| mock.answer(path, StatusCode::INTERNAL_SERVER_ERROR)).await;
    assert!(other.state().seen.is_empty());
}

#[tokio::test]
async fn neither_a_code_nor_a_secret_follows_a_redirect() {
    let (mock, other) = (Mock::start().await, Mock::start().await);
    mock.answer("/token", Redirect::temporary(&format!("{}/token", other.issuer)));
    assert_has(log_in(&mock.config(""), "docs").await.unwrap_err(), "HTTP 307");
    assert_has(work(&mock.config(CLIENT).proxy().await).await.unwrap_err(), "HTTP 307");
    assert!(other.state().seen.is_empty());
}

#[tokio::test]
async fn a_login_needs_pkce_and_a_way_to_be_a_client() {
    for (member, value, cause) in [
        ("code_challenge_methods_supported", Value::Null, "does not offer PKCE with S256"),
        ("code_challenge_methods_supported", json!(["plain"]), "does not offer PKCE with S256"),
        ("registration_endpoint", Value::Null, "set the server's `oauth.clientId`"),
    ] {
        let mock = Mock::start().await;
        mock.state().issuer_metadata[member] = value;
        assert_has(mock.config("").run(&["login", "docs", "--no-browser"]).await.stderr, cause);
    }
}

#[tokio::test]
async fn another_issuers_answer_is_neither_redeemed_nor_shown() {
    let mock = Mock::start().await;
    let config = mock.config("");
    let login = Login::start(&mut config.command(&["login", "docs"])).await;
    let answer = format!("{}&iss={}/&error=call_this_number", login.consent().await, mock.issuer);
    let error = login.come_back(answer.parse().unwrap()).await.unwrap_err();
    assert_has(&error, "the browser's answer is from");
    assert_lacks(&error, "call_this_number");
    assert!(mock.seen("/token").is_empty());
}

#[tokio::test]
async fn a_server_on_plain_http_cannot_choose_the_authorization_server() {
    let login = Config::new("{}").run(&["login", "http://docs.invalid/mcp", "--no-browser"]).await;
    assert_has(login.stderr, "the server's URL is not HTTPS");
}
