//! Conversations that MCP allows, and that a provider would refuse as they are.

use serde_json::{Value, json};

use super::script::Format::*;
use super::script::*;
use crate::harness::assert_has;

const ALLOWED: &str = "allow: [tools]";

/// A call with this id and an empty result.
fn exchange(id: &str) -> [Value; 2] {
    [
        assistant(json!({"type": "tool_use", "id": id, "name": "weather", "input": {}})),
        user(json!({"type": "tool_result", "toolUseId": id, "content": [], "isError": true})),
    ]
}

fn strings_under<'v>(value: &'v Value, names: &[&str], found: &mut Vec<&'v str>) {
    for (name, member) in value.as_object().into_iter().flatten() {
        found.extend(member.as_str().filter(|_| names.contains(&name.as_str())));
        strings_under(member, names, found);
    }
    value.as_array().into_iter().flatten().for_each(|item| strings_under(item, names, found));
}

#[tokio::test]
async fn no_turn_is_empty_though_sluices_own_empty_answer_comes_back() {
    let params = chat(json!([user(text(" \n")), assistant(text("")), user(text("Again"))]));
    for format in FORMATS {
        let (sent, _) = Bench::strict(format, "", "", |_| None).await.answered(params.clone()).await;
        let mut texts = Vec::new();
        strings_under(&sent[format.turns()], &["text", "content"], &mut texts);
        assert!(texts.ends_with(&["(empty)", "(empty)", "Again"]), "{sent}");
    }
}

#[tokio::test]
async fn a_conversation_begins_and_ends_as_the_provider_demands() {
    let params = chat(json!([assistant(text("Hello.")), user(text("Capital?")), assistant(text("It is "))]));
    let roles = |turns: &Value| {
        turns.as_array().unwrap().iter().map(|turn| &turn["role"].as_str().unwrap()[..1]).collect::<String>()
    };
    let (sent, _) = Bench::strict(Gemini, "", "", |_| None).await.answered(params.clone()).await;
    assert_eq!(roles(&sent["contents"]), "umumu");

    let (sent, _) = Bench::strict(Anthropic, "", "", |_| None).await.answered(params.clone()).await;
    assert_eq!(
        (roles(&sent["messages"]), &sent["messages"][3]["content"][0]["text"]),
        ("uaua".into(), &json!("It is"))
    );
    let mut newer = Bench::strict(Anthropic, "", "", |sent| {
        let error = json!({"error": {"message": "This model does not support assistant message prefill."}});
        (sent.body["messages"].as_array()?.last()?["role"] == "assistant").then_some(error)
    })
    .await;
    assert_eq!(roles(&newer.answered(params).await.0["messages"]), "uauau");
}

#[tokio::test]
async fn calls_that_other_models_made_get_ids_that_this_one_takes() {
    let long = "x".repeat(70);
    let turns = ["functions.weather:0", "call_0", "call_0", &long].map(exchange).concat();
    let params = chat([user(text("Weather?"))].into_iter().chain(turns).collect());
    for (format, expected) in [
        (Anthropic, ["c00000000", "call_0", "c00000002", "c00000003"]),
        (OpenAi, ["functions.weather:0", "call_0", "c00000002", "c00000003"]),
        (Responses, ["functions.weather:0", "call_0", "c00000002", "c00000003"]),
    ] {
        let (sent, _) = Bench::strict(format, ALLOWED, "", |_| None).await.answered(params.clone()).await;
        let mut ids = Vec::new();
        strings_under(&sent, &["id", "tool_use_id", "tool_call_id", "call_id"], &mut ids);
        assert_eq!(ids, expected.map(|id| [id, id]).concat());
        assert_has(&sent, "(empty)");
        if format == Anthropic {
            assert_eq!(
                (&sent["tools"][0]["name"], &sent["tool_choice"]["type"]),
                (&json!("weather"), &json!("none"))
            );
        }
    }
    let error = json!({"message": "Tool call id was call_0 but must be a-z, A-Z, 0-9, with a length of 9."});
    let mut mistral =
        Bench::strict(OpenAi, ALLOWED, "", move |sent| sent.has("call_0").then(|| error.clone())).await;
    assert_eq!(mistral.answered(params).await.1, 2);
}
