//! Tasks, in both eras.

use std::borrow::Cow;

use super::json::{self, Object};
use super::{Era, Frame, Kind, MAX_ID_BYTES, Member, Method, meta};

/// Whether a response to `method` may say something about a task.
pub fn is_concerned(method: Method, response: &Frame) -> bool {
    matches!(method, Method::GetTask | Method::TaskResult | Method::CancelTask)
        || response.member(Member::Task).or(response.member(Member::TaskId)).is_some()
}

/// Whether a response to `method` is a modern task's state. Its inputs are then the task's, and not a round's.
pub fn is_report(era: Era, method: Method, response: &Frame) -> bool {
    let is_state = method == Method::GetTask && response.kind() == Kind::Result;
    era == Era::Modern && (is_state || (method.is_call() && modern_id(response).is_some()))
}

/// The id of the task that a call has become, by its response.
pub fn created_by<'a>(request: &Frame, era: Era, response: &'a Frame) -> Option<Cow<'a, str>> {
    match era {
        Era::Modern => modern_id(response),
        Era::Legacy => {
            Object::parse(request.member(Member::Task).and(response.member(Member::Task))?)?.string("taskId")
        }
    }
}

/// Whether a response names a task by an id that is too long to keep.
pub fn has_long_id(response: &Frame) -> bool {
    let ids =
        [response.member(Member::TaskId), Object::or_empty(response.member(Member::Task)).get("taskId")];
    ids.into_iter().flatten().any(|id| id.len() > MAX_ID_BYTES)
}

/// The ids of the tasks that a request waits for.
pub fn followed_by(request: &Frame) -> Vec<String> {
    let subscribed = || json::items(Object::parse(request.body()?)?.object("notifications")?.get("taskIds")?);
    match request.method() {
        Method::TaskResult => request.subject().into_iter().map(String::from).collect(),
        Method::Listen => {
            subscribed().into_iter().flatten().filter_map(json::string).map(String::from).collect()
        }
        _ => Vec::new(),
    }
}

pub fn is_over(report: &Frame) -> bool {
    report
        .string(Member::Status)
        .is_some_and(|status| matches!(&*status, "completed" | "failed" | "cancelled"))
}

/// The report of a task that has ended with `result`. A tool's failure is a result too.
pub fn completed_with(report: &Frame, result: &str) -> Frame {
    report.with_members(&[
        ("status", Some("\"completed\"")),
        ("result", Some(result)),
        ("inputRequests", None),
        ("statusMessage", None),
        ("error", None),
    ])
}

/// Params or a result, marked as part of a legacy task if there is one. Each of its messages must be.
pub fn related_to(object: String, task: Option<&str>) -> String {
    let Some(id) = task else { return object };
    let meta = json::object([(meta::RELATED_TASK, json::object([("taskId", json::quote(id))]))]);
    Object::or_empty(Some(&object)).with(&[("_meta", Some(&meta))])
}

fn modern_id(response: &Frame) -> Option<Cow<'_, str>> {
    response.string(Member::ResultType).filter(|kind| kind == "task").and(response.string(Member::TaskId))
}
