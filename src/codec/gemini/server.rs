//! A request to generate content as a prompt, and an answer as generated content.

use std::collections::{HashMap, VecDeque};

use serde_json::{Map, Value, json};

use super::wire::{self, Gemini};
use crate::codec::conversation::{Conversation, media, tool_result};
use crate::codec::json::items;
use crate::codec::members::{
    check_known, foreign_content, hosted_tool, invalid, many, nonzero, optional, required, take, texts,
    to_camel_case, unsupported, whole,
};
use crate::codec::reply::Stop;
use crate::codec::schema;
use crate::codec::served::{Delivery, Served, event_stream};
use crate::domain::{Answer, Block, Parameters, Prompt, Reasoning, Refusal, ResponseFormat, Tokens};
use crate::mcp::build;

const READ: [&str; 6] = ["model", "contents", "systemInstruction", "generationConfig", "tools", "toolConfig"];
/// The model's own filters apply as the operator has set them, and nothing here may change the price.
const IGNORED: [&str; 4] = ["safetySettings", "labels", "serviceTier", "store"];
const GENERATION: [&str; 15] = [
    "maxOutputTokens",
    "candidateCount",
    "responseModalities",
    "temperature",
    "topP",
    "topK",
    "seed",
    "frequencyPenalty",
    "presencePenalty",
    "stopSequences",
    "responseMimeType",
    "responseSchema",
    "responseJsonSchema",
    "thinkingConfig",
    "mediaResolution",
];

impl Served for Gemini {
    fn decode_request(&self, mut request: Value) -> Result<(Prompt, Delivery), Refusal> {
        to_camel_case(&mut request);
        // A request to count tokens may wrap the one that it is about.
        let wrapped = Some(take(&mut request, "generateContentRequest")).filter(Value::is_object);
        let request = &mut wrapped.unwrap_or(request);
        check_known(request, &[&READ, &IGNORED])?;
        let config = &mut take(request, "generationConfig");
        check_known(config, &[&GENERATION])?;
        whole(config, "candidateCount")?
            .is_none_or(|count| count <= 1)
            .ok_or_else(|| invalid("`candidateCount` must be 1"))?;
        let is_text = |kind: &Value| kind.as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("text"));
        items(&config["responseModalities"]).all(is_text).ok_or_else(|| unsupported("responseModalities"))?;

        let mut contents = Contents::default();
        contents.add(take(request, "systemInstruction"), Some("system"))?;
        many(take(request, "contents")).into_iter().try_for_each(|content| contents.add(content, None))?;
        read_tools(request, &mut contents.conversation)?;
        let mut prompt =
            contents.conversation.into_prompt(optional(request, "model")?, whole(config, "maxOutputTokens")?);
        (prompt.temperature, prompt.stop_sequences) =
            (optional(config, "temperature")?, texts(config, "stopSequences")?);
        prompt.parameters = Parameters {
            response_format: read_format(config)?,
            reasoning: read_reasoning(&mut take(config, "thinkingConfig"))?,
            top_p: optional(config, "topP")?,
            top_k: whole(config, "topK")?,
            seed: whole(config, "seed")?,
            frequency_penalty: nonzero(config, "frequencyPenalty")?,
            presence_penalty: nonzero(config, "presencePenalty")?,
            ..prompt.parameters
        };
        Ok((prompt, Delivery::default()))
    }

    fn encode_answer(&self, answer: &Answer, Tokens { input, output, .. }: Tokens, _: &Delivery) -> Value {
        let part = |block: &Block| match block {
            Block::ToolUse(call) => {
                json!({"functionCall": wire::write_call(&call.id, &call.name, &call.input)})
            }
            other => json!({"text": other.readable()}),
        };
        let finish_reason = match Stop::of(answer) {
            Stop::MaxTokens => "MAX_TOKENS",
            Stop::Refusal => "SAFETY",
            _ => "STOP",
        };
        let content =
            json!({"role": "model", "parts": answer.content.0.iter().map(part).collect::<Vec<_>>()});
        json!({
            "candidates": [{"index": 0, "content": content, "finishReason": finish_reason}],
            "usageMetadata": {"promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": input.saturating_add(output)},
            "modelVersion": answer.model,
            "responseId": build::token(),
        })
    }

    fn encode_events(&self, answer: Value, _: &Delivery) -> String {
        event_stream([answer])
    }
}

/// Calls and responses need have no ids, and are then paired by name and order.
#[derive(Default)]
struct Contents {
    conversation: Conversation,
    /// The ids of the calls that have no response yet, by name.
    open: HashMap<String, VecDeque<String>>,
    calls: usize,
}

impl Contents {
    fn add(&mut self, mut content: Value, role: Option<&str>) -> Result<(), Refusal> {
        let written: Option<String> = optional(&mut content, "role")?;
        let role = role.unwrap_or(match written.as_deref() {
            Some("model") => "assistant",
            None | Some("" | "function" | "tool") => "user",
            Some(other) => other,
        });
        let parts = if content.get("parts").is_some() { take(&mut content, "parts") } else { content };
        let mut blocks = Vec::new();
        for part in many(parts).into_iter().filter(|part| part["thought"] != true) {
            blocks.extend(self.block(part)?);
        }
        self.conversation.add(role, blocks)
    }

