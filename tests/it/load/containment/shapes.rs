//! Whatever a message's shape, and whichever door it takes, memory follows its size.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::{MIB, TOKEN};
use crate::harness::http;
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::resources::peak_mib;
use crate::harness::stage::*;

/// As `docs/limits.md` states them.
const BYTES_MULTIPLE: usize = 8;
const BYTES_PER_VALUE: usize = 1024;
const MAX_VALUES: usize = 65_536;
/// What the allocator rounds up, and the code that a new kind of message pages in.
const SLACK_MIB: f64 = 6.0;
const CASES_PER_DOOR: usize = 8;

#[derive(Clone, Copy, Debug)]
enum Door {
    Request,
    Round,
    Task,
    Direct,
    Inverted,
}

/// Where the bulk stands.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Text,
    ToolSchema,
    UnknownMember,
    Meta,
}

#[derive(Clone, Debug)]
struct Shape {
    place: Place,
    /// Repeated as the members of one object, or as the items of one array.
    item: String,
    is_object: bool,
    count: usize,
}

fn shapes() -> impl Strategy<Value = Shape> {
    let leaves = prop::sample::select(&["0", "[]", "{}", "\"\"", "null", r#""\u00e9\n\"""#, "1.5e300"][..]);
    let item = leaves.prop_map(String::from).prop_recursive(6, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 1..3).prop_map(|items| format!("[{}]", items.join(","))),
            inner.prop_map(|item| format!(r#"{{"a":{item}}}"#)),
        ]
    });
    let place = prop::sample::select(
        &[Place::Text, Place::ToolSchema, Place::ToolSchema, Place::UnknownMember, Place::Meta][..],
    );
    (place, item, any::<bool>(), any::<bool>(), 1..=4usize).prop_map(
        |(place, item, is_object, is_parsed, quarters)| {
            // Either as many values as are still parsed, or as many bytes as a prompt may have.
            let values = 1 + item.matches([',', '[', '{']).count();
            let most = if is_parsed && place != Place::Text {
                (MAX_VALUES - 100) / values
            } else {
                3 * MIB / (item.len() + 10)
            };
            Shape { place, item, is_object, count: most * quarters / 4 }
        },
    )
}

impl Shape {
    fn bulk(&self) -> String {
        let items = (0..self.count)
            .map(|key| if self.is_object { format!(r#""{key}":{}"#, self.item) } else { self.item.clone() });
        let (open, close) = if self.is_object { ("{", "}") } else { ("[", "]") };
        [open, &items.collect::<Vec<_>>().join(","), close].concat()
    }

    /// The params of `CreateMessage`, or the body of a chat completion.
    fn message(&self, is_chat: bool) -> String {
        let at = |place| if self.place == place { self.bulk() } else { "{}".into() };
        let (text, schema) =
            (json!(at(Place::Text)), format!(r#"{{"type":"object","x":{}}}"#, at(Place::ToolSchema)));
        let rest = format!(r#""x":{},"_meta":{}"#, at(Place::UnknownMember), at(Place::Meta));
        match is_chat {
            true => format!(
                r#"{{"messages":[{{"role":"user","content":{text}}}],"tools":[{{"function":{{"name":"f","parameters":{schema}}}}}],{rest}}}"#
            ),
            false => format!(
                r#"{{"messages":[{{"role":"user","content":{{"type":"text","text":{text}}}}}],"maxTokens":9,"tools":[{{"name":"f","inputSchema":{schema}}}],{rest}}}"#
            ),
        }
    }
}

/// Returns once Sluice has done with it.
async fn send(stage: &mut Stage, door: Door, message: &str) {
    let request =
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"sampling/createMessage","params":{message}}}"#);
    let inputs = format!(r#""inputRequests":{{"a":{request}}}"#);
    match door {
        Door::Request => {
            let open = stage.send(call(1)).await;
            open.send(request);
            stage.server.receive().await;
            stage.finish(open).await;
        }
        Door::Round => {
            stage
                .send(modern(call(1)))
                .await
                .finish(format!(r#"{{"id":1,"result":{{"resultType":"input_required",{inputs}}}}}"#));
            tokio::select! {
                retry = stage.server.receive() => stage.finish(retry).await,
                _refused = stage.agent.receive() => {}
            }
        }
        Door::Task => {
            let id = rand::random::<u32>();
            let task = format!(
                r#"{{"id":1,"result":{{"resultType":"task","taskId":"{id}","status":"input_required",{inputs}}}}}"#
            );
            stage.send(modern(call(1))).await.finish(task);
            stage.agent.receive().await;
            stage.server.receive().await.reply(json!({}));
        }
        Door::Direct => {
            let open = stage.send(call(1)).await;
            let url = stage.sluice.url("docs").replace("/mcp/docs", "/v1/chat/completions");
            http().post(url).bearer_auth(TOKEN).body(message.to_owned()).send().await.unwrap();
            stage.finish(open).await;
        }
        Door::Inverted => {
            stage.agent.send(request).await;
            tokio::select! {
                asked = stage.server.receive() => {
                    // The server's answer has the same bulk.
                    asked.finish(format!(r#"{{"id":1,"result":{{"content":{{"type":"text","text":"hi","x":{message}}}}}}}"#));
                    stage.agent.receive().await;
                }
                _refused = stage.agent.receive() => {}
            }
        }
    }
}

#[tokio::test]
async fn peak_memory_is_a_stated_multiple_of_a_messages_size_at_every_door() {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    let provider = Provider::answering("hi").await;
    let (rules, models) = (
        format!("sampling: auto, allow: [tools], direct: {{token: {TOKEN}}}"),
        format!("models: {{{}}}", provider.model()),
    );
    for door in [Door::Request, Door::Round, Door::Task, Door::Direct, Door::Inverted] {
        let mut answered = 0.0;
        for _ in 0..CASES_PER_DOOR {
            let (shape, is_chat) =
                (shapes().new_tree(&mut runner).unwrap().current(), matches!(door, Door::Direct));
            let mut stage = Stage::legacy(HTTP, &rules, &models).await;
            send(&mut stage, door, &Shape { count: 1, ..shape.clone() }.message(is_chat)).await;
            let (before, message) = (peak_mib(&stage.sluice), shape.message(is_chat));
            send(&mut stage, door, &message).await;

            let values = sluice::limits::json_cost::count_values(message.as_bytes()).unwrap_or(0);
            let allowed = (BYTES_MULTIPLE * message.len() + BYTES_PER_VALUE * values) as f64 / MIB as f64;
            let grown = peak_mib(&stage.sluice) - before;
            println!(
                "{door:?} {shape:?}: {} KiB, {values} values: {grown:.1} of {allowed:.1} MiB",
                message.len() >> 10
            );
            assert!(grown < allowed + SLACK_MIB);
            answered +=
                stage.sluice.metric("sluice_sampling_requests_total", &["outcome=\"answered\""]).await - 1.0;
        }
        assert!(answered > 0.0, "{door:?} answered none of the large ones");
    }
}
