//! Rows that sidecars send over the broker. They are for requests that reached no model, so nothing that
//! they say of a model call is believed.

use std::time::Duration;

use jiff::Timestamp;
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use super::allowance::{self, Allowances};
use super::{ControlsView, Spool};
use crate::config::{SCREEN_APPROVER, USER_APPROVER};
use crate::domain::{CallPlace, Decided, Name, PromptShape, Reason, Row};
use crate::protocol::{Closing, Keeper, KeeperFault, KeeperRequest, KeeperResponse};

/// A row that says it is older is dated so far back.
const MAX_AGE: Duration = Duration::from_hours(24 * 7);
const MAX_DECISIONS: usize = 4;
const MAX_SETTING_LENGTH: usize = 256;
const MAX_SHAPE_NAMES: usize = 64;
/// More refusals than a sidecar can make in the time that one merged row covers.
const MAX_COUNT: u64 = 100_000_000;
/// Stands for the servers past an agent's allowance.
const OTHER_SERVER: &str = "other";

/// `keeper`, as sidecars may use it. All rows of a request must be of one agent. `own` has the pipeline's rows.
pub fn reported_rows(keeper: Keeper, own: Spool, allowances: Allowances, controls: ControlsView) -> Keeper {
    Keeper(BoxCloneSyncService::new(service_fn(move |request| {
        let (keeper, own, allowances) = (keeper.clone(), own.clone(), allowances.clone());
        let now = controls.checked_time();
        async move {
            match request {
                // The pipeline's own row says more, and so goes first.
                KeeperRequest::Close(closings) if own.has_any(&closings) => Err(KeeperFault::Overloaded),
                KeeperRequest::Close(closings) => {
                    close(&keeper, &allowances, closings, now).await.map(|()| KeeperResponse::Stored)
                }
                other => keeper.0.oneshot(other).await,
            }
        }
    })))
}

/// What a row says of the request itself, and nothing of its end.
pub(super) fn description(row: &Row) -> Row {
    let is_hex = |id: &String, length| id.len() == length && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut described = Row {
        id: row.id.clone(),
        call: row.call.clone().filter(|id| is_hex(id, CallPlace::ID_LENGTH)),
        number_in_call: row.number_in_call,
        last_in_round: row.last_in_round,
        possible_calls: row.possible_calls,
        api: row.api,
        overridden: row.overridden,
        messages: row.messages,
        max_tokens_requested: row.max_tokens_requested,
        max_tokens_applied: row.max_tokens_applied,
        duration_ms: row.duration_ms,
        trace_id: row.trace_id.clone().filter(|id| is_hex(id, 32)),
        ..Row::new(row.who.clone(), row.door, row.mode)
    };
    described.set_origins(&row.origins());
    described
}

/// Rows past the allowance wait in their sidecar.
async fn close(
    keeper: &Keeper,
    allowances: &Allowances,
    closings: Vec<Closing>,
    now: Timestamp,
) -> Result<(), KeeperFault> {
    let Some(who) = closings.first().map(|closing| closing.row.who.clone()) else { return Ok(()) };
    let believed = |closing: Closing| {
        let mut row = refusal(&closing.row, now);
        if !allowances.note_server(&row.who) {
            row.who.server = Name::nearest(OTHER_SERVER);
        }
        Closing { again: closing.again, ..row.into() }
    };
    let closings: Vec<_> = closings.into_iter().map(believed).collect();
    let cost = closings.iter().map(|closing| allowance::cost(&closing.row)).sum();
    if !allowances.try_take(&who, cost) {
        return Err(KeeperFault::Overloaded);
    }
    keeper.close(closings).await.inspect_err(|_| allowances.give_back(&who, cost))
}

fn refusal(row: &Row, now: Timestamp) -> Row {
    // The keeper itself stores the row of a request that any other approver has seen.
    let decisions =
        row.decisions.iter().filter(|decided| [SCREEN_APPROVER, USER_APPROVER].contains(&&*decided.approver));
    let cut = |text: &Option<String>, length| text.as_ref().map(|text| text.chars().take(length).collect());
    let bounded = |decided: &Decided| Decided {
        by: cut(&decided.by, Decided::MAX_BY_LENGTH),
        rules: decided.rules.iter().take(Decided::MAX_RULES).cloned().collect(),
        ..decided.clone()
    };
    let is_small = |shape: &PromptShape| {
        shape.needs.len() + shape.hints.len() + shape.unreachable.len() <= MAX_SHAPE_NAMES
    };
    let recent = |time: Timestamp| time.clamp(now - MAX_AGE, now);
    Row {
        time: recent(row.time),
        admission_time: row.admission_time.map(recent),
        reason: Some(row.reason.unwrap_or(Reason::Unavailable)),
        cause: cut(&row.cause, Row::MAX_CAUSE_LENGTH),
        setting: cut(&row.setting, MAX_SETTING_LENGTH),
        shape: row.shape.clone().filter(is_small),
        decisions: decisions.take(MAX_DECISIONS).map(bounded).collect(),
        count: row.count.map(|count| count.clamp(1, MAX_COUNT)),
        ..description(row)
    }
}