    fn block(&mut self, part: Value) -> Result<Option<Block>, Refusal> {
        const ABOUT_A_PART: [&str; 5] =
            ["role", "thought", "thoughtSignature", "partMetadata", "mediaResolution"];
        let members = match part {
            Value::String(text) => return Ok(Some(Block::Text { text })),
            Value::Object(members) => members,
            _ => return Err(invalid("each of its `parts` must be an object")),
        };
        let mut held = members
            .into_iter()
            .filter(|(name, value)| !value.is_null() && !ABOUT_A_PART.contains(&name.as_str()));
        let Some((kind, mut value)) = held.next() else { return Ok(None) };
        if let Some((other, _)) = held.next() {
            return Err(foreign_content(&other));
        }
        let value = &mut value;
        Ok(Some(match kind.as_str() {
            "text" => Block::Text {
                text: serde_json::from_value(value.take()).map_err(|_| invalid("its `text` must be text"))?,
            },
            "inlineData" => {
                let media = media(required(value, "mimeType")?, required(value, "data")?);
                match media.mime_type.split('/').next() {
                    Some("image") => Block::Image(media),
                    Some("audio") => Block::Audio(media),
                    _ => return Err(foreign_content(&media.mime_type)),
                }
            }
            "functionCall" => {
                self.calls += 1;
                let id = optional(value, "id")?.filter(|id: &String| !id.is_empty());
                let (id, name) = (
                    id.unwrap_or_else(|| format!("call_{}", self.calls)),
                    required::<String>(value, "name")?,
                );
                self.open.entry(name.clone()).or_default().push_back(id.clone());
                self.conversation.call(id, name, take(value, "args"))?
            }
            "functionResponse" => self.result(value)?,
            other => return Err(foreign_content(other)),
        }))
    }

    fn result(&mut self, response: &mut Value) -> Result<Block, Refusal> {
        check_known(response, &[&["id", "name", "response"]])?;
        let open = self.open.entry(required(response, "name")?).or_default();
        let place = open.iter().position(|id| response["id"] == **id).unwrap_or(0);
        let id =
            open.remove(place).ok_or_else(|| invalid("it has a `functionResponse` to no `functionCall`"))?;
        let value = &response["response"];
        // Google's SDKs wrap a function's value, or its failure, in an object.
        let wrapped = ["output", "result", "error"].into_iter().find(|key| value.get(key).is_some());
        let wrapped = wrapped.filter(|_| value.as_object().is_some_and(|members| members.len() == 1));
        let value = wrapped.map_or(value, |key| &value[key]);
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        Ok(tool_result(id, vec![Block::Text { text }], wrapped == Some("error")))
    }
}

fn read_tools(request: &mut Value, conversation: &mut Conversation) -> Result<(), Refusal> {
    for mut tool in many(take(request, "tools")) {
        for mut function in many(take(&mut tool, "functionDeclarations")) {
            let schema = read_schema(&mut function, "parametersJsonSchema", "parameters")?;
            conversation.offer(
                required(&mut function, "name")?,
                optional(&mut function, "description")?,
                schema,
                false,
            );
        }
        if let Some((name, _)) = tool.as_object().into_iter().flatten().find(|(_, value)| !value.is_null()) {
            return Err(hosted_tool(name));
        }
    }
    let mut config = take(request, "toolConfig");
    check_known(&config, &[&["functionCallingConfig"]])?;
    let calling = &mut take(&mut config, "functionCallingConfig");
    let only = texts(calling, "allowedFunctionNames")?;
    let mode = optional::<String>(calling, "mode")?.or_else(|| only.as_ref().map(|_| "AUTO".into()));
    let Some(mode) = mode else { return Ok(()) };
    let mode = wire::read_tool_mode(&mode)
        .ok_or_else(|| invalid("its `functionCallingConfig` has an unknown `mode`"))?;
    conversation.choose(mode, only)
}

/// A schema is under one name as JSON Schema, or under another in Gemini's own form.
fn read_schema(object: &mut Value, plain: &str, own: &str) -> Result<Option<Map<String, Value>>, Refusal> {
    object.get_mut(own).into_iter().for_each(schema::from_gemini);
    Ok(optional(object, plain)?.or(optional(object, own)?))
}

fn read_format(config: &mut Value) -> Result<Option<ResponseFormat>, Refusal> {
    let schema = read_schema(config, "responseJsonSchema", "responseSchema")?;
    match optional::<String>(config, "responseMimeType")?.as_deref() {
        None | Some("" | "text/plain") if schema.is_none() => Ok(None),
        None | Some(wire::JSON) => Ok(Some(ResponseFormat { schema, ..ResponseFormat::default() })),
        Some(other) => Err(unsupported(&format!("responseMimeType: {other}"))),
    }
}

fn read_reasoning(config: &mut Value) -> Result<Option<Reasoning>, Refusal> {
    let level = optional::<String>(config, "thinkingLevel")?.map(|level| level.to_ascii_lowercase());
    Ok(Some(match (level.as_deref(), whole(config, "thinkingBudget")?) {
        (Some("minimal"), _) | (_, Some(0)) => Reasoning::None,
        (Some("low"), _) | (_, Some(1..=1024)) => Reasoning::Low,
        (Some("medium"), _) | (_, Some(..=8192)) => Reasoning::Medium,
        (Some("high" | "xhigh"), _) | (_, Some(_)) => Reasoning::High,
        _ => return Ok(None),
    }))
}
