//! A real server that is killed.

use serde_json::json;

use crate::harness::provider::Provider;
use crate::harness::sluice::Config;
use crate::harness::{assert_has, peers};

#[tokio::test]
async fn a_real_server_that_dies_mid_call_gives_the_agent_an_error() {
    let (mut provider, (mut server, url)) =
        tokio::join!(Provider::manual(), peers::http_server("everything.mjs"));
    let config = Config::new(&format!(
        "servers: {{docs: {{url: '{url}', sampling: auto}}}}\nmodels: {{{}}}",
        provider.model()
    ));
    let proxy = config.proxy().await;
    let calls = json!([{"tool": "trigger-sampling-request", "arguments": {"prompt": "Hello"}}]);
    let crash = async {
        let model_call = provider.next().await;
        server.kill().await;
        model_call.aborted().await;
    };
    let (results, ()) =
        tokio::join!(peers::client("ts1.mjs", json!([{"url": proxy.url("docs"), "calls": calls}])), crash);
    assert_has(&results[0]["calls"][0]["text"], "the MCP server `docs` broke off before it answered");
}
