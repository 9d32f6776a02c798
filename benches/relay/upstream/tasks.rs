//! Modern tasks. The first poll shows the input, and the second waits for its answer, so that no
//! polling interval is in the figures.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Context;
use tokio::sync::SetOnce;

use super::{Prepared, input_requests};
use crate::message::Params;

#[derive(Default)]
pub(super) struct Tasks(RefCell<HashMap<String, Rc<Task>>>);

struct Task {
    prepared: Rc<Prepared>,
    shown: SetOnce<()>,
    completion: SetOnce<String>,
}

impl Tasks {
    pub(super) fn begin(&self, id: u64, prepared: Rc<Prepared>) -> String {
        let task = Task { prepared, shown: SetOnce::new(), completion: SetOnce::new() };
        self.0.borrow_mut().insert(id.to_string(), task.into());
        format!(r#"{{"resultType":"task","taskId":"{id}","status":"working"}}"#)
    }

    /// The result of `tasks/get` or `tasks/update`.
    pub(super) async fn serve(&self, params: &Params<'_>) -> anyhow::Result<String> {
        let id = params.task_id.context("no task was named")?;
        let task = self.0.borrow().get(id).cloned().context("there is no such task")?;
        let rest = if let Some(responses) = &params.input_responses {
            task.completion.set(responses.work.get().into())?;
            return Ok(r#"{"resultType":"complete"}"#.into());
        } else if task.shown.set(()).is_ok() {
            let prompt = task.prepared.prompt.as_deref().unwrap_or_default();
            format!(r#""status":"input_required",{}"#, input_requests(prompt))
        } else {
            let result = task.prepared.result_for(task.completion.wait().await)?;
            self.0.borrow_mut().remove(id);
            format!(r#""status":"completed","result":{result}"#)
        };
        Ok(format!(r#"{{"resultType":"complete","taskId":"{id}",{rest}}}"#))
    }
}
