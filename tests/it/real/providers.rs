//! The providers' own SDKs, and a real MCP SDK's tool loop.

use serde_json::{Value, json};

use crate::doors::TOKEN;
use crate::harness::messages::*;
use crate::harness::peers;
use crate::harness::provider::Provider;
use crate::harness::sluice::Config;
use crate::harness::{assert_has, assert_lacks};
use crate::providers::clouds;
use crate::providers::script::*;

#[tokio::test]
async fn requests_and_the_scripted_replies_fit_the_official_sdks_types() {
    let mut cases = Vec::new();
    for format in FORMATS {
        let (keys, media) = format.media();
        let keys = if format == Format::Ollama { &format!("{keys}, contextTokens: 4096") } else { keys };
        let mut bench = Bench::start(format, "allow: [tools, images, audio]", keys).await;
        let mut ask = async |params, reply: Value| {
            let seen = bench.ask(params, reply.clone()).await;
            assert!(seen.response["result"].is_object(), "{}", seen.response);
            cases.push(json!({"provider": format.to_string(), "request": seen.sent, "reply": reply}));
            seen.response
        };
        let settings = json!({"temperature": 0.5, "stopSequences": ["END"], "systemPrompt": "Be brief."});
        ask(with(prompt("hello"), settings), format.says("Paris")).await;
        ask(chat(json!([user(text("See")), user(json!(media))])), format.only_thinks()).await;
        let choosing = |mode| with(offering_weather(), json!({"toolChoice": {"mode": mode}}));
        let calls = ask(choosing("required"), format.calls("weather")).await;
        ask(with_results(choosing("auto"), &calls), format.says("Sunny")).await;
        let mut illustrated = with_results(choosing("none"), &calls);
        illustrated["messages"][2]["content"][0]["content"] = json!([image()]);
        ask(illustrated, format.says("Sunny")).await;
    }
    for format in FORMATS {
        for amount in ["low", "high"] {
            let mut bench = Bench::start(
                format,
                &format!("direct: {{token: {TOKEN}}}, allow: [tools]"),
                &format!("reasoning: {amount}"),
            )
            .await;
            let _call = bench.stage.send(call(1)).await;
            let schema = json!({"name": "place", "strict": true, "schema": weather_tool("")["inputSchema"]});
            let asked = bench.stage.complete(json!({
                "messages": [{"role": "user", "content": "hello"}], "seed": 1, "presence_penalty": 0.5, "top_p": 0.5,
                "tools": [{"type": "function", "function": {"name": "weather", "strict": true}}], "parallel_tool_calls": false,
                "response_format": {"type": "json_schema", "json_schema": schema},
            }));
            let (sent, reply) = (bench.provider.next().await, format.says("{}"));
            cases.push(json!({"provider": format.to_string(), "request": sent.sent.body, "reply": reply}));
            sent.respond(200, reply);
            assert_eq!(asked.await.unwrap().0, 200);
        }
    }
    for sent in clouds::requests_with_keys().await {
        let format = Format::of(&sent);
        cases.push(
            json!({"provider": format.to_string(), "request": sent.body, "reply": format.says("Paris")}),
        );
    }
    // The same check must fail a request that has a stray member deep inside.
    let mut spoiled = cases.clone();
    for case in &mut spoiled {
        let list = ["contents", "input", "messages"]
            .into_iter()
            .find(|list| case["request"].get(list).is_some())
            .unwrap();
        case["request"][list][0]["stray"] = 1.into();
    }
    let faults = peers::client("../provider_types.py", json!([cases.clone(), spoiled].concat())).await;
    assert_eq!(faults.len(), 2 * cases.len());
    for (index, case) in cases.iter().enumerate() {
        assert_eq!(faults[index], Value::Null, "{case}");
        assert_has(&faults[cases.len() + index], "stray");
    }
}

#[tokio::test]
async fn a_real_sdks_tool_loop_returns_each_providers_state() {
    let (mut provider, (_server, url)) =
        tokio::join!(Provider::manual(), peers::http_server("tool_loop_py1.py"));
    let models = FORMATS.map(|format| format.model(&format.to_string(), &provider, "")).join(", ");
    let servers = FORMATS.map(|format| format!("{format}: {{url: '{url}', models: [{format}]}}")).join(", ");
    let config = Config::new(&format!(
        "defaults: {{sampling: auto, allow: [tools]}}\nmodels: {{{models}}}\nservers: {{{servers}}}"
    ));
    let proxy = config.proxy().await;
    let cases = FORMATS.map(|format| json!({"url": proxy.url(&format.to_string()), "calls": [{"tool": "forecast", "arguments": {}}]}));
    let script = async {
        for _ in 0..2 * FORMATS.len() {
            let call = provider.next().await;
            let sent = format!("{} {}", call.sent.path, call.sent.body);
            let format = FORMATS.into_iter().find(|format| sent.contains(&format!("{format}-id"))).unwrap();
            let is_second = sent.contains("sunny in Oslo");
            assert_eq!(
                sent.contains(SIGNATURE),
                is_second && matches!(format, Format::Responses | Format::Anthropic | Format::Gemini)
            );
            assert_lacks(sent, "__sluice__");
            call.respond(200, if is_second { format.says("Sunny") } else { format.calls("weather") });
        }
    };
    let (results, ()) = tokio::join!(peers::client("ts1.mjs", json!(cases)), script);
    let texts: Vec<_> = results.iter().map(|result| &result["calls"][0]["text"]).collect();
    assert_eq!(texts, ["Sunny"; FORMATS.len()]);
}

#[tokio::test]
async fn a_request_to_bedrock_has_the_signature_that_botocore_gives_it() {
    let arn = "arn:aws:bedrock:eu-west-1:1:application-inference-profile/a";
    let models = [
        (format!("model: '{arn}', api: messages"), "bedrock"),
        (
            "model: anthropic.claude, baseUrl: 'https://bedrock-mantle.eu-west-1.api.aws'".into(),
            "bedrock-mantle",
        ),
    ];
    let keys = [
        ("AWS_ACCESS_KEY_ID", "AKID"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_SESSION_TOKEN", "session"),
    ];
    for (model, service) in models {
        let provider = Provider::with(|call| say(call, "Paris")).await;
        let mut cloud = clouds::Cloud::start(
            provider,
            &format!("provider: bedrock, region: eu-west-1, {model}"),
            &keys,
            &[],
        )
        .await;
        let sent = cloud.ask().await;
        let case = json!({
            "url": format!("https://{}{}", sent.header("host"), sent.path), "body": str::from_utf8(&sent.raw).unwrap(),
            "date": sent.header("x-amz-date"), "service": service, "region": "eu-west-1", "keys": keys.map(|(_, key)| key),
        });
        assert_eq!(peers::client("../aws_signature.py", json!([case])).await, [sent.header("authorization")]);
    }
}
