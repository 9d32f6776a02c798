//! A NATS server that syncs every write.

use std::path::Path;

use super::process::{Process, tethered, tool};

/// The version that the chart runs.
const PROGRAM: &str = "newest-nats-server";

pub(super) fn version() -> anyhow::Result<String> {
    let said = tethered(tool(PROGRAM))?.arg("-v").output()?.stdout;
    Ok(String::from_utf8_lossy(&said).trim().rsplit('v').next().unwrap_or_default().into())
}

/// The process, and its URL.
pub(super) async fn start(folder: &Path) -> anyhow::Result<(Process, String)> {
    let (file, store) = (folder.join("nats.conf"), folder.join("jetstream"));
    // Port -1 is any that is free.
    let config = format!(
        "host: 127.0.0.1\nport: -1\nmax_payload: 8MB\njetstream {{ store_dir: {store:?}, sync_interval: always }}\n"
    );
    std::fs::write(&file, config)?;
    let mut process = Process::start(tethered(tool(PROGRAM))?.arg("-c").arg(file))?;
    let address = process.text_after("Listening for client connections on ").await?;
    process.line_with("Server is ready").await?;
    Ok((process, format!("nats://{address}")))
}
