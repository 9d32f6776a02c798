//! Answers a modern task's inputs, and gives the answers to its server.

use std::sync::Arc;

use super::Task;
use crate::domain::{Door, QuotaStatus, Reason, Refusal};
use crate::limits::queue;
use crate::mcp::inputs::Input;
use crate::mcp::json::{self, Object};
use crate::mcp::{Kind, Method, build, headers, meta};
use crate::relay::call::Call;
use crate::relay::claim::Handling;
use crate::relay::round_trip::{Resumer, Trip};
use crate::relay::session::Session;

const MAX_INPUTS: usize = 4096;

#[derive(Clone)]
pub(super) struct Driver {
    pub(super) session: Arc<Session>,
    pub(super) call: Arc<Call>,
}

impl Driver {
    pub(super) fn start(&self, task: &Task, input: &Input) {
        let mut state = task.state.lock();
        let is_doomed = state.refusal.is_some() || state.taken.len() >= MAX_INPUTS;
        if is_doomed || state.taken.contains_key(&input.key) {
            return;
        }
        let handling = Handling::of(input.method, &self.session, Some(&self.call));
        state.taken.insert(input.key.clone(), !matches!(handling, Handling::Pass));
        if matches!(&handling, Handling::Sample(claim) if claim.quota != QuotaStatus::Within)
            || state.taken.len() == MAX_INPUTS
        {
            // Until the gate has said why, and so that the rest of a flood is not started.
            state.refusal = Some(Refusal::new(Reason::Quota, "the task asks for more than its quota"));
        }
        let (driver, key, params) = (self.clone(), input.key.clone(), input.params().to_owned());
        self.session.route.tasks.spawn(async move {
            let response = match handling {
                Handling::Pass => return,
                Handling::Answer(result) => Ok(result),
                Handling::Sample(claim) => claim.redeem(Door::Task, params).await,
            };
            let delivered = match response {
                Ok(response) => driver.send(Method::UpdateTask, Some(&json::object([(key, response)]))).await,
                Err(refusal) => Err(refusal),
            };
            if let Err(refusal) = delivered {
                driver.fail(refusal).await;
            }
        });
    }

    /// There is no way to refuse an input, so the task is cancelled, and the agent is told why.
    async fn fail(&self, refusal: Refusal) {
        let Some(task) = self.call.task.get().filter(|_| !self.call.ended.is_cancelled()) else { return };
        {
            let mut state = task.state.lock();
            state.refusal = Some(refusal);
            state.announce();
        }
        self.call.ended.cancel();
        let _ = self.send(Method::CancelTask, None).await;
    }

    async fn send(&self, method: Method, responses: Option<&str>) -> Result<(), Refusal> {
        let (call, id) = (&self.call, json::quote(self.call.task.get().map_or("", |task| &task.id)));
        let meta = call.request().meta().with(&[(meta::PROGRESS_TOKEN, None)]);
        let params = Object::or_empty(None).with(&[
            ("taskId", Some(&id)),
            ("inputResponses", responses),
            ("_meta", Some(&meta)),
        ]);
        let request = build::request(&build::fresh_id(), method, &params);
        let mut headers = headers::lasting(&call.headers());
        headers::mirror(&request, &mut headers);
        let (unread, _) = queue::channel(1);
        let trip =
            Trip { session: &self.session, call, headers: &headers, resumer: Resumer::Sluice, out: &unread };
        let sent = tokio::time::timeout(self.session.route.server().rules.timeout, trip.run(&request));
        match self.session.ended.run_until_cancelled(Box::pin(sent)).await {
            Some(Ok(Ok(Some(response)))) if response.frame.kind() == Kind::Result => Ok(()),
            _ => Err(Refusal::new(
                Reason::Unavailable,
                format!("the server did not accept `{}`", method.name()),
            )),
        }
    }
}
