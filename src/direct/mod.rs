//! The direct door: OpenAI's Chat Completions, for servers that have left sampling behind.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::codec::openai_chat::server as chat;
use crate::domain::{Reason, Refusal};
use crate::limits::{Shortage, json_cost};
use crate::mcp::{meta, with_guard};
use crate::net::body::{BodyFault, REQUEST_BODY_TIMEOUT, discard, read_body_in_time};
use crate::net::inbound::{Inbound, MAX_BUFFER_BYTES};
use crate::relay::{DirectCaller, Relay};

type Body = Full<Bytes>;

/// Always a status that no SDK retries.
struct Failure(StatusCode, &'static str, String);

/// All that is kept of a request's body while it is in the gate.
#[derive(Default)]
struct Decoded {
    params: Bytes,
    is_stream: bool,
    with_usage: bool,
}

pub async fn handle(relay: &Relay, request: Request<Incoming>, inbound: &Inbound) -> Response<Body> {
    serve(relay, request, inbound).await.unwrap_or_else(|Failure(status, code, message)| {
        let error = json!({"error": {"message": message, "type": "invalid_request_error", "param": null, "code": code}});
        let mut response = reply("application/json", error.to_string());
        *response.status_mut() = status;
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        response
    })
}

async fn serve(
    relay: &Relay,
    request: Request<Incoming>,
    inbound: &Inbound,
) -> Result<Response<Body>, Failure> {
    let is_completion = match (request.method(), request.uri().path().trim_end_matches('/')) {
        (&Method::POST, "/v1/chat/completions") => true,
        (&Method::GET, "/v1/models") => false,
        _ => {
            return Err(Failure(
                StatusCode::NOT_FOUND,
                "unknown_url",
                "Sluice serves POST /v1/chat/completions and GET /v1/models.".into(),
            ));
        }
    };
    let bearer = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = bearer
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim());
    let unknown = || {
        Failure(
            StatusCode::UNAUTHORIZED,
            "invalid_api_key",
            "Sluice: this key is not the `direct` token of any server.".into(),
        )
    };
    let caller = relay.direct_caller(token).ok_or_else(unknown)?;
    inbound.charge_to(caller.accounts(), MAX_BUFFER_BYTES as u64)?;
    if is_completion {
        return complete(&caller, request).await;
    }
    let model = |name| json!({"id": name, "object": "model", "created": 0, "owned_by": "sluice"});
    let models: Vec<_> = caller.server().rules.models.iter().map(model).collect();
    Ok(reply("application/json", json!({"object": "list", "data": models}).to_string()))
}

async fn complete(caller: &DirectCaller, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
    let (head, body) = request.into_parts();
    let Decoded { params, is_stream, with_usage } = if caller.is_refused_unread() {
        discard(body, caller.limits().message_bytes.0);
        Decoded::default()
    } else {
        read(caller, body).await?
    };
    let traceparent = head.headers.get(meta::TRACEPARENT).and_then(|value| value.to_str().ok());
    let traceparent = traceparent.filter(|text| meta::trace_id(text).is_some()).map(String::from);
    // A server that hangs up drops this future.
    let (outcome, tokens) = caller.complete(params, traceparent).await;
    let completion = chat::completion(&outcome?, tokens);
    let (kind, text) = match is_stream {
        true => ("text/event-stream", chat::stream(completion, with_usage)),
        false => ("application/json", completion.to_string()),
    };
    let memory = caller.accounts().memory.take(text.len());
    Ok(reply(kind, with_guard(text, memory)))
}

async fn read(caller: &DirectCaller, mut body: Incoming) -> Result<Decoded, Failure> {
    let invalid = |cause: &str| Failure(StatusCode::BAD_REQUEST, "invalid", format!("Sluice: {cause}."));
    let (limit, memory) = (caller.limits().message_bytes.0, &caller.accounts().memory);
    let text = match read_body_in_time(&mut body, limit, memory, REQUEST_BODY_TIMEOUT).await {
        Ok(text) => text,
        Err(BodyFault::NoMemory) => {
            discard(body, limit);
            return Err(Shortage::Memory.into());
        }
        Err(_) => return Err(invalid("the body did not arrive, or is over limits.messageBytes")),
    };
    let cost = json_cost::of(&text).map_err(|fault| Refusal::new(Reason::TooLarge, format!("it {fault}")))?;
    let _parsed = memory.try_take(cost).map_err(|_| Shortage::Memory)?;
    let asked: Value = serde_json::from_slice(&text).map_err(|_| invalid("the body is not JSON"))?;
    let params = chat::params(&asked, caller.server().rules.max_tokens).map_err(invalid)?.to_string();
    Ok(Decoded {
        params: with_guard(params, text),
        is_stream: asked["stream"] == true,
        with_usage: asked["stream_options"]["include_usage"] == true,
    })
}

impl From<Shortage> for Failure {
    fn from(shortage: Shortage) -> Self {
        Refusal::new(Reason::Overloaded, shortage.to_string()).into()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let is_malformed = matches!(refusal.reason, Reason::Invalid | Reason::TooLarge);
        Self(
            if is_malformed { StatusCode::BAD_REQUEST } else { StatusCode::FORBIDDEN },
            refusal.reason.into(),
            refusal.sentence(),
        )
    }
}

fn reply(kind: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
