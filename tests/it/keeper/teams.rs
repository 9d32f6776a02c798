//! A team's rules hold at the keeper, whatever a sidecar's file says.

use super::{Site, Store};
use crate::harness::messages::*;
use crate::harness::stage::ECHO;

#[tokio::test]
async fn a_sidecar_whose_file_has_no_agents_is_held_to_its_teams_cap_and_quota() {
    let mut site = Site::start(Store::JetStream, "sampling: auto", ECHO).await;
    let (stage, teams) =
        (&mut site.stage, "agents: {support/*: {servers: [docs], maxPerCall: 1, maxTokens: 7}}");
    let file = stage.config.write("keeper.yaml", &format!("{}\n{teams}", stage.config.read()));
    stage.keeper.as_mut().unwrap().process.kill().await;
    let _keeper = stage.config.serve(&["keeper", "-c", file.to_str().unwrap()]).await;
    site.until_answered().await;
    let stage = &mut site.stage;
    let call = stage.sample(prompt("hi")).await;
    assert_answered(&stage.server.receive().await.json, &echoed("hi"));
    call.send(sample(2, "hi"));
    assert_refused(&stage.server.receive().await.json, "quota");
    assert_eq!(stage.config.json(&["audit", "--outcome", "answered"]).await[0]["maxTokensApplied"], 7);
}
