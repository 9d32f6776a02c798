//! The door for an agent's own `sampling/createMessage`, sent to a server that runs a model.

use async_trait::async_trait;

use super::intercept::Doors;
use crate::domain::{Agent, AskError, AskKind, Door, Prompt, Question, Reply};
use crate::limits::queue;
use crate::mcp::json::Object;
use crate::mcp::{Era, Frame, Member, build};
use crate::relay::driver::{Asker, Call, Sampling};
use crate::relay::output::READ_AHEAD;
use crate::relay::upstream::request::{Resumer, UpstreamRequest};

/// The agent, and the server as a model.
struct Peers {
    agent: Asker,
    call: Call,
}

/// The request is a call of its own, and the gate's model for it is the server. Returns its response.
pub(crate) async fn run(call: &Call, request: &Frame) -> Frame {
    let route = &call.session.route;
    // In this direction `maxTokens` is optional.
    let (params, cap) = (Object::or_empty(request.body()), Prompt::NO_LIMIT.to_string());
    let params = params
        .with(&[("maxTokens", params.get("maxTokens").filter(|tokens| *tokens != "null").or(Some(&cap)))]);
    let ticket = call.state().count_inverted(call.id);
    let sampling = Sampling::new(route, ticket);
    let peers = Peers { agent: sampling.asker(), call: call.clone() };
    match sampling.spawn(peers, Door::Inverted, None, Ok(params.into())).await.0 {
        Ok(answer) => {
            let result_type = (call.era == Era::Modern).then_some("\"complete\"");
            build::result(
                request.raw_id(),
                &Object::or_empty(Some(&answer.to_json())).with(&[("resultType", result_type)]),
            )
        }
        Err(refusal) => build::error_object(request.raw_id(), &refusal.error()),
    }
}

impl Peers {
    /// The server's notifications go nowhere, since they could hold the answer before its review.
    async fn ask_server(&self, params: &str) -> Result<Reply, AskError> {
        let (call, request) = (&self.call, self.call.request().ok_or(AskError::Abandoned)?);
        let params = Object::or_empty(Some(params)).with(&[("_meta", request.frame.member(Member::Meta))]);
        let frame = &build::request(request.frame.raw_id(), call.method, &params);
        let (headers, (unread, _)) = (&*request.headers, queue::channel(READ_AHEAD));
        let sent = UpstreamRequest {
            call,
            frame,
            headers,
            resumer: Resumer::Sluice,
            interceptor: &Doors,
            out: &unread,
        };
        let response = sent.send().await.map_err(|fault| call.session.route.rejection(&fault));
        let response = response.ok().flatten().ok_or(AskError::Abandoned)?;
        response.frame.result().map(|result| Reply(result.into())).ok_or(AskError::Refused)
    }
}

#[async_trait]
impl Agent for Peers {
    fn can(&self, kind: AskKind) -> bool {
        kind == AskKind::Server || self.agent.can(kind)
    }

    async fn ask(&self, question: Question) -> Result<Reply, AskError> {
        match question.kind {
            AskKind::Server => self.ask_server(&question.params).await,
            _ => self.agent.ask(question).await,
        }
    }
}
