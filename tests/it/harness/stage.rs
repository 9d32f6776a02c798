//! The real proxy between a scripted agent and a scripted server, named `docs`.

use serde_json::{Value, json};
use tokio::process::Command;

use super::agent::Agent;
use super::messages::{self, notification, request};
use super::process::Process;
use super::server::{Received, Server};
use super::sluice::{Config, Sluice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Http,
    Stdio,
}

/// The agent's transport, then the server's.
pub(crate) type Pair = (Transport, Transport);

pub(crate) const HTTP: Pair = (Transport::Http, Transport::Http);
pub(crate) const TO_CHILD: Pair = (Transport::Http, Transport::Stdio);
pub(crate) const FROM_STDIO: Pair = (Transport::Stdio, Transport::Http);
pub(crate) const STDIO: Pair = (Transport::Stdio, Transport::Stdio);
pub(crate) const PAIRS: [Pair; 4] = [HTTP, TO_CHILD, FROM_STDIO, STDIO];

pub(crate) const ECHO: &str = "models: {echo: {provider: echo}}";

pub(crate) struct Stage {
    pub(crate) agent: Agent,
    pub(crate) server: Server,
    pub(crate) sluice: Sluice,
    pub(crate) config: Config,
    /// Started with the stage if the file names a broker.
    pub(crate) keeper: Option<Sluice>,
}

impl Stage {
    /// `rules` are the server's keys, and `rest` is the rest of the file.
    pub(crate) async fn start(pair: Pair, rules: &str, rest: &str) -> Self {
        eprintln!("{pair:?}: {rules}");
        let server = Server::start(pair.1).await;
        let config = Config::new(&Self::file(&server, rules, rest));
        let keeper = if rest.contains("nats:") {
            Some(config.serve(&["keeper", "--log", "trace"]).await)
        } else {
            None
        };
        Self { keeper, ..Self::with(pair.0, server, config).await }
    }

    pub(crate) fn file(server: &Server, rules: &str, rest: &str) -> String {
        format!("servers:\n  docs: {{{}, {rules}}}\n{rest}", server.keys)
    }

    pub(crate) async fn with(front: Transport, server: Server, config: Config) -> Self {
        let (agent, sluice) = match front {
            Transport::Http => {
                let sluice = Sluice::start(&mut config.command(&["proxy", "--log", "trace"])).await;
                (Agent::http(sluice.url("docs")), sluice)
            }
            Transport::Stdio => {
                let (process, stdin, stdout) =
                    Process::start_piped(&mut config.command(&["proxy", "--stdio", "--log", "trace"]));
                (Agent::stdio(stdin, stdout), Sluice::when_ready(process).await)
            }
        };
        Self { agent, server, sluice, config, keeper: None }
    }

    /// As `legacy` over HTTP, with a proxy whose command `prepare` has changed.
    pub(crate) async fn prepared(
        rules: &str,
        rest: &str,
        prepare: impl FnOnce(&Config, &mut Command),
    ) -> Self {
        let server = Server::start(Transport::Http).await;
        let config = Config::new(&Self::file(&server, rules, rest));
        let mut command = config.command(&["proxy", "--log", "trace"]);
        prepare(&config, &mut command);
        let sluice = Sluice::start(&mut command).await;
        let mut stage = Self { agent: Agent::http(sluice.url("docs")), server, sluice, config, keeper: None };
        stage.handshake(json!({})).await;
        stage
    }

    /// A legacy session with an agent that can show forms.
    pub(crate) async fn legacy(pair: Pair, rules: &str, rest: &str) -> Self {
        let mut stage = Self::start(pair, rules, rest).await;
        stage.handshake(json!({"elicitation": {}})).await;
        stage
    }

    /// Returns the capabilities that the server was shown.
    pub(crate) async fn handshake(&mut self, capabilities: Value) -> Value {
        self.agent.send(initialize(capabilities)).await;
        let shown = self.accept_initialize("s1").await;
        assert_eq!(self.agent.receive().await["result"]["protocolVersion"], "2025-11-25");
        self.agent.send(notification("notifications/initialized", json!({}))).await;
        self.server.expect("notifications/initialized").await;
        shown
    }

    pub(crate) async fn accept_initialize(&mut self, session: &str) -> Value {
        let received = self.server.expect("initialize").await;
        let shown = received.params()["capabilities"].clone();
        received.accept(session);
        shown
    }

    /// Sends a request, and returns it as the server got it.
    pub(crate) async fn send(&mut self, request: Value) -> Received {
        self.agent.send(&request).await;
        self.server.expect(request["method"].as_str().unwrap()).await
    }

    /// Sends a request, has the server give `result`, and returns what the agent gets next.
    pub(crate) async fn exchange(&mut self, request: Value, result: Value) -> Value {
        self.send(request).await.reply(result);
        self.agent.receive().await
    }

    /// Opens a legacy call in which the server asks for a completion.
    pub(crate) async fn sample(&mut self, params: Value) -> Received {
        let call = self.send(messages::call(rand::random::<u32>())).await;
        call.send(request(rand::random::<u32>(), "sampling/createMessage", params));
        call
    }

    /// The whole of such a call. Returns the response that the server got.
    pub(crate) async fn sampled(&mut self, params: Value) -> Value {
        let call = self.sample(params).await;
        let response = self.server.receive().await.json;
        self.finish(call).await;
        response
    }

    /// Ends a call, and checks that its result is the next thing that the agent gets. Returns Sluice's notice in it.
    pub(crate) async fn finish(&mut self, call: Received) -> Option<String> {
        call.reply(messages::done());
        messages::assert_done(&self.agent.receive().await["result"])
    }

    /// Proves that nothing else is on its way to either side, by a request that must come next.
    pub(crate) async fn assert_quiet(&mut self, in_era: fn(Value) -> Value) {
        let response =
            self.exchange(in_era(request("quiet", "tools/list", json!({}))), json!({"tools": []})).await;
        assert_eq!(response["id"], "quiet", "{response}");
    }
}

pub(crate) fn initialize(capabilities: Value) -> Value {
    let client = json!({"name": "test", "version": "1"});
    request(
        0,
        "initialize",
        json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": client}),
    )
}
