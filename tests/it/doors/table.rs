//! The same cases through every door and to every kind of model give the same outcomes and rows.

use std::convert::identity;

use futures::future::{OptionFuture, join_all};
use serde_json::{Value, json};

use super::{TOKEN, answer, chat, submit};
use crate::harness::messages::*;
use crate::harness::nats::{Nats, Worker};
use crate::harness::server::Received;
use crate::harness::stage::{HTTP, Stage};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Door {
    Request,
    InputRequired,
    LegacyTask,
    ModernTask,
    Inverted,
    LegacyDirect,
    ModernDirect,
}

/// What the approver says, and how the request must end. The budget has room for two.
const CASES: [(&str, &str); 6] = [
    ("deny", "denied"),
    ("allow", "ran hi"),
    ("edit", "ran edited"),
    ("", "budget"),
    ("", "quota"),
    ("", "stopped"),
];

/// Every model, whoever runs it, answers like this.
fn run(params: &Value) -> Value {
    answer(&format!("ran {}", params["messages"][0]["content"]["text"].as_str().unwrap()))
}

fn outcome_of(response: &Value) -> Value {
    json!({"outcome": response["result"]["content"]["text"].as_str().or(response["error"]["data"]["reason"].as_str())})
}

/// Plays the agent, the server and the workers until the agent's call has ended.
struct Play<'a> {
    stage: &'a mut Stage,
    door: Door,
    in_era: fn(Value) -> Value,
    /// The request that the server has yet to answer.
    open: Option<Received>,
    direct: Option<tokio::task::JoinHandle<(u16, Value)>>,
    task_result: Option<Value>,
}

impl Play<'_> {
    async fn run(mut self, workers: &mut Worker, decision: &str) -> String {
        let first = match self.door {
            Door::Inverted => sample(1, "hi"),
            Door::LegacyTask => request(1, "tools/call", json!({"name": "work", "task": {}})),
            _ => call(1),
        };
        self.stage.agent.send((self.in_era)(first)).await;
        loop {
            tokio::select! {
                offer = workers.next() => match (offer.job["stage"].is_string(), decision) {
                    (true, "edit") => offer.tell(json!({"decision": "allow", "request": prompt("edited")})).await,
                    (true, decision) => offer.tell(json!({"decision": decision})).await,
                    (false, _) => offer.tell(json!({"answer": run(&offer.job["request"])})).await,
                },
                Some(Ok((_, body))) = OptionFuture::from(self.direct.as_mut()) => {
                    let outcome = body["choices"][0]["message"]["content"].as_str().or(body["error"]["code"].as_str());
                    self.direct = None;
                    self.open.take().unwrap().reply(json!({"outcome": outcome}));
                }
                received = self.stage.server.receive() => self.as_server(received),
                message = self.stage.agent.receive() => if let Some(outcome) = self.as_agent(message).await {
                    return outcome;
                },
            }
        }
    }

    fn as_server(&mut self, received: Received) {
        let (params, asking) = (received.params().clone(), json!({"a": sampling_input("hi")}));
        let answered = json!({"outcome": params["inputResponses"]["a"]["content"]["text"]});
        let task = |status, more| with(json!({"taskId": "t", "status": status}), more);
        match (received.json["method"].as_str().unwrap_or("response"), self.door) {
            ("response", _) => self.open.take().unwrap().reply(outcome_of(&received.json)),
            ("sampling/createMessage", _) => received.reply(run(&params)),
            ("tools/call", Door::Request) | ("tasks/result", _) => {
                self.open.insert(received).send(sample(rand::random::<u32>(), "hi"))
            }
            ("tools/call", Door::InputRequired) if params["requestState"].is_null() => {
                received.reply(input_required(asking, "s"))
            }
            ("tools/call", Door::InputRequired) => received.reply(answered),
            ("tools/call", Door::LegacyTask) => received.reply(json!({"task": {"taskId": "t"}})),
            ("tools/call", Door::ModernTask) => {
                received.reply(task("working", json!({"resultType": "task"})))
            }
            ("tools/call", _) => {
                (self.open, self.direct) = (Some(received), Some(self.stage.complete(chat("hi"))))
            }
            ("tasks/get", _) => received.reply(match &self.task_result {
                Some(result) => task("completed", json!({"result": result})),
                None => task("input_required", json!({"inputRequests": asking})),
            }),
            (method, _) => {
                self.task_result = (method == "tasks/update").then_some(answered);
                received.reply(json!({}));
            }
        }
    }

    async fn as_agent(&mut self, message: Value) -> Option<String> {
        let got = if message["result"]["status"] == "completed" {
            &message["result"]["result"]
        } else {
            &message["result"]
        };
        let inputs = got["inputRequests"]
            .as_object()
            .map(|inputs| inputs.iter().map(|(key, input)| (key.clone(), run(&input["params"]))));
        let next = match inputs.map(Value::from_iter) {
            _ if message["method"] == "sampling/createMessage" => {
                result(message["id"].clone(), run(&message["params"]))
            }
            _ if got["structuredContent"].is_object() => {
                submit(2, &message, run(&got["structuredContent"])["content"]["text"].as_str()?)
            }
            _ if got["task"].is_object() => request(2, "tasks/result", json!({"taskId": "t"})),
            Some(responses) if self.door == Door::ModernTask => {
                request(2, "tasks/update", json!({"taskId": "t", "inputResponses": responses}))
            }
            Some(responses) => crate::rounds::retry(2, &message, responses),
            None if got["isError"] == true => {
                return Some(
                    got["content"][0]["text"].as_str()?.split("Reason: ").nth(1)?.split('.').next()?.into(),
                );
            }
            None if got["outcome"].is_string() => return got["outcome"].as_str().map(String::from),
            None if self.door == Door::ModernTask => request(3, "tasks/get", json!({"taskId": "t"})),
            None => return outcome_of(&message)["outcome"].as_str().map(String::from),
        };
        self.stage.agent.send((self.in_era)(next)).await;
        None
    }
}

