//! What a provider's reply becomes, and what it costs.

use serde_json::{Value, json};

use super::script::Format::*;
use super::script::*;
use crate::harness::assert_has;
use crate::harness::messages::*;

#[tokio::test]
async fn an_answer_is_its_text_alone_and_is_charged_with_cached_and_reasoning_tokens() {
    for format in FORMATS {
        let seen = Bench::start(format, "", "").await.ask(prompt("hello"), format.says(" Paris\n")).await;
        let answer = json!({"role": "assistant", "content": text(" Paris\n"), "model": "m-1", "stopReason": "endTurn"});
        assert_eq!(seen.response["result"], answer);
        assert_eq!((seen.charged(), &seen.logged["cost_usd"]), ((100, 20), &json!(40.0 + 30.0 + 200.0)));
    }
}

#[tokio::test]
async fn cache_writes_and_reasoning_that_only_the_total_shows_are_charged() {
    for (format, usage) in [
        (
            OpenAi,
            json!({"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 120, "prompt_tokens_details": {"cache_write_tokens": 60}}),
        ),
        (Anthropic, json!({"input_tokens": 40, "cache_creation_input_tokens": 60, "output_tokens": 20})),
    ] {
        let reply = with(format.says("Paris"), json!({"usage": usage}));
        let seen = Bench::start(format, "", "").await.ask(prompt("hello"), reply).await;
        assert_eq!((seen.charged(), &seen.logged["cost_usd"]), ((100, 20), &json!(40.0 + 120.0 + 200.0)));
    }
}

#[tokio::test]
async fn a_reply_that_thinking_used_up_is_an_empty_answer_and_is_charged() {
    for format in FORMATS {
        let seen = Bench::start(format, "", "").await.ask(prompt("hello"), format.only_thinks()).await;
        assert_answered(&seen.response, "");
        assert_eq!((seen.stop_reason(), seen.charged()), (&json!("maxTokens"), (100, 20)));
    }
}

#[tokio::test]
async fn usage_that_is_missing_partial_or_zero_is_charged_as_the_worst_case() {
    for format in FORMATS {
        let usage = |input: Value, output: Value| match format {
            OpenAi => json!({"usage": {"prompt_tokens": input, "completion_tokens": output}}),
            Anthropic | Responses => json!({"usage": {"input_tokens": input, "output_tokens": output}}),
            Gemini => json!({"usageMetadata": {"promptTokenCount": input, "candidatesTokenCount": output}}),
            Ollama => json!({"prompt_eval_count": input, "eval_count": output}),
        };
        let mut bench = Bench::start(format, "", "").await;
        let mut charged =
            async |usage| bench.ask(prompt("hello"), with(format.says("Paris"), usage)).await.charged();
        let (worst_input, worst_output) = charged(usage(Value::Null, Value::Null)).await;
        assert!(worst_input > 200 && worst_output == 100, "{worst_input} {worst_output}");
        assert_eq!(charged(usage(json!(0), json!(0))).await, (worst_input, 100));
        assert_eq!(charged(usage(json!(9), Value::Null)).await, (9, 100));
        assert_eq!(charged(usage(Value::Null, json!(3))).await, (worst_input, 3));
    }
}

#[tokio::test]
async fn a_provider_that_ignores_the_cap_is_charged_in_full_and_reported() {
    let mut bench = Bench::start(OpenAi, "maxTokens: 5", "maxTokensField: max_completion_tokens").await;
    assert_eq!(bench.ask(prompt("hello"), OpenAi.says("Paris")).await.charged(), (100, 20));
    assert_has(bench.stage.sluice.process.output(), "the provider went over the token cap");
}

#[tokio::test]
async fn a_refusal_by_the_model_or_its_filter_is_named_as_the_stop_reason() {
    for (format, reply, said) in [
        (OpenAi, OpenAi.reply("content_filter", json!({"content": null})), ""),
        (OpenAi, OpenAi.reply("stop", json!({"content": null, "refusal": "No."})), "No."),
        (OpenAi, OpenAi.reply("SAFETY", json!({"content": "Par"})), "Par"),
        (Responses, Responses.reply("content_filter", json!([])), ""),
        (
            Responses,
            Responses.reply(
                "completed",
                json!([{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]),
            ),
            "No.",
        ),
        (Gemini, Gemini.reply("ESCALATION", Value::Null), ""),
        (Anthropic, Anthropic.reply("refusal", json!([])), ""),
        (Gemini, Gemini.reply("SAFETY", Value::Null), ""),
        (Gemini, json!({"promptFeedback": {"blockReason": "SAFETY"}}), ""),
    ] {
        let seen = Bench::start(format, "", "").await.ask(prompt("hello"), reply).await;
        assert_answered(&seen.response, said);
        assert_eq!(seen.stop_reason(), "refusal");
    }
}

#[tokio::test]
async fn a_reply_that_is_no_answer_fails_and_is_charged() {
    for format in FORMATS {
        let mut bench = Bench::start(format, "", "").await;
        for reply in [
            json!({}),
            json!([1]),
            json!("hello"),
            json!({"choices": [7], "content": 7, "candidates": [7], "message": 7}),
        ] {
            let seen = bench.ask(prompt("hello"), reply).await;
            assert_refused(&seen.response, "model_error");
            assert_eq!(seen.charged().1, 100);
        }
        let broken = match format {
            OpenAi => format.reply("error", json!({"content": "Par"})),
            Responses => format.reply("failed", json!([])),
            Anthropic => format.reply("schema_enforcement_failed", json!([])),
            Gemini => format.reply("MALFORMED_FUNCTION_CALL", Value::Null),
            Ollama => with(format.says("Par"), json!({"done": false})),
        };
        let seen = bench.ask(prompt("hello"), broken).await;
        assert_refused(&seen.response, "model_error");
        assert_eq!(seen.charged(), (100, 20));
    }
}

#[tokio::test]
async fn an_answer_that_was_cut_never_ends_its_turn_and_keeps_its_text_where_a_limit_cut_it() {
    let stopping = with(prompt("hello"), json!({"stopSequences": ["END"]}));
    for (format, reply, stop_reason) in [
        (OpenAi, OpenAi.reply("model_length", json!({"content": "Par"})), json!("maxTokens")),
        (Gemini, Gemini.reply("CONTINUATION", json!([{"text": "Par"}])), json!("maxTokens")),
        (OpenAi, OpenAi.reply("eos", json!({"content": "Par"})), json!("endTurn")),
        (Anthropic, Anthropic.reply("refusal", json!([text("ParEND")])), json!("refusal")),
        (OpenAi, OpenAi.reply("abort", json!({"content": "Par"})), Value::Null),
        (Anthropic, Anthropic.reply("pause_turn", json!([text("Par")])), Value::Null),
    ] {
        let seen = Bench::start(format, "", "").await.ask(stopping.clone(), reply).await;
        assert_eq!(*seen.stop_reason(), stop_reason);
        if stop_reason.is_null() {
            assert_refused(&seen.response, "model_error");
        } else {
            assert_answered(&seen.response, "Par");
        }
    }
}

#[tokio::test]
async fn thinking_at_the_start_of_the_text_is_left_out() {
    let mut bench = Bench::start(OpenAi, "", "").await;
    let params = with(prompt("hello"), json!({"stopSequences": ["\n"]}));
    for (said, answer, stop_reason) in [
        ("\n<think>\nHm.\n</think>\n\nParis", "Paris", "endTurn"),
        ("<think>Hm, so", "", "maxTokens"),
        ("Write <think>a</think>", "Write <think>a</think>", "endTurn"),
    ] {
        let seen = bench.ask(params.clone(), OpenAi.says(said)).await;
        assert_answered(&seen.response, answer);
        assert_eq!(seen.stop_reason(), stop_reason);
    }
}

#[tokio::test]
async fn half_an_emoji_in_an_answer_becomes_the_replacement_character() {
    for format in FORMATS {
        let reply = format.says("aHALF").to_string().replace("HALF", r"\ud83d");
        let mut bench = Bench::start(format, "", "").await;
        let seen =
            bench.play(prompt("hello"), async |provider| provider.next().await.respond_with(reply)).await;
        assert_answered(&seen.response, "a\u{fffd}");
    }
}
