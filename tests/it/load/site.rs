//! A sidecar with all that it needs, inside it or behind NATS.

use std::collections::HashMap;

use async_nats::Subscriber;
use futures::StreamExt;
use serde_json::{Value, json};

use crate::approvals::fixture::Form;
use crate::harness::agent::Agent;
use crate::harness::messages::notification;
use crate::harness::nats::Nats;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::initialize;
use crate::harness::{eventually, within};

pub(super) struct Site {
    pub(super) config: Config,
    pub(super) sidecar: Sluice,
    /// Every role that the file calls for.
    pub(super) serve: Option<Sluice>,
    nats: Option<Nats>,
}

impl Site {
    pub(super) async fn start(form: Form, file: &str) -> Self {
        let nats = if form == Form::OverNats { Some(Nats::with("max_payload: 8MB").await) } else { None };
        let broker = nats.as_ref().map_or_default(|nats| format!("nats: {{url: '{}'}}", nats.url));
        let config = Config::new(&format!("{file}\n{broker}"));
        let serve = if nats.is_some() { Some(config.serve(&[]).await) } else { None };
        Self { sidecar: config.proxy().await, config, serve, nats }
    }

    pub(super) fn workers(&self) -> &Sluice {
        self.serve.as_ref().unwrap_or(&self.sidecar)
    }

    /// Sees the messages on `subject`, and takes none from a worker.
    pub(super) async fn tap(&self, subject: &str) -> Option<Tap> {
        let client = self.nats.as_ref()?.client().await;
        let messages = client.subscribe(subject.to_owned()).await.unwrap();
        client.request("nobody", "".into()).await.unwrap_err();
        Some(Tap(messages))
    }
}

pub(super) struct Tap(Subscriber);

impl Tap {
    pub(super) async fn next(&mut self) -> Value {
        serde_json::from_slice(&within("a message on NATS", self.0.next()).await.unwrap().payload).unwrap()
    }

    /// Of the next `count` messages with an id at `pointer`: how many ids come more than once.
    pub(super) async fn repeated_ids(&mut self, pointer: &str, mut count: usize) -> usize {
        let mut times = HashMap::<String, usize>::new();
        while count > 0 {
            let Some(id) = self.next().await.pointer(pointer).map(Value::to_string) else { continue };
            *times.entry(id).or_default() += 1;
            count -= 1;
        }
        times.values().filter(|times| **times > 1).count()
    }
}

/// An agent that has made the legacy handshake.
pub(super) async fn session(sidecar: &Sluice, server: &str) -> Agent {
    let mut agent = Agent::http(sidecar.url(server));
    agent.send(initialize(json!({}))).await;
    assert_eq!(agent.receive().await["result"]["protocolVersion"], "2025-11-25");
    agent.send(notification("notifications/initialized", json!({}))).await;
    agent
}

/// Returns once just so many requests of `server` are at `stage`.
pub(super) async fn until_waiting(sidecar: &Sluice, server: &str, stage: &str, count: usize) {
    let (server, stage) = (format!("server=\"{server}\""), format!("stage=\"{stage}\""));
    eventually(&format!("{count} requests with {server} and {stage}"), async || {
        sidecar.metric("sluice_sampling_waiting", &[&server, &stage]).await == count as f64
    })
    .await;
}
