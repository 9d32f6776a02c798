//! The keeper's controls, as far as the caller may see and change them.

use jiff::Timestamp;

use super::call::ApiCall;
use super::input::Input;
use crate::config::ConsoleRole;
use crate::console::error::ApiError;
use crate::domain::{Action, Change, Controls, Scope};

impl ApiCall {
    /// Those that the caller may see.
    pub(super) async fn controls(&self) -> Result<Controls, ApiError> {
        Ok(self.seen(&self.console.keeper.status().await?.controls))
    }

    /// Every change is made here, in the caller's name. `input` may still hold a `reason`.
    pub(super) async fn change(
        &self,
        role: ConsoleRole,
        action: Action,
        scope: Scope,
        mut input: Input,
    ) -> Result<(Change, Controls), ApiError> {
        self.user.must_be(role)?;
        self.user.must_reach(&scope)?;
        let change = Change::new(action, scope, self.user.name.clone(), input.take("reason")?);
        input.finish()?;
        let controls = self.console.keeper.change(change.clone()).await?.controls;
        Ok((change, self.seen(&controls)))
    }

    fn seen(&self, controls: &Controls) -> Controls {
        // The keeper has left out those that have lapsed, and this machine's clock may be wrong.
        controls.filtered(Timestamp::MIN, |scope| self.user.sees(scope))
    }
}
