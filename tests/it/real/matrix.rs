//! Each SDK's client with each SDK's server, through Sluice.

use futures::future::join_all;
use serde_json::{Value, json};

use self::Era::{Legacy, Modern};
use self::Transport::{Http, Stdio};
use crate::harness::process::Process;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::{assert_has, peers};

const PAGE: &str = include_str!("../../../docs/compatibility.md");
/// Hindi, Persian with a zero-width non-joiner, and an emoji with zero-width joiners.
const TEXT: &str = "नमस्ते दुनिया، می\u{200c}خواهم 👩\u{200d}👩\u{200d}👧";
const USER_FORM: &str = "asks to use a model: 1 message, and an answer of at most 40 tokens.";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Era {
    Legacy,
    Modern,
}

#[derive(Clone, Copy, Debug)]
enum Transport {
    Http,
    Stdio,
}

/// From the agent to Sluice, and from Sluice to the server.
type Route = (Transport, Transport);
const ALL_ROUTES: [Route; 4] = [(Http, Http), (Http, Stdio), (Stdio, Http), (Stdio, Stdio)];
/// Each transport on each side, at half the cost.
const CROSSED_ROUTES: [Route; 2] = [(Http, Stdio), (Stdio, Http)];

#[derive(Clone, Copy, PartialEq)]
struct Sdk {
    title: &'static str,
    peer: &'static str,
    eras: &'static [Era],
}

const TS1: Sdk = Sdk { title: "TypeScript 1", peer: "ts1.mjs", eras: &[Legacy] };
const TS2: Sdk = Sdk { title: "TypeScript 2", peer: "ts2.mjs", eras: &[Legacy, Modern] };
const TS2_MODERN: Sdk = Sdk { title: "TypeScript 2", peer: "ts2_modern.mjs", eras: &[Modern] };
const PY1: Sdk = Sdk { title: "Python 1", peer: "py1.py", eras: &[Legacy] };
const PY2: Sdk = Sdk { title: "Python 2", peer: "py2.py", eras: &[Legacy, Modern] };
const RMCP: Sdk = Sdk { title: "rmcp", peer: "rmcp", eras: &[Legacy, Modern] };
const OPENAI: Sdk = Sdk { title: "openai-agents", peer: "openai_agents.py", eras: &[Legacy, Modern] };
const LANGCHAIN: Sdk = Sdk { title: "langchain-mcp-adapters", peer: "langchain_client.py", eras: &[Legacy] };
const PYDANTIC: Sdk = Sdk { title: "pydantic-ai", peer: "pydantic_ai_client.py", eras: &[Legacy, Modern] };

/// These have a server, and a client that takes forms, prompts and resources.
const SDKS: [Sdk; 5] = [TS1, TS2, PY1, PY2, RMCP];
const CLIENTS: [Sdk; 8] = [TS1, TS2, PY1, PY2, RMCP, OPENAI, LANGCHAIN, PYDANTIC];

impl Era {
    fn version(self) -> &'static str {
        match self {
            Legacy => "2025-11-25",
            Modern => "2026-07-28",
        }
    }
}

/// One server, on both transports, behind Sluice on both.
struct Bench {
    server: Sdk,
    config: Config,
    proxy: Sluice,
    _process: Process,
}

/// One connection of a client.
struct Case {
    name: String,
    era: Era,
    /// Across the bridge, it is not the client's.
    servers_era: Era,
    spec: Value,
}

struct Seen {
    name: String,
    servers_era: Era,
    result: Value,
}

impl Bench {
    /// Each transport also has a `-legacy` name, with `protocol: legacy`.
    async fn start(server: Sdk, rules: &str) -> Self {
        let (process, url) = peers::http_server(server.peer).await;
        let command = peers::stdio_server(server.peer);
        let config = Config::new(&format!(
            "defaults: {{{rules}}}
models: {{echo: {{provider: echo}}}}
servers:
  Http: {{url: '{url}'}}
  Http-legacy: {{url: '{url}', protocol: legacy}}
  Stdio: {{{command}}}
  Stdio-legacy: {{{command}, protocol: legacy}}"
        ));
        Self { server, proxy: config.proxy().await, config, _process: process }
    }

