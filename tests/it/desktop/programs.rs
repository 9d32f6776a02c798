//! A file of each program, as it writes it and as editors save it.

use regex::Regex;
use serde_json::{Value, json};

use super::fixture::*;
use crate::docs::blocks;
use crate::harness::{assert_has, assert_lacks};

/// Where each sample's servers are, and what each must become.
fn expected() -> Vec<(&'static str, &'static str, Value)> {
    const URL: &str = "http://127.0.0.1:1/mcp";
    let with_token = "docs --header-env Authorization=SLUICE_HEADER_1";
    let env = |url, header| json!({"SLUICE_UPSTREAM": url, "SLUICE_HEADER_1": header});
    let entry = |file, pointer, line, rest| (file, pointer, wrapped(line, rest));
    vec![
        entry(
            CLAUDE_DESKTOP,
            "/mcpServers/files",
            "files --keep-env ANTHROPIC_API_KEY -- npx -y files-server postgres://dana:SECRET-1@127.0.0.1/notes",
            json!({"env": {"ANTHROPIC_API_KEY": "SECRET-2", "NOTES_TOKEN": "SECRET-3"}}),
        ),
        entry(CLAUDE_DESKTOP, "/mcpServers/My Clock", "My_Clock -- clock-server", json!({})),
        entry(
            CLAUDE_CODE,
            "/mcpServers/files",
            "files --keep-keys -- npx -y files-server ${NOTES:-/notes}",
            json!({"type": "stdio", "env": {}}),
        ),
        entry(
            CLAUDE_CODE,
            "/projects/~1home~1dana~1shop/mcpServers/docs",
            with_token,
            json!({"type": "stdio", "env": env("${DOCS_URL:-http://127.0.0.1:1}/mcp", "Bearer SECRET-2")}),
        ),
        entry(
            CURSOR,
            "/mcpServers/files",
            "files --keep-keys -- npx -y files-server ${workspaceFolder}",
            json!({"envFile": "${workspaceFolder}/.env"}),
        ),
        entry(
            CURSOR,
            "/mcpServers/docs",
            "docs --header-env X-Api-Key=SLUICE_HEADER_1",
            json!({"env": env("http://127.0.0.1:1/s/SECRET-1/mcp?key=SECRET-2", "${env:DOCS_KEY}")}),
        ),
        entry(
            VS_CODE,
            "/servers/files",
            "files --keep-keys -- npx -y files-server",
            json!({"type": "stdio", "cwd": "${workspaceFolder}", "env": {"PORT": 3000, "DEBUG": null}}),
        ),
        entry(
            VS_CODE,
            "/servers/docs",
            with_token,
            json!({"type": "stdio", "gallery": true, "env": env(URL, "Bearer ${input:docs-token}")}),
        ),
        entry(
            CODEX,
            "/mcp_servers/files",
            "files --keep-env OPENAI_API_KEY -- npx -y files-server",
            json!({
                "env_vars": ["OPENAI_API_KEY", {"name": "NOTES", "source": "local"}],
                "env": {"NOTES_TOKEN": "SECRET-1"}, "startup_timeout_sec": 20.0, "enabled": false,
            }),
        ),
        entry(
            CODEX,
            "/mcp_servers/docs",
            "docs --header-env X-Api-Key=SLUICE_HEADER_1 --header-env X-Team=DOCS_TEAM --bearer-env DOCS_TOKEN",
            json!({
                "env": env(URL, "SECRET-2"), "env_vars": ["DOCS_TEAM", "DOCS_TOKEN"],
                "enabled_tools": ["search"], "tools": {"search": {"approval_mode": "approve"}},
            }),
        ),
        entry(
            GEMINI,
            "/mcpServers/files",
            "files --keep-env GEMINI_API_KEY -- npx -y files-server",
            json!({"env": {"GEMINI_API_KEY": "$GEMINI_API_KEY"}, "cwd": "./notes", "timeout": 30000, "trust": true}),
        ),
        entry(
            GEMINI,
            "/mcpServers/docs",
            with_token,
            json!({"env": env(URL, "Bearer SECRET-1"), "includeTools": ["search"]}),
        ),
        entry(
            WINDSURF,
            "/mcpServers/files",
            "files --keep-keys -- npx -y files-server --token=SECRET-1",
            json!({"disabled": true, "disabledTools": ["delete"]}),
        ),
        entry(
            WINDSURF,
            "/mcpServers/docs",
            with_token,
            json!({"env": env(URL, "Bearer ${file:~/.docs-token}")}),
        ),
    ]
}

fn comments(text: &str) -> Vec<String> {
    let comment = Regex::new(r"(//|#|/\*) [^\r\n]*").unwrap();
    let mut all: Vec<_> = comment.find_iter(text).map(|found| found.as_str().to_owned()).collect();
    all.sort();
    all
}

