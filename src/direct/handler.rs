//! One request at the door, from its head to its response.

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use serde_json::Value;

use super::caller::{Caller, Callers};
use super::decode::{Encoding, decode};
use super::reply::{EVENTS, Failure, JSON, in_parts, whole};
use super::route::{Route, Stream, Target, keys};
use crate::codec::{Anthropic, Vendor};
use crate::domain::{Api, Embedding, ModelKind, Name, Prompt, Reason, Refusal};
use crate::limits::Shortage;
use crate::mcp::{meta, with_guard};
use crate::net::body::{BodyFault, REQUEST_BODY_TIMEOUT, discard, read_body_in_time};
use crate::net::inbound::{Inbound, MAX_BUFFER_BYTES};
use crate::relay::front::http::Body;

const SERVED: &str = "Sluice serves Chat Completions, Responses, Messages, generateContent and embeddings, with their \
    token counts and lists of models. It stores nothing, so it has no files, batches or conversations.";
/// No provider is asked, so a count is an estimate.
const BYTES_PER_TOKEN: u64 = 4;

pub async fn handle(callers: &impl Callers, request: Request<Incoming>, inbound: &Inbound) -> Response<Body> {
    let (head, body) = request.into_parts();
    let target = Target::of(&head);
    serve(callers, &target, head, body, inbound)
        .await
        .unwrap_or_else(|failure| failure.into_response(target.vendor))
}

async fn serve(
    callers: &impl Callers,
    target: &Target,
    head: Parts,
    body: Incoming,
    inbound: &Inbound,
) -> Result<Response<Body>, Failure> {
    let Some(caller) = keys(&head).find_map(|token| callers.with_token(token)) else {
        let message = "Sluice: this key is not the `direct` token of any server that this port serves.";
        return Err(Failure::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message));
    };
    inbound.charge_to(caller.accounts(), MAX_BUFFER_BYTES as u64).map_err(Refusal::from)?;
    let reply = match target.route {
        Route::Call(api) => {
            let traceparent = head.headers.get(meta::TRACEPARENT).and_then(|value| value.to_str().ok());
            let traceparent = traceparent.filter(|text| meta::trace_id(text).is_some()).map(String::from);
            drop(head);
            return call(&caller, api, target, body, traceparent).await;
        }
        Route::CountTokens(api) => {
            let (prompt, ..) = read(&caller, api, target, body).await?;
            target.vendor.token_count(prompt.bytes().div_ceil(BYTES_PER_TOKEN))
        }
        Route::ListModels => target.vendor.model_list(
            models(&caller, target.vendor).map(|(name, kind)| target.vendor.model(&name, kind)).collect(),
        ),
        Route::GetModel => model(&caller, target)?,
        Route::Unknown => {
            discard(body, caller.gate().config.now().limits.message_bytes.0);
            return Err(Failure::new(StatusCode::NOT_FOUND, "unknown_url", SERVED));
        }
    };
    Ok(whole(JSON, reply.to_string()))
}

async fn call(
    caller: &impl Caller,
    api: Api,
    target: &Target,
    body: Incoming,
    traceparent: Option<String>,
) -> Result<Response<Body>, Failure> {
    let (gate, server, memory) = (caller.gate(), caller.server(), &caller.accounts().memory);
    let prepared = if gate.refuses_unread(&server.name, &server.rules, caller.quota(api.kind())) {
        discard(body, gate.config.now().limits.message_bytes.0);
        // The gate gives its own reason first, unless that has just gone away.
        Err(Refusal::new(Reason::Unavailable, "the rules changed while it arrived"))
    } else {
        read(caller, api, target, body).await.and_then(|(prompt, encoding, body)| {
            let vectors = if api.kind() == ModelKind::Embedding { prompt.messages.len() } else { 0 };
            let for_vectors =
                memory.try_take_long_term(vectors * Embedding::VECTOR_BYTES).map_err(|_| Shortage::Memory)?;
            Ok((with_guard(serde_json::to_vec(&prompt).unwrap_or_default(), body), (encoding, for_vectors)))
        })
    };
    let (params, kept) = match prepared {
        Ok((params, kept)) => (Ok(params), Some(kept)),
        // It is only a question, and so takes nothing from the quota.
        Err(refusal) if let Some(code) = Anthropic::code_to_go_on_after(&refusal) => {
            return Err(Failure::new(StatusCode::BAD_REQUEST, code, refusal.sentence()));
        }
        Err(refusal) => (Err(refusal), None),
    };
    // A server that hangs up drops this future.
    let (outcome, tokens) = caller.run(api, params, traceparent).await;
    let (answer, (encoding, for_vectors)) = (outcome?, kept.ok_or_else(Refusal::internal)?);
    let (kind, text) = match encoding {
        Encoding::Vectors(layout) => {
            return Ok(in_parts(layout.encode(answer, tokens.input).inspect(move |_| _ = &for_vectors)));
        }
        Encoding::Completion(format, delivery) => {
            match (format.encode_answer(&answer, tokens, &delivery), target.stream) {
                (reply, Some(Stream::List)) => (JSON, format!("[{reply}]")),
                (reply, stream) if stream.is_some() || delivery.is_stream => {
                    (EVENTS, format.encode_events(reply, &delivery))
                }
                (reply, _) => (JSON, reply.to_string()),
            }
        }
    };
    let held = memory.take(text.len());
    Ok(whole(kind, with_guard(text, held)))
}

/// With the body, whose share of memory then stands for the prompt's.
async fn read(
    caller: &impl Caller,
    api: Api,
    target: &Target,
    mut body: Incoming,
) -> Result<(Prompt, Encoding, Bytes), Refusal> {
    let (limit, memory) = (caller.gate().config.now().limits.message_bytes.0, &caller.accounts().memory);
    let text = read_body_in_time(&mut body, limit, memory, REQUEST_BODY_TIMEOUT).await.map_err(|fault| {
        discard(body, limit);
        match fault {
            BodyFault::NoMemory => Shortage::Memory.into(),
            BodyFault::TooLarge => Refusal::new(Reason::TooLarge, "its body is over limits.messageBytes")
                .by("limits.messageBytes"),
            BodyFault::Broken(_) => Refusal::new(Reason::Invalid, "its body did not arrive"),
        }
    })?;
    let (prompt, encoding) = decode(api, &text, target.model.clone(), memory)?;
    Ok((prompt, encoding, text))
}

/// The server's models that this vendor's API can reach.
fn models(caller: &impl Caller, vendor: Vendor) -> impl Iterator<Item = (Name, ModelKind)> {
    let config = caller.gate().config.now();
    let with_kind = move |name: Name| (config.kind_of(&name), name);
    let all =
        caller.server().rules.models.clone().into_iter().map(with_kind).map(|(kind, name)| (name, kind));
    all.filter(move |(_, kind)| vendor != Vendor::Anthropic || *kind == ModelKind::Completion)
}

/// Any name is as good as a hint in a completion, so a server that checks its model first is told that it exists.
fn model(caller: &impl Caller, target: &Target) -> Result<Value, Failure> {
    let asked = target.model.as_deref().unwrap_or_default();
    let own = models(caller, target.vendor).find(|(name, _)| &**name == asked);
    let kind =
        own.or_else(|| models(caller, target.vendor).min_by_key(|(_, kind)| *kind != ModelKind::Completion));
    let none =
        || Failure::new(StatusCode::NOT_FOUND, "model_not_found", "Sluice: this server has no such model.");
    Ok(target.vendor.model(asked, kind.ok_or_else(none)?.1))
}
