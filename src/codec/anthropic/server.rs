//! A request for a message as a prompt, and an answer as a message.

use serde_json::{Value, json};

use super::wire::{self, Anthropic};
use crate::codec::conversation::{Conversation, media, tool_result};
use crate::codec::json::items;
use crate::codec::members::{
    check_known, foreign_content, hosted_tool, invalid, is_set, many, optional, required, take, texts,
    type_of, whole,
};
use crate::codec::openai::{read_effort, read_format};
use crate::codec::reply::Stop;
use crate::codec::served::{Delivery, Served, event_stream};
use crate::domain::{Answer, Block, Parameters, Prompt, Reasoning, Refusal, Tokens, ToolMode};
use crate::mcp::build;

const READ: [&str; 14] = [
    "model",
    "messages",
    "system",
    "max_tokens",
    "stream",
    "temperature",
    "top_p",
    "top_k",
    "stop_sequences",
    "tools",
    "tool_choice",
    "thinking",
    "output_config",
    "output_format",
];
/// They do not change the answer. Sluice passes none of them on, so none can change the price.
const IGNORED: [&str; 7] =
    ["metadata", "cache_control", "diagnostics", "service_tier", "speed", "user_profile_id", "workspace_id"];

impl Served for Anthropic {
    fn decode_request(&self, mut request: Value) -> Result<(Prompt, Delivery), Refusal> {
        let request = &mut request;
        request["thread"].is_null().ok_or_else(thread_refusal)?;
        check_known(request, &[&READ, &IGNORED])?;
        let mut output = take(request, "output_config");
        check_known(&output, &[&["effort", "format"]])?;
        let mut conversation = Conversation::default();
        let system = blocks(take(request, "system"), &mut conversation)?;
        conversation.add("system", system)?;
        for mut message in many(take(request, "messages")) {
            let content = blocks(take(&mut message, "content"), &mut conversation)?;
            conversation.add(&required::<String>(&mut message, "role")?, content)?;
        }
        let single_tool_call = request["tool_choice"]["disable_parallel_tool_use"] == true;
        read_tools(request, &mut conversation)?;
        let mut prompt = conversation.into_prompt(optional(request, "model")?, whole(request, "max_tokens")?);
        (prompt.temperature, prompt.stop_sequences) =
            (optional(request, "temperature")?, texts(request, "stop_sequences")?);
        let effort = read_effort(&mut output, "effort")?;
        prompt.parameters = Parameters {
            // The second is where its beta had it.
            response_format: read_format(take(&mut output, "format"))?
                .or(read_format(take(request, "output_format"))?),
            reasoning: match request["thinking"]["type"].as_str() {
                Some("enabled" | "adaptive") => effort.or(Some(Reasoning::Medium)),
                Some(_) => Some(Reasoning::None),
                None => effort,
            },
            top_p: optional(request, "top_p")?,
            top_k: whole(request, "top_k")?,
            single_tool_call,
            ..prompt.parameters
        };
        let stop_sequence =
            prompt.stop_sequences.as_deref().and_then(|stops| stops.as_array()).map(|[stop]| stop.clone());
        Ok((prompt, Delivery { is_stream: request["stream"] == true, stop_sequence, ..Delivery::default() }))
    }

    fn encode_answer(&self, answer: &Answer, tokens: Tokens, delivery: &Delivery) -> Value {
        let block = |block: &Block| match block {
            Block::ToolUse(call) => wire::write_call(&call.id, &call.name, &call.input),
            other => wire::write_text(&other.readable().unwrap_or_default()),
        };
        let stop_reason = match Stop::of(answer) {
            _ if answer.content.tool_uses().next().is_some() => "tool_use",
            Stop::MaxTokens => "max_tokens",
            Stop::Sequence => "stop_sequence",
            Stop::Refusal => "refusal",
            _ => "end_turn",
        };
        json!({
            "id": format!("msg_{}", build::token()),
            "type": "message",
            "role": "assistant",
            "model": answer.model,
            "content": answer.content.0.iter().map(block).collect::<Vec<_>>(),
            "stop_reason": stop_reason,
            "stop_sequence": delivery.stop_sequence.as_ref().filter(|_| stop_reason == "stop_sequence"),
            "usage": {"input_tokens": tokens.input, "output_tokens": tokens.output},
        })
    }

