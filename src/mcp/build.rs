//! Messages that Sluice writes itself. Ids, params and results are given as JSON text.

use serde_json::json;

use super::{Frame, LEGACY_VERSIONS, Method};

pub fn request(id: &str, method: Method, params: &str) -> Frame {
    Frame::built(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{}","params":{params}}}"#, method.name()))
}

/// Sluice's own, as JSON.
pub fn client_info() -> String {
    json!({"name": "sluice", "version": env!("CARGO_PKG_VERSION")}).to_string()
}

/// The handshake, where Sluice itself is the client.
pub fn initialize() -> Frame {
    let [.., version] = LEGACY_VERSIONS;
    let params =
        format!(r#"{{"protocolVersion":"{version}","capabilities":{{}},"clientInfo":{}}}"#, client_info());
    request("0", Method::Initialize, &params)
}

pub fn notification(method: Method, params: &str) -> Frame {
    named_notification(method.name(), params)
}

pub fn named_notification(method: &'static str, params: &str) -> Frame {
    Frame::built(format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{params}}}"#))
}

/// `token` is the `requestState`, and needs no escapes.
pub fn input_required(id: &str, inputs: &str, token: &str) -> Frame {
    result(
        id,
        &format!(r#"{{"resultType":"input_required","inputRequests":{inputs},"requestState":"{token}"}}"#),
    )
}

pub fn result(id: &str, result: &str) -> Frame {
    Frame::built(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#))
}

pub fn error(id: &str, code: i32, message: &str) -> Frame {
    error_object(id, &json!({"code": code, "message": message}).to_string())
}

pub fn error_object(id: &str, error: &str) -> Frame {
    Frame::built(format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#))
}

pub fn cancelled(id: &str) -> Frame {
    notification(Method::Cancelled, &format!(r#"{{"requestId":{id}}}"#))
}

/// 128 random bits in hex, for ids, tokens and subjects that nobody may guess.
pub fn token() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// A request id, as JSON, that cannot collide with one of a peer's.
pub fn fresh_id() -> String {
    format!("\"sluice-{}\"", token())
}
