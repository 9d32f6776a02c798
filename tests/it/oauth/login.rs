//! `sluice login` and `sluice logout`, beside a proxy that is running.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use http::StatusCode;
use serde_json::json;
use tokio::process::Command;
use url::Url;

use super::mock::{Mock, RESOURCE_METADATA};
use super::user::{Login, log_in, work, work_as};
use crate::harness::agent::Agent;
use crate::harness::internet::tls_in_front_of;
use crate::harness::messages::call;
use crate::harness::process::Process;
use crate::harness::sluice::{BINARY, Config, Sluice};
use crate::harness::{assert_has, assert_lacks, closed_port, eventually, http};
use crate::project::files;

pub(super) fn stored(config: &Config) -> Vec<PathBuf> {
    files(&config.folder().join(".local/state/sluice/oauth"))
}

pub(super) fn login_file(config: &Config) -> PathBuf {
    stored(config).into_iter().find(|file| file.extension().unwrap() == "login").unwrap()
}

/// Pastes the command of an agent's error into a terminal that has none of the proxy's settings.
async fn follow_advice(config: &Config, error: &str) {
    let advice = error.split('`').find(|part| part.contains("sluice login")).unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("{advice} \"$@\""), "sh"]).current_dir("/").env_clear();
    shell.env("HOME", config.folder()).env("PATH", Path::new(BINARY).parent().unwrap());
    Login::start(&mut shell).await.finish().await.unwrap();
}

#[tokio::test]
async fn a_running_proxy_follows_a_login_and_a_logout() {
    let mock = Mock::start().await;
    let config = mock.config("");
    let sluice = Sluice::start(&mut config.command(&["proxy", "--log", "trace"])).await;
    let error = work(&sluice).await.unwrap_err();
    assert_has(&error, "`docs` needs a login; run `sluice login docs -c /");
    follow_advice(&config, &error).await;
    work(&sluice).await.unwrap();
    assert_eq!([mock.sent("/authorize", "resource"), mock.sent("/token", "resource")], [[&*mock.url]; 2]);

    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(login_file(&config).parent().unwrap()), 0o700);
    assert!(stored(&config).iter().all(|file| mode(file) == 0o600));

    assert_has(config.run(&["logout", "docs"]).await.stdout, "deleted and revoked");
    assert_has(&mock.sent("/revoke", "token")[0], "hidden-refresh");
    assert_eq!((work(&sluice).await, mock.last_authorization()), (Err(error), None));
    stored(&config).iter().for_each(|file| assert_lacks(std::fs::read_to_string(file).unwrap(), "hidden"));
    assert_has(config.run(&["logout", "docs"]).await.stdout, "has no login");
    assert_lacks(sluice.process.output(), "hidden");
}

#[tokio::test]
async fn the_advice_works_for_a_desktop_entry_without_a_file_and_shows_no_key() {
    let (mock, config) = (Mock::start().await, Config::new("{}"));
    for url in [mock.url.clone(), format!("{}?key=hidden", mock.url)] {
        let mut command = config.command(&["proxy", "--stdio", "--server", "docs", "--upstream", &url]);
        command.env_remove("SLUICE_CONFIG").env("XDG_STATE_HOME", config.folder().join("Dana's state"));
        let (_process, stdin, stdout) = Process::start_piped(&mut command);
        let mut agent = Agent::stdio(stdin, stdout);
        let error = work_as(&mut agent).await.unwrap_err();
        assert_lacks(&error, "hidden");
        follow_advice(&config, &error).await;
        work_as(&mut agent).await.unwrap();
    }
}

#[tokio::test]
async fn a_token_goes_only_to_its_url_and_never_in_place_of_the_agents_own() {
    let (mock, other) = (Mock::start().await, Mock::start().await);
    let config = mock.config("headers: {X-Team: blue}");
    log_in(&config, &mock.url).await.unwrap();
    let has_header = |path| mock.seen(path)[0].headers.contains_key("x-team");
    assert_eq!(
        ["/mcp", RESOURCE_METADATA, "/register", "/token"].map(has_header),
        [true, true, false, false]
    );

    let sluice = config.proxy().await;
    let own = Agent::http(sluice.url("docs")).post(call(1)).header("authorization", "Bearer own");
    assert_eq!(own.send().await.unwrap().status(), 401);
    assert_eq!(mock.last_authorization().unwrap(), "Bearer own");

    mock.answer("/mcp", axum::response::Redirect::temporary(&other.url));
    assert_has(work(&sluice).await.unwrap_err(), "redirects to another origin");
    config.edit(&mock.url, &other.url);
    assert_has(work(&config.proxy().await).await.unwrap_err(), "needs a login");
    assert_eq!((other.seen("/mcp").len(), other.last_authorization()), (1, None));
}

#[tokio::test]
async fn a_server_that_also_serves_strangers_gets_the_token() {
    let mock = Mock::start().await;
    mock.state().serves_strangers = true;
    let config = mock.config("");
    let sluice = config.proxy().await;
    work(&sluice).await.unwrap();
    log_in(&config, "docs").await.unwrap();
    eventually("the token", async || work(&sluice).await.is_ok() && mock.last_authorization().is_some())
        .await;
}

