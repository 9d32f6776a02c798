//! The official SDKs and the frameworks. Each asks for a model of another format than its own.

use serde_json::{Value, json};

use super::run_inside_a_call;

/// What `direct/sdks.py` and `direct/sdks.mjs` both do.
async fn assert_sdks_work(script: &str) {
    let (printed, rows) = run_inside_a_call(script).await;
    let scenes = json!({
        "text": "Paris",
        "stream": "Paris",
        "structured": "Paris",
        "tools": "Sunny",
        "refusal": [403, "Sluice refused the sampling request: `screen` denied the prompt (the prompt matches banned)."],
        "models": "openai",
    });
    for (api, model) in [
        ("chat", "anthropic"),
        ("responses", "gemini"),
        ("messages", "responses"),
        ("generate_content", "openai"),
    ] {
        assert_eq!(printed[api], scenes, "{api}");
        let ends: Vec<_> = rows
            .iter()
            .filter(|row| row["api"] == api)
            .map(|row| row["model"].as_str().or(row["reason"].as_str()))
            .collect();
        // The loop has two turns, and no SDK tried its refusal again.
        assert_eq!(ends, [vec![Some(model); 5], vec![Some("denied")]].concat(), "{api}");
    }
    assert_eq!(printed["counts"], json!([3, 3, 3]));
    assert_eq!(
        printed["embeddings"],
        json!([[5.0, 0.5], [5.0, 0.5]].map(|vector| vector.map(as_printed(script))))
    );
}

/// JavaScript writes a whole number without its fraction.
fn as_printed(script: &str) -> impl Fn(f64) -> Value {
    let is_javascript = script.ends_with(".mjs");
    move |number| if is_javascript && number.fract() == 0.0 { json!(number as u64) } else { json!(number) }
}

#[tokio::test]
async fn the_python_sdks_get_text_a_stream_structured_output_a_tool_loop_and_a_refusal() {
    assert_sdks_work("direct/sdks.py").await;
}

#[tokio::test]
async fn the_typescript_sdks_get_text_a_stream_structured_output_a_tool_loop_and_a_refusal() {
    assert_sdks_work("direct/sdks.mjs").await;
}

#[tokio::test]
async fn the_vercel_ai_sdk_gets_text_a_stream_and_a_tool_loop() {
    let scenes = json!(["Paris", "Paris", "Sunny", "Paris"]);
    assert_eq!(
        run_inside_a_call("direct/vercel.mjs").await.0,
        json!({"openai": scenes, "anthropic": scenes, "google": scenes})
    );
}

#[tokio::test]
async fn pydantic_ai_gets_text_and_a_stream() {
    let scenes = json!(["Paris", "Paris"]);
    assert_eq!(
        run_inside_a_call("direct/pydantic_agent.py").await.0,
        json!({"openai": scenes, "anthropic": scenes, "google": scenes})
    );
}
