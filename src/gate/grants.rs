//! The standing grants, as they concern one review.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use super::Gate;
use crate::domain::{Controls, Stage, Verdict, Who};
use crate::protocol::Decision;

/// While the view shows a grant that the keeper does not confirm.
const RETRY: Duration = Duration::from_millis(500);

pub(super) struct Grants<'a> {
    pub(super) gate: &'a Gate,
    pub(super) who: Who,
    pub(super) tools: &'a [String],
    pub(super) stage: Stage,
}

impl Grants<'_> {
    /// Asks the keeper, since the view may lag and a revoked grant must allow nothing more.
    pub(super) async fn now(&self) -> Option<Decision> {
        self.among(&self.gate.keeper.controls(self.who.namespace.clone(), self.who.agent.clone()).await.ok()?)
    }

    /// Returns once one is made.
    pub(super) async fn made(&self) -> Decision {
        while self.gate.controls.wait_for(|controls| self.among(controls).is_some()).await {
            match self.now().await {
                Some(decision) => return decision,
                None => sleep(RETRY).await,
            }
        }
        std::future::pending().await
    }

    fn among(&self, controls: &Controls) -> Option<Decision> {
        let grant = controls.grant(&self.who, self.tools, self.stage, Timestamp::now())?;
        Some(Decision {
            by: Some(format!("{:.100} (grant {:.8})", grant.by, grant.id)),
            ..Verdict::Allow.into()
        })
    }
}
