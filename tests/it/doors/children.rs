//! The environment of a child: no key, and no way round the door.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::harness::agent::Agent;
use crate::harness::assert_has;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::initialize;

const KEYS: [&str; 10] = [
    "OPENAI_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_CUSTOM_HEADERS",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "AZURE_OPENAI_AD_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "GOOGLE_GENAI_ACCESS_TOKEN",
    "OLLAMA_API_KEY",
];
const WAYS_ROUND: [&str; 9] = [
    "OPENAI_API_KEY_2",
    "PERPLEXITY_API_KEY",
    "OPENAI_API_BASE",
    "ANTHROPIC_API_URL",
    "AZURE_OPENAI_ENDPOINT",
    "GOOGLE_GENAI_USE_VERTEXAI",
    "GOOGLE_GENAI_API_VERSION",
    "OPENROUTER_API_KEY",
    "OLLAMA_HOST",
];

/// What a child sees where Sluice has each of those variables, and some others, set to `real`.
async fn environment(file: &str, flags: &[&str]) -> HashMap<String, String> {
    let config = Config::new(file);
    let mut command =
        config.command(&[&["proxy"], flags, &["--", "bash", "-c", "env >&2; echo the=end >&2"]].concat());
    let others = ["OPENAI_MODEL", "AWS_SECRET_ACCESS_KEY", "HTTP_PROXY", "no_proxy"];
    let sluice =
        Sluice::start(command.envs(KEYS.iter().chain(&WAYS_ROUND).chain(&others).map(|name| (name, "real"))))
            .await;
    Agent::http(sluice.url("default")).send(initialize(json!({}))).await;
    sluice.process.line_with("the=end").await;
    let output = sluice.process.output();
    let lines = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let texts = lines.flat_map(|line| line.as_object().unwrap().values().cloned().collect::<Vec<_>>());
    texts
        .filter_map(|text| text.as_str()?.split_once('=').map(|(name, value)| (name.into(), value.into())))
        .collect()
}

#[tokio::test]
async fn no_child_inherits_a_providers_credential_nor_the_identity_that_a_model_uses() {
    let seen = environment("{}", &[]).await;
    KEYS.iter().for_each(|name| assert_eq!(seen.get(*name), None, "{name}"));
    assert_eq!([&seen["OPENAI_API_BASE"], &seen["AWS_SECRET_ACCESS_KEY"]], ["real", "real"]);
    let seen = environment("models: {m: {provider: bedrock, model: m, region: eu-west-1}}", &[]).await;
    assert_eq!(seen.get("AWS_SECRET_ACCESS_KEY"), None);
}

#[tokio::test]
async fn a_child_with_the_door_is_led_there_by_every_variable() {
    let seen = environment("{}", &["--direct"]).await;
    KEYS.iter()
        .chain(&WAYS_ROUND)
        .for_each(|name| assert_ne!(seen.get(*name), Some(&"real".into()), "{name}"));
    let origin = &seen["ANTHROPIC_BASE_URL"];
    assert!(origin.starts_with("http://127.0.0.1:") && seen["GEMINI_API_KEY"].starts_with("sluice-"));
    assert_eq!(
        [&seen["OPENAI_API_BASE"], &seen["GEMINI_API_BASE"]],
        [&format!("{origin}/v1"), &format!("{origin}/v1beta")]
    );
    assert_eq!(
        [&seen["OPENAI_MODEL"], &seen["NO_PROXY"], &seen["no_proxy"]],
        ["real", "real,127.0.0.1", "real,127.0.0.1"]
    );
}

#[tokio::test]
async fn wrap_keeps_the_flag_only_where_it_was_given() {
    let config = Config::new("{}");
    for flags in [&["--direct"][..], &[]] {
        let ran = config
            .run(&[&["wrap", "--stdio", "--embedding-model", "echo"], flags, &["--", "server"]].concat())
            .await;
        assert_has(&ran.stdout, "--embedding-model");
        assert_eq!(
            (ran.stdout.contains("\"--direct\""), ran.stdout.contains("false")),
            (!flags.is_empty(), false)
        );
    }
}
