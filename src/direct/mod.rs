//! The direct door: OpenAI's Chat Completions, for servers that have left sampling behind.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::codec::openai_chat::server as chat;
use crate::domain::{Reason, Refusal};
use crate::mcp::meta;
use crate::net::body::{REQUEST_BODY_TIMEOUT, read_request_body};
use crate::relay::{DirectCaller, Relay};

type Body = Full<Bytes>;

/// Always a status that no SDK retries.
struct Failure(StatusCode, &'static str, String);

pub async fn handle(relay: &Relay, request: Request<Incoming>) -> Response<Body> {
    serve(relay, request).await.unwrap_or_else(|Failure(status, code, message)| {
        let error = json!({"error": {"message": message, "type": "invalid_request_error", "param": null, "code": code}});
        let mut response = reply("application/json", error.to_string());
        *response.status_mut() = status;
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        response
    })
}

async fn serve(relay: &Relay, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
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
    if is_completion {
        return complete(&caller, request).await;
    }
    let model = |name| json!({"id": name, "object": "model", "created": 0, "owned_by": "sluice"});
    let models: Vec<_> = caller.server().rules.models.iter().map(model).collect();
    Ok(reply("application/json", json!({"object": "list", "data": models}).to_string()))
}

async fn complete(caller: &DirectCaller, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
    let invalid = |cause: &str| Failure(StatusCode::BAD_REQUEST, "invalid", format!("Sluice: {cause}."));
    let (head, body) = request.into_parts();
    let body = read_request_body(body, caller.limits().message_bytes.0, REQUEST_BODY_TIMEOUT).await;
    let body = body.map_err(|_| invalid("the body did not arrive, or is over limits.messageBytes"))?;
    let asked: Value = serde_json::from_slice(&body).map_err(|_| invalid("the body is not JSON"))?;
    let params = chat::params(&asked, caller.server().rules.max_tokens).map_err(invalid)?;

    let traceparent = head.headers.get(meta::TRACEPARENT).and_then(|value| value.to_str().ok());
    let traceparent = traceparent.filter(|text| meta::trace_id(text).is_some()).map(String::from);
    // A server that hangs up drops this future.
    let (outcome, tokens) = caller.complete(params.to_string(), traceparent).await;
    let completion = chat::completion(&outcome?, tokens);
    Ok(match asked["stream"] == true {
        true => reply(
            "text/event-stream",
            chat::stream(completion, asked["stream_options"]["include_usage"] == true),
        ),
        false => reply("application/json", completion.to_string()),
    })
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

fn reply(kind: &'static str, body: String) -> Response<Body> {
    let mut response = Response::new(Full::from(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
