//! As much of JSON-RPC and MCP as the agent and the server share.

use anyhow::Context;
use serde::Deserialize;
use serde_json::value::RawValue;

pub(crate) const LEGACY_VERSION: &str = "2025-11-25";
pub(crate) const MODERN_VERSION: &str = "2026-07-28";
pub(crate) const SAMPLING: &str = "sampling/createMessage";
/// The server's one tool, and the key of its one input request.
pub(crate) const TOOL: &str = "work";
pub(crate) const DIRECT_TOKEN: &str = "the-benchmarks-own-token";

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Era {
    Legacy,
    Modern,
}

#[derive(Deserialize)]
pub(crate) struct Message<'a> {
    #[serde(borrow)]
    pub(crate) id: Option<&'a RawValue>,
    pub(crate) method: Option<&'a str>,
    #[serde(borrow)]
    pub(crate) params: Option<Params<'a>>,
    #[serde(borrow)]
    pub(crate) result: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Params<'a> {
    #[serde(borrow)]
    pub(crate) arguments: Option<Arguments<'a>>,
    pub(crate) cursor: Option<String>,
    pub(crate) task_id: Option<&'a str>,
    #[serde(borrow)]
    pub(crate) input_responses: Option<InputResponses<'a>>,
    #[serde(borrow, rename = "_meta")]
    meta: Option<Meta<'a>>,
}

#[derive(Deserialize)]
pub(crate) struct Arguments<'a> {
    pub(crate) work: crate::work::Work,
    #[serde(borrow)]
    pub(crate) upload: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(crate) struct InputResponses<'a> {
    #[serde(borrow)]
    pub(crate) work: &'a RawValue,
}

#[derive(Deserialize)]
struct Meta<'a> {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    version: Option<&'a str>,
}

impl<'a> Message<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> anyhow::Result<Self> {
        serde_json::from_slice(bytes).with_context(|| format!("not a message: {}", excerpt(bytes)))
    }
}

impl Params<'_> {
    pub(crate) fn era(&self) -> Era {
        if self.meta.as_ref().is_some_and(|meta| meta.version.is_some()) { Era::Modern } else { Era::Legacy }
    }
}

pub(crate) fn request(id: &str, method: &str, params: &str) -> String {
    [r#"{"jsonrpc":"2.0","id":"#, id, r#","method":""#, method, r#"","params":"#, params, "}"].concat()
}

pub(crate) fn result(id: &str, result: &str) -> String {
    result_parts(id, result).concat()
}

/// Whether `bytes` are just what `result` makes. Far quicker than parsing them.
pub(crate) fn is_result(bytes: &[u8], id: &str, result: &str) -> bool {
    let rest =
        result_parts(id, result).iter().try_fold(bytes, |rest, part| rest.strip_prefix(part.as_bytes()));
    rest.is_some_and(<[u8]>::is_empty)
}

fn result_parts<'a>(id: &'a str, result: &'a str) -> [&'a str; 5] {
    [r#"{"jsonrpc":"2.0","id":"#, id, r#","result":"#, result, "}"]
}

pub(crate) fn error(id: &str, code: i32, text: &str) -> String {
    let error = serde_json::json!({"code": code, "message": text});
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}

pub(crate) fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(400)]).into()
}
