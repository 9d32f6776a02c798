//! What Chat Completions and Responses have in common. Responses writes flat what Chat Completions nests.

use serde_json::{Value, json};

use super::chat::{Chat, Function};
use super::conversation::{Conversation, media};
use super::json::{beyond_input, compact};
use super::members::{
    foreign_content, hosted_tool, invalid, many, optional, required, take, type_of, unsupported,
};
use crate::domain::{Block, Media, Reasoning, Refusal, ResponseFormat, ToolMode};
use crate::protocol::Usage;

/// Parameters that do not change the answer. Sluice passes none of them on, so none can change the price.
pub(super) const IGNORED: [&str; 9] = [
    "store",
    "metadata",
    "user",
    "safety_identifier",
    "service_tier",
    "stream_options",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
];

/// The efforts to try for an amount of reasoning.
pub(super) fn efforts(amount: Reasoning, chat: &Chat<'_>) -> Vec<&'static str> {
    match amount {
        // These do not reason, and refuse to be told not to.
        Reasoning::None if ["gpt-3", "gpt-4"].iter().any(|family| chat.target.model.starts_with(family)) => {
            Vec::new()
        }
        Reasoning::None => vec!["none", "low"],
        // Some models take tools in Chat Completions only without reasoning.
        other => vec![other.into(), "none"],
    }
}

pub(super) fn read_effort(object: &mut Value, name: &str) -> Result<Option<Reasoning>, Refusal> {
    match object[name].as_str() {
        Some("minimal") => Ok(Some(Reasoning::None)),
        Some("xhigh" | "max") => Ok(Some(Reasoning::High)),
        _ => optional(object, name),
    }
}

/// The members under `name`, or those of `object` itself where it is written flat.
fn nested<'v>(object: &'v mut Value, name: &str) -> &'v mut Value {
    if object[name].is_object() { &mut object[name] } else { object }
}

pub(super) fn write_function(tool: &Function<'_>) -> Value {
    let mut function = tool.with_schema_as("parameters");
    if tool.is_strict {
        function["strict"] = true.into();
    }
    function
}

/// Reads `tools` and `tool_choice`.
pub(super) fn read_tools(request: &mut Value, conversation: &mut Conversation) -> Result<(), Refusal> {
    let function = |mut tool: Value| match type_of(&tool, "function").as_str() {
        "function" => Ok(nested(&mut tool, "function").take()),
        other => Err(hosted_tool(other)),
    };
    for tool in many(take(request, "tools")) {
        let tool = &mut function(tool)?;
        let (name, description) = (required(tool, "name")?, optional(tool, "description")?);
        conversation.offer(name, description, optional(tool, "parameters")?, tool["strict"] == true);
    }
    if !request["tool_choice"].is_object() {
        return optional(request, "tool_choice")?.map_or(Ok(()), |mode| conversation.choose(mode, None));
    }
    let mut choice = take(request, "tool_choice");
    let (mode, named) = match choice["type"] == "allowed_tools" {
        true => {
            let allowed = nested(&mut choice, "allowed_tools");
            (optional(allowed, "mode")?.unwrap_or_default(), many(take(allowed, "tools")))
        }
        false => (ToolMode::Required, vec![choice]),
    };
    let names = named.into_iter().map(|tool| required(&mut function(tool)?, "name"));
    conversation.choose(mode, Some(names.collect::<Result<_, _>>()?))
}

/// The type, and the members that describe a schema.
pub(super) fn write_format(format: &ResponseFormat) -> (&'static str, Option<Value>) {
    let Some(schema) = &format.schema else { return ("json_object", None) };
    let name = format.name.as_deref().unwrap_or("answer");
    let members =
        json!({"name": name, "description": format.description, "schema": schema, "strict": format.strict});
    ("json_schema", Some(compact(members)))
}

pub(super) fn read_format(mut format: Value) -> Result<Option<ResponseFormat>, Refusal> {
    match type_of(&format, if format.is_null() { "text" } else { "" }).as_str() {
        "text" => Ok(None),
        // llama.cpp and Fireworks take a `schema` beside either type.
        "json_object" | "json_schema" => {
            let beside = optional(&mut format, "schema")?;
            let read: ResponseFormat = serde_json::from_value(nested(&mut format, "json_schema").take())
                .map_err(|_| invalid("its `json_schema` has a member of the wrong type"))?;
            Ok(Some(ResponseFormat { schema: read.schema.or(beside), ..read }))
        }
        "" => Err(invalid("its response format lacks a `type`")),
        other => Err(unsupported(other)),
    }
}

pub(super) fn data_url(image: &Media) -> String {
    format!("data:{};base64,{}", image.mime_type, image.data)
}

pub(super) fn write_audio(audio: &Media) -> Value {
    let format = audio.mime_type.trim_start_matches("audio/");
    json!({"type": "input_audio", "input_audio": {"data": audio.data, "format": format}})
}

/// A message's content, in the words of either API.
pub(super) fn read_content(content: Value) -> Result<Vec<Block>, Refusal> {
    let block = |mut part: Value| {
        if let Value::String(text) = part {
            return Ok(Block::Text { text });
        }
        match type_of(&part, "text").as_str() {
            "text" | "input_text" | "output_text" => Ok(Block::Text { text: required(&mut part, "text")? }),
            "refusal" => Ok(Block::Text { text: required(&mut part, "refusal")? }),
            kind @ ("image_url" | "input_image") => {
                let url = part["image_url"].as_str().or(part["image_url"]["url"].as_str());
                let inline = url.and_then(|url| url.strip_prefix("data:")?.split_once(";base64,"));
                let (mime_type, data) = inline.ok_or_else(|| foreign_content(kind))?;
                Ok(Block::Image(media(mime_type.into(), data.into())))
            }
            "input_audio" => {
                Ok(Block::Audio(media("audio/*".into(), required(nested(&mut part, "input_audio"), "data")?)))
            }
            other => Err(foreign_content(other)),
        }
    };
    many(content).into_iter().map(block).collect()
}

/// `input` and `output` are the API's names for those counts.
pub(super) fn read_usage(usage: &Value, input: &str, output: &str) -> Usage {
    let (input_tokens, details) = (usage[input].as_u64(), &usage[format!("{input}_details")]);
    Usage {
        input_tokens,
        output_tokens: usage[output].as_u64().max(beyond_input(&usage["total_tokens"], input_tokens)),
        cached_input_tokens: details["cached_tokens"].as_u64(),
        cache_write_tokens: details["cache_write_tokens"].as_u64(),
        audio_input_tokens: details["audio_tokens"].as_u64(),
    }
}
