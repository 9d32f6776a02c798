//! A login to a NATS that has rights, and what the server says to it.

use async_nats::{Client, ConnectError, ConnectOptions, Event, Subscriber};
use serde_json::Value;
use tokio::sync::mpsc;

use super::within;

pub(crate) struct NatsUser {
    pub(crate) client: Client,
    events: mpsc::UnboundedReceiver<Event>,
}

impl NatsUser {
    pub(crate) async fn connect(address: &str, options: ConnectOptions) -> Result<Self, ConnectError> {
        let (report, events) = mpsc::unbounded_channel();
        let options = options.event_callback(move |event| {
            let _ = report.send(event);
            std::future::ready(())
        });
        Ok(Self { client: options.connect(address).await?, events })
    }

    async fn hears(&mut self, part: &str) {
        while !within(part, self.events.recv()).await.unwrap().to_string().contains(part) {}
    }

    pub(crate) async fn cannot_publish(&mut self, subjects: &[&str]) {
        for subject in subjects {
            self.client.publish(subject.to_string(), r#"{"decision":"allow"}"#.into()).await.unwrap();
            self.hears(&format!("Permissions Violation for Publish to {subject:?}")).await;
        }
    }

    pub(crate) async fn cannot_read(&mut self, subjects: &[&str]) {
        for subject in subjects {
            let _subscription = self.client.subscribe(subject.to_string()).await.unwrap();
            self.hears(&format!("Permissions Violation for Subscription to {subject:?}")).await;
        }
    }

    pub(crate) async fn subscribe(&mut self, subject: &str) -> Subscriber {
        let subscription = self.client.subscribe(subject.to_owned()).await.unwrap();
        self.catch_up().await;
        subscription
    }

    /// The server's refusal proves that it has read all that was sent, and delivered all that it had.
    pub(crate) async fn catch_up(&mut self) {
        self.cannot_publish(&["nothing"]).await;
    }

    pub(crate) async fn send(&self, subject: &str, reply_to: &str, payload: Value) {
        self.client
            .publish_with_reply(subject.to_owned(), reply_to.to_owned(), payload.to_string().into())
            .await
            .unwrap();
    }
}
