//! What the APIs of one vendor share at the direct door: errors and the list of models.

use serde_json::{Value, json};

use crate::domain::ModelKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    OpenAi,
    Anthropic,
    Gemini,
}

impl Vendor {
    pub fn error(self, status: u16, code: &str, message: &str) -> Value {
        let (anthropic_type, google_status) = match status {
            401 => ("authentication_error", "UNAUTHENTICATED"),
            403 => ("permission_error", "PERMISSION_DENIED"),
            404 => ("not_found_error", "NOT_FOUND"),
            _ => ("invalid_request_error", "INVALID_ARGUMENT"),
        };
        match self {
            Self::OpenAi => {
                json!({"error": {"message": message, "type": "invalid_request_error", "param": null, "code": code}})
            }
            Self::Anthropic => {
                json!({"type": "error", "error": {"type": anthropic_type, "message": message, "details": {"error_code": code}}})
            }
            Self::Gemini => {
                let info = json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "sluice"});
                json!({"error": {"code": status, "message": message, "status": google_status, "details": [info]}})
            }
        }
    }

    pub fn model(self, name: &str, kind: ModelKind) -> Value {
        match self {
            Self::OpenAi => json!({"id": name, "object": "model", "created": 0, "owned_by": "sluice"}),
            Self::Anthropic => {
                json!({"id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"})
            }
            Self::Gemini => {
                let methods = match kind {
                    ModelKind::Completion => ["generateContent", "countTokens"],
                    ModelKind::Embedding => ["embedContent", "batchEmbedContents"],
                };
                json!({"name": format!("models/{name}"), "displayName": name, "supportedGenerationMethods": methods})
            }
        }
    }

    pub fn model_list(self, models: Vec<Value>) -> Value {
        match self {
            Self::OpenAi => json!({"object": "list", "data": models}),
            Self::Anthropic => {
                let [first, last] =
                    [models.first(), models.last()].map(|model| model.map(|model| &model["id"]));
                json!({"data": models, "has_more": false, "first_id": first, "last_id": last})
            }
            Self::Gemini => json!({"models": models}),
        }
    }

    pub fn token_count(self, tokens: u64) -> Value {
        match self {
            Self::OpenAi => json!({"object": "response.input_tokens", "input_tokens": tokens}),
            Self::Anthropic => json!({"input_tokens": tokens}),
            Self::Gemini => json!({"totalTokens": tokens}),
        }
    }
}
