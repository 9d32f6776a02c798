//! With `listenToken`, a server cannot pass for the agent.

use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice, run};
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};

const TOKEN: &str = "3f9a1c0b7e5d42688a1b";

#[tokio::test]
async fn mcp_is_served_only_under_the_token_which_no_child_or_log_sees() {
    for (setting, variable) in [("listenToken: '${MY_TOKEN}'", "MY_TOKEN"), ("", "SLUICE_LISTEN_TOKEN")] {
        let mut server = Server::start(Transport::Stdio).await;
        server.keys = server.keys.replace("exec 3<>", "env >&2; echo end >&2; exec 3<>");
        let config = Config::new(&Stage::file(&server, "", setting));
        let mut command = config.command(&["proxy", "--log", "trace"]);
        command
            .env(variable, format!("{TOKEN}\n"))
            .env("AGENTS_URL", format!("http://localhost/{TOKEN}/mcp"));
        let sluice = Sluice::start(&mut command).await;
        let at = |path: &str| Agent::http(format!("http://{}{path}", sluice.address("listen")));

        let (other, longer) = (TOKEN.replace('3', "4"), format!("{TOKEN}0"));
        for path in ["/mcp", "/mcp/docs", &format!("/{other}/mcp"), &format!("/{longer}/mcp"), "/", "/é"] {
            let response = at(path).post(initialize(json!({}))).send().await.unwrap();
            assert_eq!(response.status(), 404, "{path}");
            assert_lacks(response.text().await.unwrap(), "docs");
        }
        let agents = [at(&format!("/{TOKEN}/mcp")), at(&format!("/{TOKEN}/mcp/docs/"))];
        let mut stage = Stage { agent: at(""), server, sluice, config, keeper: None };
        for agent in agents {
            stage.agent = agent;
            stage.handshake(json!({})).await;
            assert_eq!(stage.exchange(call(1), done()).await["result"], done());
        }
        stage.sluice.process.line_with(r#""line":"end""#).await;
        assert_has(stage.sluice.process.output(), "/<listenToken>/mcp/docs");
        assert_lacks(stage.sluice.process.output(), TOKEN);
    }
}

#[tokio::test]
async fn a_token_that_is_short_empty_or_unfit_for_a_url_stops_the_proxy() {
    let config = Config::new("servers: {docs: {command: cat}}");
    for token in ["", "short", "has/a/slash/and/some/length"] {
        let ran = run(config.command(&["proxy"]).env("SLUICE_LISTEN_TOKEN", token)).await;
        assert!(!ran.succeeded);
        assert_has(&ran.stderr, "listenToken: must be at least 16 letters");
    }
}
