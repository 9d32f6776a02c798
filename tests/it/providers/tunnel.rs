//! `HTTPS_PROXY`. The name `proxied.invalid` resolves nowhere, so only the test's proxy can reach it.

use url::Url;

use crate::harness::agent::Agent;
use crate::harness::internet::{proxy, tls_in_front_of};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{Stage, Transport};
use crate::harness::{assert_has, assert_lacks};

#[tokio::test]
async fn providers_and_servers_are_reached_through_the_proxy_unless_on_loopback() {
    for host in ["proxied.invalid", "localhost"] {
        let (provider, server) = tokio::join!(Provider::answering("Paris"), Server::start(Transport::Http));
        let secure = async |url: &str| tls_in_front_of(Url::parse(url).unwrap().authority().into()).await;
        let ((model_port, model_root), (server_port, server_root)) =
            (secure(&provider.url).await, secure(&server.url).await);
        let config = Config::new(&format!(
            "servers: {{docs: {{url: 'https://{host}:{server_port}/mcp', caFile: server.pem, sampling: auto}}}}
models: {{m: {{provider: openai, model: m, apiKey: sk-secret, baseUrl: 'https://{host}:{model_port}/v1'}}}}"
        ));
        config.write("server.pem", &server_root);
        let (roots, (url, mut heads)) = (config.write("roots.pem", &model_root), proxy(None).await);
        let sluice =
            Sluice::start(config.command(&["proxy"]).env("HTTPS_PROXY", url).env("SSL_CERT_FILE", roots))
                .await;
        let mut stage =
            Stage { agent: Agent::http(sluice.url("docs")), server, sluice, config, keeper: None };
        stage.handshake(serde_json::json!({})).await;
        assert_answered(&stage.sampled(prompt("hello")).await, "Paris");

        let heads: String = std::iter::from_fn(|| heads.try_recv().ok()).collect();
        for port in [model_port, server_port] {
            assert_eq!(heads.contains(&format!("CONNECT {host}:{port} ")), host != "localhost", "{heads}");
        }
        if host != "localhost" {
            assert_has(&heads, "proxy-authorization: Basic ZGFuYTpwdw==");
            assert_has(&heads, "user-agent: sluice/");
        }
        assert_lacks(heads, "sk-secret");
        assert!(!provider.sent()[0].headers.contains_key("proxy-authorization"));
    }
}
