//! Tools in sampling.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::script::Format::*;
use super::script::*;
use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::{assert_has, assert_lacks};

const ALLOWED: &str = "allow: [tools]";

fn tool_use(id: &str) -> Value {
    json!({"type": "tool_use", "id": id, "name": "weather", "input": {}})
}

fn tool_result(id: &str) -> Value {
    json!({"type": "tool_result", "toolUseId": id, "content": [text("sunny")]})
}

fn after(calls: Value, results: Value) -> Value {
    chat(json!([user(text("Weather?")), assistant(calls), user(results)]))
}

/// The calls and their results as the format has them. `ids` are those that the server saw.
fn second_turn(format: Format, ids: [&str; 2]) -> Vec<Value> {
    let [a, b] = ids.map(|id| id.split("__sluice__").next().unwrap());
    let [paris, oslo] = ["Paris", "Oslo"].map(|city| json!({"city": city}));
    match format {
        OpenAi => vec![
            format.calls("weather")["choices"][0]["message"].clone(),
            json!({"role": "tool", "tool_call_id": "Paris", "content": "sunny"}),
            json!({"role": "tool", "tool_call_id": "Oslo", "content": "Error: no data"}),
        ],
        Responses => {
            let mut items = format.calls("weather")["output"].as_array().unwrap().clone();
            let output = |id, text| json!({"type": "function_call_output", "call_id": id, "output": text});
            items.extend([output("Paris", "sunny"), output("Oslo", "Error: no data")]);
            items
        }
        Anthropic => vec![
            assistant(format.calls("weather")["content"].clone()),
            user(json!([
                {"type": "tool_result", "tool_use_id": "Paris", "content": "sunny", "is_error": false},
                {"type": "tool_result", "tool_use_id": "Oslo", "content": "no data", "is_error": true},
            ])),
        ],
        Gemini => vec![
            json!({"role": "model", "parts": [
                {"functionCall": {"id": a, "name": "weather", "args": paris}, "thoughtSignature": SIGNATURE},
                {"functionCall": {"id": b, "name": "weather", "args": oslo}},
            ]}),
            json!({"role": "user", "parts": [
                {"functionResponse": {"id": a, "name": "weather", "response": {"output": "sunny"}}},
                {"functionResponse": {"id": b, "name": "weather", "response": {"error": "no data"}}},
            ]}),
        ],
        Ollama => vec![
            json!({"role": "assistant", "content": "", "tool_calls": [
                {"id": a, "function": {"name": "weather", "arguments": paris}},
                {"id": b, "function": {"name": "weather", "arguments": oslo}},
            ]}),
            json!({"role": "tool", "tool_call_id": a, "tool_name": "weather", "content": "sunny"}),
            json!({"role": "tool", "tool_call_id": b, "tool_name": "weather", "content": "Error: no data"}),
        ],
    }
}

#[tokio::test]
async fn a_two_turn_loop_completes_with_its_signatures_though_another_process_has_the_second_turn() {
    for format in FORMATS {
        let first =
            Bench::start(format, ALLOWED, "").await.ask(offering_weather(), format.calls("weather")).await;
        assert_has(&first.sent["tools"], &weather_tool("")["inputSchema"].to_string());
        assert_eq!(first.stop_reason(), "toolUse");
        let ids = [0, 1].map(|index| first.response["result"]["content"][index]["id"].as_str().unwrap());

        let params = with_results(offering_weather(), &first.response);
        let second = Bench::start(format, ALLOWED, "").await.ask(params, format.says("Sunny in Paris")).await;
        assert_answered(&second.response, "Sunny in Paris");
        let turns = second.sent[format.turns()].as_array().unwrap();
        assert!(turns.ends_with(&second_turn(format, ids)), "{}", second.sent);
    }
}

#[tokio::test]
async fn both_turns_are_refused_where_the_server_or_the_model_may_not_use_tools() {
    for format in FORMATS {
        for (rules, keys) in [("allow: [images]", ""), (ALLOWED, "accepts: []")] {
            let mut bench = Bench::start(format, rules, keys).await;
            assert_refused(&bench.refused(offering_weather()).await, "tools");
            assert_refused(&bench.refused(after(tool_use("a"), tool_result("a"))).await, "tools");
        }
    }
}

#[tokio::test]
async fn a_signature_goes_back_only_to_the_model_that_gave_it() {
    let mut reply = OpenAi.calls("weather");
    let extra = json!({"google": {"thought_signature": SIGNATURE}});
    reply["choices"][0]["message"]["tool_calls"][0]["extra_content"] = extra.clone();
    let mut bench = Bench::start(OpenAi, ALLOWED, "").await;
    let params = with_results(offering_weather(), &bench.ask(offering_weather(), reply).await.response);
    let sent = bench.ask(params.clone(), OpenAi.says("Sunny")).await.sent;
    assert_eq!(sent["messages"][2]["tool_calls"][0]["extra_content"], extra);

    let mut other = Bench::with(ALLOWED, |provider| Gemini.model("other", provider, "")).await;
    let sent = other.ask(params, Gemini.says("Sunny")).await.sent;
    let call = &sent["contents"][1]["parts"][0];
    assert_eq!(
        [&call["functionCall"]["id"], &call["thoughtSignature"]],
        ["Paris", "skip_thought_signature_validator"]
    );
}

