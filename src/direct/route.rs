//! What a request's head asks for, and the keys that it shows.

use http::Method;
use http::header::AUTHORIZATION;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use crate::codec::Vendor;
use crate::domain::Api;

const VERSIONS: [&str; 3] = ["v1", "v1beta", "v1alpha"];
/// Some clients add no version to the base URL that they are given.
const UNVERSIONED: [&str; 5] = ["chat", "responses", "embeddings", "messages", "models"];

pub(super) enum Route {
    /// A request for the gate.
    Call(Api),
    CountTokens(Api),
    ListModels,
    GetModel,
    Unknown,
}

pub(super) struct Target {
    pub(super) route: Route,
    pub(super) vendor: Vendor,
    /// If the path names one.
    pub(super) model: Option<String>,
    /// Gemini's streams have a path of their own. They are events where the query says so, and else a list.
    pub(super) stream: Option<Stream>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    Events,
    List,
}

/// Whether a path on a port that also serves MCP is the door's.
pub fn is_api_path(path: &str) -> bool {
    path.split('/')
        .find(|segment| !segment.is_empty())
        .is_some_and(|first| VERSIONS.contains(&first) || UNVERSIONED.contains(&first))
}

impl Target {
    pub(super) fn of(head: &Parts) -> Self {
        let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let all: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        // Gemini has its copy of OpenAI's API under `openai`.
        let prefix =
            all.iter().take_while(|segment| VERSIONS.contains(segment) || **segment == "openai").count();
        let (prefix, rest) = all.split_at(prefix);
        let usual = if head.headers.contains_key("anthropic-version") {
            Vendor::Anthropic
        } else if head.headers.contains_key("x-goog-api-key")
            || prefix.last().is_some_and(|last| VERSIONS[1..].contains(last))
        {
            Vendor::Gemini
        } else {
            Vendor::OpenAi
        };
        let target = |route, vendor| Self { route, vendor, model: None, stream: None };
        match (&head.method, rest) {
            (&Method::POST, ["chat", "completions"]) => target(Route::Call(Api::Chat), Vendor::OpenAi),
            (&Method::POST, ["responses"]) => target(Route::Call(Api::Responses), Vendor::OpenAi),
            (&Method::POST, ["responses", "input_tokens"]) => {
                target(Route::CountTokens(Api::Responses), Vendor::OpenAi)
            }
            (&Method::POST, ["embeddings"]) => target(Route::Call(Api::Embeddings), Vendor::OpenAi),
            (&Method::POST, ["messages"]) => target(Route::Call(Api::Messages), Vendor::Anthropic),
            (&Method::POST, ["messages", "count_tokens"]) => {
                target(Route::CountTokens(Api::Messages), Vendor::Anthropic)
            }
            (&Method::POST, ["models", name @ ..])
                if let Some((model, method)) = name.join("/").rsplit_once(':') =>
            {
                let is_events = query(head, "alt").any(|format| format == "sse");
                let (route, stream) = match method {
                    "generateContent" => (Route::Call(Api::GenerateContent), None),
                    "streamGenerateContent" => (
                        Route::Call(Api::GenerateContent),
                        Some(if is_events { Stream::Events } else { Stream::List }),
                    ),
                    "countTokens" => (Route::CountTokens(Api::GenerateContent), None),
                    "embedContent" | "batchEmbedContents" => (Route::Call(Api::EmbedContent), None),
                    _ => (Route::Unknown, None),
                };
                Self { model: Some(model.into()), stream, ..target(route, Vendor::Gemini) }
            }
            (&Method::GET, ["models"]) => target(Route::ListModels, usual),
            (&Method::GET, ["models", name @ ..]) => {
                Self { model: Some(name.join("/")), ..target(Route::GetModel, usual) }
            }
            _ => target(Route::Unknown, usual),
        }
    }
}

/// In each place where an SDK puts one. A client may fill two of them.
pub(super) fn keys(head: &Parts) -> impl Iterator<Item = &str> {
    let header = |name: &str| head.headers.get(name)?.to_str().ok();
    let bearer = header(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    let others = ["x-api-key", "x-goog-api-key", "api-key"].into_iter().filter_map(header);
    bearer.into_iter().chain(others).chain(query(head, "key").take(1)).map(str::trim)
}

fn query<'h>(head: &'h Parts, name: &'static str) -> impl Iterator<Item = &'h str> {
    let pairs = head.uri.query().into_iter().flat_map(|query| query.split('&'));
    pairs.filter_map(move |pair| pair.strip_prefix(name)?.strip_prefix('='))
}