fn modern_with_sampling(request: Value) -> Value {
    let mut request = modern(request);
    request["params"]["_meta"][CAPABILITIES] = json!({"sampling": {}});
    request
}

async fn assert_cases(door: Door, model: &str) {
    let nats = Nats::start().await;
    let direct = if matches!(door, Door::LegacyDirect | Door::ModernDirect) {
        format!("direct: {{token: {TOKEN}}},")
    } else {
        String::new()
    };
    let rules = format!("sampling: approve, approvers: [gate], models: [{model}], {direct} maxPerCall: 1");
    let rest = format!(
        "nats: {{url: '{}'}}\nmodels: {{worker: {{provider: external}}}}\nbudgets: [{{name: two, window: month, requests: 2}}]",
        nats.url
    );
    let (mut stage, mut workers) =
        (Stage::start(HTTP, &rules, &rest).await, nats.worker("sluice.*.*.default.default.docs").await);
    let is_modern = matches!(door, Door::InputRequired | Door::ModernTask | Door::ModernDirect);
    if !is_modern {
        stage.handshake(json!({"sampling": {}})).await;
    }
    for (decision, expected) in CASES {
        if expected == "quota" {
            stage.config.write(
                "sluice.yaml",
                &Stage::file(&stage.server, &rules.replace("maxPerCall: 1", "maxPerCall: 0"), &rest),
            );
            stage.sluice.process.line_with("reloaded the settings").await;
        } else if expected == "stopped" {
            stage.config.write("sluice.yaml", &Stage::file(&stage.server, &rules, &rest));
            stage.sluice.process.lines_with("reloaded the settings", 2).await;
            stage.config.succeed(&["stop", "--all"]).await;
        }
        let in_era = if is_modern { modern_with_sampling } else { identity };
        let play = Play { stage: &mut stage, door, in_era, open: None, direct: None, task_result: None };
        assert_eq!(play.run(&mut workers, decision).await, expected, "{door:?} to {model}");
    }

    let door_name = match door {
        Door::Request => "request",
        Door::InputRequired => "input_required",
        Door::LegacyTask | Door::ModernTask => "task",
        Door::Inverted => "inverted",
        Door::LegacyDirect | Door::ModernDirect => "direct",
    };
    let rows = stage.config.rows(CASES.len()).await.into_iter();
    let rows: Vec<_> = rows
        .map(|row| {
            json!([
                row["door"],
                row["reason"],
                row["model"],
                row["decisions"][0]["verdict"],
                row["decisions"][0]["edited"]
            ])
        })
        .collect();
    let expected = [
        json!([door_name, "denied", null, "deny", false]),
        json!([door_name, null, model, "allow", false]),
        json!([door_name, null, model, "allow", true]),
        json!([door_name, "budget", null, null, null]),
        json!([door_name, "quota", null, null, null]),
        json!([door_name, "stopped", null, null, null]),
    ];
    assert_eq!(rows, expected, "{door:?} to {model}");
}

/// A task's call has had its result already, so it cannot carry an envelope. A request that the agent
/// sends to a server is always answered by that server.
#[tokio::test]
async fn every_door_and_every_kind_of_model_agree() {
    let all = ["worker", "agent", "envelope"];
    for (door, models) in [
        (Door::Request, &all[..]),
        (Door::InputRequired, &all),
        (Door::LegacyTask, &all[..2]),
        (Door::ModernTask, &all[..2]),
        (Door::Inverted, &["server"]),
        (Door::LegacyDirect, &all),
        (Door::ModernDirect, &all),
    ] {
        join_all(models.iter().map(|model| assert_cases(door, model))).await;
    }
}
