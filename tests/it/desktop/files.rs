//! How files are written, and what is said of one that cannot be used.

use std::fs::{hard_link, set_permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use super::fixture::*;
use crate::harness::{assert_has, assert_lacks};

const ONE_SERVER: &str = r#"{"mcpServers": {"a": {"command": "a", "env": {"KEY": "SECRET"}}}}"#;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn a_link_is_followed_the_mode_is_kept_and_the_backup_is_private() {
    let home = Home::with([("dotfiles/claude", ONE_SERVER)]);
    set_permissions(home.path("dotfiles/claude"), PermissionsExt::from_mode(0o640)).unwrap();
    symlink("dotfiles/claude", home.path(CLAUDE_CODE)).unwrap();
    symlink("dotfiles/claude", home.path(".mcp.json")).unwrap();

    let output = home.import("--write").await;
    assert_has(&output, "Wrapped 1 server.");
    assert!(home.path(CLAUDE_CODE).is_symlink());
    assert_has(home.text("dotfiles/claude"), "--stdio");
    assert_eq!(mode(&home.path("dotfiles/claude")), 0o640);
    assert_eq!(home.path("dotfiles").read_dir().unwrap().count(), 1);

    let backup = Path::new(output.lines().find_map(|line| line.strip_prefix("  backup: ")).unwrap());
    assert!(backup.starts_with(home.path(".local/state/sluice")));
    assert_eq!(std::fs::read_to_string(backup).unwrap(), ONE_SERVER);
    assert_eq!((mode(backup), mode(backup.parent().unwrap())), (0o600, 0o700));
}

#[tokio::test]
async fn a_file_that_cannot_be_changed_safely_stays_and_holds_up_no_other() {
    let home = Home::with([CURSOR, GEMINI, WINDSURF].map(|name| (name, ONE_SERVER)));
    set_permissions(home.path(CURSOR), PermissionsExt::from_mode(0o444)).unwrap();
    hard_link(home.path(GEMINI), home.path("twin")).unwrap();
    home.write(CODEX, "[mcp_servers.a]\nenv = {KEY = SECRET}");

    let output = home.failure("import --write").await;
    assert_has(&output, "mcp.json: was not changed: it is read-only");
    assert_has(&output, "another hard link");
    assert_has(output.lines().find(|line| line.contains("config.toml: is not TOML")).unwrap(), "line 2");
    assert_eq!([home.text(CURSOR), home.text(GEMINI)], [ONE_SERVER; 2]);
    assert_has(home.text(WINDSURF), "--stdio");
}

#[tokio::test]
async fn nothing_is_written_without_a_backup() {
    let home = Home::with([(CURSOR, ONE_SERVER), (".local/state/sluice", "a file")]);
    assert_has(home.failure("import --write").await, "no backup can be made");
    assert_eq!(home.text(CURSOR), ONE_SERVER);
    assert_eq!(home.path(".cursor").read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn a_slip_is_named_and_changes_nothing() {
    let home = Home::with([
        ("good.json", ONE_SERVER),
        ("comma.json", "{\"mcpServers\": {\n\"a\": {\"command\": \"SECRET\" \"args\": []}}}"),
        ("entry.json", r#"{"command": "a"}"#),
        ("own.json", r#"{"servers": {"a": {"command": "a"}}, "budgets": []}"#),
        ("admin.yaml", "admin: 9642"),
        ("deep.json", &"[".repeat(100_000)),
    ]);
    std::fs::write(home.path("wide.json"), b"\xff\xfe{\0}\0").unwrap();
    for (line, cause) in [
        ("", "no desktop agent's config with MCP servers was found"),
        ("absent.json", "absent.json: cannot be read"),
        (".", "is not a file"),
        ("comma.json", "on line 2"),
        ("deep.json", "is not JSON"),
        ("wide.json", "UTF-8"),
        ("entry.json", "has no MCP servers"),
        ("own.json", "Sluice's own file is named with -c"),
        ("sluice.yaml", "Sluice's own file is named with -c"),
        ("good.json --server b", "no server is named `b`"),
        ("good.json --direct b", "no server is named `b`"),
        ("good.json --sampling auto", "needs a model"),
        ("good.json -c admin.yaml", "only one could have the port"),
        ("-c good.json", "run `sluice import good.json`"),
    ] {
        assert_has(home.failure(&format!("import --write {line}")).await, cause);
    }
    assert_eq!(home.text("good.json"), ONE_SERVER);
}

#[tokio::test]
async fn check_points_to_import_for_an_agents_file_or_entry() {
    let home = Home::with(SAMPLES);
    for (name, _) in SAMPLES {
        let output = home.failure(&format!("check -c '{name}'")).await;
        assert_has(output.replace('\'', ""), &format!("run `sluice import {name}`"));
    }
    assert_has(home.failure(&format!("check {CODEX}")).await, "run `sluice import .codex/config.toml`");
    for entry in [
        r#"{"command": "npx", "args": ["a"]}"#,
        r#""docs": {"url": "http://127.0.0.1:1/mcp"},"#,
        "servers: {a: {serverUrl: 'http://127.0.0.1:1/mcp'}}",
        "servers: {a: {command: a, env: {KEY: '${input:key}'}}}",
    ] {
        home.write("sluice.yaml", entry);
        assert_has(home.failure("check -c sluice.yaml").await, "`sluice import` wraps it");
    }
    home.write("sluice.yaml", "servers: {a: {comand: a}}");
    assert_lacks(home.failure("check -c sluice.yaml").await, "import");

    home.write(VS_CODE, r#"{"servers": {"a": {"type": "stdio", "command": "a"}}}"#);
    assert_has(home.output(&mut home.command(&format!("check -c {VS_CODE}")), true).await, "sluice import");
}