    /// The client insists on `era`, if it can be told to.
    fn case(&self, era: Era, route: Route, calls: &Value) -> Case {
        self.case_at("", era, route, calls).with("era", if era == Legacy { "legacy" } else { "modern" })
    }

    /// The client would rather be modern, and Sluice makes it fall back.
    fn fallback_case(&self, route: Route, calls: &Value) -> Case {
        self.case_at("-legacy", Legacy, route, calls).with("era", "probe")
    }

    fn case_at(&self, suffix: &str, era: Era, (front, back): Route, calls: &Value) -> Case {
        let server = format!("{back:?}{suffix}");
        let spec = match front {
            Http => json!({"url": self.proxy.url(&server), "calls": calls}),
            Stdio => json!({"command": self.config.stdio_command(&server), "calls": calls}),
        };
        let servers_era = if self.server.eras.contains(&era) { era } else { self.server.eras[0] };
        Case {
            name: format!("{front:?} -> {server} -> {}, {era:?}", self.server.title),
            era,
            servers_era,
            spec,
        }
    }

    fn cases(&self, era: Era, routes: &[Route], calls: &Value) -> Vec<Case> {
        routes.iter().map(|route| self.case(era, *route, calls)).collect()
    }
}

impl Case {
    fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.spec[field] = value.into();
        self
    }
}

/// Runs the cases, and checks that each negotiated its era.
async fn run(client: Sdk, cases: impl IntoIterator<Item = Case>) -> Vec<Seen> {
    let cases: Vec<_> = cases.into_iter().collect();
    let results = peers::client(client.peer, cases.iter().map(|case| case.spec.clone()).collect()).await;
    assert_eq!(results.len(), cases.len());
    let check = |(case, result): (Case, Value)| {
        let name = format!("{} -> {}", client.title, case.name);
        assert_eq!(result["protocolVersion"], case.era.version(), "{name}: {result}");
        Seen { name, servers_era: case.servers_era, result }
    };
    cases.into_iter().zip(results).map(check).collect()
}

impl Seen {
    #[track_caller]
    fn assert_texts(&self, texts: &[&str]) {
        let calls: Value = texts.iter().map(|text| json!({"isError": false, "text": text})).collect();
        assert_eq!(self.result["calls"], calls, "{}", self.name);
    }

