//! An MCP server of both eras that does next to nothing, so that it does not hide the proxy.

mod direct;
pub(crate) mod http;
pub(crate) mod stdio;
mod tasks;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::api::Api;
use crate::message::{self, Era, LEGACY_VERSION, MODERN_VERSION, Params, SAMPLING, TOOL};
use crate::work::{self, MIB, Reply, SMALL, Shape, Work};

const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

#[derive(Default)]
struct Server {
    prepared: RefCell<HashMap<(Work, Era), Rc<Prepared>>>,
}

/// The JSON of one piece of work, made once.
struct Prepared {
    result: String,
    upload: Option<String>,
    prompt: Option<String>,
    answer: String,
}

enum Action {
    Respond(Reply, String),
    /// Send the agent a sampling request, and then `conclude`.
    Sample(Rc<Prepared>),
    /// Ask for the completion as a task's input.
    BeginTask(Rc<Prepared>),
    /// Ask the direct door on this port.
    Direct(Rc<Prepared>, Api, u16),
}

impl Server {
    fn handle(&self, id: &str, method: &str, params: &Params<'_>) -> Action {
        let (capabilities, era) = (|| json!({"tools": {}}), params.era());
        let result = match (method, &params.cursor) {
            ("tools/call", _) | ("tools/list", Some(_)) => {
                return self
                    .work(id, params)
                    .unwrap_or_else(|fault| Action::Respond(Reply::Json, refuse(id, &fault)));
            }
            ("tools/list", None) => {
                work::listing(era, vec![json!({"name": TOOL, "inputSchema": {"type": "object"}})])
            }
            ("initialize", _) => json!({
                "protocolVersion": LEGACY_VERSION,
                "capabilities": capabilities(),
                "serverInfo": {"name": "bench", "version": "1"},
            }),
            ("server/discover", _) => work::complete(
                era,
                json!({
                    "supportedVersions": [MODERN_VERSION],
                    "capabilities": capabilities(),
                    "ttlMs": 0,
                    "cacheScope": "private",
                }),
            ),
            (SAMPLING, _) => Work::json(Shape::Inverted, SMALL).result(era),
            ("ping", _) => json!({}),
            _ => {
                return Action::Respond(
                    Reply::Json,
                    message::error(id, METHOD_NOT_FOUND, "Method not found"),
                );
            }
        };
        Action::Respond(Reply::Json, message::result(id, &result.to_string()))
    }

    fn work(&self, id: &str, params: &Params<'_>) -> anyhow::Result<Action> {
        let (work, upload) = match &params.arguments {
            Some(arguments) => (arguments.work, arguments.upload.map(RawValue::get)),
            None => (serde_json::from_str(params.cursor.as_deref().context("no work was named")?)?, None),
        };
        ensure!(work.size <= 16 * MIB, "the work is too large");
        let prepared = self.prepare(work, params.era());
        ensure!(upload == prepared.upload.as_deref(), "the arguments changed on the way");
        let response = match (&prepared.prompt, params.era(), &params.input_responses) {
            (None, ..) => message::result(id, &prepared.result),
            _ if let Shape::Direct(api, port) = work.shape => return Ok(Action::Direct(prepared, api, port)),
            _ if work.shape == Shape::Task => return Ok(Action::BeginTask(prepared)),
            (Some(_), Era::Legacy, _) => return Ok(Action::Sample(prepared)),
            (Some(prompt), Era::Modern, None) => message::result(id, &input_required(prompt)),
            (Some(_), Era::Modern, Some(responses)) => prepared.conclude(id, responses.work.get()),
        };
        Ok(Action::Respond(work.reply, response))
    }

    fn prepare(&self, work: Work, era: Era) -> Rc<Prepared> {
        let prepare = || Prepared {
            result: work.result(era).to_string(),
            upload: work.upload().map(|upload| upload.to_string()),
            prompt: work.prompt().map(|prompt| prompt.to_string()),
            answer: work.answer(),
        };
        self.prepared.borrow_mut().entry((work, era)).or_insert_with(|| prepare().into()).clone()
    }
}

impl Prepared {
    fn conclude(&self, id: &str, completion: &str) -> String {
        self.result_for(completion)
            .map_or_else(|fault| refuse(id, &fault), |result| message::result(id, result))
    }

    /// The call succeeds only if the completion is the right one.
    fn result_for(&self, completion: &str) -> anyhow::Result<&str> {
        #[derive(Deserialize)]
        struct Completion {
            content: Content,
        }
        #[derive(Deserialize)]
        struct Content {
            text: String,
        }
        let is_right =
            serde_json::from_str(completion).is_ok_and(|Completion { content }| content.text == self.answer);
        ensure!(is_right, "a wrong completion: {}", message::excerpt(completion.as_bytes()));
        Ok(&self.result)
    }
}

fn input_required(prompt: &str) -> String {
    format!(r#"{{"resultType":"input_required",{},"requestState":"asked"}}"#, input_requests(prompt))
}

fn input_requests(prompt: &str) -> String {
    format!(r#""inputRequests":{{"{TOOL}":{{"method":"{SAMPLING}","params":{prompt}}}}}"#)
}

fn refuse(id: &str, fault: &anyhow::Error) -> String {
    message::error(id, INVALID_PARAMS, &format!("{fault:#}"))
}