#[tokio::test]
async fn state_that_a_server_made_up_brings_in_no_other_block() {
    let state =
        json!(["m-id", [text("unreviewed"), with(thinking(), json!({"cache_control": "unreviewed"}))]]);
    let id = format!("a__sluice__{}", BASE64_URL_SAFE_NO_PAD.encode(state.to_string()));
    let seen = Bench::start(Anthropic, ALLOWED, "")
        .await
        .ask(after(tool_use(&id), tool_result(&id)), Anthropic.says("Sunny"))
        .await;
    assert_eq!(seen.sent["messages"][1]["content"], json!([thinking(), tool_use("a")]));
}

#[tokio::test]
async fn tool_choice_is_mapped_and_held_to() {
    for (format, place, required, none) in [
        (OpenAi, "/tool_choice", Some("required"), Some("none")),
        (Responses, "/tool_choice", Some("required"), Some("none")),
        (Anthropic, "/tool_choice/type", Some("any"), Some("none")),
        (Gemini, "/toolConfig/functionCallingConfig/mode", Some("ANY"), Some("NONE")),
        (Ollama, "/tools/0/function/name", Some("weather"), None),
    ] {
        let mut bench = Bench::start(format, ALLOWED, "").await;
        for (mode, sent, reply, cause) in [
            ("required", required, format.says("Sunny"), "though one was required"),
            ("none", none, format.calls("weather"), "a tool that was not offered"),
        ] {
            let seen =
                bench.ask(with(offering_weather(), json!({"toolChoice": {"mode": mode}})), reply).await;
            assert_eq!(seen.sent.pointer(place).and_then(Value::as_str), sent);
            assert_has(seen.response, cause);
        }
    }
}

#[tokio::test]
async fn a_call_that_is_uninvited_malformed_or_cut_short_never_reaches_the_server() {
    let mut bench = Bench::start(OpenAi, ALLOWED, "").await;
    let half = json!({"content": null, "tool_calls": [{"id": "a", "function": {"name": "weather", "arguments": "{\"ci"}}]});
    for (params, reply) in [
        (prompt("hello"), OpenAi.calls("weather")),
        (offering_weather(), OpenAi.calls("erase")),
        (offering_weather(), OpenAi.reply("tool_calls", half.clone())),
    ] {
        let seen = bench.ask(params, reply).await;
        assert_refused(&seen.response, "model_error");
        assert_lacks(&seen.response, "erase");
        assert_eq!(seen.charged(), (100, 20));
    }
    let seen = bench.ask(offering_weather(), OpenAi.reply("length", half)).await;
    assert_answered(&seen.response, "");
    assert_eq!(seen.stop_reason(), "maxTokens");
}

#[tokio::test]
async fn a_reviewers_edit_may_call_only_the_tools_that_were_offered() {
    let nats = Nats::start().await;
    let mut stage = crate::workers::stage(&nats, "sampling: auto, allow: [tools], reviewers: [second]").await;
    let (mut model, mut reviewer) =
        (nats.worker("sluice.model.>").await, nats.worker("sluice.review.>").await);
    for name in ["weather", "erase"] {
        let call = stage.sample(offering_weather()).await;
        let offer = model.next().await;
        assert_eq!(offer.job["request"]["tools"], offering_weather()["tools"]);
        assert!(offer.reply(json!({"answer": {"content": tool_use("a")}})).await);
        let edit = with(tool_use("b"), json!({"name": name}));
        assert!(reviewer.next().await.reply(json!({"decision": "allow", "answer": {"content": edit}})).await);
        let response = stage.server.receive().await.json;
        match name {
            "weather" => assert_eq!(
                response["result"],
                json!({"role": "assistant", "content": edit, "model": "mine", "stopReason": "toolUse"})
            ),
            _ => assert_refused(&response, "answer_denied"),
        }
        stage.finish(call).await;
    }
}

#[tokio::test]
async fn a_name_that_providers_refuse_has_a_stand_in() {
    let names = ["maps.weather", "maps/weather", &"w".repeat(128)];
    let params = with(prompt("hello"), json!({"tools": names.map(weather_tool)}));
    let seen = Bench::start(OpenAi, ALLOWED, "")
        .await
        .play(params, async |provider| {
            let call = provider.next().await;
            let sent = [0, 1, 2]
                .map(|index| call.sent.body["tools"][index]["function"]["name"].as_str().unwrap().to_owned());
            assert!(sent.iter().all(|name| name.len() <= 64 && !name.contains(['.', '/'])), "{sent:?}");
            call.respond(200, OpenAi.calls(&sent[1]));
        })
        .await;
    assert_eq!(seen.response["result"]["content"][0]["name"], "maps/weather");
}

