//! Errors: what is tried again, what is charged, and who is told what.

use std::time::Duration;

use http::StatusCode;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::Instant;

use super::script::Format::*;
use super::script::*;
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::stage::{HTTP, Stage};
use crate::harness::{assert_has, assert_lacks, eventually};

/// It would mislead anything that read it.
const MESSAGE: &str = "rate limit, overloaded, retry: sk-secret";

#[tokio::test]
async fn an_error_is_classified_by_status_and_type_and_its_text_goes_nowhere() {
    let (set_up, rejected, its_own) = ("not set up correctly", "rejected the request", "reported an error");
    for (format, status, error, for_server, for_operator, is_billed) in [
        (OpenAi, 401, json!({"code": "invalid_api_key"}), set_up, "check `apiKey`", false),
        (OpenAi, 429, json!({"type": "insufficient_quota"}), set_up, "out of credit", false),
        (OpenAi, 429, json!({"code": "billing_not_active"}), set_up, "spending limit", false),
        (
            Anthropic,
            429,
            json!({"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}),
            set_up,
            "spending limit",
            false,
        ),
        (OpenAi, 400, json!({"code": "context_length_exceeded"}), rejected, "too long", false),
        (OpenAi, 200, json!({"code": 429}), "over a rate limit", "inside HTTP 200", true),
        (OpenAi, 504, json!({}), its_own, "HTTP 504", true),
        (Anthropic, 404, json!({"type": "not_found_error"}), set_up, "no such model", false),
        (
            Responses,
            400,
            json!({"type": "invalid_request_error", "param": "input"}),
            rejected,
            "HTTP 400",
            false,
        ),
        (Anthropic, 200, json!({"type": "overloaded_error"}), "over capacity", "inside HTTP 200", true),
        (
            Gemini,
            400,
            json!({"code": 400, "details": [{"reason": "API_KEY_INVALID"}]}),
            set_up,
            "check `apiKey`",
            false,
        ),
        (Gemini, 500, json!({"code": 500}), its_own, "HTTP 500", true),
        (Ollama, 404, json!(MESSAGE), set_up, "no such model", false),
        (Ollama, 200, json!(MESSAGE), its_own, "inside HTTP 200", true),
    ] {
        let mut bench = Bench::start(format, "", "apiKey: sk-secret").await;
        let error = if error.is_object() { with(error, json!({"message": MESSAGE})) } else { error };
        let seen = bench
            .play(prompt("hello"), async |provider| {
                provider.next().await.respond(status, json!({"error": error}))
            })
            .await;
        assert_refused(&seen.response, "model_error");
        assert_has(&seen.response, for_server);
        assert_eq!((seen.charged().1, bench.provider.sent().len()), (if is_billed { 100 } else { 0 }, 1));
        let line = bench.stage.sluice.process.line_with("the provider failed").await;
        assert_has(&line, for_operator);
        assert_has(&line, r#""model":"m""#);
        assert_lacks(bench.stage.sluice.process.output(), "sk-secret");
        ["sk-secret", "127.0.0.1", "apiKey"].iter().for_each(|part| assert_lacks(&seen.response, part));
    }
}

#[tokio::test]
async fn a_call_that_was_turned_away_is_tried_again_after_the_delay_asked_for() {
    let in_body = json!({"error": {"code": 429, "details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1.0s"}]}});
    let cases = [
        (OpenAi, 429, ("retry-after-ms", "1000"), json!({})),
        (Anthropic, 529, ("retry-after", "1"), json!({"error": {"type": "overloaded_error"}})),
        (Gemini, 429, ("x-other", ""), in_body),
        (OpenAi, 408, ("retry-after", "1"), json!({})),
        (Responses, 409, ("retry-after", "1"), json!({})),
    ];
    futures::future::join_all(cases.map(async |(format, status, header, body)| {
        let seen = Bench::start(format, "", "")
            .await
            .play(prompt("hello"), async |provider| {
                let first = provider.next().await;
                let began = Instant::now();
                first.respond_with((StatusCode::from_u16(status).unwrap(), [header], body.to_string()));
                provider.next().await.respond(200, format.says("Paris"));
                assert!(began.elapsed() >= Duration::from_secs(1));
            })
            .await;
        assert_answered(&seen.response, "Paris");
        assert_eq!(seen.charged(), (100, 20));
    }))
    .await;
}

#[tokio::test]
async fn retries_end_after_three_tries_or_when_the_delay_would_not_fit() {
    let mut bench = Bench::start(OpenAi, "timeout: 30s", "").await;
    for (header, tries) in [
        (("retry-after", "-1e999"), 3),
        (("retry-after", "16"), 1),
        (("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"), 1),
        (("x-should-retry", "false"), 1),
    ] {
        let seen = bench
            .play(prompt("hello"), async |provider| {
                for _ in 0..tries {
                    provider.next().await.respond_with((StatusCode::SERVICE_UNAVAILABLE, [header]));
                }
            })
            .await;
        assert_has(&seen.response, "over capacity");
        assert_eq!(seen.charged(), (0, 0));
    }
    assert_eq!(bench.provider.sent().len(), 6);
}

#[tokio::test]
async fn a_connection_that_breaks_after_the_request_is_charged_and_not_tried_again() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let model =
        format!("m: {{provider: openai, model: m, baseUrl: 'http://{}'}}", listener.local_addr().unwrap());
    let hang_up = async |_: &mut Provider| {
        assert_eq!(listener.accept().await.unwrap().0.read_u8().await.unwrap(), b'P')
    };
    let seen = Bench::with("", |_| model).await.play(prompt("hello"), hang_up).await;
    assert_refused(&seen.response, "model_error");
    assert_eq!(seen.charged().1, 100);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (mut bench, elsewhere) =
        (Bench::start(OpenAi, "", "apiKey: k").await, Provider::answering("Paris").await);
    let redirect = (StatusCode::TEMPORARY_REDIRECT, [("location", elsewhere.url.clone())]);
    let seen =
        bench.play(prompt("hello"), async |provider| provider.next().await.respond_with(redirect)).await;
    assert_refused(&seen.response, "model_error");
    assert_eq!((seen.charged(), elsewhere.sent().len()), ((0, 0), 0));
}

