//! Which modern agents share a session with a legacy server.

use serde_json::json;

use super::modern_agent::accept_handshake;
use crate::harness::agent::Agent;
use crate::harness::assert_has;
use crate::harness::messages::*;
use crate::harness::stage::{HTTP, Stage};

async fn start(rest: &str) -> Stage {
    let stage = Stage::start(HTTP, "", rest).await;
    stage.server.turn_down_the_probe();
    stage
}

/// On a connection of its own.
fn agent(stage: &Stage, headers: &[(&'static str, &str)]) -> Agent {
    let mut agent = Agent::http(stage.sluice.url("docs"));
    headers.iter().for_each(|(name, value)| agent.set_header(name, value));
    agent
}

/// Makes a call, which must arrive in that session.
async fn call_in(stage: &mut Stage, agent: &mut Agent, session: &str, is_new: bool) {
    agent.send(modern(call(1))).await;
    if is_new {
        accept_handshake(&mut stage.server, session).await;
    }
    let received = stage.server.expect("tools/call").await;
    assert_eq!(received.header("mcp-session-id"), Some(session));
    received.reply(done());
    assert_eq!(agent.receive().await["result"]["content"], done()["content"]);
}

async fn assert_ended(stage: &mut Stage, session: &str) {
    let ended = stage.server.receive().await;
    assert_eq!((ended.method.as_str(), ended.header("mcp-session-id")), ("DELETE", Some(session)));
}

/// Two agents may look alike, and even share a connection.
#[tokio::test]
async fn without_a_name_each_request_has_a_session_of_its_own() {
    let mut stage = start("").await;
    let mut agent = agent(&stage, &[]);
    for session in ["s1", "s2"] {
        call_in(&mut stage, &mut agent, session, true).await;
        assert_ended(&mut stage, session).await;
    }
}

#[tokio::test]
async fn a_session_ends_with_its_call_even_while_the_agent_has_a_form_open() {
    let mut stage = start("").await;
    stage.agent.send(modern(call(1))).await;
    accept_handshake(&mut stage.server, "s1").await;
    let running = stage.server.expect("tools/call").await;
    running.send(request(0, "elicitation/create", form()));
    let mut retry = modern(call(2));
    retry["params"]["requestState"] = stage.agent.receive().await["result"]["requestState"].take();
    running.reply(done());
    assert_ended(&mut stage, "s1").await;

    stage.agent.send(retry).await;
    assert_eq!(stage.agent.receive().await["result"]["content"], done()["content"]);
}

#[tokio::test]
async fn a_name_keeps_a_session_across_connections_but_not_across_credentials_or_users() {
    let mut stage = start("user: {header: X-User}").await;
    let name = ("sluice-session", "mine");
    for (headers, session, is_new) in [
        (&[name][..], "s1", true),
        (&[name], "s1", false),
        (&[name, ("authorization", "Bearer other")], "s2", true),
        (&[name, ("x-user", "dana")], "s3", true),
        (&[("sluice-session", "yours")], "s4", true),
    ] {
        let mut agent = agent(&stage, headers);
        call_in(&mut stage, &mut agent, session, is_new).await;
    }
}

#[tokio::test]
async fn a_parked_call_is_resumed_on_any_connection_but_only_with_its_credentials() {
    let mut stage = start("").await;
    let own = [("authorization", "Bearer own")];
    let mut first = agent(&stage, &own);
    first.send(modern(call(1))).await;
    accept_handshake(&mut stage.server, "s1").await;
    let running = stage.server.expect("tools/call").await;
    running.send(request(0, "elicitation/create", form()));
    let mut retry = modern(call(2));
    retry["params"]["requestState"] = first.receive().await["result"]["requestState"].take();
    retry["params"]["inputResponses"] = json!({"input-1": accepted(true)});
    drop(first);

    stage.agent.send(&retry).await;
    assert_has(&stage.agent.receive().await["error"]["message"], "is another call's");
    let mut second = agent(&stage, &own);
    second.send(&retry).await;
    assert_eq!(stage.server.receive().await.json, result(0, accepted(true)));
    running.reply(done());
    assert_eq!(second.receive().await["id"], 2);
}
