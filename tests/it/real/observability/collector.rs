//! An OTLP receiver on OpenTelemetry's own message definitions.

use serde_json::Value;
use tokio::process::Command;

use crate::harness::peers;
use crate::harness::process::Process;

pub(super) struct Collector {
    pub(super) url: String,
    pub(super) process: Process,
}

impl Collector {
    pub(super) async fn start() -> Self {
        let command = peers::command("otlp_receiver.py");
        let process = Process::start(Command::new(&command[0]).args(&command[1..]));
        Self { url: process.line_with("listening http://").await.replace("listening ", ""), process }
    }

    /// Waits until `count` spans have `part` in them.
    pub(super) async fn spans(&self, part: &str, count: usize) -> Vec<Value> {
        let lines = self.process.lines_with(part, count).await;
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(super) async fn span(&self, name: &str) -> Value {
        self.spans(&format!(r#""name":"{name}""#), 1).await.remove(0)
    }
}
