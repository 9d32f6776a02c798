//! FastMCP's proxy, which Python developers are most likely to reach for.

use url::Url;

use super::process::{Process, tethered, tool};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/relay/fastmcp_proxy.py");

pub(super) async fn start(upstream: &Url) -> anyhow::Result<(Process, Url)> {
    let mut command = tethered(tool("../fastmcp/bin/python"))?;
    command.args([SCRIPT, upstream.as_str()]).env("FASTMCP_CHECK_FOR_UPDATES", "off");
    let mut process = Process::start(&mut command)?;
    let url = process.text_after("listening on ").await?.parse()?;
    Ok((process, url))
}
