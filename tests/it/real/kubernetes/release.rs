//! The chart, installed and running.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::node::Node;
use super::{items, named};
use crate::harness::agent::Agent;
use crate::harness::messages::with;
use crate::harness::process::Process;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::Stage;

pub(super) const IMAGE: &str = "localhost/sluice";
const COMPONENT: &str = "app.kubernetes.io/component";

pub(super) struct Release {
    /// Ahead of the node, so that they end before their folders go.
    pub(super) running: Vec<(Value, Process)>,
    pub(super) node: Node,
}

/// `more` over the least that the chart needs.
pub(super) fn values(more: Value) -> Value {
    let one = json!({"replicas": 1});
    with(
        json!({"image": {"repository": IMAGE}, "model": one, "injector": one, "screen": {"enabled": false}, "console": {"enabled": false}}),
        more,
    )
}

/// A pod that passes `restricted`, and asks for a sidecar.
pub(super) fn agent_pod(account: &str) -> Value {
    let security = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"generateName": "agent-", "labels": {"sluice.dev/inject": "true"}},
        "spec": {"serviceAccountName": account, "containers": [{"name": "agent", "image": "agent", "securityContext": security}]},
    })
}

impl Release {
    /// Runs every pod of the installed chart, until it passes its own probes.
    pub(super) async fn run(cluster: Cluster) -> Self {
        let mut count = 0;
        for kind in ["deployments", "statefulsets"] {
            let sets = cluster.get(&format!("/apis/apps/v1/namespaces/sluice/{kind}")).await.unwrap();
            count += items(&sets["items"]).map(|set| set["spec"]["replicas"].as_u64().unwrap()).sum::<u64>();
        }
        let (pods, mut node) = (cluster.pods("sluice", COMPONENT, count as usize).await, Node::join(cluster));
        for pod in &pods {
            node.schedule(pod).await;
        }
        let mut running = Vec::new();
        for pod in &pods {
            running.push((pod.clone(), node.start(pod).await));
        }
        for pod in &pods {
            node.until_ready(pod).await;
        }
        Self { running, node }
    }

    pub(super) fn cluster(&self) -> &Cluster {
        &self.node.cluster
    }

    fn place(&self, component: &str) -> usize {
        self.running.iter().position(|(pod, _)| pod["metadata"]["labels"][COMPONENT] == component).unwrap()
    }

    pub(super) fn pod(&self, component: &str) -> &Value {
        &self.running[self.place(component)].0
    }

    pub(super) fn process(&mut self, component: &str) -> &mut Process {
        let place = self.place(component);
        &mut self.running[place].1
    }

    pub(super) async fn secret(&self, key: &str) -> String {
        self.node.data(self.pod("keeper"), "secrets", &json!("sluice-generated")).await.remove(key).unwrap()
    }

    /// Runs an operator's command, as the chart's notes say to.
    pub(super) async fn operate(&self, line: &str) -> String {
        let ran = self.node.exec(self.pod("keeper"), line).await;
        assert!(ran.succeeded, "{line}: {}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    /// Starts the pod's sidecar, and opens a session with the server `docs` as its agent would.
    pub(super) async fn stage(&mut self, pod: &Value, server: Server) -> Stage {
        self.node.schedule(pod).await;
        let sluice = Sluice::when_ready(self.node.start(pod).await).await;
        self.node.until_ready(pod).await;
        sluice.process.line_with("connected to NATS").await;
        let env = self.node.env(pod, named(&pod["spec"]["containers"], "agent")).await;
        let url = env["SLUICE_URL"].replace("127.0.0.1", &self.node.address(pod).to_string());
        let agent = Agent::http(format!("{url}/mcp/docs"));
        let mut stage = Stage { agent, server, sluice, config: Config::new(""), keeper: None };
        stage.handshake(json!({})).await;
        stage
    }
}
