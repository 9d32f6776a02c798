//! Servers behind credentials and TLS.

use http::StatusCode;
use reqwest::Method;
use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::internet::tls_in_front_of;
use crate::harness::messages::*;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::*;
use crate::harness::{assert_has, eventually};

async fn authorization_seen(stage: &mut Stage, own: &str) -> String {
    tokio::spawn(stage.agent.post(modern(call(1))).header("authorization", own).send());
    stage.server.receive().await.header("authorization").unwrap().to_owned()
}

#[tokio::test]
async fn the_agents_authorization_is_passed_on_unless_one_is_configured() {
    let mut stage = Stage::start(HTTP, "", "").await;
    assert_eq!(authorization_seen(&mut stage, "Bearer agents").await, "Bearer agents");
    let mut stage = Stage::start(HTTP, "headers: {Authorization: 'Bearer ${UNSET:-ours}'}", "").await;
    assert_eq!(authorization_seen(&mut stage, "Bearer agents").await, "Bearer ours");
}

#[tokio::test]
async fn a_token_file_is_read_again_when_it_changes() {
    let server = Server::start(Transport::Http).await;
    let config = Config::new(&Stage::file(&server, "tokenFile: token", ""));
    config.write("token", "first\r\n");
    let mut stage = Stage::with(Transport::Http, server, config).await;
    assert_eq!(authorization_seen(&mut stage, "x").await, "Bearer first");
    stage.config.write("token", "second\n");
    eventually("the new token", async || authorization_seen(&mut stage, "x").await == "Bearer second").await;
}

#[tokio::test]
async fn sluices_own_requests_carry_the_agents_token_and_a_stranger_cannot_listen_in() {
    let mut stage = Stage::legacy(HTTP, "sampling: auto", ECHO).await;
    tokio::spawn(stage.agent.post(call(1)).header("authorization", "Bearer agents").send());
    let call = stage.server.receive().await;
    call.send(sample(1, "hi"));
    assert_eq!(stage.server.receive().await.header("authorization"), Some("Bearer agents"));

    let response =
        tokio::spawn(stage.agent.request(Method::GET).header("authorization", "Bearer strangers").send());
    stage.server.expect("ping").await.respond(StatusCode::UNAUTHORIZED);
    assert_eq!(response.await.unwrap().unwrap().status(), 401);
}

#[tokio::test]
async fn a_server_that_wants_an_oauth_login_says_what_to_do() {
    let challenge = || {
        (
            StatusCode::UNAUTHORIZED,
            [("www-authenticate", r#"Bearer resource_metadata="https://a.example/m""#)],
        )
    };
    for pair in [HTTP, FROM_STDIO] {
        let mut stage = Stage::start(pair, "", "").await;
        stage.send(initialize(json!({}))).await.respond(challenge());
        let message = stage.agent.receive().await["error"]["message"].clone();
        assert_has(&message, "needs a login; run `sluice login docs -c /");
    }
    // An agent with a token of its own must see the 401, to renew it.
    let mut stage = Stage::start(HTTP, "", "").await;
    let response =
        tokio::spawn(stage.agent.post(modern(call(1))).header("authorization", "Bearer old").send());
    stage.server.receive().await.respond(challenge());
    let response = response.await.unwrap().unwrap();
    assert_eq!(
        (response.status(), response.headers().contains_key("www-authenticate")),
        (StatusCode::UNAUTHORIZED, true)
    );
}

#[tokio::test]
async fn a_server_with_only_the_old_sse_transport_says_what_to_do() {
    let mut stage = Stage::start(FROM_STDIO, "", "").await;
    stage.send(initialize(json!({}))).await.respond(StatusCode::METHOD_NOT_ALLOWED);
    let get = stage.server.receive().await;
    get.send_bytes("event: endpoint\r\ndata: /messages?session=1\r\n\r\n");
    assert_has(
        &stage.agent.receive().await["error"]["message"],
        "speaks only the old HTTP+SSE transport; use its Streamable HTTP URL",
    );
}

#[tokio::test]
async fn tls_trusts_a_given_ca_or_the_systems_roots_and_nothing_else() {
    let mut server = Server::start(Transport::Http).await;
    let (port, certificate) = tls_in_front_of(server.url.replace("http://", "").replace("/mcp", "")).await;
    let url = format!("url: 'https://localhost:{port}/mcp'");
    let config = Config::new(&format!("servers: {{given: {{{url}, caFile: ca.pem}}, system: {{{url}}}}}"));
    let roots = config.write("ca.pem", &certificate);
    let others = config
        .write("other.pem", &rcgen::generate_simple_self_signed(["localhost".into()]).unwrap().cert.pem());
    for (system_roots, name, is_trusted) in
        [(&others, "given", true), (&roots, "system", true), (&others, "system", false)]
    {
        let sluice = Sluice::start(config.command(&["proxy"]).env("SSL_CERT_FILE", system_roots)).await;
        let mut agent = Agent::http(sluice.url(name));
        agent.send(modern(call(1))).await;
        if is_trusted {
            server.receive().await.reply(done());
            assert_eq!(agent.receive().await, result(1, done()));
        } else {
            assert_has(
                &agent.receive().await["error"]["message"],
                "cannot be reached: invalid peer certificate",
            );
        }
    }
}
