//! A server with `oauth: {clientId, clientSecret}`.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};

use super::mock::Mock;
use super::user::work;
use crate::harness::agent::Agent;
use crate::harness::messages::call;
use crate::harness::sluice::{Sluice, run};
use crate::harness::{assert_has, assert_lacks, eventually};

pub(super) const CLIENT: &str = "oauth: {clientId: robot, clientSecret: hidden-secret}";

#[tokio::test]
async fn one_token_serves_many_calls_in_place_of_the_agents_and_is_not_stored() {
    let mock = Mock::start().await;
    let config = mock.config(CLIENT);
    let sluice = Sluice::start(&mut config.command(&["proxy", "--log", "trace"])).await;
    assert_eq!(join_all((0..8).map(|_| work(&sluice))).await, [const { Ok(()) }; 8]);
    let own = Agent::http(sluice.url("docs")).post(call(1)).header("authorization", "Bearer own");
    assert_eq!(own.send().await.unwrap().status(), 200);
    assert_eq!([mock.sent("/token", "scope"), mock.sent("/token", "resource")], [["read"], [&*mock.url]]);
    for file in super::login::stored(&config) {
        assert_lacks(std::fs::read_to_string(file).unwrap(), "hidden");
    }
    assert_lacks(sluice.process.output(), "hidden");
}

#[tokio::test]
async fn a_token_that_is_about_to_expire_is_replaced_or_else_still_used() {
    let mock = Mock::start().await;
    mock.state().token_members = json!({"expires_in": 1});
    let config = mock.config(CLIENT);
    let sluice = config.proxy().await;
    let works_until_request = async |count| {
        eventually("a renewal", async || {
            work(&sluice).await.map(|()| mock.seen("/token").len() >= count).unwrap()
        })
        .await;
    };
    works_until_request(2).await;
    mock.answer("/token", StatusCode::SERVICE_UNAVAILABLE);
    works_until_request(mock.seen("/token").len() + 1).await;
}

#[tokio::test]
async fn a_scope_that_the_server_asks_for_is_added_unless_scopes_are_set() {
    let mock = Mock::start().await;
    mock.state().needed_scope = Some("write");
    let config = mock.config(CLIENT);
    work(&config.proxy().await).await.unwrap();
    config.edit("clientId", "scopes: [list], clientId");
    let error = work(&config.proxy().await).await.unwrap_err();
    assert_has(error, "needs the scope \"write\"; add it to `oauth.scopes`");
    assert_eq!(mock.sent("/token", "scope"), ["read", "read write", "list"]);
}

#[tokio::test]
async fn the_secret_never_follows_the_server_to_another_issuer() {
    let (mock, other) = (Mock::start().await, Mock::start().await);
    let config = mock.config(CLIENT);
    let sluice = config.proxy().await;
    work(&sluice).await.unwrap();
    mock.state().resource_metadata["authorization_servers"] = json!([other.issuer]);
    mock.state().access_tokens.clear();
    for sluice in [sluice, config.proxy().await] {
        assert_has(work(&sluice).await.unwrap_err(), &format!("belongs to \"{}\"", mock.issuer));
    }
    let config = mock.config(&CLIENT.replace("clientId", &format!("issuer: '{}', clientId", mock.issuer)));
    assert_has(work(&config.proxy().await).await.unwrap_err(), "which is not `oauth.issuer`");
    assert!(other.seen("/token").is_empty());
}

#[tokio::test]
async fn an_answer_without_a_good_token_names_the_cause_and_no_secret() {
    let mock = Mock::start().await;
    let config = mock.config(CLIENT);
    for (answer, cause) in [
        (
            json!({"error": "invalid_client", "error_description": "not hidden-secret"}),
            "\"invalid_client: not …\"",
        ),
        (json!({"access_token": "hidden", "token_type": "DPoP"}), "not Bearer"),
        (json!({"access_token": "hidden\r\nX: y", "token_type": "bearer"}), "cannot go in a header"),
        (
            json!({"access_token": "a", "token_type": "bearer", "expires_in": "hidden"}),
            "not an OAuth token response",
        ),
        (json!("hidden"), "not an OAuth token response"),
        (
            json!({"access_token": "a", "token_type": "bearer", "expires_in": u64::MAX}),
            "rejected a new token",
        ),
    ] {
        mock.answer("/token", answer.to_string());
        let error = work(&config.proxy().await).await.unwrap_err();
        assert_has(&error, cause);
        assert_lacks(&error, "hidden");
    }
}

/// The conformance suite verifies the signature.
#[tokio::test]
async fn a_key_signs_an_assertion_for_the_issuer_and_a_bad_key_stops_the_start() {
    let mock = Mock::start().await;
    let config = mock.config("oauth: {clientId: robot, privateKey: '${KEY}', keyId: first}");
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem();
    work(&Sluice::start(config.command(&["proxy"]).env("KEY", &key)).await).await.unwrap();
    let assertion = mock.sent("/token", "client_assertion").remove(0);
    let part = |index| -> Value {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(assertion.split('.').nth(index).unwrap()).unwrap())
            .unwrap()
    };
    assert_eq!(part(0), json!({"alg": "ES256", "typ": "JWT", "kid": "first"}));
    assert_eq!([&part(1)["sub"], &part(1)["aud"]], ["robot", &mock.issuer]);

    let failed = run(config.command(&["proxy"]).env("KEY", key.replacen("\n", "\nhidden!", 1))).await;
    assert_has(&failed.stderr, "oauth.privateKey must be a P-256 key");
    assert_lacks(&failed.stderr, "hidden");
}
