//! Messages that Sluice writes itself. Ids, params and results are given as JSON text.

use serde_json::json;

use super::{Frame, Method};

pub fn request(id: &str, method: Method, params: &str) -> Frame {
    Frame::built(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{}","params":{params}}}"#, method.name()))
}

/// The handshake, where Sluice itself is the client.
pub fn initialize() -> Frame {
    let client = json!({"name": "sluice", "version": env!("CARGO_PKG_VERSION")});
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    request("0", Method::Initialize, &params.to_string())
}

pub fn notification(method: Method, params: &str) -> Frame {
    Frame::built(format!(r#"{{"jsonrpc":"2.0","method":"{}","params":{params}}}"#, method.name()))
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
