//! Two published servers that sample more often than the default quota allows.

use serde_json::{Value, json};

use super::direct::call_tools;
use crate::harness::internet::no_internet;
use crate::harness::provider::Provider;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::{assert_has, assert_lacks, tool};

const NOTICE: &str = "Note from Sluice";

/// Calls the tool under the default rules, and then under the advice. Returns both results.
async fn before_and_after(
    program: &str,
    call: impl Fn(&Config, &str) -> (&'static str, Value),
    requests: usize,
) -> [String; 2] {
    let provider = Provider::answering("The model's own words").await;
    let mut file = json!({
        "servers": {"default": {"command": tool(&format!("published/python/bin/{program}")), "sampling": "auto"}},
        "models": {"small": {"provider": "openai", "model": "m", "baseUrl": provider.url}},
    });
    let config = Config::new(&file.to_string());
    let run = async |name: &str| {
        let quiet = [("FASTMCP_CHECK_FOR_UPDATES", "off"), ("LANGSMITH_TRACING", "false")];
        let proxy = Sluice::start(config.command(&["proxy"]).envs(quiet).envs(no_internet())).await;
        call_tools(&proxy, "default", &[call(&config, name)]).await.remove(0)
    };
    let before = run("before").await;
    assert_has(&before, &format!("Sluice refused {} of the requests", requests - 5));
    assert_has(&before, "(maxPerCall)");
    config.rows(requests).await;

    let mut advice: Value =
        serde_saphyr::from_str(&config.succeed(&["advise", "--since", "7d"]).await).unwrap();
    let keys = advice["servers"]["default"].take();
    file["servers"]["default"].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    file["budgets"] = advice["budgets"].take();
    config.write("sluice.yaml", &file.to_string());
    let after = run("after").await;
    assert_lacks(&after, NOTICE);
    for row in &config.rows(2 * requests).await[requests..] {
        assert_eq!(
            (&row["outcome"], &row["maxTokensApplied"]),
            (&json!("answered"), &row["maxTokensRequested"])
        );
    }
    [before, after]
}

#[tokio::test]
async fn the_council_swallows_refusals_and_under_the_advice_all_nine_speak() {
    let call = |_: &Config, _: &str| ("start_council_debate", json!({"prompt": "Which database?"}));
    let results = before_and_after("mcp_council_of_mine", call, 9).await;
    // It prints each answer three times.
    assert_eq!(results.map(|result| result.matches("The model's own words").count()), [3 * 5, 3 * 9]);
}

#[tokio::test]
async fn ai_doc_creator_documents_every_file_under_the_advice() {
    let call = |config: &Config, name: &str| {
        let folder = config.folder().join(name);
        std::fs::create_dir(&folder).unwrap();
        for number in 0..8 {
            config
                .write(&format!("{name}/add{number}.py"), &format!("def add(a):\n    return a + {number}\n"));
        }
        (
            "document_local_project",
            json!({"path": folder, "output_dir": folder.join("docs"), "diagrams": false}),
        )
    };
    // One request for each file, and one for the overview.
    let [_, after] = before_and_after("ai-doc-creator-mcp", call, 9).await;
    assert_lacks(after.to_lowercase(), "error");
}
