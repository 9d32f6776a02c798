//! A NATS server that syncs every write.

use std::path::Path;

use super::process::{Process, tethered, tool};

/// The process, and its URL.
pub(super) async fn start(folder: &Path) -> anyhow::Result<(Process, String)> {
    let (file, store) = (folder.join("nats.conf"), folder.join("jetstream"));
    // Port -1 is any that is free.
    let config = format!(
        "host: 127.0.0.1\nport: -1\nmax_payload: 8MB\njetstream {{ store_dir: {store:?}, sync_interval: always }}\n"
    );
    std::fs::write(&file, config)?;
    let mut process = Process::start(tethered(tool("nats-server"))?.arg("-c").arg(file))?;
    let address = process.text_after("Listening for client connections on ").await?;
    process.line_with("Server is ready").await?;
    Ok((process, format!("nats://{address}")))
}
