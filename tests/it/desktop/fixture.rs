//! A home directory with agents' files in it.

use std::path::{Path, PathBuf};

use jsonc_parser::cst::CstRootNode;
use serde_json::{Value, json};
use tokio::process::Command;
use toml_edit::{DocumentMut, Item};

use crate::commands::{bare, words};
use crate::harness::assert_lacks;
use crate::harness::sluice::{BINARY, Config, run};

pub(crate) const CLAUDE_DESKTOP: &str = "Library/Application Support/Claude/claude_desktop_config.json";
pub(crate) const CLAUDE_CODE: &str = ".claude.json";
pub(crate) const CURSOR: &str = ".cursor/mcp.json";
pub(crate) const VS_CODE: &str = ".config/Code/User/mcp.json";
pub(crate) const CODEX: &str = ".codex/config.toml";
pub(crate) const GEMINI: &str = ".gemini/settings.json";
pub(crate) const WINDSURF: &str = ".codeium/windsurf/mcp_config.json";

/// Every secret in them, and in the tests, begins with `SECRET`.
pub(crate) const SAMPLES: [(&str, &str); 7] = [
    (CLAUDE_DESKTOP, include_str!("samples/claude-desktop.json")),
    (CLAUDE_CODE, include_str!("samples/claude-code.json")),
    (CURSOR, include_str!("samples/cursor.json")),
    (VS_CODE, include_str!("samples/vs-code.jsonc")),
    (CODEX, include_str!("samples/codex.toml")),
    (GEMINI, include_str!("samples/gemini.json")),
    (WINDSURF, include_str!("samples/windsurf.json")),
];

pub(crate) struct Home(pub(crate) Config);

impl Home {
    pub(crate) fn with<Text: AsRef<str>>(files: impl IntoIterator<Item = (&'static str, Text)>) -> Self {
        let home = Self(Config::new("{}"));
        files.into_iter().for_each(|(name, text)| home.write(name, text.as_ref()));
        home
    }

    /// One JSON file with these servers.
    pub(crate) fn with_servers(name: &'static str, servers: Value) -> Self {
        let key = if name == VS_CODE { "servers" } else { "mcpServers" };
        Self::with([(name, format!("{:#}", json!({key: servers})))])
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.folder().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.text(name).contains(from), "{name} lacks {from}");
        self.write(name, &self.text(name).replace(from, to));
    }

    pub(crate) fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn read(&self, name: &str) -> Value {
        let text = self.text(name);
        let text = text.trim_prefix("\u{feff}");
        match name.ends_with(".toml") {
            true => from_toml(text.parse::<DocumentMut>().unwrap().as_item()),
            false => CstRootNode::parse(text, &Default::default()).unwrap().to_serde_value().unwrap(),
        }
    }

    /// Those at the top level.
    pub(crate) fn servers(&self, name: &str) -> Value {
        let root = self.read(name);
        ["mcpServers", "servers", "mcp_servers"].iter().find_map(|key| root.get(key)).unwrap().clone()
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        bare(&self.0, line)
    }

    /// The output of `sluice import`, which must succeed and show no secret.
    pub(crate) async fn import(&self, flags: &str) -> String {
        self.output(&mut self.command(&format!("import {flags}")), true).await
    }

    pub(crate) async fn failure(&self, line: &str) -> String {
        self.output(&mut self.command(line), false).await
    }

    pub(crate) async fn output(&self, command: &mut Command, succeeds: bool) -> String {
        let ran = run(command).await;
        let output = ran.stdout + &ran.stderr;
        assert_eq!(ran.succeeded, succeeds, "{output}");
        assert_lacks(&output, "SECRET");
        assert_lacks(&output, "panicked");
        output
    }

    /// The words that start an entry as an agent does: at the root, with a home, these variables and its own.
    pub(crate) fn start(&self, entry: &Value, inherited: &[&str]) -> Vec<String> {
        let home = format!("HOME={}", self.0.folder().display());
        let own = entry["env"].as_object().into_iter().flatten();
        let own = own.map(|(name, value)| format!("{name}={}", value.as_str().unwrap()));
        let command = [&entry["command"]].into_iter().chain(entry["args"].as_array().unwrap());
        let start = ["sh", "-c", r#"cd / && exec env -i "$@""#, "sh", &home, "PATH=/usr/bin:/bin"];
        let start = start.into_iter().chain(inherited.iter().copied()).map(String::from);
        start.chain(own).chain(command.map(|word| word.as_str().unwrap().into())).collect()
    }
}

/// An entry that runs `sluice proxy --stdio --server` with these words, and has these other keys.
pub(crate) fn wrapped(line: &str, mut rest: Value) -> Value {
    rest["command"] = json!(Path::new(BINARY).canonicalize().unwrap());
    rest["args"] = words(&format!("proxy --stdio --server {line}")).into();
    rest
}

fn from_toml(item: &Item) -> Value {
    match (item.as_table_like(), item.as_array(), item.as_str()) {
        (Some(table), ..) => table.iter().map(|(key, item)| (key, from_toml(item))).collect(),
        (_, Some(items), _) => items.iter().map(|item| from_toml(&item.into())).collect(),
        (.., Some(text)) => text.into(),
        _ => item.to_string().trim().parse().unwrap(),
    }
}
