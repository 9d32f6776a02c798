//! Standing grants. The keeper holds them, and sidecars apply them.

use jiff::{SignedDuration, Timestamp};

use super::{Call, Fault, Reply, list, reply};
use crate::config::ConsoleRole;
use crate::domain::Action;

/// Longer than this is a change of mode, which is an admin's to make.
const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 30);
const MAX_TOOL_BYTES: usize = 1024;

impl Call<'_> {
    pub(super) async fn grants(&self) -> Reply {
        list(self.controls().await?.grants, None)
    }

    pub(super) async fn grant(&self) -> Reply {
        let mut input = self.input()?;
        let (scope, tool) = (input.scope()?, input.take::<String>("tool")?);
        if scope.server.is_none() {
            return Err(Fault::invalid("A grant needs a `server`."));
        }
        if tool.as_ref().is_some_and(|tool| !(1..=MAX_TOOL_BYTES).contains(&tool.len())) {
            return Err(Fault::invalid(format!("`tool` needs 1 to {MAX_TOOL_BYTES} bytes.")));
        }
        let until = input.expiry()?.filter(|until| until.duration_since(Timestamp::now()) <= LONGEST);
        let until = until.ok_or_else(|| Fault::invalid("A grant needs `for` or `until`, within 30 days."))?;
        let action = Action::Grant { tool, answers: input.take("answers")?.unwrap_or(false), until };
        reply(&self.change(ConsoleRole::Approver, action, scope, input).await?.0)
    }

    pub(super) async fn revoke(&self, id: &str) -> Reply {
        let grant = self.controls().await?.grants.into_iter().find(|grant| grant.id == id);
        let grant = grant.ok_or_else(|| Fault::missing("No such grant is in force."))?;
        let action = Action::Revoke { grant: grant.id };
        list(self.change(ConsoleRole::Approver, action, grant.scope, self.input()?).await?.1.grants, None)
    }
}
