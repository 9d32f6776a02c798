//! Calls that take long, and those that would never end.

use serde_json::json;

use crate::harness::assert_has;
use crate::harness::messages::*;
use crate::harness::sluice::Config;
use crate::harness::stage::{ECHO, HTTP, Stage};

#[tokio::test]
async fn a_server_that_cannot_receive_its_answer_is_named_as_the_cause() {
    let (mut deaf, mut hearing) =
        tokio::join!(Stage::start(HTTP, "sampling: auto", ECHO), Stage::start(HTTP, "sampling: auto", ECHO));
    hearing.sampled(prompt("the proof that it receives answers")).await;
    let slow = hearing.sample(prompt("hi")).await;
    hearing.server.receive().await;

    let response = tokio::spawn(deaf.agent.post(call(1)).send());
    let stuck = deaf.server.expect("tools/call").await;
    stuck.send(sample(0, "hi"));
    assert_answered(&deaf.server.receive().await.json, &echoed("hi"));
    let text = response.await.unwrap().unwrap().text().await.unwrap();
    assert_has(text, "turn off its stateless mode");
    deaf.sluice.process.line_with("cannot receive the answer").await;
    hearing.finish(slow).await;
}

#[tokio::test]
async fn the_result_of_a_piped_request_is_written_long_after_stdin_has_ended() {
    let response = result(1, done());
    let server = json!(["-c", format!("read -r call; sleep 5; echo '{response}'; cat")]);
    let config = Config::new(&format!("servers: {{docs: {{command: sh, args: {server}}}}}"));
    let mut command = config.command(&["proxy", "--stdio"]);
    command.stdin(std::fs::File::open(config.write("requests", &format!("{}\n", call(1)))).unwrap());
    let output = command.output().await.unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{response}\n"));
}
