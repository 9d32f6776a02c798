//! The direct door's four APIs for completions. `real::direct` has their SDKs.

use serde_json::{Value, json};

use super::{TOKEN, rules};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::server::Received;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks, http};
use crate::providers::script::{self, FORMATS, Format, PNG, say};

const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages?beta=true";
const GEMINI: &str = "/v1beta/models/any:generateContent";
const APIS: [&str; 4] = [CHAT, RESPONSES, MESSAGES, GEMINI];

fn asking(api: &str, text: &str) -> Value {
    match api {
        RESPONSES => json!({"input": text}),
        GEMINI => json!({"contents": [{"parts": [{"text": text}]}]}),
        _ => json!({"messages": [{"role": "user", "content": text}]}),
    }
}

fn said<'v>(api: &str, reply: &'v Value) -> &'v Value {
    match api {
        CHAT => &reply["choices"][0]["message"]["content"],
        RESPONSES => &reply["output"][0]["content"][0]["text"],
        MESSAGES => &reply["content"][0]["text"],
        _ => &reply["candidates"][0]["content"]["parts"][0]["text"],
    }
}

fn refusal_code<'v>(api: &str, reply: &'v Value) -> &'v Value {
    match api {
        MESSAGES => &reply["error"]["details"]["error_code"],
        GEMINI => &reply["error"]["details"][0]["reason"],
        _ => &reply["error"]["code"],
    }
}

/// A server in the middle of a call, with one model that says `answer`.
struct Door {
    stage: Stage,
    provider: Provider,
    _call: Received,
}

impl Door {
    async fn open(format: Format, answer: &'static str) -> Self {
        let provider = Provider::with(move |call| say(call, answer)).await;
        let models = format!("models: {{{}}}", format.model("m", &provider, "accepts: [tools, images]"));
        let mut stage =
            Stage::legacy(HTTP, &rules("allow: [tools, images], maxPerCall: 99, maxTokens: 5000"), &models)
                .await;
        Self { _call: stage.send(call(1)).await, stage, provider }
    }

    /// Returns what the provider got, and the reply.
    async fn answered(&self, api: &str, body: impl ToString) -> (Value, Value) {
        let (status, reply) = self.stage.post(api, body).await.unwrap();
        assert_eq!(status, 200, "{api} {reply}");
        (self.provider.sent().pop().unwrap().body, reply)
    }
}

