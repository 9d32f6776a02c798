//! The audit record, usage and budgets, within the caller's namespaces.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::json;

use super::call::ApiCall;
use super::reply::{ApiResult, list};
use crate::console::error::ApiError;
use crate::protocol::{AuditQuery, Dimension, Stored, Totals, UsageQuery};

const AUDIT_PAGE: usize = 50;
const MAX_DIMENSIONS: usize = 16;

pub(super) async fn audit(call: ApiCall) -> ApiResult {
    let mut input = call.input()?;
    let query = AuditQuery {
        scope: input.scope()?,
        namespaces: call.user.namespaces.clone(),
        id: input.take("id")?,
        tool: input.take("tool")?,
        model: input.take("model")?,
        outcome: input.take("outcome")?,
        reason: input.take("reason")?,
        since: input.take("since")?,
        until: input.take("until")?,
        oldest_first: false,
        cursor: input.take("cursor")?,
        limit: input.take("limit")?.unwrap_or(AUDIT_PAGE),
    };
    input.finish()?;
    let page = call.console.keeper.audit(query).await?;
    list(page.items.into_iter().map(|Stored(_, record)| record), page.next_cursor.map(String::from))
}

pub(super) async fn usage(call: ApiCall) -> ApiResult {
    let mut input = call.input()?;
    let to = input
        .take::<Date>("until")?
        .unwrap_or_else(|| Timestamp::now().to_zoned_datetime(TimeZone::UTC).date());
    let from = input.take("since")?.unwrap_or(to.first_of_month());
    let by = input.take::<String>("by")?.unwrap_or_else(|| "agent,server,model".into());
    let by: Vec<Dimension> =
        by.split(',').map(str::parse).collect::<Result<_, _>>().map_err(ApiError::invalid)?;
    let (scope, offset) = (input.scope()?, input.take("cursor")?.unwrap_or(0_usize));
    input.finish()?;
    if from > to || by.len() > MAX_DIMENSIONS {
        return Err(ApiError::invalid("The period ends before it begins, or `by` is too long."));
    }
    let query =
        UsageQuery { from, to, by: by.clone(), scope, namespaces: call.user.namespaces.clone(), offset };
    let report = call.console.keeper.usage(query).await?;
    let next = report.has_more.then(|| offset.saturating_add(report.lines.len()).to_string());
    let item = |(values, totals): (Vec<String>, Totals)| {
        let mut item = json!(totals);
        by.iter().zip(values).for_each(|(dimension, value)| item[dimension.to_string()] = value.into());
        item
    };
    list(report.lines.into_iter().map(item), next)
}

/// A budget that spans namespaces would tell of the others' spending.
pub(super) async fn budgets(call: ApiCall) -> ApiResult {
    let budgets = call.console.keeper.status().await?.budgets;
    list(budgets.into_iter().filter(|budget| call.user.reaches(budget.scope.namespace.as_ref())), None)
}
