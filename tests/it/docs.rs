//! Whatever the manual gives a reader to type is taken by the real parser.
//!
//! A `yaml` block is Sluice's file. A `yml` block is another program's, and `real` gives it to that one.

use clap::error::ErrorKind;
use regex::Regex;
use serde_json::Value;
use sluice::config::{Flags, Source};
use sluice::keeper::Policy;
use sluice::protocol::Job;

use crate::commands::{parse, words};
use crate::harness::in_repo;
use crate::harness::sluice::Config;
use crate::project::files;

fn pages() -> Vec<String> {
    let pages = files(&in_repo("docs")).into_iter().chain([in_repo("README.md")]);
    let pages = pages.filter(|file| file.extension().is_some_and(|kind| kind == "md"));
    pages.map(|page| std::fs::read_to_string(page).unwrap()).collect()
}

/// Without the indentation that they have in a list.
fn blocks_in(page: &str, language: &str) -> Vec<String> {
    let fenced = Regex::new(&format!(r"(?ms)^( *)```{language}\n(.*?)^ *```$")).unwrap();
    let unindented = |found: regex::Captures| {
        found[2].lines().map(|line| format!("{}\n", line.trim_prefix(&found[1]))).collect()
    };
    fenced.captures_iter(page).map(unindented).collect()
}

pub(crate) fn blocks(page: &str, language: &str) -> Vec<String> {
    blocks_in(&std::fs::read_to_string(in_repo("docs").join(page)).unwrap(), language)
}

pub(crate) fn all_blocks(language: &str) -> Vec<String> {
    let blocks: Vec<_> = pages().iter().flat_map(|page| blocks_in(page, language)).collect();
    assert!(!blocks.is_empty(), "no block is in {language}");
    blocks
}

#[test]
fn every_config_loads_without_a_warning() {
    for block in all_blocks("yaml") {
        let config = crate::config::parse(&block).unwrap_or_else(|faults| panic!("{block}\n{faults}"));
        assert_eq!(config.warnings(), [""; 0], "{block}");
    }
}

#[test]
fn every_policy_loads() {
    let folder = Config::new(
        "policyFile: policy.cedar
models: {small: {provider: openai, model: a}, large: {provider: openai, model: b}}
servers: {docs: {command: docs}}
agents: {'research/*': {servers: [docs], labels: {tier: gold}}, support/triage: {servers: [docs]}}",
    );
    let config = Source::new(Some(&folder.folder().join("sluice.yaml")), Flags::default()).load().unwrap();
    let examples =
        files(&in_repo("examples/policies")).into_iter().map(|file| std::fs::read_to_string(file).unwrap());
    for policy in all_blocks("cedar").into_iter().chain(examples) {
        folder.write("policy.cedar", &policy);
        Policy::of(&config).unwrap_or_else(|fault| panic!("{policy}\n{fault:#}"));
    }
}

#[test]
fn every_json_block_is_what_it_stands_for() {
    for block in all_blocks("json") {
        let json: Value = serde_json::from_str(&block).unwrap_or_else(|fault| panic!("{block}\n{fault}"));
        for entry in json["mcpServers"].as_object().into_iter().flat_map(|entries| entries.values()) {
            parse(&serde_json::from_value::<Vec<String>>(entry["args"].clone()).unwrap()).unwrap();
        }
        if json.get("timeoutMs").is_some() {
            serde_json::from_str::<Job>(&block).unwrap();
        }
    }
}

#[test]
fn every_command_line_parses() {
    let (call, mut parsed) = (Regex::new(r"(?m)(?:^|-- |&& )sluice (.*)").unwrap(), 0);
    for found in all_blocks("sh").iter().flat_map(|block| call.captures_iter(block)) {
        parse(&words(&found[1])).unwrap_or_else(|fault| panic!("{}\n{fault}", &found[0]));
        parsed += 1;
    }
    assert!(parsed > 20);
}

/// In a sentence a command may lack its arguments.
#[test]
fn every_command_and_flag_in_a_sentence_exists() {
    let (mention, mut parsed) = (Regex::new(r"`sluice ([^`]+)`").unwrap(), 0);
    for found in pages().iter().flat_map(|page| mention.captures_iter(page)) {
        let fault = parse(&words(&found[1])).err().map(|fault| fault.kind());
        assert!(
            !matches!(fault, Some(ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand)),
            "{}",
            &found[0]
        );
        parsed += 1;
    }
    assert!(parsed > 20);
}
