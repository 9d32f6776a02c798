//! Images and audio, and what is reserved for all that is not plain text.

use serde_json::json;

use super::script::Format::*;
use super::script::*;
use crate::harness::assert_has;
use crate::harness::messages::*;

const ALLOWED: &str = "allow: [tools, images, audio]";

#[tokio::test]
async fn media_reaches_each_provider_under_its_true_type() {
    for format in FORMATS {
        let (keys, mut blocks) = format.media();
        blocks[0]["mimeType"] = "application/pdf".into();
        let (place, expected) = match format {
            OpenAi => (
                "/messages/1/content",
                json!([
                    {"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{PNG}"), "detail": "high"}},
                    {"type": "input_audio", "input_audio": {"data": WAV, "format": "wav"}},
                ]),
            ),
            Responses => (
                "/input/1/content",
                json!([{"type": "input_image", "image_url": format!("data:image/png;base64,{PNG}"), "detail": "high"}]),
            ),
            Anthropic => (
                "/messages/0/content/0/source",
                json!({"type": "base64", "media_type": "image/png", "data": PNG}),
            ),
            Gemini => (
                "/contents/0/parts",
                json!([
                    {"inlineData": {"mimeType": "image/png", "data": PNG}},
                    {"inlineData": {"mimeType": "audio/wav", "data": WAV}},
                ]),
            ),
            Ollama => ("/messages/1/images", json!([PNG])),
        };
        let seen = Bench::start(format, ALLOWED, keys)
            .await
            .ask(chat(json!([user(json!(blocks))])), format.says("A dot"))
            .await;
        assert_eq!(seen.sent.pointer(place), Some(&expected));
    }
}

#[tokio::test]
async fn media_goes_only_to_a_model_that_takes_it() {
    let mut bench = Bench::with(&format!("{ALLOWED}, models: [blind, sighted]"), |provider| {
        [OpenAi.model("blind", provider, ""), OpenAi.model("sighted", provider, "accepts: [images]")]
            .join(", ")
    })
    .await;
    let params =
        with(chat(json!([user(image())])), json!({"modelPreferences": {"hints": [{"name": "blind"}]}}));
    assert_eq!(bench.ask(params, OpenAi.says("A dot")).await.sent["model"], "sighted-id");
    let response = bench.refused(chat(json!([user(audio())]))).await;
    assert_refused(&response, "content");
    assert_has(response, "`audio` under `accepts`");
}

#[tokio::test]
async fn media_that_is_not_what_it_claims_or_not_the_users_is_refused() {
    let mut bench = Bench::start(Gemini, ALLOWED, Gemini.media().0).await;
    for message in [
        user(with(image(), json!({"data": "JVBERi0xLjcK"}))),
        user(with(image(), json!({"data": "not base64"}))),
        user(with(audio(), json!({"data": "ZkxhQwAAACI="}))),
        assistant(image()),
    ] {
        assert_refused(&bench.refused(chat(json!([message]))).await, "content");
    }
}

#[tokio::test]
async fn the_worst_case_covers_tools_results_and_media() {
    let mut bench = Bench::start(OpenAi, ALLOWED, OpenAi.media().0).await;
    let long = "x".repeat(10_000);
    let looped = |input, content| {
        let call = json!({"type": "tool_use", "id": "a", "name": "weather", "input": input});
        chat(json!([
            assistant(call),
            user(json!({"type": "tool_result", "toolUseId": "a", "content": [content]}))
        ]))
    };
    for (params, least) in [
        (chat(json!([user(image())])), 48_169),
        (chat(json!([user(audio())])), 1500),
        // Each is 33 bytes once it is normalised.
        (prompt(&"\u{fdfa}".repeat(300)), 9900),
        (
            with(prompt("hello"), json!({"tools": [with(weather_tool("a"), json!({"description": long}))]})),
            10_000,
        ),
        (looped(json!({"city": long}), text("")), 10_000),
        (looped(json!({}), text(&long)), 10_000),
        (looped(json!({}), image()), 48_169),
    ] {
        let (input, _) =
            bench.ask(params, with(OpenAi.says("Paris"), json!({"usage": null}))).await.charged();
        assert!((least..3 * least).contains(&input), "{input} for {least}");
    }
}