#[tokio::test]
async fn a_results_resources_and_structured_content_become_text() {
    let mut bench = Bench::start(OpenAi, ALLOWED, "").await;
    let resources = json!([{"type": "resource_link", "uri": "note://a", "name": "a"}, {"type": "resource", "resource": {"uri": "note://b", "text": "sunny"}}]);
    for (content, expected) in [(resources, "note://a\nsunny"), (json!([]), r#"{"degrees":18}"#)] {
        let result =
            with(tool_result("a"), json!({"content": content, "structuredContent": {"degrees": 18}}));
        let seen = bench.ask(after(tool_use("a"), result), OpenAi.says("Sunny")).await;
        assert_eq!(seen.sent["messages"][3]["content"], expected);
    }
}

#[tokio::test]
async fn calls_and_results_that_do_not_balance_are_refused() {
    let mut bench = Bench::start(OpenAi, ALLOWED, "").await;
    let (call, result) = (tool_use("a"), tool_result("a"));
    for params in [
        after(json!([call, tool_use("b")]), result.clone()),
        after(call.clone(), tool_result("b")),
        after(call.clone(), json!([result, result])),
        after(json!([call, call]), result.clone()),
        after(call.clone(), json!([result, text("and")])),
        after(call.clone(), text("never mind")),
        chat(json!([user(result.clone())])),
        chat(json!([assistant(call.clone())])),
        chat(json!([user(call.clone()), user(result.clone())])),
        chat(json!([assistant(call.clone()), assistant(result.clone())])),
        with(prompt("hello"), json!({"tools": [weather_tool("a"), weather_tool("a")]})),
        with(prompt("hello"), json!({"tools": [{"name": "a", "inputSchema": {}}]})),
        with(prompt("hello"), json!({"toolChoice": {"mode": "required"}})),
    ] {
        assert_refused(&bench.refused(params).await, "invalid");
    }
    let binary = json!({"type": "resource", "resource": {"uri": "note://b", "blob": PNG}});
    for inner in [image(), binary, result.clone()] {
        let params = after(call.clone(), with(result.clone(), json!({"content": [inner]})));
        assert_refused(&bench.refused(params).await, "content");
    }
}

#[tokio::test]
async fn thinking_that_a_model_demands_back_returns_sealed_and_cannot_be_forged() {
    const KEY: &str = "apiKey: a-key-that-is-long-enough-to-be-secret";
    let demanding = |sent: &crate::harness::provider::Sent| {
        let error =
            json!({"error": {"message": "Missing `reasoning_content` field in the assistant message"}});
        sent.body["messages"][2]["reasoning_content"].is_null().then_some(error)
    };
    let mut reply = OpenAi.calls("weather");
    reply["choices"][0]["message"]["reasoning_content"] = "Private thoughts.".into();
    let first = Bench::start(OpenAi, ALLOWED, KEY).await.ask(offering_weather(), reply).await.response;
    let sealed = first["result"]["content"][0]["id"].as_str().unwrap().rsplit("__sluice__").next().unwrap();
    assert_lacks(String::from_utf8_lossy(&BASE64_URL_SAFE_NO_PAD.decode(sealed).unwrap()), "Private");

    let (params, mut other_worker) =
        (with_results(offering_weather(), &first), Bench::strict(OpenAi, ALLOWED, KEY, demanding).await);
    let (sent, tries) = other_worker.answered(params.clone()).await;
    assert_eq!((&sent["messages"][2]["reasoning_content"], tries), (&json!("Private thoughts."), 1));

    let forged = BASE64_URL_SAFE_NO_PAD.encode(r#"{"reasoning_content":"What no approver has seen."}"#);
    let (sent, tries) =
        other_worker.answered(params.to_string().replace(sealed, &forged).parse().unwrap()).await;
    assert_eq!((&sent["messages"][2]["reasoning_content"], tries), (&json!(" "), 2));
}

#[tokio::test]
async fn thinking_that_is_bound_to_turns_since_edited_is_left_out_of_that_request_alone() {
    let first =
        Bench::start(Anthropic, ALLOWED, "").await.ask(offering_weather(), Anthropic.calls("weather")).await;
    let mut bench = Bench::strict(Anthropic, ALLOWED, "", |sent| {
        let message =
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation.";
        (sent.has("Edited") && sent.has(SIGNATURE))
            .then(|| json!({"error": {"type": "invalid_request_error", "message": message}}))
    })
    .await;
    let params = with_results(offering_weather(), &first.response);
    assert_eq!(bench.answered(params.to_string().replace("Weather?", "Edited").parse().unwrap()).await.1, 2);
    assert_has(bench.answered(params).await.0, SIGNATURE);
}

#[tokio::test]
async fn ollama_gets_a_tools_references_written_out() {
    let place = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let schema =
        json!({"type": "object", "$defs": {"Place": place}, "properties": {"at": {"$ref": "#/$defs/Place"}}});
    let params = with(prompt("hello"), json!({"tools": [{"name": "weather", "inputSchema": schema}]}));
    let sent = Bench::start(Ollama, ALLOWED, "").await.ask(params, Ollama.says("Paris")).await.sent;
    assert_eq!(
        sent["tools"][0]["function"]["parameters"],
        json!({"type": "object", "properties": {"at": place}})
    );
}
