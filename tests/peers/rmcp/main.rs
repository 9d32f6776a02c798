//! A server and a client on the Rust SDK, which speaks both eras. `../README.md` describes them.

#![expect(deprecated, reason = "MCP has deprecated sampling")]

mod asking;
mod client;
mod server;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    sluice::net::tls::install_for_libraries();
    match std::env::args().skip(1).collect::<Vec<_>>().join(" ").as_str() {
        "client" => client::run().await,
        "server stdio" => server::on_stdio().await,
        "server http" => server::on_http().await,
        _ => anyhow::bail!("usage: rmcp_peer client | server stdio | server http"),
    }
}
