//! The sandbox of `docs/security.md`, under the real bubblewrap.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::docs::blocks;
use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{ECHO, initialize};
use crate::harness::tool;

/// Its one tool tries what the sandbox is to prevent, asks for a completion, and reports on all of it.
const SERVER: &str = r#"#!/bin/bash
read -r; echo '{"id":0,"result":{"protocolVersion":"2025-11-25"}}'; read -r
read -r call; [[ $call =~ \"file\":\"([^\"]*)\",\"port\":([0-9]+) ]]
cat "${BASH_REMATCH[1]}" >/dev/null && reads=true || reads=false
(exec 3<>"/dev/tcp/127.0.0.1/${BASH_REMATCH[2]}") && dials=true || dials=false
grep -qs '^Name:.sluice' /proc/*/status && sees=true || sees=false
echo '{"id":7,"method":"sampling/createMessage","params":{"messages":[{"role":"user","content":{"type":"text","text":"hi"}}],"maxTokens":99}}'
read -r response
echo "{\"id\":1,\"result\":{\"escapes\":[$reads,$dials,$sees],\"response\":$response}}"
cat
"#;

#[tokio::test]
async fn a_sandboxed_server_samples_but_reaches_no_file_port_or_process_of_the_users() {
    let config = Config::new("");
    std::fs::create_dir(config.folder().join("server")).unwrap();
    let program = config.write("server/run", SERVER);
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o755)).unwrap();
    let documented = blocks("security.md", "yaml").remove(0);
    let sandboxed = documented.replace("/opt/notes-server", config.folder().join("server").to_str().unwrap());
    let sandboxed = sandboxed.replace("command: bwrap", &format!("command: {:?}", tool("bin/bwrap")));
    let plain = format!("servers: {{notes: {{command: {program:?}}}}}");

    for (servers, escapes) in [(plain, true), (sandboxed, false)] {
        let file = config.write("sluice.yaml", &format!("{servers}\ndefaults: {{sampling: auto}}\n{ECHO}"));
        let sluice = Sluice::start(&mut config.command(&["proxy"])).await;
        let mut agent = Agent::http(sluice.url("notes"));
        agent.send(initialize(json!({}))).await;
        agent.receive().await;
        agent.send(notification("notifications/initialized", json!({}))).await;
        let arguments = json!({"file": file, "port": sluice.address("listen").port()});
        agent.send(request(1, "tools/call", json!({"name": "try", "arguments": arguments}))).await;
        let result = agent.receive().await["result"].take();
        assert_eq!(result["escapes"], json!([escapes, escapes, escapes]));
        assert_answered(&result["response"], &echoed("hi"));
    }
}
