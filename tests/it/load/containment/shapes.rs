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
const CASES_PER_DOOR: usize = 7;
const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const GEMINI: &str = "/v1beta/models/m:generateContent";
const EMBEDDINGS: &str = "/v1/embeddings";
const EMBED_CONTENT: &str = "/v1beta/models/vectors:embedContent";

#[derive(Clone, Copy, Debug)]
enum Door {
    Request,
    Round,
    Task,
    /// By its path.
    Direct(&'static str),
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

    /// The params of `CreateMessage`, or the body for an API of the direct door.
    fn message(&self, door: Door) -> String {
        let at = |place| if self.place == place { self.bulk() } else { "{}".into() };
        let (text, schema) =
            (json!(at(Place::Text)), format!(r#"{{"type":"object","x":{}}}"#, at(Place::ToolSchema)));
        let rest = format!(r#""x":{},"_meta":{}"#, at(Place::UnknownMember), at(Place::Meta));
        // The direct door refuses an unknown member, but only once it has parsed it.
        let odd = if matches!(self.place, Place::UnknownMember) {
            rest.clone()
        } else {
            format!(r#""metadata":{}"#, at(Place::Meta))
        };
        let (content, function) = (
            format!(r#"{{"role":"user","content":{text}}}"#),
            format!(r#""name":"f","parameters":{schema}"#),
        );
        match door {
            Door::Direct(CHAT) => {
                format!(r#"{{"messages":[{content}],"tools":[{{"function":{{{function}}}}}],{odd}}}"#)
            }
            Door::Direct(RESPONSES) => format!(r#"{{"input":[{content}],"tools":[{{{function}}}],{odd}}}"#),
            Door::Direct(MESSAGES) => format!(
                r#"{{"messages":[{content}],"tools":[{{"name":"f","input_schema":{schema}}}],{odd}}}"#
            ),
            Door::Direct(GEMINI) => {
                let odd = odd.replacen("metadata", "labels", 1);
                format!(
                    r#"{{"contents":[{{"parts":[{{"text":{text}}}]}}],"tools":[{{"functionDeclarations":[{{{function}}}]}}],{odd}}}"#
                )
            }
            // These have no place for a schema, so the bulk stands for a text or for token ids.
            Door::Direct(EMBEDDINGS) => match self.place {
                Place::ToolSchema => format!(
                    r#"{{"model":"vectors","input":[{}]}}"#,
                    vec!["15339"; self.count.min(MIB / 2)].join(",")
                ),
                _ => format!(r#"{{"model":"vectors","input":{text},"user":{{{odd}}}}}"#),
            },
            Door::Direct(_) => {
                format!(r#"{{"content":{{"parts":[{{"text":{text}}}],"role":{{"a":{schema},{odd}}}}}}}"#)
            }
            _ => format!(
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
                retry = stage.server.receive() => drop(stage.finish(retry).await),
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
        Door::Direct(path) => {
            let open = stage.send(call(1)).await;
            let url = stage.sluice.url("docs").replace("/mcp/docs", path);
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
async fn peak_memory_is_a_stated_multiple_of_a_messages_size_at_every_door_of_mcp() {
    assert_bounded(&[Door::Request, Door::Round, Door::Task, Door::Inverted]).await;
}

#[tokio::test]
async fn peak_memory_is_the_same_multiple_in_every_api_of_the_direct_door() {
    assert_bounded(&[CHAT, RESPONSES, MESSAGES, GEMINI, EMBEDDINGS, EMBED_CONTENT].map(Door::Direct)).await;
}

async fn assert_bounded(doors: &[Door]) {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    let provider = Provider::answering("hi").await;
    let (rules, models) = (
        format!("sampling: auto, allow: [tools], direct: {{token: {TOKEN}}}"),
        format!("models: {{{}, vectors: {{provider: echo, kind: embedding}}}}", provider.model()),
    );
    for &door in doors {
        let mut answered = 0.0;
        let random = std::iter::repeat_with(|| shapes().new_tree(&mut runner).unwrap().current());
        let long_text =
            Shape { place: Place::Text, item: "1.5e300".into(), is_object: false, count: 3 * MIB / 8 };
        for shape in random.take(CASES_PER_DOOR).chain([long_text]) {
            let mut stage = Stage::legacy(HTTP, &rules, &models).await;
            send(&mut stage, door, &Shape { count: 1, ..shape.clone() }.message(door)).await;
            let count = async |stage: &Stage| {
                stage.sluice.metric("sluice_sampling_requests_total", &["outcome=\"answered\""]).await
            };
            answered -= count(&stage).await;
            let (before, message) = (peak_mib(&stage.sluice), shape.message(door));
            send(&mut stage, door, &message).await;

            let values = sluice::limits::json_cost::count_values(message.as_bytes()).unwrap_or(0);
            let allowed = (BYTES_MULTIPLE * message.len() + BYTES_PER_VALUE * values) as f64 / MIB as f64;
            let grown = peak_mib(&stage.sluice) - before;
            println!(
                "{door:?} {shape:?}: {} KiB, {values} values: {grown:.1} of {allowed:.1} MiB",
                message.len() >> 10
            );
            assert!(grown < allowed + SLACK_MIB);
            answered += count(&stage).await;
        }
        assert!(answered > 0.0, "{door:?} answered none of the large ones");
    }
}
