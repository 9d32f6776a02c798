//! A chat completion request as a prompt, and an answer as a chat completion.

use serde_json::{Value, json};

use super::wire::{self, OpenAiChat};
use crate::codec::conversation::{Conversation, tool_result};
use crate::codec::json::items;
use crate::codec::members::{
    check_known, foreign_content, invalid, is_set, many, nonzero, optional, required, take, texts,
    unsupported, whole,
};
use crate::codec::openai;
use crate::codec::reply::Stop;
use crate::codec::served::{Delivery, Served, event_stream};
use crate::domain::{Answer, Block, Parameters, Prompt, Refusal, Tokens};
use crate::mcp::build;

const READ: [&str; 19] = [
    "model",
    "messages",
    "max_tokens",
    "max_completion_tokens",
    "n",
    "modalities",
    "stream",
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "verbosity",
    "reasoning_effort",
    "stop",
    "tools",
    "tool_choice",
    "response_format",
];

impl Served for OpenAiChat {
    fn decode_request(&self, mut request: Value) -> Result<(Prompt, Delivery), Refusal> {
        let request = &mut request;
        // Even empty, it turns a search on.
        request["web_search_options"].is_null().ok_or_else(|| unsupported("web_search_options"))?;
        // A prediction only makes the same answer come sooner.
        check_known(request, &[&READ, &openai::IGNORED, &["parallel_tool_calls", "prediction"]])?;
        whole(request, "n")?.is_none_or(|choices| choices == 1).ok_or_else(|| invalid("`n` must be 1"))?;
        items(&request["modalities"]).all(|kind| kind == "text").ok_or_else(|| unsupported("modalities"))?;
        let mut conversation = Conversation::default();
        for message in many(take(request, "messages")) {
            add_message(message, &mut conversation)?;
        }
        openai::read_tools(request, &mut conversation)?;
        let max_tokens = whole(request, "max_completion_tokens")?.or(whole(request, "max_tokens")?);
        let mut prompt = conversation.into_prompt(optional(request, "model")?, max_tokens);
        (prompt.temperature, prompt.stop_sequences) =
            (optional(request, "temperature")?, texts(request, "stop")?);
        prompt.parameters = Parameters {
            response_format: openai::read_format(take(request, "response_format"))?,
            reasoning: openai::read_effort(request, "reasoning_effort")?,
            top_p: optional(request, "top_p")?,
            top_k: whole(request, "top_k")?,
            seed: whole(request, "seed")?,
            frequency_penalty: nonzero(request, "frequency_penalty")?,
            presence_penalty: nonzero(request, "presence_penalty")?,
            verbosity: optional(request, "verbosity")?,
            single_tool_call: request["parallel_tool_calls"] == false,
            ..prompt.parameters
        };
        let (is_stream, with_usage) =
            (request["stream"] == true, request["stream_options"]["include_usage"] == true);
        let wants_json = prompt.parameters.response_format.is_some();
        Ok((prompt, Delivery { is_stream, with_usage, wants_json, ..Delivery::default() }))
    }

    fn encode_answer(
        &self,
        answer: &Answer,
        Tokens { input, output, .. }: Tokens,
        delivery: &Delivery,
    ) -> Value {
        let calls =
            answer.content.tool_uses().map(|call| wire::write_tool_call(&call.id, &call.name, &call.input));
        let (calls, text) = (calls.collect::<Vec<_>>(), answer.content.text());
        let is_refusal = delivery.wants_json && Stop::of(answer) == Stop::Refusal && !text.is_empty();
        let finish_reason = match Stop::of(answer) {
            _ if !calls.is_empty() => "tool_calls",
            Stop::MaxTokens => "length",
            Stop::Refusal if !is_refusal => "content_filter",
            _ => "stop",
        };
        let mut message =
            json!({"role": "assistant", "content": (calls.is_empty() || !text.is_empty()).then_some(text)});
        if is_refusal {
            message["refusal"] = message["content"].take();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        json!({
            "id": format!("chatcmpl-{}", build::token()),
            "object": "chat.completion",
            "created": jiff::Timestamp::now().as_second(),
            "model": answer.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input.saturating_add(output)},
        })
    }

    fn encode_events(&self, mut completion: Value, delivery: &Delivery) -> String {
        let (mut choice, usage) = (completion["choices"][0].take(), completion["usage"].take());
        completion["object"] = "chat.completion.chunk".into();
        let calls = choice["message"].get_mut("tool_calls").and_then(Value::as_array_mut);
        calls.into_iter().flatten().enumerate().for_each(|(index, call)| call["index"] = index.into());
        let chunk = |(choices, usage)| {
            (completion["choices"], completion["usage"]) = (choices, usage);
            completion.clone()
        };
        let content = json!([{"index": 0, "delta": choice["message"].take(), "finish_reason": null}]);
        let end = json!([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]);
        let chunks = [(content, Value::Null), (end, Value::Null)].into_iter();
        event_stream(chunks.chain(delivery.with_usage.then(|| (json!([]), usage))).map(chunk))
            + "data: [DONE]\n\n"
    }
}

fn add_message(mut message: Value, conversation: &mut Conversation) -> Result<(), Refusal> {
    let message = &mut message;
    if let Some(name) = ["function_call", "audio"].into_iter().find(|name| is_set(&message[name])) {
        return Err(foreign_content(name));
    }
    let content = Some(take(message, "content")).filter(is_set).unwrap_or_else(|| take(message, "refusal"));
    let (role, mut blocks) = (required::<String>(message, "role")?, openai::read_content(content)?);
    if role == "tool" {
        return conversation
            .add("user", vec![tool_result(required(message, "tool_call_id")?, blocks, false)]);
    }
    // No other API has a place for who is speaking. Before its own turns, a model would imitate it.
    if let Some(name) = optional::<String>(message, "name")?.filter(|name| role == "user" && !name.is_empty())
    {
        match blocks.first_mut() {
            Some(Block::Text { text }) => text.insert_str(0, &format!("{name}: ")),
            _ => blocks.insert(0, Block::Text { text: format!("{name}:") }),
        }
    }
    for mut call in many(take(message, "tool_calls")) {
        let function = &mut take(&mut call, "function");
        let (id, name) = (required(&mut call, "id")?, required(function, "name")?);
        blocks.push(conversation.call(id, name, take(function, "arguments"))?);
    }
    conversation.add(&role, blocks)
}
