//! The demo, as a reader runs it.

use futures::StreamExt;
use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::nats::Nats;
use crate::harness::provider::Provider;
use crate::harness::sluice::{Ran, run};
use crate::harness::{assert_has, assert_lacks, closed_port, peers, within};

/// The label of each line under a scene's title, scene by scene.
const STORY: [&str; 11] = [
    "answered",
    "off",
    "no_call",
    "answered answered quota (notice)",
    "content content (notice)",
    "tools (notice)",
    "invalid (notice)",
    "too_large (notice)",
    "(form) answered",
    "(form) denied (notice)",
    "no_approver (notice)",
];

async fn demo(args: &[&str]) -> Ran {
    let home = TempDir::new().unwrap();
    let mut command = Command::new(peers::example("demo"));
    command.args(args).current_dir(&home).env_clear().env("HOME", home.path()).env("TMPDIR", home.path());
    // A setting of the reader's own, which would change the story if it reached Sluice.
    let ran = run(command.env("SLUICE_SAMPLING", "auto")).await;
    assert_eq!(home.path().read_dir().unwrap().count(), 0, "the demo left files behind");
    ran
}

#[track_caller]
fn assert_tells_the_story(Ran { succeeded, stdout, stderr, .. }: &Ran) {
    assert!(*succeeded && stderr.is_empty(), "{stdout}{stderr}");
    let scenes = stdout.split("\n\n").filter(|part| part.trim_start().starts_with(char::is_numeric));
    let labels = |scene: &str| {
        scene.lines().skip(1).filter_map(|line| line.split_whitespace().next()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(scenes.map(labels).collect::<Vec<_>>(), STORY, "{stdout}");
    assert_has(
        stdout,
        r#"sluice_sampling_requests_total{outcome="refused",reason="content",server="trusted"} 2"#,
    );
    assert_has(stdout.lines().last().unwrap(), "sluice wrap --sampling auto --model ");
}

#[tokio::test]
async fn it_needs_no_key_or_broker_and_says_that_echo_is_no_model() {
    let ran = demo(&[]).await;
    assert_tells_the_story(&ran);
    assert_has(&ran.stdout, "echo, which is no model");
    assert_has(&ran.stdout, "[echo, not a model] What is the capital of France?");
}

#[tokio::test]
async fn it_reaches_a_given_model_over_nats() {
    let (nats, provider) = tokio::join!(Nats::start(), Provider::answering("Paris"));
    let onlooker = nats.client().await;
    let mut jobs = onlooker.subscribe("sluice.model.>").await.unwrap();
    // The server's "no responders" proves that it has the subscription.
    onlooker.request("nobody", "".into()).await.unwrap_err();
    let ran = demo(&["--nats", &nats.url, "--model", "openai/small-1", "--base-url", &provider.url]).await;
    assert_tells_the_story(&ran);
    assert_has(&ran.stdout, "answered     Paris");
    assert_lacks(&ran.stdout, "echo");
    assert_eq!(provider.sent().len(), 4);
    assert_has(within("a job", jobs.next()).await.unwrap().subject, ".demo.default.trusted");
}

#[tokio::test]
async fn it_stops_and_says_why_when_the_model_cannot_be_used() {
    let (_socket, port) = closed_port();
    let down =
        demo(&["--model", "openai/small-1", "--base-url", &format!("http://127.0.0.1:{port}/v1")]).await;
    assert_has(&down.stdout, "model_error");
    let misnamed = demo(&["--model", "small-1"]).await;
    assert_has(&misnamed.stderr, "is not PROVIDER/MODEL");
    assert!(!down.succeeded && !misnamed.succeeded);
}
