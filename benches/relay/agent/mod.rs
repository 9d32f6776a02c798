//! An MCP client that makes one call at a time, and checks each result.

mod http;
mod script;
mod stdio;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use url::Url;

use self::http::HttpLink;
use self::script::Completion;
pub(crate) use self::script::Script;
use self::stdio::StdioLink;
use crate::message::{self, Era, LEGACY_VERSION, Message, SAMPLING, excerpt};
use crate::stage::Process;

/// More than any call of ours brings, progress included.
const MOST_MESSAGES: usize = 100;

pub(crate) struct Agent {
    link: Link,
    last_id: u64,
}

enum Link {
    Http(Box<HttpLink>),
    Stdio(Box<StdioLink>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outcome<'a> {
    #[serde(borrow)]
    request_state: Option<&'a RawValue>,
    task_id: Option<&'a str>,
    /// A task's, once it has one.
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    structured_content: Option<Envelope<'a>>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<&'a str>,
}

impl Agent {
    pub(crate) async fn over_http(url: &Url, script: &Script) -> anyhow::Result<Self> {
        Self::start(Link::Http(HttpLink::connect(url, script.era).await?.into()), script).await
    }

    pub(crate) async fn over_stdio(process: &mut Process, script: &Script) -> anyhow::Result<Self> {
        Self::start(Link::Stdio(StdioLink::attach(process)?.into()), script).await
    }

    async fn start(link: Link, script: &Script) -> anyhow::Result<Self> {
        let mut agent = Self { link, last_id: 0 };
        if script.era == Era::Legacy {
            agent.shake_hands(script.completion.is_some()).await.context("in the handshake")?;
        }
        Ok(agent)
    }

    async fn shake_hands(&mut self, can_sample: bool) -> anyhow::Result<()> {
        let params = json!({
            "protocolVersion": LEGACY_VERSION,
            "capabilities": script::capabilities(can_sample),
            "clientInfo": script::client_info(),
        });
        self.link.request("", &message::request("0", "initialize", &params.to_string())).await?;
        let response = self.link.receive().await?;
        ensure!(Message::parse(&response)?.result.is_some(), "{}", excerpt(&response));
        self.link.finish().await?;
        self.link.notify(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).await
    }

    pub(crate) async fn call(&mut self, script: &Script) -> anyhow::Result<()> {
        let mut id = self.send(&script.mirrored, script.method, &script.params).await?;
        for _ in 0..MOST_MESSAGES {
            let bytes = self.link.receive().await?;
            if message::is_result(&bytes, &id, &script.result) {
                return self.link.finish().await;
            }
            match Message::parse(&bytes)? {
                Message { id: None, method: Some(_), .. } => {}
                Message { id: Some(asked), method: Some(SAMPLING), .. } => {
                    self.link.respond(&message::result(asked.get(), &completion(script)?.result)).await?;
                }
                Message { id: Some(answered), result: Some(result), .. } if answered.get() == id => {
                    self.link.finish().await?;
                    let Some(next) = self.follow(script, result).await? else { return Ok(()) };
                    id = next;
                }
                _ => bail!("a wrong reply: {}", excerpt(&bytes)),
            }
        }
        bail!("no result in {MOST_MESSAGES} messages")
    }

    /// Checks the call's last result, or else sends the request that `result` asks for and gives its id.
    async fn follow(&mut self, script: &Script, result: &RawValue) -> anyhow::Result<Option<String>> {
        let sent = match serde_json::from_str(result.get())? {
            Outcome { request_state: Some(state), .. } => {
                let params = [&completion(script)?.retry, state.get(), "}"].concat();
                self.send(&script.mirrored, script.method, &params).await
            }
            Outcome { task_id: Some(task), result: None, .. } => {
                let params = json!({"taskId": task, "_meta": script::meta(false)}).to_string();
                self.send(&format!("mcp-method: tasks/get\r\nmcp-name: {task}\r\n"), "tasks/get", &params)
                    .await
            }
            Outcome { structured_content: Some(Envelope { id: Some(id) }), .. } => {
                let arguments = json!({"id": id, "text": completion(script)?.text});
                let params = json!({"name": "sluice_submit_answer", "arguments": arguments});
                self.send("", script.method, &params.to_string()).await
            }
            Outcome { result: of_task, .. } => {
                let is_right = script.is_met_by(&serde_json::from_str(of_task.unwrap_or(result).get())?);
                ensure!(is_right, "a wrong result: {}", excerpt(result.get().as_bytes()));
                return Ok(None);
            }
        };
        sent.map(Some)
    }

    /// Turns the connection into the session's GET stream. No call can follow.
    pub(crate) async fn listen(&mut self) -> anyhow::Result<()> {
        match &mut self.link {
            Link::Http(link) => link.listen().await,
            Link::Stdio(_) => Ok(()),
        }
    }

    /// So that one trial's sessions do not weigh on the next.
    pub(crate) async fn leave(self) -> anyhow::Result<()> {
        match self.link {
            Link::Http(mut link) => link.end_session().await,
            Link::Stdio(_) => Ok(()),
        }
    }

    async fn send(&mut self, headers: &str, method: &str, params: &str) -> anyhow::Result<String> {
        self.last_id += 1;
        let id = self.last_id.to_string();
        self.link.request(headers, &message::request(&id, method, params)).await?;
        Ok(id)
    }
}

fn completion(script: &Script) -> anyhow::Result<&Completion> {
    script.completion.as_ref().context("a sampling request reached an agent that cannot sample")
}

impl Link {
    async fn request(&mut self, headers: &str, message: &str) -> anyhow::Result<()> {
        match self {
            Self::Http(link) => link.post(headers, message).await,
            Self::Stdio(link) => link.send(message).await,
        }
    }

    async fn notify(&mut self, message: &str) -> anyhow::Result<()> {
        self.request("", message).await?;
        self.finish().await
    }

    async fn respond(&mut self, message: &str) -> anyhow::Result<()> {
        match self {
            Self::Http(link) => link.post_aside(message).await,
            Self::Stdio(link) => link.send(message).await,
        }
    }

    async fn receive(&mut self) -> anyhow::Result<Bytes> {
        match self {
            Self::Http(link) => link.receive().await,
            Self::Stdio(link) => link.receive().await,
        }
    }

    async fn finish(&mut self) -> anyhow::Result<()> {
        match self {
            Self::Http(link) => link.finish().await,
            Self::Stdio(_) => Ok(()),
        }
    }
}
