//! An agent with no sampling support. It knows nothing of Sluice but its URL.

use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, RoleClient, ServiceExt};
use serde_json::json;

use crate::say;
use crate::scenes::Scene;
use crate::server::Outcome;
use crate::sidecar::loopback_client;

struct Agent {
    user_allows: Option<bool>,
}

/// Returns what the server reported, and the notice that Sluice added to that.
pub(crate) async fn play(scene: &Scene, url: &str) -> anyhow::Result<(Vec<Outcome>, Option<String>)> {
    let endpoint = StreamableHttpClientTransportConfig::with_uri(url);
    let transport = StreamableHttpClientTransport::with_client(loopback_client()?, endpoint);
    let agent = Agent { user_allows: scene.user_allows }.serve(transport).await?;
    let (report, notice) = if scene.in_tool_call {
        let call = CallToolRequestParams::new("play").with_arguments(object(json!({"scene": scene.title})));
        let result = agent.call_tool(call).await?;
        let mut texts = result.content.iter().filter_map(|block| Some(block.as_text()?.text.clone()));
        (texts.next().unwrap_or_default(), texts.next())
    } else {
        (agent.complete_prompt_simple("play", "scene", scene.title).await?.concat(), None)
    };
    agent.cancel().await?;
    Ok((serde_json::from_str(&report)?, notice))
}

impl ClientHandler for Agent {
    fn get_info(&self) -> ClientConfig {
        // In this revision the server is told of each refusal, and can report it.
        let mut config = ClientConfig::default().with_protocol_version(ProtocolVersion::V_2025_11_25);
        config.capabilities.elicitation = self.user_allows.map(|_| ElicitationCapability::default());
        config
    }

    async fn create_elicitation(
        &self,
        form: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        say("(form)", json!(form)["message"].as_str().unwrap_or_default());
        Ok(match self.user_allows {
            Some(true) => ElicitResult::new(ElicitationAction::Accept).with_content(json!({"allow": true})),
            _ => ElicitResult::new(ElicitationAction::Decline),
        })
    }
}