/// Shows, writes, writes again and undoes, with every sample saved in this way. Returns what was written.
async fn round_trip(save: impl Fn(&str, &str) -> String) -> Vec<String> {
    let saved = SAMPLES.map(|(name, text)| (name, save(name, text)));
    let home = Home::with(saved.clone());
    let texts = || SAMPLES.map(|(name, _)| (name, home.text(name)));
    let mut wanted = SAMPLES.map(|(name, _)| (name, home.read(name)));
    for (file, pointer, entry) in expected() {
        *wanted.iter_mut().find(|(name, _)| *name == file).unwrap().1.pointer_mut(pointer).unwrap() = entry;
    }

    assert_has(home.import("").await, "Add --write to wrap 14 servers");
    assert_eq!(texts(), saved);
    assert_has(home.import("--write").await, "Wrapped 14 servers");
    let written = texts();
    for ((name, root), (_, old)) in wanted.iter().zip(&saved) {
        assert_eq!(home.read(name), *root, "{name}");
        assert_eq!(comments(&home.text(name)), comments(old), "{name}");
    }
    assert_has(home.import("--write").await, "Nothing to change");
    assert_eq!(texts(), written);
    assert_has(home.import("--undo").await, "Restored 14 servers");
    assert_eq!(texts(), saved);
    written.map(|(_, text)| text).into()
}

#[tokio::test]
async fn each_programs_file_is_found_wrapped_once_and_restored() {
    let written = round_trip(|_, text| text.into()).await.concat();
    assert_has(&written, "\"lastCost\": 0.10000000000000001,");
    assert_has(&written, "\t\t\t\t\"-y\", // never ask\n");
    assert_has(&written, "SLUICE_HEADER_1 = 'SECRET-2' # rotated yearly\n");
}

#[tokio::test]
async fn a_file_from_windows_keeps_its_mark_and_its_line_ends() {
    for text in round_trip(|_, text| format!("\u{feff}{}", text.replace('\n', "\r\n"))).await {
        assert!(text.starts_with('\u{feff}'));
        assert_lacks(text.replace("\r\n", "").escape_debug(), "\\n");
        assert_lacks(text, "\r\r");
    }
}

#[tokio::test]
async fn a_file_keeps_its_tabs_trailing_commas_and_comments() {
    let last_member = Regex::new(r#"(["\]}el])\n(\s*[}\]])"#).unwrap();
    let by_hand = |name: &str, text: &str| {
        let text = text.replace("  ", "\t");
        match name {
            CODEX => text.replace("\"files-server\"]", "\n\t\"files-server\", # pinned\n]"),
            _ => last_member.replace_all(&text, "$1, // last\n$2").replace("{\n", "{ /* first */\n"),
        }
    };
    for text in round_trip(|name, text| by_hand(name, text).trim_end().into()).await {
        assert_lacks(text, "\n ");
    }
}

#[tokio::test]
async fn a_file_on_one_line_is_wrapped() {
    let on_one_line = |_: &str, text: &str| {
        serde_json::from_str::<Value>(text).map_or_else(|_| text.into(), |root| root.to_string())
    };
    assert_has(round_trip(on_one_line).await.concat(), "\"numStartups\":41,");
}

#[tokio::test]
async fn the_manuals_example_prints_what_the_manual_shows() {
    let notes = json!({"command": "npx", "args": ["notes-server"]});
    let home =
        Home::with_servers(CURSOR, json!({"notes": notes, "legacy": {"url": "http://127.0.0.1:1/sse"}}));
    let output = home.import(blocks("desktop.md", "sh")[0].trim_prefix("sluice import")).await;
    let output = output.replace(home.0.folder().to_str().unwrap(), "/home/dana");
    let program = wrapped("", json!({}))["command"].take();
    let output = output.replace(program.as_str().unwrap(), "/home/dana/.cargo/bin/sluice");
    assert_eq!(output, blocks("desktop.md", "text")[0]);
}

#[tokio::test]
async fn files_are_found_where_variables_profiles_and_projects_put_them() {
    let (json, toml) = (r#"{"mcpServers": {"a": {"command": "a"}}}"#, "mcp_servers.a = {command = 'a'}");
    let of_vs_code = r#"{"servers": {"a": {"command": "a"}}}"#;
    let files = [
        ("claude/.claude.json", json),
        ("codex/config.toml", toml),
        ("gemini/.gemini/settings.json", json),
        ("config/Claude/claude_desktop_config.json", json),
        ("config/devin/mcp_config.json", json),
        ("config/Code/User/profiles/-1a/mcp.json", of_vs_code),
        ("config/Code/User/settings.json", r#"{"mcp": {"servers": {"a": {"command": "a"}}}}"#),
        ("shop/.mcp.json", json),
        ("shop/.vscode/mcp.json", of_vs_code),
        ("shop/.codex/config.toml", "[mcp_servers]\na.command = 'a'\n"),
    ];
    let home = Home::with(files);
    home.write(CURSOR, "");
    let mut command = home.command("import --write");
    command.envs(
        [
            ("CLAUDE_CONFIG_DIR", "claude"),
            ("CODEX_HOME", "codex"),
            ("GEMINI_CLI_HOME", "gemini"),
            ("XDG_CONFIG_HOME", "config"),
        ]
        .map(|(variable, folder)| (variable, home.path(folder))),
    );
    let output = home.output(command.current_dir(home.path("shop")), true).await;
    assert_has(&output, "Wrapped 10 servers");
    assert_eq!(output.matches("others may share this file").count(), 3, "{output}");
    files.iter().for_each(|(name, _)| assert_has(home.read(name), "--stdio"));
}
