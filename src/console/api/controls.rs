//! The stop switch, and each server's mode.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Call, Fault, Input, Reply, list, reply};
use crate::config::{ConsoleRole, Period, Server};
use crate::domain::{Action, Change, Controls, Name, Scope, Who};

impl Call<'_> {
    pub(super) async fn stops(&self) -> Reply {
        list(self.controls().await?.stops, None)
    }

    pub(super) async fn stop(&self) -> Reply {
        self.switch(Action::Stop).await
    }

    pub(super) async fn resume(&self) -> Reply {
        self.switch(Action::Resume).await
    }

    pub(super) async fn servers(&self) -> Reply {
        let (config, controls) = (self.console.config.now(), self.controls().await?);
        list(config.servers.values().map(|server| describe(server, &Scope::default(), &controls)), None)
    }

    pub(super) async fn server(&self, name: &str) -> Reply {
        let (server, scope, input) = self.server_input(name)?;
        input.finish()?;
        reply(&describe(&server, &scope, &self.controls().await?))
    }

    pub(super) async fn set_mode(&self, name: &str) -> Reply {
        let (server, scope, mut input) = self.server_input(name)?;
        let sampling = input.take("sampling")?.ok_or_else(|| Fault::invalid("`sampling` is missing."))?;
        let action = Action::SetMode { sampling, until: input.expiry()? };
        let (_, controls) = self.change(ConsoleRole::Admin, action, scope.clone(), input).await?;
        reply(&describe(&server, &scope, &controls))
    }

    pub(super) async fn clear_mode(&self, name: &str) -> Reply {
        let (server, scope, input) = self.server_input(name)?;
        let (_, controls) = self.change(ConsoleRole::Admin, Action::ClearMode, scope.clone(), input).await?;
        reply(&describe(&server, &scope, &controls))
    }

    /// Those that the caller may see.
    pub(super) async fn controls(&self) -> Result<Controls, Fault> {
        Ok(self.seen(&self.console.keeper.status().await?.controls))
    }

    /// Every change is made here, in the caller's name. `input` may still hold a `reason`.
    pub(super) async fn change(
        &self,
        role: ConsoleRole,
        action: Action,
        scope: Scope,
        mut input: Input,
    ) -> Result<(Change, Controls), Fault> {
        self.user.must_be(role)?;
        self.user.must_reach(&scope)?;
        let change = Change::new(action, scope, self.user.name.clone(), input.take("reason")?);
        input.finish()?;
        let controls = self.console.keeper.change(change.clone()).await?;
        Ok((change, self.seen(&controls)))
    }

    fn seen(&self, controls: &Controls) -> Controls {
        controls.filtered(Timestamp::now(), |scope| self.user.sees(scope))
    }

    async fn switch(&self, action: Action) -> Reply {
        let mut input = self.input()?;
        let scope = input.scope()?;
        // The keeper's own refusal would list the stops of other namespaces.
        if action == Action::Resume
            && !scope.is_everything()
            && !self.controls().await?.stops.iter().any(|stop| stop.scope == scope)
        {
            return Err(Fault::missing("No stop has exactly this scope."));
        }
        list(self.change(ConsoleRole::Admin, action, scope, input).await?.1.stops, None)
    }

    fn server_input(&self, name: &str) -> Result<(Arc<Server>, Scope, Input), Fault> {
        let server = self.console.config.now().servers.get(name).cloned();
        let (server, mut input) =
            (server.ok_or_else(|| Fault::missing("No server has this name."))?, self.input()?);
        let scope = Scope {
            namespace: input.take("namespace")?,
            agent: input.take("agent")?,
            server: Some(server.name.clone()),
        };
        Ok((server, scope, input))
    }
}

impl Input {
    /// From `for`, a length of time, or from `until`.
    pub(super) fn expiry(&mut self) -> Result<Option<Timestamp>, Fault> {
        let now = Timestamp::now();
        match (self.take::<Period>("for")?, self.take::<Timestamp>("until")?) {
            (Some(_), Some(_)) => Err(Fault::invalid("Give `for` or `until`, and not both.")),
            (Some(period), None) => now.checked_add(period.0).map(Some).map_err(Fault::invalid),
            (None, Some(until)) if until <= now => Err(Fault::invalid("`until` has passed.")),
            (None, until) => Ok(until),
        }
    }
}

/// `sampling` is the mode for `scope`, where no narrower override applies.
fn describe(server: &Server, scope: &Scope, controls: &Controls) -> Value {
    let (name, rules) = (&server.name, &server.rules);
    let anyone = |name: &Option<Name>| name.clone().unwrap_or_else(|| Name::nearest(""));
    let who = Who { namespace: anyone(&scope.namespace), agent: anyone(&scope.agent), server: name.clone() };
    let is_own = |change: &&Change| change.scope.server.as_ref().is_none_or(|server| server == name);
    json!({
        "name": name,
        "sampling": controls.mode(&who, Timestamp::now).filter(|_| !rules.models.is_empty()).unwrap_or(rules.mode),
        "configured": rules.mode,
        "overrides": controls.modes.iter().filter(is_own).collect::<Vec<_>>(),
        "models": rules.models,
        "approvers": rules.approvers,
        "reviewers": rules.reviewers,
    })
}
