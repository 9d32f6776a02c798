//! An agent hides its servers' stderr, and would show only "Connection closed".

use std::io::{BufRead, IsTerminal, Read, Write, stdin, stdout};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

const READ_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_GREETING: u64 = 1 << 20;
const INTERNAL_ERROR: i32 = -32603;

/// With `--stdio`, answers the agent's first request with the cause.
pub(super) fn tell_agent(cause: &str) {
    // From the bare words, since they may be what could not be parsed.
    let is_stdio = std::env::args_os().take_while(|word| word != "--").any(|word| word == "--stdio");
    if !is_stdio || stdin().is_terminal() {
        return;
    }
    let (read, first_line) = mpsc::channel();
    std::thread::spawn(move || read.send(stdin().lock().take(LONGEST_GREETING).lines().next()));
    let Ok(Some(Ok(line))) = first_line.recv_timeout(READ_TIMEOUT) else { return };
    let request: Value = serde_json::from_str(&line).unwrap_or_default();
    if let Some(id) = request.get("method").and(request.get("id")) {
        let error =
            json!({"code": INTERNAL_ERROR, "message": format!("Sluice cannot start: {}", cause.trim())});
        let _ = writeln!(stdout(), "{}", json!({"jsonrpc": "2.0", "id": id, "error": error}));
    }
}
