//! `pmcp-peer stdio` and `pmcp-peer http` are a server that runs a model, which shouts.
//! `pmcp-peer ask URL TEXT` is a client that asks such a server, and prints its result or error.

use std::sync::Arc;

use pmcp::server::streamable_http_server::StreamableHttpServer;
use pmcp::shared::streamable_http::{StreamableHttpTransport, StreamableHttpTransportConfigBuilder};
use pmcp::types::{Content, CreateMessageParams, CreateMessageResult, SamplingMessageContent, TokenUsage};
use pmcp::{Client, ClientCapabilities, RequestHandlerExtra, SamplingHandler, Server, ServerCapabilities};
use serde_json::json;

type Failure = Box<dyn std::error::Error>;

struct Shouter;

#[async_trait::async_trait]
impl SamplingHandler for Shouter {
    async fn create_message(
        &self,
        params: CreateMessageParams,
        _: RequestHandlerExtra,
    ) -> pmcp::Result<CreateMessageResult> {
        let Some(SamplingMessageContent::Text { text, .. }) =
            params.messages.last().map(|last| &last.content)
        else {
            return Err(pmcp::Error::validation("the last message is not text"));
        };
        let answer = format!("{} (at most {} tokens)", text.to_uppercase(), params.max_tokens.unwrap_or(0));
        Ok(CreateMessageResult::new(Content::text(answer), "shouter").with_usage(TokenUsage::new(21, 12, 33)))
    }
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [_, url, text] = args.as_slice() {
        return ask(url, text).await;
    }
    let mut capabilities = ServerCapabilities::default();
    capabilities.sampling = Some(Default::default());
    let server = Server::builder()
        .name("shouter")
        .version("1")
        .capabilities(capabilities)
        .sampling(Shouter)
        .build()?;
    if args == ["stdio"] {
        return Ok(server.run_stdio().await?);
    }
    let server =
        StreamableHttpServer::new(([127, 0, 0, 1], 0).into(), Arc::new(tokio::sync::Mutex::new(server)));
    let (address, serving) = server.start().await?;
    println!("listening http://{address}/");
    Ok(serving.await?)
}

async fn ask(url: &str, text: &str) -> Result<(), Failure> {
    let transport =
        StreamableHttpTransport::new(StreamableHttpTransportConfigBuilder::new(url.parse()?).build());
    let mut client = Client::new(transport);
    client.initialize(ClientCapabilities::minimal()).await?;
    let params = json!({"messages": [{"role": "user", "content": {"type": "text", "text": text}}]});
    match client.create_message(serde_json::from_value(params)?).await {
        Ok(result) => println!("{}", serde_json::to_string(&result)?),
        Err(error) => println!("{}", json!({"error": error.to_string()})),
    }
    Ok(())
}