#[tokio::test]
async fn any_api_reaches_any_provider_with_its_schema_and_is_named_in_the_row() {
    let schema = script::weather_tool("")["inputSchema"].take();
    let own_form =
        json!({"type": "OBJECT", "properties": {"city": {"type": "STRING"}}, "required": ["city"]});
    let structured = [
        json!({"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": schema}}}),
        json!({"text": {"format": {"type": "json_schema", "name": "place", "schema": schema}}}),
        json!({"output_config": {"format": {"type": "json_schema", "schema": schema}}}),
        json!({"generation_config": {"response_mime_type": "application/json", "response_schema": own_form}}),
    ];
    for format in FORMATS {
        let door = Door::open(format, r#"{"city":"Paris"}"#).await;
        let (place, expected) = match format {
            Format::OpenAi => ("/response_format/json_schema/schema", schema.clone()),
            Format::Responses => ("/text/format/schema", schema.clone()),
            Format::Anthropic => {
                ("/output_config/format/schema", with(schema.clone(), json!({"additionalProperties": false})))
            }
            Format::Gemini => ("/generationConfig/responseJsonSchema", schema.clone()),
            Format::Ollama => ("/format", schema.clone()),
        };
        for (api, members) in APIS.into_iter().zip(&structured) {
            let (sent, reply) = door.answered(api, with(asking(api, "Where?"), members.clone())).await;
            assert_eq!(
                (sent.pointer(place), said(api, &reply)),
                (Some(&expected), &json!(r#"{"city":"Paris"}"#))
            );
            assert_lacks(sent, "Reply with JSON");
        }
        let rows = door.stage.config.rows(4).await;
        assert_eq!(
            rows.iter().map(|row| &row["api"]).collect::<Vec<_>>(),
            ["chat", "responses", "messages", "generate_content"]
        );
    }
}

#[tokio::test]
async fn a_model_that_can_only_be_asked_for_json_loses_its_code_fence() {
    let door = Door::open(Format::Anthropic, "```json\n{}\n```").await;
    let (sent, reply) = door
        .answered(CHAT, with(asking(CHAT, "hi"), json!({"response_format": {"type": "json_object"}})))
        .await;
    assert_has(&sent["system"], "Reply with JSON");
    assert_eq!(said(CHAT, &reply), "{}");
    assert_eq!(said(CHAT, &door.answered(CHAT, asking(CHAT, "hi")).await.1), "```json\n{}\n```");
}

#[tokio::test]
async fn what_would_escape_the_rules_or_cannot_be_honoured_is_refused_by_name() {
    let door = Door::open(Format::OpenAi, "Paris").await;
    let user = |part: Value| json!([{"role": "user", "content": [part]}]);
    let cases = [
        (
            CHAT,
            json!({"web_search_options": {"search_context_size": "low"}}),
            "invalid",
            "web_search_options",
        ),
        (CHAT, json!({"web_search_options": {}}), "invalid", "web_search_options"),
        (CHAT, json!({"logit_bias": {"1": 100}}), "invalid", "logit_bias"),
        (CHAT, json!({"logprobs": true}), "invalid", "logprobs"),
        (CHAT, json!({"modalities": ["audio"]}), "invalid", "modalities"),
        (CHAT, json!({"temperature": "hot"}), "invalid", "temperature"),
        (CHAT, json!({"tools": [{"type": "custom", "custom": {"name": "a"}}]}), "tools", "custom"),
        (
            CHAT,
            json!({"messages": user(json!({"type": "file", "file": {"file_id": "f"}}))}),
            "content",
            "file",
        ),
        (RESPONSES, json!({"tools": [{"type": "web_search"}]}), "tools", "web_search"),
        (RESPONSES, json!({"tool_choice": {"type": "mcp", "server_label": "a"}}), "tools", "mcp"),
        (RESPONSES, json!({"previous_response_id": "resp_1"}), "invalid", "previous_response_id"),
        (RESPONSES, json!({"conversation": "conv_1"}), "invalid", "conversation"),
        (RESPONSES, json!({"prompt": {"id": "p"}}), "invalid", "prompt"),
        (RESPONSES, json!({"background": true}), "invalid", "background"),
        (
            RESPONSES,
            json!({"input": [{"type": "item_reference", "id": "msg_1"}]}),
            "invalid",
            "item_reference",
        ),
        (
            RESPONSES,
            json!({"input": user(json!({"type": "input_file", "file_url": "https://a.invalid"}))}),
            "content",
            "input_file",
        ),
        (
            MESSAGES,
            json!({"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
            "tools",
            "web_fetch",
        ),
        (MESSAGES, json!({"mcp_servers": [{"url": "https://a.invalid"}]}), "invalid", "mcp_servers"),
        (MESSAGES, json!({"container": "c"}), "invalid", "container"),
        (
            MESSAGES,
            json!({"messages": user(json!({"type": "image", "source": {"type": "url"}}))}),
            "content",
            "image: url",
        ),
        (GEMINI, json!({"tools": [{"google_search": {}}]}), "tools", "googleSearch"),
        (GEMINI, json!({"cachedContent": "cachedContents/1"}), "invalid", "cachedContent"),
        (GEMINI, json!({"generationConfig": {"candidateCount": 2}}), "invalid", "candidateCount"),
        (
            GEMINI,
            json!({"contents": [{"parts": [{"fileData": {"fileUri": "gs://a"}}]}]}),
            "content",
            "fileData",
        ),
        (GEMINI, json!({"a-secret-name": 1}), "invalid", "a-secret-name"),
    ];
    for (api, members, code, name) in &cases {
        let (status, reply) = door.stage.post(api, with(asking(api, "hi"), members.clone())).await.unwrap();
        assert_eq!(
            (status, refusal_code(api, &reply)),
            (if *code == "invalid" { 400 } else { 403 }, &json!(code)),
            "{members}"
        );
        assert_has(&reply["error"]["message"], name);
    }
    assert_eq!(door.provider.sent().len(), 0);
    assert_lacks(json!(door.stage.config.rows(cases.len()).await), "a-secret-name");
    assert_lacks(door.stage.sluice.process.output(), "a-secret-name");
}

#[tokio::test]
async fn a_choice_among_the_tools_and_the_other_parameters_are_honoured() {
    let door = Door::open(Format::OpenAi, "Paris").await;
    let function = |name| json!({"type": "function", "function": {"name": name, "strict": true}});
    let choice =
        json!({"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [function("b")]}});
    let passed = json!({"seed": 7, "top_p": 0.5, "presence_penalty": 1.0, "reasoning_effort": "high", "parallel_tool_calls": false});
    let body = with(
        asking(CHAT, "hi"),
        with(
            passed.clone(),
            json!({"tools": [function("a"), function("b")], "tool_choice": choice, "service_tier": "priority"}),
        ),
    );
    let (sent, _) = door.answered(CHAT, body.clone()).await;
    assert_eq!(with(sent.clone(), passed), sent);
    let [tool] = &sent["tools"].as_array().unwrap()[..] else { panic!("{sent}") };
    assert_eq!(
        (&tool["function"]["name"], &tool["function"]["strict"], &sent["service_tier"]),
        (&json!("b"), &json!(true), &json!("default"))
    );
    // Under a low cap, thinking would leave nothing for the answer.
    assert_eq!(
        door.answered(CHAT, with(body, json!({"max_tokens": 100}))).await.0["reasoning_effort"],
        "none"
    );
}

#[tokio::test]
async fn what_another_api_has_no_place_for_still_reaches_the_model() {
    let door = Door::open(Format::OpenAi, "{}").await;
    let said = |role: &str, text: &str| json!({"role": role, "content": text});
    let (hello, schema) = (said("user", "hello"), json!({"required": ["city"]}));
    let declared = json!([{"functionDeclarations": [{"name": "a"}, {"name": "b"}]}]);
    let only_b = json!({"functionCallingConfig": {"allowedFunctionNames": ["b"]}});
    for (api, members, place, expected) in [
        (
            CHAT,
            json!({"messages": [with(hello.clone(), json!({"name": "al"}))]}),
            "/messages/1/content",
            json!("al: hello"),
        ),
        (
            CHAT,
            json!({"messages": [hello, said("assistant", "Hi."), said("developer", "Sum up.")]}),
            "/messages/3",
            said("user", "Sum up."),
        ),
        (CHAT, json!({"messages": [hello, said("assistant", "")]}), "/messages/2", Value::Null),
        (
            CHAT,
            json!({"response_format": {"type": "json_object", "schema": schema}}),
            "/response_format/json_schema/schema",
            schema,
        ),
        (GEMINI, json!({"tools": declared, "toolConfig": only_b}), "/tools/0/function/name", json!("b")),
        (
            MESSAGES,
            json!({"tools": [{"name": "a", "input_examples": [{}]}]}),
            "/tools/0/function/description",
            json!("\nExamples of its input: [{}]"),
        ),
    ] {
        let (sent, _) = door.answered(api, with(asking(api, "hello"), members)).await;
        assert_eq!(sent.pointer(place).unwrap_or(&Value::Null), &expected, "{sent}");
    }
}

#[tokio::test]
async fn a_models_refusal_is_not_passed_off_as_json_and_one_refused_parameter_takes_no_other_with_it() {
    let provider = Provider::with(|call| match call.sent.body.get("top_k") {
        Some(_) => call.respond(400, json!({"error": {"message": "Unknown parameter: top_k"}})),
        None => {
            call.respond(200, json!({"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}))
        }
    })
    .await;
    let models = format!("models: {{{}}}", Format::OpenAi.model("m", &provider, ""));
    let mut stage = Stage::legacy(HTTP, &rules(""), &models).await;
    let (door, format) =
        (Door { _call: stage.send(call(1)).await, stage, provider }, json!({"type": "json_object"}));
    let members = json!({"response_format": format, "top_k": 5, "seed": 7});
    let (sent, reply) = door.answered(CHAT, with(asking(CHAT, "hello"), members)).await;
    assert_eq!((&sent["seed"], &reply["choices"][0]["message"]["refusal"]), (&json!(7), &json!("No.")));
    let (_, reply) = door.answered(RESPONSES, json!({"input": "hello", "text": {"format": format}})).await;
    assert_eq!(reply["output"][0]["content"], json!([{"type": "refusal", "refusal": "No."}]));
}

#[tokio::test]
async fn sloppy_requests_give_what_clean_ones_do() {
    let door = Door::open(Format::Gemini, "Paris").await;
    let call = |arguments: &str| json!({"id": "call_1", "function": {"name": "f", "arguments": arguments}});
    let clean = json!({"messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{PNG}")}}]},
        {"role": "assistant", "tool_calls": [call("{}")]},
        {"role": "tool", "tool_call_id": "call_1", "content": "sunny"},
        {"role": "user", "content": "So?"},
    ], "max_tokens": 9});
    let (unpadded, source) =
        (PNG.trim_end_matches('='), json!({"type": "base64", "media_type": "image/jpeg", "data": PNG}));
    let sloppy = [
        (
            "/chat/completions/",
            json!({"messages": [
            {"role": "user", "content": {"type": "image_url", "image_url": format!("data:image/jpg;base64,{unpadded}")}},
            {"role": "assistant", "content": "", "refusal": null, "annotations": [], "tool_calls": [call("")]},
            {"role": "tool", "tool_call_id": "call_1", "name": "f", "content": [{"type": "text", "text": "sunny"}]},
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": ["So?"]},
        ], "max_tokens": 9.0, "n": 1, "stop": null, "tools": [], "tool_choice": "auto", "logit_bias": {}, "logprobs": false, "presence_penalty": 0}),
        ),
        (
            RESPONSES,
            json!({"instructions": "Be brief.", "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": format!("data:image/png;base64,{PNG}")}]},
            {"type": "reasoning", "id": "rs_1", "summary": []},
            {"type": "function_call", "call_id": "call_1", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "call_1", "output": "sunny"},
            {"role": "user", "content": "So?"},
        ], "max_output_tokens": 9, "store": true, "background": false, "include": ["reasoning.encrypted_content"]}),
        ),
        (
            "/messages",
            json!({"messages": [
            {"role": "system", "content": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]},
            {"role": "user", "content": [{"type": "image", "source": source}]},
            {"role": "assistant", "content": [script::thinking(), {"type": "tool_use", "id": "call_1", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": "sunny"}, {"type": "text", "text": "So?"}]},
        ], "max_tokens": 9}),
        ),
        (
            "/v1/models/a%2Fb:generateContent",
            json!({"system_instruction": {"parts": {"text": "Be brief."}}, "contents": [
            {"parts": [{"inline_data": {"mime_type": "image/png", "data": unpadded.replace('+', "-").replace('/', "_")}}]},
            {"role": "model", "parts": [{"text": "Hm.", "thought": true}, {"function_call": {"name": "f"}}]},
            {"role": "function", "parts": [{"function_response": {"name": "f", "response": {"result": "sunny"}}}]},
            {"role": "user", "parts": [{"text": "So?"}]},
        ], "generation_config": {"max_output_tokens": "9", "response_modalities": ["TEXT"]}}),
        ),
    ];
    let (expected, _) = door.answered(CHAT, clean).await;
    for (api, body) in sloppy {
        assert_eq!(door.answered(api, body).await.0, expected, "{api}");
    }
}

#[tokio::test]
async fn half_an_emoji_in_a_prompt_is_answered_at_every_door() {
    let mut stage = Stage::legacy(HTTP, &rules("maxPerCall: 9"), ECHO).await;
    let (open, halved) =
        (stage.send(call(1)).await, |body: Value| body.to_string().replace("HALF", r"\ud83d"));
    for api in APIS {
        let (_, reply) = stage.post(api, halved(asking(api, "aHALF"))).await.unwrap();
        assert_eq!(*said(api, &reply), echoed("a\u{fffd}"));
    }
    open.send(halved(sample(1, "aHALF")));
    assert_answered(&stage.server.receive().await.json, &echoed("a\u{fffd}"));
    stage.finish(open).await;

    let round = result(2, input_required(json!({"a": sampling_input("aHALF")}), "state"));
    stage.send(modern(call(2))).await.finish(halved(round));
    assert_eq!(
        stage.server.receive().await.params()["inputResponses"]["a"]["content"]["text"],
        echoed("a\u{fffd}")
    );
}

#[tokio::test]
async fn an_item_of_a_response_can_be_named_by_its_id_alone() {
    let door = Door::open(Format::OpenAi, "Paris").await;
    let (_, reply) = door.answered(RESPONSES, asking(RESPONSES, "Capital?")).await;
    let input = json!([{"role": "user", "content": "Capital?"}, {"type": "item_reference", "id": reply["output"][0]["id"]}, {"role": "user", "content": "Sure?"}]);
    let (sent, _) = door.answered(RESPONSES, json!({"input": input})).await;
    assert_eq!(sent["messages"][2], json!({"role": "assistant", "content": "Paris"}));
}

#[tokio::test]
async fn each_vendors_key_header_lists_models_and_counts_tokens_with_no_call_and_no_model() {
    let stage = Stage::start(HTTP, &rules(""), ECHO).await;
    let base = stage.sluice.url("docs").replace("/mcp/docs", "");
    for (path, header, place, name) in [
        ("/v1/models", "api-key", "/data/0/id", "echo"),
        ("/v1beta/models", "x-goog-api-key", "/models/0/name", "models/echo"),
        ("/v1beta/models/gemini-any", "x-goog-api-key", "/name", "models/gemini-any"),
    ] {
        let listed: Value = http()
            .get(format!("{base}{path}"))
            .header(header, TOKEN)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        assert_eq!(listed.pointer(place).unwrap(), name);
    }
    let unknown = http().get(format!("{base}/v1beta/models?key=another")).send().await.unwrap();
    assert_eq!(unknown.json::<Value>().await.unwrap()["error"]["status"], "UNAUTHENTICATED");
    for (path, api, member) in [
        ("/v1/responses/input_tokens", RESPONSES, "input_tokens"),
        ("/v1/messages/count_tokens", MESSAGES, "input_tokens"),
        ("/v1beta/models/any:countTokens", GEMINI, "totalTokens"),
    ] {
        assert_eq!(stage.post(path, asking(api, &"x".repeat(399))).await.unwrap().1[member], 100);
    }
    assert_eq!(stage.post("/v1/files", "{}").await.unwrap().0, 404);
}
