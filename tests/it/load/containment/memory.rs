//! What a server can make the sidecar hold.

use futures::future::join_all;
use serde_json::{Value, json};

use super::{MIB, Neighbours, TOKEN};
use crate::harness::agent::read_until;
use crate::harness::hostile::{Abuse, Hostile};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::resources::Resources;
use crate::harness::stage::*;
use crate::harness::{assert_has, eventually, http};

#[tokio::test]
async fn the_body_of_an_acknowledgement_is_not_held() {
    let (mut site, hostile) = Neighbours::with_remote("").await;
    site.hostile_agent().await.send(Abuse::UnfinishedAcknowledgements(48).call()).await;
    hostile.until_responses(48).await;
    site.assert_unharmed().await;
}

#[tokio::test]
async fn a_request_with_a_long_id_is_answered_and_forgotten() {
    let (mut site, _hostile) = Neighbours::with_remote("").await;
    let mut agent = site.hostile_agent().await;
    agent.send(Abuse::LongIds(50).call()).await;
    assert_eq!(agent.receive().await["result"], done());
    site.assert_unharmed().await;
    eventually("the memory to go back", async || Resources::of(&site.sidecar).await.heap_mib < 32.0).await;
}

#[tokio::test]
async fn the_direct_door_parses_no_body_that_it_would_refuse_or_that_has_too_many_values() {
    let (mut site, hostile) =
        Neighbours::with_remote(&format!("sampling: auto, direct: {{token: {TOKEN}}}")).await;
    let body =
        format!(r#"{{"messages":[{{"role":"user","content":"hi"}}],"x":[{}0]}}"#, "0,".repeat(12 * MIB));
    let url = site.sidecar.url("hostile").replace("/mcp/hostile", "/v1/chat/completions");
    let refusal = async |body: String| {
        let response = http().post(&url).bearer_auth(TOKEN).body(body).send().await.unwrap();
        response.json::<Value>().await.unwrap()["error"].take()
    };
    for error in join_all([(); 8].map(|()| refusal(body.clone()))).await {
        assert_eq!(error["code"], "no_call");
    }
    let mut agent = site.hostile_agent().await;
    agent.send(Abuse::Prompts(1, 1).call()).await;
    hostile.until_responses(1).await;
    assert_has(&refusal(body).await["message"], "more than 65536 JSON values");

    let call =
        json!({"id": "a", "function": {"name": "f", "arguments": format!("[{}0]", "0,".repeat(60_000))}});
    let hidden = json!({"messages": [{"role": "assistant", "tool_calls": vec![call; 40]}]});
    assert_has(&refusal(hidden.to_string()).await["message"], "too many JSON values");
    site.assert_unharmed().await;
}

#[tokio::test]
async fn results_that_never_end_fill_only_their_own_servers_share() {
    for is_stream in [false, true] {
        let (mut site, _hostile) = Neighbours::with_remote("").await;
        let mut agent = site.hostile_agent().await;
        for _ in 0..12 {
            agent.send(Abuse::UnfinishedResult { is_stream }.call()).await;
        }
        // One of them fits. The others fail, or if they are events go by unheld.
        for _ in 0..if is_stream { 0 } else { 11 } {
            assert_has(&agent.receive().await["error"]["message"], "limits.memory");
        }
        eventually("a result to be held", async || site.used_mib().await > 59.0).await;
        site.assert_unharmed().await;
    }
}

#[tokio::test]
async fn waiting_prompts_are_refused_at_their_servers_share_and_leave_room_for_its_ordinary_calls() {
    let (provider, hostile) = tokio::join!(Provider::manual(), Hostile::start());
    let keys = format!("url: '{}', sampling: auto, maxPerCall: 1000, models: [small]", hostile.url);
    let models = format!("models: {{{}, echo: {{provider: echo}}}}", provider.model());
    let mut site = Neighbours::start(&keys, &models).await;
    let mut agent = site.hostile_agent().await;
    agent.send(Abuse::Prompts(60, MIB).call()).await;
    hostile.until_responses(40).await;
    assert_has(&site.sidecar.requests(1).await[0]["cause"], "share of Sluice's memory (limits.memory)");
    agent.send(Abuse::None.call()).await;
    assert_eq!(agent.receive().await["result"], done());
    site.assert_unharmed().await;
}

#[tokio::test]
async fn the_shortest_messages_count_as_what_they_take_when_nobody_reads_them() {
    let (mut site, _hostile) = Neighbours::with_remote("").await;
    let agent = site.hostile_agent().await;
    let _unread = join_all(
        [Abuse::Batches, Abuse::BlankLines]
            .repeat(4)
            .into_iter()
            .map(|abuse| agent.post(abuse.call()).send()),
    )
    .await;
    site.assert_unharmed().await;
}

#[tokio::test]
async fn notifications_for_agents_that_do_not_listen_leave_room_for_new_sessions() {
    let mut stage = Stage::start(HTTP, "", "limits: {memory: 32MiB}").await;
    let large = notification("notifications/message", json!({"data": "x".repeat(2 * MIB)}));
    for session in 0..12 {
        stage.agent = crate::harness::agent::Agent::http(stage.sluice.url("docs"));
        stage.agent.send(initialize(json!({}))).await;
        stage.accept_initialize(&format!("s{session}")).await;
        stage.agent.receive().await;
        let call = stage.send(call(1)).await;
        stage.finish(call).await;
        stage.server.push(&large).await;
        // Sluice answers this itself, which proves that it has read the other.
        stage.server.ask(sample(1, "hi")).await;
    }
    let used_mib = async || stage.sluice.metric("sluice_memory_used_bytes", &[]).await / MIB as f64;
    eventually("the first of them to be kept", async || (4.0..16.0).contains(&used_mib().await)).await;
}

#[tokio::test]
async fn a_long_id_of_an_event_a_session_a_task_or_an_input_is_not_kept() {
    let (site, _hostile) = Neighbours::with_remote("").await;
    let mut stream = site.hostile_agent().await.post(Abuse::LongEventId.call()).send().await.unwrap();
    assert!(read_until(&mut stream, "done").await.len() < 200);

    let (mut stage, long) = (Stage::start(HTTP, "", "").await, "x".repeat(5000));
    stage.agent.send(initialize(json!({}))).await;
    stage.accept_initialize(&long).await;
    assert_has(&stage.agent.receive().await["error"]["message"], "more than 4096 bytes");
    let many = (0..5000).map(|key| (key.to_string(), json!({"method": "roots/list"}))).collect();
    for (result, cause) in [
        (json!({"resultType": "task", "taskId": long, "status": "working"}), "more than 4096 bytes"),
        (input_required(json!({&long: form_input()}), "s"), "more than 4096 bytes"),
        (input_required(many, "s"), "more than 4096 members"),
    ] {
        assert_has(&stage.exchange(modern(call(1)), result).await["error"]["message"], cause);
    }
}

#[tokio::test]
async fn vectors_that_a_server_asks_for_and_does_not_read_fill_only_its_own_share() {
    let hostile = Hostile::start().await;
    let keys =
        format!("url: '{}', sampling: auto, direct: {{token: {TOKEN}, background: true}}", hostile.url);
    let rest = "models: {echo: {provider: echo}, vectors: {provider: echo, kind: embedding}}
budgets: [{name: cap, window: day, requests: 9999}]";
    let mut site = Neighbours::start(&keys, rest).await;
    let url = site.sidecar.url("hostile").replace("/mcp/hostile", "/v1/embeddings");
    let body = json!({"model": "vectors", "input": vec!["a"; 512], "dimensions": 8192});
    let unread = join_all([(); 20].map(|()| http().post(&url).bearer_auth(TOKEN).json(&body).send())).await;
    let statuses: Vec<_> =
        unread.iter().map(|response| response.as_ref().unwrap().status().as_u16()).collect();
    assert!(statuses.contains(&200) && statuses.contains(&403), "{statuses:?}");
    site.assert_unharmed().await;
}
