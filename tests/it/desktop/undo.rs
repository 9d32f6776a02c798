//! `sluice import --undo`, on files that have changed since.

use serde_json::json;

use super::fixture::*;
use crate::harness::{assert_has, assert_lacks};

#[tokio::test]
async fn edits_made_since_outlive_the_undoing() {
    let (home, untouched) = (Home::with(SAMPLES), Home::with(SAMPLES));
    home.import("--write --sampling auto --model openai/gpt-6-luna").await;
    for home in [&home, &untouched] {
        for (name, _) in SAMPLES {
            let comment = if name == CODEX { "# later\n" } else { "// later\n" };
            let text =
                home.text(name).replace("files-server", "files-server@2").replace("SECRET", "SECRET-new");
            home.write(name, &(text.replace("127.0.0.1:1", "127.0.0.1:2") + comment));
        }
        home.edit(CLAUDE_CODE, "41", "42");
        home.edit(CLAUDE_DESKTOP, r#""NOTES_TOKEN""#, r#""ADDED": "1", "NOTES_TOKEN""#);
        home.edit(WINDSURF, r#""disabled": true"#, r#""disabled": false"#);
    }
    home.edit(CLAUDE_DESKTOP, r#""OPENAI_API_KEY": """#, r#""OPENAI_API_KEY": "SECRET-filled""#);
    home.edit(GEMINI, "auto", "approve");

    let output = home.import("--undo").await;
    assert_has(&output, "Restored 14 servers");
    assert_has(&output, "OPENAI_API_KEY was for Sluice, so it is now only in the backup");
    for (name, _) in SAMPLES {
        assert_eq!(home.read(name), untouched.read(name), "{name}");
        assert_has(home.text(name), " later\n");
    }
    assert_has(home.text(VS_CODE), "// asked for once");
    assert_has(home.text(CODEX), "# rotated yearly");
    let mut backups = output.lines().filter_map(|line| line.strip_prefix("  backup: "));
    assert!(backups.any(|path| std::fs::read_to_string(path).unwrap().contains("SECRET-filled")));
    assert_has(home.import("--undo").await, "Nothing to change");
}

#[tokio::test]
async fn servers_are_wrapped_and_restored_one_by_one() {
    let home = Home::with(SAMPLES.into_iter().filter(|(name, _)| *name == CURSOR));
    let (text, servers) = (home.text(CURSOR), home.servers(CURSOR));
    home.import("--write --server files").await;
    assert_eq!(home.servers(CURSOR)["docs"], servers["docs"]);
    home.import("--write").await;
    home.import("--undo").await;
    assert_eq!(home.text(CURSOR), text);

    home.import("--write").await;
    home.import("--undo --server docs").await;
    assert_eq!(home.servers(CURSOR)["docs"], servers["docs"]);
    assert_has(&home.servers(CURSOR)["files"], "--stdio");
    home.write("sluice.yaml", "not: [valid");
    home.import("--undo -c sluice.yaml").await;
    assert_eq!(home.servers(CURSOR), servers);
}

#[tokio::test]
async fn an_entry_that_cannot_be_restored_stays_and_the_reason_is_given() {
    let remote = json!({"url": "http://127.0.0.1:1/mcp", "headers": {"X-Key": "SECRET"}});
    let command = json!({"command": "a"});
    let servers = json!({"renamed": command, "commented": command, "headers": remote, "fine": command});
    let home = Home::with_servers(CURSOR, servers);
    home.import("--write").await;
    home.edit(CURSOR, r#""renamed":"#, r#""other":"#);
    home.edit(CURSOR, r#""commented","#, r#""commented", /* mine */"#);
    home.edit(CURSOR, "X-Key=", "X-Other=");

    let output = home.failure("import --undo").await;
    assert_has(&output, "other: left alone, because no backup shows");
    assert_has(&output, "commented: left alone, because a comment in it would be lost");
    assert_has(&output, "headers: left alone, because it no longer reaches its server");
    assert_has(&output, "Sluice is still in 3 servers");
    assert_has(home.text(CURSOR), "/* mine */");
    assert_lacks(&home.servers(CURSOR)["fine"], "proxy");
}
