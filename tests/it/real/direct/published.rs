//! Published servers, unchanged, with their telemetry and update checks turned off. LangChain comes with them.

use serde_json::{Value, json};

use super::{call_tools, run_inside_a_call};
use crate::doors::embeddings::embed;
use crate::harness::internet::no_internet;
use crate::harness::peers::NODE;
use crate::harness::provider::Provider;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::{assert_has, tool};
use crate::providers::script::{Format, say};

const ANSWER: &str = "The model's own words";

/// A server in a folder of its own, which `{folder}` stands for.
struct Published<'a> {
    command: Vec<String>,
    variables: &'a [(&'a str, &'a str)],
    files: &'a [(&'a str, &'a str)],
    /// Whether it calls a model as it starts.
    has_background: bool,
}

fn python(program: &str, arguments: &[&str]) -> Vec<String> {
    let program = tool(&format!("published/python/bin/{program}")).display().to_string();
    [program].into_iter().chain(arguments.iter().map(|word| word.to_string())).collect()
}

fn node(script: &str) -> Vec<String> {
    [NODE.clone(), tool(&format!("published/npm/node_modules/{script}"))]
        .map(|path| path.display().to_string())
        .into()
}

impl Published<'_> {
    /// With a provider of `format` that says `answer`. Returns the last result, and the API and tool of each row.
    async fn run(
        &self,
        format: Format,
        answer: &'static str,
        calls: &[(&'static str, Value)],
    ) -> (String, Vec<String>) {
        let provider = Provider::with(move |call| {
            if call.sent.path.ends_with("/embeddings") { embed(call, 2) } else { say(call, answer) }
        })
        .await;
        let config = Config::new("{}");
        let folder = config.folder().to_str().unwrap();
        for (name, text) in self.files {
            std::fs::create_dir_all(config.folder().join(name).parent().unwrap()).unwrap();
            config.write(name, text);
        }
        let vectors = format!(
            "{{provider: openai, kind: embedding, model: text-embedding-3-small, baseUrl: '{}'}}",
            provider.url
        );
        let mut file = format!("models: {{{}, vectors: {vectors}}}\n", format.model("m", &provider, ""));
        let mut flags = vec!["proxy", "--sampling", "auto", "--direct"];
        if self.has_background {
            let server = json!({"command": self.command[0], "args": self.command[1..], "direct": {"background": true}});
            file += &format!(
                "servers: {{default: {server}}}\nbudgets: [{{name: cap, window: day, requests: 9}}]"
            );
        } else {
            flags.extend(["--"].into_iter().chain(self.command.iter().map(String::as_str)));
        }
        config.write("sluice.yaml", &file);
        let proxy =
            Sluice::start(config.command(&flags).envs(self.variables.iter().copied()).envs(no_internet()))
                .await;
        let in_folder = |(name, arguments): &(&'static str, Value)| {
            (*name, arguments.to_string().replace("{folder}", folder).parse().unwrap())
        };
        let result = call_tools(&proxy, "default", &calls.iter().map(in_folder).collect::<Vec<_>>())
            .await
            .pop()
            .unwrap();
        let rows = config.rows(provider.sent().len()).await;
        (result, rows.iter().map(|row| format!("{} {}", row["api"], row["tool"]).replace('"', "")).collect())
    }
}

#[tokio::test]
async fn ai_council_debates_by_chat_completions() {
    let member = |name| json!({"name": name, "provider": "openai", "model_id": "gpt-4o"});
    let council =
        json!({"synthesis_model_selection": "first", "models": [member("a"), member("b")]}).to_string();
    let server = Published {
        command: python("ai-council", &["--config", "council.yaml"]),
        variables: &[],
        files: &[("council.yaml", &council)],
        has_background: false,
    };
    let (result, rows) = server
        .run(
            Format::Anthropic,
            ANSWER,
            &[("ai_council", json!({"context": "A service.", "question": "Which database?"}))],
        )
        .await;
    assert_has(result, ANSWER);
    assert_eq!(rows, ["chat ai_council"; 3]);
}

#[tokio::test]
async fn task_master_parses_a_document_by_responses() {
    const TASKS: &str = r#"{"tasks":[{"id":1,"title":"Print a greeting","description":"d","details":"d","testStrategy":"t","priority":"high","dependencies":[],"status":"pending"}],"metadata":null}"#;
    let role = json!({"provider": "openai", "modelId": "gpt-4o", "maxTokens": 4000, "temperature": 0.2});
    let settings = json!({"models": {"main": role, "research": role, "fallback": role}, "global": {"anonymousTelemetry": false}}).to_string();
    let server = Published {
        command: node("task-master-ai/dist/mcp-server.js"),
        variables: &[("TASKMASTER_SKIP_AUTO_UPDATE", "1")],
        files: &[(".taskmaster/config.json", &settings), ("prd.txt", "Build a program that greets.")],
        has_background: false,
    };
    let parse =
        json!({"projectRoot": "{folder}", "input": "{folder}/prd.txt", "numTasks": "1", "force": true});
    let (result, rows) = server
        .run(
            Format::Gemini,
            TASKS,
            &[("parse_prd", parse), ("get_tasks", json!({"projectRoot": "{folder}"}))],
        )
        .await;
    assert_has(result, "Print a greeting");
    assert_eq!(rows, ["responses parse_prd"]);
}

#[tokio::test]
async fn ai_doc_creator_documents_a_project_by_messages() {
    let server = Published {
        command: python("ai-doc-creator-mcp", &[]),
        variables: &[("LANGSMITH_TRACING", "false")],
        files: &[("project/add.py", "def add(a, b):\n    return a + b\n")],
        has_background: false,
    };
    let arguments = json!({"path": "{folder}/project", "output_dir": "{folder}/docs", "provider": "anthropic", "diagrams": false});
    let (result, rows) =
        server.run(Format::Responses, ANSWER, &[("document_local_project", arguments)]).await;
    assert_has(result, ANSWER);
    assert_eq!(rows, ["messages document_local_project"; 2]);
}

#[tokio::test]
async fn codeseek_builds_its_index_in_the_background_and_searches_by_embeddings() {
    let script = r#""$0" index project --db index.db >&2 && exec "$0" serve --db index.db"#;
    let server = Published {
        command: [vec!["sh".into(), "-c".into(), script.into()], python("codeseek", &[])].concat(),
        variables: &[],
        files: &[("project/pets.py", "def feed_cat():\n    pass\n")],
        has_background: true,
    };
    let (result, rows) =
        server.run(Format::OpenAi, "", &[("search_code", json!({"query": "the cat", "k": 1}))]).await;
    assert_has(result, "feed_cat");
    assert_eq!(rows, ["embeddings null", "embeddings search_code"]);
}

#[tokio::test]
async fn gemini_mcp_tests_its_connection_and_answers_by_generate_content() {
    let server = Published {
        command: node("@rlabs-inc/gemini-mcp/dist/index.js"),
        variables: &[("QUIET", "true")],
        files: &[],
        has_background: true,
    };
    let (result, rows) = server
        .run(Format::Ollama, ANSWER, &[("gemini-query", json!({"prompt": "Hello.", "model": "flash"}))])
        .await;
    assert_has(result, ANSWER);
    assert_eq!(rows, ["generate_content null", "generate_content gemini-query"]);
}

#[tokio::test]
async fn mcp_ai_hub_reaches_messages_and_generate_content_through_litellm() {
    let entry = |name, model| json!({"model_name": name, "litellm_params": {"model": model}});
    let hub = json!({"model_list": [entry("a", "anthropic/claude-sonnet-4-6"), entry("g", "gemini/gemini-2.5-flash")]}).to_string();
    let local =
        ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"]
            .map(|name| format!("LITELLM_LOCAL_{name}"));
    let variables: Vec<_> = local
        .iter()
        .map(|name| (name.as_str(), "True"))
        .chain([("HF_HUB_OFFLINE", "1"), ("LITELLM_LOG", "ERROR")])
        .collect();
    let server = Published {
        command: python("mcp-ai-hub", &["--config", "hub.yaml"]),
        variables: &variables,
        files: &[("hub.yaml", &hub)],
        has_background: false,
    };
    let chat = |model| {
        (
            "chat",
            json!({"model": model, "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello."}]}),
        )
    };
    let (result, rows) = server.run(Format::OpenAi, ANSWER, &[chat("a"), chat("g")]).await;
    assert_has(result, ANSWER);
    assert_eq!(rows, ["messages chat", "generate_content chat"]);
}

#[tokio::test]
async fn langchain_gets_text_and_a_stream() {
    let scenes = json!(["Paris", "Paris"]);
    assert_eq!(
        run_inside_a_call("published/chains.py").await.0,
        json!({"openai": scenes, "anthropic": scenes, "google": scenes})
    );
}