    /// A legacy server is told, and reports it. With a modern one the call itself fails.
    #[track_caller]
    fn assert_refused(&self, reason: &str) {
        let is_modern = self.servers_era == Modern;
        let call = &self.result["calls"][0];
        let mark = match is_modern {
            true => format!("Reason: {reason}. The tool may have partly run."),
            false => format!(r#"{{"code":-1,"reason":"{reason}","#),
        };
        let text = call["text"].as_str().unwrap();
        let is_told = text.contains("Sluice refused the sampling request: ") && text.contains(&mark);
        assert!(is_told && call["isError"] == is_modern, "{}: expected {reason} in {call}", self.name);
    }

    #[track_caller]
    fn assert_forms(&self, count: usize, wording: &str) {
        let forms = self.result["forms"].as_array().unwrap();
        let all_match = forms.iter().all(|form| form.as_str().unwrap().contains(wording));
        assert!(forms.len() == count && all_match, "{}: {forms:?}", self.name);
    }

    /// `choice` is what the client was told to do with forms.
    #[track_caller]
    fn assert_user_decided(&self, choice: Option<&str>) {
        match choice {
            Some("accept") => self.assert_texts(&[&answer(TEXT)]),
            Some(_) => self.assert_refused("denied"),
            None => self.assert_refused("no_approver"),
        }
        self.assert_forms(choice.iter().len(), USER_FORM);
    }
}

fn ask() -> Value {
    json!([{"tool": "ask", "arguments": {"prompt": TEXT}}])
}

/// The line in which a server reports `echo`'s answer.
fn answer(prompt: &str) -> String {
    json!(format!("[echo, not a model] {prompt}")).to_string()
}

fn table_row(cells: impl IntoIterator<Item = impl ToString>) -> String {
    format!("| {} |\n", cells.into_iter().map(|cell| cell.to_string()).collect::<Vec<_>>().join(" | "))
}

#[tokio::test]
async fn every_client_is_answered_by_every_server_as_the_page_says() {
    let benches = join_all(SDKS.map(|server| Bench::start(server, "sampling: auto"))).await;
    let calls = json!([
        {"tool": "echo", "arguments": {"text": TEXT}},
        {"tool": "ask", "arguments": {"prompt": TEXT, "times": 2}},
    ]);
    let mut table = table_row(["Client \\ server"].into_iter().chain(SDKS.map(|server| server.title)));
    table += &table_row(["---"; SDKS.len() + 1]);
    let mut connections = 0;

    for client in CLIENTS {
        let (mut cases, mut cells) = (Vec::new(), vec![client.title.to_owned()]);
        for bench in &benches {
            let eras: Vec<_> = client.eras.iter().filter(|era| bench.server.eras.contains(era)).collect();
            for &&era in &eras {
                cases.extend(ALL_ROUTES.map(|route| match (era, bench.server.eras) {
                    // The server itself makes a client that probes fall back.
                    (Legacy, [Legacy]) => bench.case(era, route, &calls).with("era", "probe"),
                    // This client always probes.
                    (Legacy, _) if client == OPENAI => bench.fallback_case(route, &calls),
                    _ => bench.case(era, route, &calls),
                }));
            }
            cells.push(
                eras.iter().map(|era| format!("{era:?}").to_lowercase()).collect::<Vec<_>>().join(", "),
            );
        }
        connections += cases.len();
        for seen in run(client, cases).await {
            seen.assert_texts(&[TEXT, &format!("{0}\n{0}", answer(TEXT))]);
        }
        table += &table_row(cells);
    }
    assert!(PAGE.contains(&format!("\n\n{table}\n")), "docs/compatibility.md should have:\n{table}");
    assert_has(PAGE, &format!("{connections} connections"));
}

fn calls_of_every_kind() -> Value {
    json!([
        {"tool": "confirm_and_ask", "arguments": {"prompt": TEXT}},
        {"prompt": "draft", "arguments": {"prompt": TEXT}},
        {"resource": "note://summary"},
        {"tool": "ask", "arguments": {"prompt": TEXT, "related": true}},
    ])
}

async fn assert_every_kind_of_call_samples(client: Sdk, cases: impl IntoIterator<Item = Case>) {
    let (answered, summary) = (answer(TEXT), answer("Summarise the note"));
    for seen in run(client, cases.into_iter().map(|case| case.with("elicit", "accept"))).await {
        seen.assert_texts(&[&format!("\"accept\"\n{answered}"), &answered, &summary, &answered]);
        seen.assert_forms(1, "Go ahead?");
    }
}

#[tokio::test]
async fn forms_prompts_resources_and_the_calls_own_stream_all_carry_sampling() {
    for sdk in SDKS {
        let bench = Bench::start(sdk, "sampling: auto").await;
        let cases =
            sdk.eras.iter().flat_map(|era| bench.cases(*era, &CROSSED_ROUTES, &calls_of_every_kind()));
        assert_every_kind_of_call_samples(sdk, cases).await;
    }
}

#[tokio::test]
async fn legacy_clients_sample_and_elicit_with_a_modern_only_server() {
    let bench = Bench::start(TS2_MODERN, "sampling: auto").await;
    for (client, routes) in [(TS1, &ALL_ROUTES[..]), (PY1, &CROSSED_ROUTES), (RMCP, &CROSSED_ROUTES)] {
        assert_every_kind_of_call_samples(client, bench.cases(Legacy, routes, &calls_of_every_kind())).await;
    }
    let bench = Bench::start(TS2_MODERN, "sampling: approve, approvers: [user]").await;
    assert_the_user_decides(TS1, || bench.cases(Legacy, &CROSSED_ROUTES[..1], &ask())).await;
}

#[tokio::test]
async fn modern_only_clients_sample_and_elicit_with_legacy_servers() {
    // Python's is the one client that does not begin with `server/discover` when it is pinned.
    for (client, server, rules, routes) in [
        (TS2, TS1, "protocol: modern", &ALL_ROUTES[..]),
        (RMCP, PY1, "protocol: modern", &CROSSED_ROUTES),
        (PY2, TS1, "protocol: auto", &CROSSED_ROUTES),
    ] {
        let bench = Bench::start(server, &format!("sampling: auto, {rules}")).await;
        assert_every_kind_of_call_samples(client, bench.cases(Modern, routes, &calls_of_every_kind())).await;
    }
    let bench = Bench::start(TS1, "sampling: approve, approvers: [user], protocol: modern").await;
    assert_the_user_decides(TS2, || bench.cases(Modern, &CROSSED_ROUTES[..1], &ask())).await;
}

/// Runs the cases for a user who accepts, one who declines, and an agent that cannot ask.
async fn assert_the_user_decides(client: Sdk, cases: impl Fn() -> Vec<Case>) {
    let choices = [Some("accept"), Some("decline"), None];
    let with_choice = |choice| cases().into_iter().map(move |case| (choice, case.with("elicit", choice)));
    let (choices, cases): (Vec<_>, Vec<_>) = choices.into_iter().flat_map(with_choice).unzip();
    for (seen, choice) in run(client, cases).await.iter().zip(choices) {
        seen.assert_user_decided(choice);
    }
}

#[tokio::test]
async fn the_user_decides_through_each_sdks_client() {
    let bench = Bench::start(TS2, "sampling: approve, approvers: [user]").await;
    for client in SDKS {
        let cases =
            || client.eras.iter().flat_map(|era| bench.cases(*era, &CROSSED_ROUTES, &ask())).collect();
        assert_the_user_decides(client, cases).await;
    }
}

#[tokio::test]
async fn protocol_legacy_makes_clients_that_probe_fall_back() {
    let bench = Bench::start(RMCP, "sampling: auto").await;
    for client in CLIENTS.into_iter().filter(|client| client.eras.contains(&Modern)) {
        let unforced = bench.cases(Modern, &CROSSED_ROUTES, &ask());
        let forced = ALL_ROUTES.map(|route| bench.fallback_case(route, &ask()));
        let cases = unforced.into_iter().map(|case| case.with("era", "probe")).chain(forced);
        run(client, cases).await.iter().for_each(|seen| seen.assert_texts(&[&answer(TEXT)]));
    }
}

#[tokio::test]
async fn a_modern_refusal_keeps_its_text_in_openai_agents() {
    let bench = Bench::start(TS2, "sampling: auto, maxPerCall: 1").await;
    let calls = json!([{"tool": "ask", "arguments": {"prompt": TEXT, "times": 2}}]);
    for seen in run(OPENAI, bench.cases(Modern, &CROSSED_ROUTES, &calls)).await {
        seen.assert_refused("quota");
    }
}

async fn assert_a_task_can_sample(sdk: Sdk, era: Era) {
    let calls = json!([{"task": "ask_in_task", "arguments": {"prompt": TEXT}}]);
    let bench = Bench::start(sdk, "sampling: auto").await;
    for seen in run(sdk, bench.cases(era, &ALL_ROUTES, &calls)).await {
        seen.assert_texts(&[&answer(TEXT)]);
    }
    let bench = Bench::start(sdk, "sampling: approve, approvers: [user]").await;
    assert_the_user_decides(sdk, || bench.cases(era, &ALL_ROUTES, &calls)).await;
}

#[tokio::test]
async fn a_legacy_task_can_sample() {
    assert_a_task_can_sample(TS1, Legacy).await;
}

#[tokio::test]
async fn a_modern_task_can_sample() {
    assert_a_task_can_sample(RMCP, Modern).await;
}