#[tokio::test]
async fn the_next_login_adds_the_scope_that_a_call_lacked_unless_scopes_are_set() {
    let mock = Mock::start().await;
    mock.state().needed_scope = Some("write");
    for (keys, advice, asked) in [
        ("", "\"write\"; run", "read write"),
        ("oauth: {scopes: [read]}", "add it to `oauth.scopes`", "read"),
    ] {
        let config = mock.config(keys);
        let sluice = config.proxy().await;
        log_in(&config, "docs").await.unwrap();
        assert_has(work(&sluice).await.unwrap_err(), advice);
        log_in(&config, "docs").await.unwrap();
        assert_eq!(mock.sent("/authorize", "scope").pop().unwrap(), asked);
        assert_eq!(work(&sluice).await.is_ok(), asked.contains("write"));
    }
}

#[tokio::test]
async fn a_registered_client_uses_its_own_redirect_and_stays_with_its_issuer() {
    let (mock, other, (_reserved, port)) = (Mock::start().await, Mock::start().await, closed_port());
    let redirect = format!("http://localhost:{port}");
    let config = mock.config(&format!(
        "oauth: {{clientId: app, clientSecret: pw, grant: authorization_code, redirectUri: '{redirect}'}}"
    ));
    log_in(&config, "docs").await.unwrap();
    assert_eq!(
        [mock.sent("/authorize", "redirect_uri"), mock.sent("/token", "redirect_uri")],
        [[&*redirect]; 2]
    );
    assert_eq!(mock.seen("/token")[0].headers["authorization"], "Basic YXBwOnB3");
    assert!(mock.seen("/register").is_empty());

    mock.state().resource_metadata["authorization_servers"] = json!([other.issuer]);
    assert_has(config.run(&["login", "docs", "--no-browser"]).await.stderr, "set `oauth.issuer`");
    config.edit("clientId", &format!("issuer: '{}', clientId", other.issuer));
    assert_has(work(&config.proxy().await).await.unwrap_err(), "needs a login");
    log_in(&config, "docs").await.unwrap();
}

#[tokio::test]
async fn only_the_answer_with_the_state_ends_the_wait() {
    let mock = Mock::start().await;
    let config = mock.config("");
    let login = Login::start(&mut config.command(&["login", "docs"])).await;
    let answer = login.consent().await.to_string();
    for forged in [
        answer.replace("state=", "state=x"),
        answer.replace("state=", "other="),
        answer.replace("/callback", "/favicon.ico"),
        format!("{answer}&code=second"),
    ] {
        assert_eq!(http().get(forged).send().await.unwrap().status(), 400);
    }
    let denied: Url = format!("{answer}&error=access_denied&error_description=%1B%5B2Jno").parse().unwrap();
    assert_has(login.come_back(denied).await.unwrap_err(), r#"answered "access_denied: \u{1b}[2Jno""#);
    assert!(mock.seen("/token").is_empty());
}

#[tokio::test]
async fn a_logout_forgets_the_tokens_even_if_they_cannot_be_revoked() {
    let mock = Mock::start().await;
    let config = mock.config("");
    log_in(&config, "docs").await.unwrap();
    let file = login_file(&config);
    mock.answer("/revoke", StatusCode::SERVICE_UNAVAILABLE);
    assert_has(
        config.run(&["logout", "docs"]).await.stdout,
        "but not revoked: the authorization server answered HTTP 503",
    );
    assert!(!file.exists());
}

#[tokio::test]
async fn ca_file_serves_the_authorization_server_too() {
    let mock = Mock::start().await;
    let (port, certificate) = tls_in_front_of(mock.issuer.replace("http://", "")).await;
    mock.publish(mock.url.trim_suffix("/mcp"), &format!("https://localhost:{port}"));
    for (keys, is_trusted) in [("caFile: ca.pem", true), ("", false)] {
        let config = mock.config(&format!("oauth: {{clientId: a, clientSecret: b}}, {keys}"));
        config.write("ca.pem", &certificate);
        let system = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap().cert.pem();
        let mut command = config.command(&["proxy"]);
        let sluice = Sluice::start(command.env("SSL_CERT_FILE", config.write("system.pem", &system))).await;
        let outcome = work(&sluice).await.map_err(|error| assert_has(error, "invalid peer certificate"));
        assert_eq!(outcome.is_ok(), is_trusted);
    }
}

/// Elsewhere the opener is not looked for on `PATH`, so a real browser would open.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_browser_is_given_the_address_and_no_secret() {
    let mock = Mock::start().await;
    let config = mock.config("oauth: {clientId: app, clientSecret: '${SECRET}', grant: authorization_code}");
    let opener = config.write("xdg-open", "#!/bin/sh\necho \"[$SECRET] $1\" > \"$HOME/opened\"\n");
    std::fs::set_permissions(opener, std::fs::Permissions::from_mode(0o700)).unwrap();
    let login =
        Process::start(config.command(&["login", "docs"]).env("PATH", config.folder()).env("SECRET", "pw"));
    let expected = format!("[] {}\n", login.line_with("  http").await.trim());
    let opened = || std::fs::read_to_string(config.folder().join("opened")).unwrap_or_default();
    eventually("the opener", async || opened().ends_with('\n')).await;
    assert_eq!(opened(), expected);
}
