//! Keys: where they come from, and whether they work.

use serde_json::json;

use super::script::*;
use crate::harness::internet::Internet;
use crate::harness::messages::*;
use crate::harness::provider::{Call, Provider};
use crate::harness::sluice::Config;
use crate::harness::stage::Stage;
use crate::harness::{assert_has, assert_lacks, eventually};

#[tokio::test]
async fn a_key_file_is_read_again_when_it_changes() {
    let provider = Provider::with(|call| say(call, "Paris")).await;
    let models = format!("models: {{{}}}", Format::Anthropic.model("m", &provider, "apiKeyFile: key"));
    let mut stage =
        Stage::prepared("sampling: auto", &models, |config, _| drop(config.write("key", "first\n"))).await;
    for key in ["first", "second"] {
        stage.config.write("key", &format!("{key}\r\n"));
        eventually("the key to be used", async || {
            assert_answered(&stage.sampled(prompt("hello")).await, "Paris");
            provider.sent().last().unwrap().header("x-api-key") == key
        })
        .await;
    }
    stage.config.write("key", "");
    assert_has(stage.config.run(&["proxy"]).await.stderr, "key: is empty");
}

#[tokio::test]
async fn an_authorization_header_stands_in_for_anthropics_key() {
    let provider = Provider::with(|call| say(call, "Paris")).await;
    let internet = Internet::in_front_of(&provider).await;
    let models = "models: {m: {provider: anthropic, model: m, headers: {Authorization: Bearer t}}}";
    let mut stage =
        Stage::prepared("sampling: auto", models, |_, command| _ = internet.connect(command)).await;
    assert_answered(&stage.sampled(prompt("hello")).await, "Paris");
    let sent = &provider.sent()[0];
    assert_eq!((sent.header("authorization"), sent.header("x-api-key")), ("Bearer t", ""));
}

#[tokio::test]
async fn check_connect_tries_each_key_and_sends_no_prompt() {
    let provider = Provider::with(|call: Call| {
        let is_valid = call.sent.headers.values().any(|value| value.as_bytes().ends_with(b"valid"));
        let is_list = call.sent.raw.is_empty();
        match (is_list, is_valid || (is_list && call.sent.path.starts_with("/open"))) {
            (_, false) => call.respond(401, json!({"error": {"message": "revoked-secret is wrong"}})),
            (true, true) => call.respond(200, json!({"data": []})),
            (false, true) => call.respond(400, json!({})),
        }
    })
    .await;
    let (url, mut models, mut expected) = (provider.url.trim_end_matches("/v1"), String::new(), Vec::new());
    // The one under `/open` shows its list to anyone.
    for (name, path) in
        [("openai", ""), ("anthropic", ""), ("gemini", ""), ("azure", ""), ("openai", "/open")]
    {
        for (key, verdict, finding) in
            [("valid", "ok  ", "its provider takes"), ("revoked-secret", "FAIL", "HTTP 401")]
        {
            let id = format!("m{}", expected.len());
            models +=
                &format!("  {id}: {{provider: {name}, model: m, baseUrl: '{url}{path}', apiKey: {key}}}\n");
            expected.push(format!("{verdict}  key of {id}: {finding}"));
        }
    }
    let ran = Config::new(&format!("models:\n{models}")).run(&["check", "--connect"]).await;
    expected.iter().for_each(|line| assert_has(&ran.stdout, line));
    assert_lacks(ran.stdout + &ran.stderr, "revoked-secret");
    assert!(provider.sent().iter().all(|sent| sent.raw.len() <= 2));
}

#[tokio::test]
async fn check_connect_is_not_misled_by_a_gateway_that_reads_the_body_before_the_key() {
    let provider = Provider::with(|call: Call| match (call.sent.path.as_str(), call.sent.raw.is_empty()) {
        ("/listing/models", true) => call.respond(401, json!({})),
        (path, _) if path.starts_with("/xai") => {
            call.respond(400, json!({"error": "Incorrect API key provided"}))
        }
        _ => call.respond(400, json!({"error": {"message": "model is required"}})),
    })
    .await;
    let url = provider.url.trim_end_matches("/v1");
    for (path, line) in
        [("listing", "FAIL  key of m"), ("xai", "FAIL  key of m"), ("other", "does not say whether")]
    {
        let file =
            format!("models: {{m: {{provider: openai, model: m, baseUrl: '{url}/{path}', apiKey: k}}}}");
        assert_has(Config::new(&file).run(&["check", "--connect"]).await.stdout, line);
    }
}
