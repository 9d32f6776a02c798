//! Metrics, alerts, the dashboard and traces, against Prometheus and an OTLP receiver.

mod collector;
mod metrics;
mod prometheus;
mod traces;

use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::nats::Nats;
use crate::harness::provider::Provider;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{Stage, Transport};

const ROLES: [&str; 5] = ["keeper", "model", "screen", "console", "injector"];
const ANSWER: &str = "a-private-answer";

/// Each role in a process of its own, and a legacy session through the proxy.
struct Fleet {
    stage: Stage,
    roles: Vec<Sluice>,
    provider: Provider,
    _nats: Nats,
}

impl Fleet {
    async fn start(environment: &[(&str, &str)]) -> Self {
        Self::with("screen", environment).await
    }

    async fn with(approver: &str, environment: &[(&str, &str)]) -> Self {
        let (nats, provider) = (Nats::start().await, Provider::answering(ANSWER).await);
        let server = Server::start(Transport::Http).await;
        let rest = format!(
            "namespace: support\nagent: triage\nnats: {{url: '{}'}}\n\
             models: {{small: {{provider: openai, model: small-1, baseUrl: '{}', price: {{input: 1, output: 2}}}}}}\n\
             budgets: [{{name: daily, per: total, window: day, usd: 5}}]\n\
             console: {{listen: '127.0.0.1:0'}}\n\
             injector: {{listen: '127.0.0.1:0', certFile: tls.crt, keyFile: tls.key, audience: sluice, image: sluice}}",
            nats.url, provider.url
        );
        let rules = format!("sampling: approve, approvers: [{approver}]");
        let config = Config::new(&Stage::file(&server, &rules, &rest));
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        config.write("tls.key", &issued.signing_key.serialize_pem());
        config.write("tls.crt", &issued.cert.pem());
        let start =
            async |args: &[&str]| Sluice::start(config.command(args).envs(environment.iter().copied())).await;
        let roles = ROLES.map(async |role| start(&["serve", role]).await);
        let roles = futures::future::join_all(roles).await;
        let sluice = start(&["proxy"]).await;
        let mut stage =
            Stage { agent: Agent::http(sluice.url("docs")), server, sluice, config, keeper: None };
        stage.handshake(json!({})).await;
        Self { stage, roles, provider, _nats: nats }
    }

    fn role(&self, role: &str) -> &Sluice {
        &self.roles[ROLES.iter().position(|each| *each == role).unwrap()]
    }

    fn processes(&self) -> impl Iterator<Item = &Sluice> {
        self.roles.iter().chain([&self.stage.sluice])
    }
}
