//! From a request's body, in any of the door's APIs, to a prompt.

use serde_json::Value;

use crate::codec::embeddings::{Layout, decode_gemini, decode_openai};
use crate::codec::{Anthropic, Delivery, Gemini, OpenAiChat, OpenAiResponses, Served};
use crate::domain::{Api, Hint, ModelPreferences, Prompt, Reason, Refusal};
use crate::limits::{Account, Shortage, json_cost};
use crate::mcp::replace_lone_surrogates;

/// Of a request for OpenAI's embeddings, which is never held as a tree: token ids take two bytes each to write.
const EMBEDDINGS_COST_PER_BYTE: usize = 6;

/// How the answer is to be written.
pub enum Encoding {
    Completion(&'static dyn Served, Delivery),
    Vectors(Layout),
}

/// `model` is from the path. What it takes meanwhile is counted
/// against `memory`.
pub fn decode(
    api: Api,
    body: &[u8],
    model: Option<String>,
    memory: &Account,
) -> Result<(Prompt, Encoding), Refusal> {
    let invalid = |cause| Refusal::new(Reason::Invalid, cause);
    let cost = match api {
        Api::Embeddings => body.len() * EMBEDDINGS_COST_PER_BYTE,
        _ => json_cost::of(body).map_err(|fault| Refusal::new(Reason::TooLarge, format!("it {fault}")))?,
    };
    let _parsed = memory.try_take(cost).map_err(|_| Shortage::Memory)?;
    let text = simdutf8::basic::from_utf8(body).map_err(|_| invalid("its body is not UTF-8"))?;
    let text = replace_lone_surrogates(text.trim_start_matches('\u{feff}'));
    let tree = || {
        serde_json::from_str(&text)
            .ok()
            .filter(Value::is_object)
            .ok_or_else(|| invalid("its body is not a JSON object"))
    };
    let vectors = |(prompt, layout)| (prompt, Encoding::Vectors(layout));
    let format: &dyn Served = match api {
        Api::Chat => &OpenAiChat,
        Api::Responses => &OpenAiResponses,
        Api::Messages => &Anthropic,
        Api::GenerateContent => &Gemini,
        Api::Embeddings => return decode_openai(&text).map(vectors),
        Api::EmbedContent => return decode_gemini(tree()?, model.unwrap_or_default()).map(vectors),
    };
    let (mut prompt, delivery) = format.decode_request(tree()?)?;
    if model.is_some() {
        prompt.model_preferences =
            Some(ModelPreferences { hints: Some(vec![Hint { name: model }]), ..ModelPreferences::default() });
    }
    Ok((prompt, Encoding::Completion(format, delivery)))
}
