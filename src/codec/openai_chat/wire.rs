//! The shapes that requests and completions are made of, each with its reader beside its writer.
//!
//! A reader only finds the members. What to make of a missing or mistyped one differs between a
//! provider's reply and a server's request, and so is left to the caller.

use serde_json::{Map, Value, json};

use crate::codec::chat::{Chat, Function, Part, Turn};
use crate::codec::json::beyond_input;
use crate::domain::Tokens;
use crate::protocol::Usage;

#[derive(Clone, Copy, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum FinishReason {
    Stop,
    Length,
    ToolCalls,
    ContentFilter,
    /// Not OpenAI's own, but gateways write it when a provider gives up.
    Error,
}

impl FinishReason {
    pub(super) fn read(value: &Value) -> Option<Self> {
        value.as_str()?.parse().ok()
    }

    pub(super) fn name(self) -> &'static str {
        self.into()
    }
}

/// The system prompt as a message, and then the messages that `write_turn` makes of each turn.
pub(in crate::codec) fn write_messages(
    chat: &Chat<'_>,
    write_turn: fn(&Turn<'_>) -> Vec<Value>,
) -> Vec<Value> {
    let system = chat.system.map(|text| json!({"role": "system", "content": text}));
    system.into_iter().chain(chat.turns.iter().flat_map(write_turn)).collect()
}

/// One part of a message's content.
pub(super) enum ContentPart<'a> {
    Text(&'a Value),
    Image {
        mime_type: &'a str,
        data: &'a str,
    },
    Audio {
        data: &'a Value,
    },
    /// Such as a file, or an image that a provider would have to fetch.
    Other,
}

impl<'a> ContentPart<'a> {
    pub(super) fn read(part: &'a Value) -> Self {
        let inline_image =
            || part["image_url"]["url"].as_str()?.strip_prefix("data:")?.split_once(";base64,");
        match part["type"].as_str() {
            Some("text") => Self::Text(&part["text"]),
            Some("image_url") => {
                inline_image().map_or(Self::Other, |(mime_type, data)| Self::Image { mime_type, data })
            }
            Some("input_audio") => Self::Audio { data: &part["input_audio"]["data"] },
            _ => Self::Other,
        }
    }
}

pub(super) fn write_part(part: &Part<'_>) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Image(image) => {
            let url = format!("data:{};base64,{}", image.mime_type, image.data);
            // Left to choose, a model may keep the original size, which no reservation covers.
            json!({"type": "image_url", "image_url": {"url": url, "detail": "high"}})
        }
        Part::Audio(audio) => {
            let format = audio.mime_type.trim_start_matches("audio/");
            json!({"type": "input_audio", "input_audio": {"data": audio.data, "format": format}})
        }
    }
}

pub(super) struct ToolDefinition<'a> {
    pub(super) name: &'a Value,
    pub(super) description: &'a Value,
    pub(super) parameters: &'a Value,
}

impl<'a> ToolDefinition<'a> {
    pub(super) fn read(tool: &'a Value) -> Self {
        let function = &tool["function"];
        Self {
            name: &function["name"],
            description: &function["description"],
            parameters: &function["parameters"],
        }
    }
}

pub(in crate::codec) fn write_tool(tool: &Function<'_>) -> Value {
    json!({"type": "function", "function": tool.with_schema_as("parameters")})
}

pub(in crate::codec) struct ToolCall<'a> {
    pub(in crate::codec) id: &'a Value,
    pub(in crate::codec) name: &'a Value,
    pub(in crate::codec) arguments: &'a Value,
}

impl<'a> ToolCall<'a> {
    pub(in crate::codec) fn read(call: &'a Value) -> Self {
        Self { id: &call["id"], name: &call["function"]["name"], arguments: &call["function"]["arguments"] }
    }
}

/// As members, since each direction adds one of its own.
pub(super) fn write_tool_call(id: &str, name: &str, input: &Map<String, Value>) -> Map<String, Value> {
    let function = json!({"name": name, "arguments": json!(input).to_string()});
    Map::from_iter([
        ("id".into(), id.into()),
        ("type".into(), "function".into()),
        ("function".into(), function),
    ])
}

pub(super) fn read_usage(usage: &Value) -> Usage {
    let (input_tokens, details) = (usage["prompt_tokens"].as_u64(), &usage["prompt_tokens_details"]);
    Usage {
        input_tokens,
        output_tokens: usage["completion_tokens"]
            .as_u64()
            .max(beyond_input(&usage["total_tokens"], input_tokens)),
        cached_input_tokens: details["cached_tokens"].as_u64(),
        cache_write_tokens: details["cache_write_tokens"].as_u64(),
    }
}

pub(super) fn write_usage(Tokens { input, output, .. }: Tokens) -> Value {
    json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input.saturating_add(output)})
}
