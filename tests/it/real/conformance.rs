//! The official conformance suite gives the same results through Sluice as without it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::process::Process;
use crate::harness::sluice::Config;
use crate::harness::{peers, tool};

const EXCEPTIONS: &str = include_str!("../../conformance-exceptions.yaml");
const LEGACY: &str = "2025-11-25";
const MODERN: &str = "2026-07-28";

/// By `scenario/check`, each time that it ran: some checks run on several inputs.
type Checks = BTreeMap<String, Vec<Value>>;

async fn run_suite(url: &str, revision: &str) -> Checks {
    let results = TempDir::new().unwrap();
    let mut command = Command::new(tool("npm/node_modules/.bin/conformance"));
    command.args(["server", "--url", url, "--requirements", revision, "-o"]).arg(results.path());
    // It fails for the exceptions too, so its status says nothing.
    let mut suite = Process::start(&mut command);
    suite.exit().await;

    let mut checks = Checks::new();
    for folder in results.path().read_dir().unwrap().map(Result::unwrap) {
        let name = folder.file_name().into_string().unwrap();
        let scenario = &name["server-".len()..name.len() - "-2000-01-01T00-00-00-000Z".len()];
        let file = std::fs::read(folder.path().join("checks.json")).unwrap();
        for check in serde_json::from_slice::<Vec<Value>>(&file).unwrap() {
            checks.entry(format!("{scenario}/{}", check["id"].as_str().unwrap())).or_default().push(check);
        }
    }
    assert!(!checks.is_empty(), "the suite ran nothing:\n{}", suite.output());
    checks
}

fn passes(checks: &Checks, name: &str) -> usize {
    checks.get(name).into_iter().flatten().filter(|check| check["status"] == "SUCCESS").count()
}

/// `list` is the key of the exceptions.
async fn assert_only_the_exceptions_differ(server: &str, revision: &str, list: &str) {
    let (_server, url) = peers::http_server("reference.py").await;
    let config = Config::new(&format!(
        "defaults: {{sampling: auto}}
models: {{echo: {{provider: echo}}}}
servers:
  remote: {{url: '{url}'}}
  child: {{{}}}
  modern-only: {{url: '{url}?only=modern'}}
  legacy-only: {{url: '{url}?only=legacy', protocol: modern}}",
        peers::stdio_server("reference.py")
    ));
    let proxy = config.proxy().await;
    let direct = run_suite(&url, revision).await;
    let relayed = run_suite(&proxy.url(server), revision).await;

    let passed: usize = direct.keys().map(|name| passes(&direct, name)).sum();
    let direct_passes = if revision == LEGACY { 84 } else { 169 };
    assert_eq!(passed, direct_passes, "a check that fails directly says nothing about Sluice");
    let lost: BTreeSet<_> =
        direct.keys().filter(|name| passes(&relayed, name) < passes(&direct, name)).collect();
    let exceptions: BTreeMap<String, BTreeMap<String, String>> = serde_saphyr::from_str(EXCEPTIONS).unwrap();
    let listed: BTreeSet<_> = exceptions[list].keys().collect();
    let surprises: Vec<_> =
        lost.symmetric_difference(&listed).map(|name| (name, relayed.get(*name))).collect();
    assert!(surprises.is_empty(), "lost but not listed, or listed but not lost: {surprises:#?}");
    assert!(exceptions[list].values().all(|reason| !reason.is_empty()));
}

#[tokio::test]
async fn only_the_listed_legacy_checks_are_lost() {
    assert_only_the_exceptions_differ("remote", LEGACY, LEGACY).await;
}

#[tokio::test]
async fn only_the_listed_modern_checks_are_lost() {
    assert_only_the_exceptions_differ("remote", MODERN, MODERN).await;
}

/// Here Sluice itself does what Streamable HTTP asks of a server.
#[tokio::test]
async fn a_stdio_child_loses_no_more_modern_checks() {
    assert_only_the_exceptions_differ("child", MODERN, MODERN).await;
}

#[tokio::test]
async fn a_legacy_agent_loses_only_the_listed_checks_across_the_bridge() {
    assert_only_the_exceptions_differ("modern-only", LEGACY, "legacy agent, modern server").await;
}

#[tokio::test]
async fn a_modern_agent_loses_only_the_listed_checks_across_the_bridge() {
    assert_only_the_exceptions_differ("legacy-only", MODERN, "modern agent, legacy server").await;
}