fn two_models(provider: &Provider) -> String {
    [Anthropic.model("first", provider, ""), Gemini.model("second", provider, "")].join(", ")
}

#[tokio::test]
async fn a_failing_model_falls_to_the_next_and_each_attempt_is_charged_for_itself() {
    let mut bench = Bench::with("models: [first, second]", two_models).await;
    for (status, output) in [(401, 20), (500, 100 + 20)] {
        let seen = bench
            .play(prompt("hello"), async |provider| {
                provider.next().await.respond(status, json!({}));
                provider.next().await.respond(200, Gemini.says("Paris"));
            })
            .await;
        assert_answered(&seen.response, "Paris");
        assert_eq!((&seen.logged["model"], seen.charged().1), (&json!("second"), output));
    }
    let seen = bench
        .play(prompt("hello"), async |provider| {
            provider.next().await.respond(413, json!({}));
            provider.next().await.respond(401, json!({}));
        })
        .await;
    assert_has(seen.response, "model `first` failed: its provider rejected the request");
}

#[tokio::test]
async fn the_next_model_must_pass_admit_again() {
    let mut provider = Provider::manual().await;
    let rest = format!(
        "models: {{{}}}\nbudgets: [{{name: small, per: total, window: month, tokens: 400}}]",
        two_models(&provider)
    );
    let mut stage = Stage::legacy(HTTP, "sampling: auto, models: [first, second]", &rest).await;
    let _call = stage.sample(prompt("hello")).await;
    provider.next().await.respond(500, json!({}));
    assert_refused(&stage.server.receive().await.json, "budget");
    assert_eq!(provider.sent().len(), 1);
}

#[tokio::test]
async fn calls_past_a_models_concurrency_wait_their_turn() {
    let Bench { mut stage, mut provider, .. } = Bench::start(Ollama, "", "concurrency: 1").await;
    let call = stage.sample(prompt("first")).await;
    let first = provider.next().await;
    call.send(sample("second", "second"));
    let waiting = async || stage.sluice.metric("sluice_sampling_waiting", &[r#"stage="model""#]).await == 2.0;
    eventually("both to wait for the model", waiting).await;
    assert_eq!(provider.sent().len(), 1);
    first.respond(200, Ollama.says("one"));
    assert_answered(&stage.server.receive().await.json, "one");
    provider.next().await.respond(200, Ollama.says("two"));
    assert_answered(&stage.server.receive().await.json, "two");
}

#[tokio::test]
async fn a_failure_is_tried_again_if_the_provider_says_so() {
    let script = async |provider: &mut Provider| {
        provider.next().await.respond_with((StatusCode::INTERNAL_SERVER_ERROR, [("x-should-retry", "true")]));
        provider.next().await.respond(200, Anthropic.says("Paris"));
    };
    assert_eq!(
        Bench::start(Anthropic, "", "").await.play(prompt("hello"), script).await.charged(),
        (100, 20)
    );
}
