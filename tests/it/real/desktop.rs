//! The official TypeScript client starts servers from the files that `sluice import` has written.

use serde_json::json;

use crate::desktop::fixture::*;
use crate::harness::{assert_has, peers};

#[tokio::test]
async fn a_real_client_starts_a_wrapped_server_from_each_programs_file() {
    let ((_server, url), child) = (peers::http_server("ts1.mjs").await, peers::command("servers/ts1.mjs"));
    let with_real_servers = |text: &str| {
        let text = text.replace("\"npx\"", &json!(child[0]).to_string());
        let text = text.replace("\"-y\"", &format!("{}, \"stdio\"", json!(child[1])));
        format!("\u{feff}{}", text.replace("http://127.0.0.1:1/mcp", &url).replace('\n', "\r\n"))
    };
    let home = Home::with(SAMPLES.map(|(name, text)| (name, with_real_servers(text))));
    home.import("--write --sampling auto --model echo").await;

    let chosen = [
        (CLAUDE_DESKTOP, "files"),
        (CLAUDE_CODE, "files"),
        (CURSOR, "files"),
        (VS_CODE, "docs"),
        (CODEX, "docs"),
        (GEMINI, "docs"),
        (WINDSURF, "docs"),
    ];
    let cases = chosen.map(|(file, server)| {
        let command = home.start(&home.servers(file)[server], &["DOCS_TOKEN=token"]);
        json!({"command": command, "calls": [{"tool": "ask", "arguments": {"prompt": file, "related": true}}]})
    });
    let results = peers::client("ts1.mjs", json!(cases)).await;
    assert_eq!(results.len(), chosen.len());
    for ((file, _), result) in chosen.iter().zip(&results) {
        assert_has(result, "[echo, not a model]");
        assert_has(&result["calls"], file);
    }
    let audit = home.output(&mut home.command("audit"), true).await;
    assert_eq!(audit.matches("answered").count(), chosen.len(), "{audit}");
}