    fn encode_events(&self, mut message: Value, _: &Delivery) -> String {
        let content = std::mem::replace(&mut message["content"], json!([]));
        let end = json!({"stop_reason": message["stop_reason"].take(), "stop_sequence": message["stop_sequence"].take()});
        let end = json!({"type": "message_delta", "delta": end, "usage": message["usage"]});
        message["usage"]["output_tokens"] = 0.into();
        let blocks = items(&content).enumerate().flat_map(|(index, block)| {
            let (mut empty, mut delta) =
                (block.clone(), json!({"type": "text_delta", "text": block["text"]}));
            match block.get("input") {
                Some(input) => {
                    (empty["input"], delta) =
                        (json!({}), json!({"type": "input_json_delta", "partial_json": input.to_string()}));
                }
                None => empty["text"] = "".into(),
            }
            [
                json!({"type": "content_block_start", "index": index, "content_block": empty}),
                json!({"type": "content_block_delta", "index": index, "delta": delta}),
                json!({"type": "content_block_stop", "index": index}),
            ]
        });
        let start = json!({"type": "message_start", "message": message});
        event_stream([start].into_iter().chain(blocks).chain([end, json!({"type": "message_stop"})]))
    }
}

impl Anthropic {
    /// Its SDKs' tool runners first ask for a stored thread, and go on without one if they get this code.
    pub fn code_to_go_on_after(refusal: &Refusal) -> Option<&'static str> {
        (*refusal == thread_refusal()).then_some("thread_unsupported_request")
    }
}

fn thread_refusal() -> Refusal {
    invalid("it asks for a stored `thread`, and Sluice stores none")
}

/// The parser has bounded the depth.
fn blocks(content: Value, conversation: &mut Conversation) -> Result<Vec<Block>, Refusal> {
    let mut read = Vec::new();
    for mut block in many(content) {
        if let Value::String(text) = block {
            read.push(Block::Text { text });
            continue;
        }
        let (mut source, block) = (take(&mut block, "source"), &mut block);
        match (type_of(block, "text").as_str(), type_of(&source, "").as_str()) {
            ("text", _) => read.push(Block::Text { text: required(block, "text")? }),
            ("image", "base64") => {
                read.push(Block::Image(media(
                    required(&mut source, "media_type")?,
                    required(&mut source, "data")?,
                )));
            }
            ("document", "text") if block["citations"]["enabled"] != true => {
                let texts =
                    [optional(block, "title")?, optional(block, "context")?, required(&mut source, "data")?];
                read.extend(texts.into_iter().flatten().map(|text| Block::Text { text }));
            }
            ("tool_use", _) => read.push(conversation.call(
                required(block, "id")?,
                required(block, "name")?,
                take(block, "input"),
            )?),
            ("tool_result", _) => {
                let content = blocks(take(block, "content"), conversation)?;
                read.push(tool_result(required(block, "tool_use_id")?, content, block["is_error"] == true));
            }
            // Sluice gives none, so it is another model's, and of no use to this one.
            ("thinking" | "redacted_thinking", _) => {}
            (other, "") => return Err(foreign_content(other)),
            (other, source) => return Err(foreign_content(&format!("{other}: {source}"))),
        }
    }
    Ok(read)
}

fn read_tools(request: &mut Value, conversation: &mut Conversation) -> Result<(), Refusal> {
    for mut tool in many(take(request, "tools")) {
        let (kind, tool) = (type_of(&tool, "custom"), &mut tool);
        (kind == "custom").ok_or_else(|| hosted_tool(&kind))?;
        let (name, mut description) = (required(tool, "name")?, optional::<String>(tool, "description")?);
        if let Some(examples) = Some(take(tool, "input_examples")).filter(is_set) {
            description.get_or_insert_default().push_str(&format!("\nExamples of its input: {examples}"));
        }
        conversation.offer(name, description, optional(tool, "input_schema")?, tool["strict"] == true);
    }
    match &mut take(request, "tool_choice") {
        Value::Null => Ok(()),
        choice if choice["type"] == "tool" => {
            conversation.choose(ToolMode::Required, Some(vec![required(choice, "name")?]))
        }
        choice => {
            let mode = wire::read_tool_mode(&type_of(choice, ""));
            conversation.choose(mode.ok_or_else(|| invalid("its `tool_choice` has an unknown `type`"))?, None)
        }
    }
}
