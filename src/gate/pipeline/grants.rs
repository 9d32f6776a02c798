//! The standing grants, as they concern one review.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use super::LocalPipeline;
use crate::domain::{Controls, Origin, Scope, Stage, Verdict, Who};
use crate::protocol::{ControlsQuery, Decision};

/// While the view shows a grant that the keeper does not confirm.
const RETRY: Duration = Duration::from_millis(500);

pub(super) struct Grants<'a> {
    pub(super) pipeline: &'a LocalPipeline,
    pub(super) who: Who,
    pub(super) origins: &'a [Origin],
    pub(super) stage: Stage,
}

impl Grants<'_> {
    /// Asks the keeper, since the view may lag and a revoked grant must allow nothing more.
    pub(super) async fn now(&self) -> Option<Decision> {
        let scope = Scope::of_agent(&self.who.namespace, &self.who.agent);
        let report =
            self.pipeline.keeper.controls(ControlsQuery { scope, ..Default::default() }).await.ok()?;
        self.among(&report.controls, report.time)
    }

    /// Returns once one is made.
    pub(super) async fn made(&self) -> Decision {
        while self.pipeline.controls.wait_for(|controls, now| self.among(controls, now).is_some()).await {
            match self.now().await {
                Some(decision) => return decision,
                None => sleep(RETRY).await,
            }
        }
        std::future::pending().await
    }

    fn among(&self, controls: &Controls, now: Timestamp) -> Option<Decision> {
        let grant = controls.grant(&self.who, self.origins, self.stage, now)?;
        Some(Decision {
            by: Some(format!("{:.100} (grant {:.8})", grant.by, grant.id)),
            ..Verdict::Allow.into()
        })
    }
}
