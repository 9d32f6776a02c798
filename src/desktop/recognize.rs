//! Notices an agent's file, or an entry of one, where Sluice's own settings were expected.

use std::path::Path;

use super::agent::Agent;

const FILE_SIGNS: [&str; 3] = ["mcpServers", "mcp_servers", "\"inputs\""];
/// Keys and variables that agents' entries have, and Sluice's servers have not.
const ENTRY_SIGNS: [&str; 12] = [
    "serverUrl",
    "httpUrl",
    "envFile",
    "env_vars",
    "alwaysAllow",
    "autoApprove",
    "disabled:",
    "\"disabled\"",
    "${env:",
    "${input:",
    "${file:",
    "${workspaceFolder",
];

pub fn is_named_as_agents(path: &Path) -> bool {
    Agent::by_path(path).is_some_and(|agent| agent != Agent::Codex || path.ends_with("config.toml"))
        || path.ends_with("mcp.json")
}

/// For a file that has faults as Sluice's settings.
pub fn import_hint(path: &Path, text: &str) -> Option<String> {
    let has = |word: &&str| text.contains(*word);
    let is_bare_entry =
        !text.contains("servers") && ["\"command\"", "\"url\""].iter().any(has) && !text.contains("\"nats\"");
    if is_named_as_agents(path) || FILE_SIGNS.iter().any(has) {
        let path = path.to_string_lossy();
        let path = if path.contains(' ') { format!("'{path}'") } else { path.into() };
        Some(format!(
            "{path} looks like a desktop agent's MCP config; to wrap its servers, run `sluice import {path}`"
        ))
    } else if is_bare_entry || ENTRY_SIGNS.iter().any(has) {
        Some(
            "this looks like an entry of a desktop agent's MCP config; `sluice import` wraps it where it is"
                .into(),
        )
    } else {
        None
    }
}
