//! A request for a response as a prompt, and an answer as a response.
//!
//! Clients take it that responses are stored, and some later name an item by its id alone. Sluice stores
//! nothing, so an item's id holds the item. What comes back that way passes the gate like any other input.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::wire::{self, OpenAiResponses};
use crate::codec::conversation::{Conversation, tool_result};
use crate::codec::json::{items, merge};
use crate::codec::members::{
    check_known, foreign_content, invalid, many, optional, required, take, type_of, unsupported, whole,
};
use crate::codec::openai;
use crate::codec::reply::Stop;
use crate::codec::served::{Delivery, Served, event_stream};
use crate::domain::{Answer, Block, Parameters, Prompt, Refusal, Tokens};
use crate::mcp::build;

const READ: [&str; 13] = [
    "model",
    "input",
    "instructions",
    "max_output_tokens",
    "stream",
    "temperature",
    "top_p",
    "reasoning",
    "text",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "include",
];
/// The first is only for hosted tools. Without the second, a prompt that is too long fails where it would be cut.
const IGNORED: [&str; 2] = ["max_tool_calls", "truncation"];
/// Between an item's own id and what it holds.
const ITEM_MARK: char = '.';

impl Served for OpenAiResponses {
    fn decode_request(&self, mut request: Value) -> Result<(Prompt, Delivery), Refusal> {
        let request = &mut request;
        check_known(request, &[&READ, &IGNORED, &openai::IGNORED])?;
        let (mut text, mut reasoning) = (take(request, "text"), take(request, "reasoning"));
        check_known(&text, &[&["format", "verbosity"]])?;
        check_known(&reasoning, &[&["effort", "summary", "generate_summary", "context"]])?;
        if items(&request["include"]).any(|extra| extra == "message.output_text.logprobs") {
            return Err(unsupported("logprobs"));
        }
        let mut conversation = Conversation::default();
        conversation.add("system", openai::read_content(take(request, "instructions"))?)?;
        for item in many(take(request, "input")) {
            add_item(item, &mut conversation)?;
        }
        openai::read_tools(request, &mut conversation)?;
        let mut prompt =
            conversation.into_prompt(optional(request, "model")?, whole(request, "max_output_tokens")?);
        prompt.temperature = optional(request, "temperature")?;
        prompt.parameters = Parameters {
            response_format: openai::read_format(take(&mut text, "format"))?,
            reasoning: openai::read_effort(&mut reasoning, "effort")?,
            top_p: optional(request, "top_p")?,
            verbosity: optional(&mut text, "verbosity")?,
            single_tool_call: request["parallel_tool_calls"] == false,
            ..prompt.parameters
        };
        let (is_stream, may_refer) = (request["stream"] == true, request["store"] != false);
        let wants_json = prompt.parameters.response_format.is_some();
        Ok((prompt, Delivery { is_stream, may_refer, wants_json, ..Delivery::default() }))
    }

    fn encode_answer(
        &self,
        answer: &Answer,
        Tokens { input, output, .. }: Tokens,
        delivery: &Delivery,
    ) -> Value {
        let cut_by = match Stop::of(answer) {
            Stop::MaxTokens => Some("max_output_tokens"),
            Stop::Refusal => Some("content_filter"),
            _ => None,
        };
        let status = if cut_by.is_some() { "incomplete" } else { "completed" };
        let item = |block: &Block| {
            let (prefix, mut item) = match block {
                Block::ToolUse(call) => ("fc", wire::write_call(&call.id, &call.name, &call.input)),
                _ => {
                    let part = match delivery.wants_json && Stop::of(answer) == Stop::Refusal {
                        true => json!({"type": "refusal", "refusal": block.readable()}),
                        false => {
                            json!({"type": "output_text", "text": block.readable(), "annotations": [], "logprobs": []})
                        }
                    };
                    ("msg", json!({"type": "message", "role": "assistant", "content": [part]}))
                }
            };
            let mut id = format!("{prefix}_{}", build::token());
            if delivery.may_refer {
                id.push(ITEM_MARK);
                BASE64_URL_SAFE_NO_PAD.encode_string(json!(block).to_string(), &mut id);
            }
            (item["id"], item["status"]) = (id.into(), status.into());
            item
        };
        json!({
            "id": format!("resp_{}", build::token()),
            "object": "response",
            "created_at": jiff::Timestamp::now().as_second(),
            "status": status,
            "error": null,
            "incomplete_details": cut_by.map(|reason| json!({"reason": reason})),
            "model": answer.model,
            "output": answer.content.0.iter().map(item).collect::<Vec<_>>(),
            "parallel_tool_calls": true,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": input,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": input.saturating_add(output),
            },
        })
    }

    fn encode_events(&self, response: Value, _: &Delivery) -> String {
        let begun = with(
            &response,
            json!({"status": "in_progress", "output": [], "usage": null, "incomplete_details": null}),
        );
        let mut events = vec![
            json!({"type": "response.created", "response": begun}),
            json!({"type": "response.in_progress", "response": begun}),
        ];
        events.extend(
            items(&response["output"]).enumerate().flat_map(|(index, item)| item_events(index, item)),
        );
        // Even for one that was cut, as its `status` says: after `response.incomplete` Python's helper raises.
        events.push(json!({"type": "response.completed", "response": response}));
        event_stream(events.into_iter().enumerate().map(|(number, mut event)| {
            event["sequence_number"] = number.into();
            event
        }))
    }
}

