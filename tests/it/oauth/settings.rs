//! Slips in `oauth` and on the command line, and where the secret may not go.

use crate::config::parse;
use crate::harness::sluice::Config;
use crate::harness::{assert_has, assert_lacks};

#[test]
fn a_section_that_cannot_work_names_the_cause() {
    for (keys, cause) in [
        ("oauth: {clientSecret: hidden}", "needs `clientId` beside `clientSecret`"),
        ("oauth: {clientId: a, grant: client_credentials}", "needs `clientSecret` or `privateKey`"),
        ("oauth: {clientId: a, clientSecret: ''}", "clientSecret: is empty"),
        ("oauth: {clientId: a, clientSecret: hidden, privateKey: hidden}", "and not both"),
        ("oauth: {client_id: a}", "clientId"),
        ("oauth: {scopes: ['read write']}", "is not one scope"),
        ("oauth: {issuer: login.invalid}", "issuer: is not a URL"),
        ("oauth: {redirectUri: 'http://example.invalid:80/'}", "must be on this machine"),
        (
            "oauth: {clientId: a, clientSecret: hidden, redirectUri: 'http://localhost:1'}",
            "grant: authorization_code",
        ),
        ("oauth: {clientMetadataUrl: 'https://example.invalid'}", "HTTPS URL with a path"),
        ("oauth: {}, tokenFile: token", "cannot be used with `tokenFile`"),
        (
            "oauth: {}, headers: {authorization: hidden}",
            "cannot be used with `tokenFile` or an Authorization",
        ),
    ] {
        let fault =
            parse(&format!("servers: {{docs: {{url: 'https://docs.invalid', {keys}}}}}")).unwrap_err();
        assert_has(&fault, cause);
        assert_lacks(&fault, "hidden");
    }
    assert_has(
        parse("servers: {docs: {command: a, oauth: {}}}").unwrap_err(),
        "is only for a server with `url`",
    );
}

#[test]
fn the_secrets_variable_is_withheld_from_children() {
    let config =
        parse("servers: {docs: {url: 'https://docs.invalid', oauth: {clientId: a, clientSecret: '${PW}'}}}");
    assert!(config.unwrap().secret_variables().contains("PW"));
}

#[tokio::test]
async fn a_login_that_cannot_be_meant_says_why() {
    let config = Config::new(
        "servers:
  child: {command: a}
  keyed: {url: 'http://127.0.0.1:1/a', tokenFile: token}
  robot: {url: 'http://127.0.0.1:1/b', oauth: {clientId: a, clientSecret: '${PW}'}}",
    );
    for (server, cause) in [
        ("child", "has no `url`"),
        ("keyed", "would use no login"),
        ("robot", "uses client credentials"),
        ("http://127.0.0.1:1/b", "uses client credentials"),
        ("dcos", "keyed, robot"),
        ("example.invalid/mcp", "is not a URL"),
    ] {
        assert_has(config.run(&["login", server, "--no-browser"]).await.stderr, cause);
    }
    config.edit("tokenFile: token", "");
    assert_has(
        config.run(&["proxy"]).await.stderr,
        "oauth.clientSecret: the environment variable PW is not set",
    );
}