fn add_item(mut item: Value, conversation: &mut Conversation) -> Result<(), Refusal> {
    if let Value::String(text) = item {
        return conversation.add("user", vec![Block::Text { text }]);
    }
    let item = &mut item;
    match type_of(
        item,
        if item["role"].is_null() && item["id"].is_string() { "item_reference" } else { "message" },
    )
    .as_str()
    {
        "message" => {
            conversation.add(&required::<String>(item, "role")?, openai::read_content(take(item, "content"))?)
        }
        "function_call" => {
            let call = conversation.call(
                required(item, "call_id")?,
                required(item, "name")?,
                take(item, "arguments"),
            )?;
            conversation.add("assistant", vec![call])
        }
        "function_call_output" => {
            let content = openai::read_content(take(item, "output"))?;
            conversation.add("user", vec![tool_result(required(item, "call_id")?, content, false)])
        }
        "item_reference" => {
            let held = item["id"]
                .as_str()
                .and_then(|id| BASE64_URL_SAFE_NO_PAD.decode(id.split_once(ITEM_MARK)?.1).ok());
            let block = conversation.parse_inner(&held.unwrap_or_default())?;
            let unknown = || invalid("its `item_reference` names a stored item, and Sluice stores none");
            conversation.add("assistant", vec![block.ok_or_else(unknown)?])
        }
        // Sluice gives none, so it is another model's, and of no use to this one.
        "reasoning" => Ok(()),
        other => Err(foreign_content(other)),
    }
}

fn item_events(index: usize, item: &Value) -> Vec<Value> {
    let event = |name: &str, members| {
        with(
            &json!({"type": format!("response.{name}"), "item_id": item["id"], "output_index": index}),
            members,
        )
    };
    let (emptied, middle) = match &item["content"][0] {
        Value::Null => (
            json!({"arguments": ""}),
            vec![
                event("function_call_arguments.delta", json!({"delta": item["arguments"]})),
                event("function_call_arguments.done", json!({"arguments": item["arguments"]})),
            ],
        ),
        part => {
            let (kind, member) =
                if part["type"] == "refusal" { ("refusal", "refusal") } else { ("output_text", "text") };
            let of_part = |name: &str, members| with(&event(name, members), json!({"content_index": 0}));
            let middle = vec![
                of_part("content_part.added", json!({"part": with(part, json!({member: ""}))})),
                of_part(&format!("{kind}.delta"), json!({"delta": part[member], "logprobs": []})),
                of_part(&format!("{kind}.done"), json!({member: part[member], "logprobs": []})),
                of_part("content_part.done", json!({"part": part})),
            ];
            (json!({"content": []}), middle)
        }
    };
    let begun = with(&with(item, emptied), json!({"status": "in_progress"}));
    let edge = |name: &str, item: &Value| json!({"type": name, "output_index": index, "item": item});
    [vec![edge("response.output_item.added", &begun)], middle, vec![edge("response.output_item.done", item)]]
        .concat()
}

fn with(object: &Value, members: Value) -> Value {
    let mut object = object.clone();
    merge(&mut object, &members);
    object
}
