//! Approvers before the model, and reviewers after it.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use tower::ServiceExt;

use super::grants::Grants;
use super::run::Run;
use super::user;
use crate::config::{CONSOLE_APPROVER, SCREEN_APPROVER, USER_APPROVER};
use crate::domain::{Answer, AskKind, Decided, Name, Outcome, Prompt, Reason, Refusal, Stage, Usd, Verdict};
use crate::gate::answer::check_answer;
use crate::gate::content;
use crate::protocol::{Allocation, Decision, KeeperFault, Offer, Undelivered};

/// Ends a circle of approvers that escalate to each other.
const MAX_ESCALATIONS: usize = 8;
const MAX_NOTE_LENGTH: usize = 500;
const ESCALATED_TO: &str = "the approver that it was escalated to";

/// What is under review: a prompt, or an answer beside its prompt.
struct Reviewed {
    model: Name,
    max_cost: Option<Usd>,
    prompt: Arc<Prompt>,
    answer: Option<Answer>,
}

impl Reviewed {
    fn stage(&self) -> Stage {
        if self.answer.is_some() { Stage::Answer } else { Stage::Prompt }
    }

    fn denied(&self, cause: String) -> Refusal {
        let reason = if self.answer.is_some() { Reason::AnswerDenied } else { Reason::Denied };
        Refusal::new(reason, cause).by(self.list())
    }

    /// The key that names who is asked.
    fn list(&self) -> &'static str {
        if self.answer.is_some() { "reviewers" } else { "approvers" }
    }
}

impl Run<'_> {
    /// `allocation` is what would be granted now, if that is known.
    pub(super) async fn approve(
        &mut self,
        approvers: &[Name],
        prompt: Arc<Prompt>,
        allocation: Option<Allocation>,
    ) -> Result<Arc<Prompt>, Refusal> {
        let (model, max_cost) = allocation.map(|allocation| (allocation.model, allocation.max_cost)).unzip();
        let mut item = Reviewed {
            model: self.model_or_first(model),
            max_cost: max_cost.flatten(),
            prompt,
            answer: None,
        };
        self.ask_each(approvers, &mut item).await?;
        Ok(item.prompt)
    }

    pub(super) async fn review(&mut self, prompt: Arc<Prompt>, answer: Answer) -> Outcome {
        let model = self.model_or_first(self.row.model.clone());
        let mut item = Reviewed { model, max_cost: self.row.cost_usd, prompt, answer: Some(answer) };
        self.ask_each(&self.rules.reviewers, &mut item).await?;
        item.answer.take().ok_or_else(|| item.denied("the answer was withdrawn".into()))
    }

    fn model_or_first(&self, model: Option<Name>) -> Name {
        model.or_else(|| self.rules.models.first().cloned()).unwrap_or_else(|| Name::nearest("none"))
    }

    /// Each in turn must allow the item.
    async fn ask_each(&mut self, approvers: &[Name], item: &mut Reviewed) -> Result<(), Refusal> {
        let mut queue: VecDeque<(Name, Option<String>)> =
            approvers.iter().map(|name| (name.clone(), None)).collect();
        let mut escalations = 0;
        while let Some((approver, why)) = queue.pop_front() {
            let (decision, stage) = (self.ask_approver(&approver, item, why).await?, item.stage());
            let edited = decision.decision != Verdict::Deny && self.apply_edit(&approver, &decision, item)?;
            let by = decision.by.map(|by| by.chars().take(Decided::MAX_BY_LENGTH).collect());
            let rules = decision.rules.filter(|_| &*approver == SCREEN_APPROVER).unwrap_or_default();
            let denying_rule = rules.first().cloned();
            self.row.decisions.push(Decided {
                rules: rules.into_iter().take(Decided::MAX_RULES).collect(),
                stage,
                approver: approver.clone(),
                by,
                verdict: decision.decision,
                edited,
            });
            let note = decision.reason.map(|reason| reason.chars().take(MAX_NOTE_LENGTH).collect::<String>());
            match (decision.decision, decision.to) {
                (Verdict::Allow, _) => {}
                (Verdict::Deny, _) => {
                    let mut refusal = item.denied(format!("`{approver}` denied the {stage}"));
                    if let Some(rule) = denying_rule {
                        refusal =
                            refusal.with_detail(format!("rule `{rule}`")).by(format!("screen.rules.{rule}"));
                    }
                    return Err(Refusal { note, ..refusal });
                }
                (Verdict::Escalate, Some(to)) if escalations < MAX_ESCALATIONS => {
                    escalations += 1;
                    // Whoever was to be asked anyway is asked once, now, and told why.
                    queue.retain(|(later, _)| *later != to);
                    queue.push_front((to, Some(note.unwrap_or_else(|| format!("escalated by {approver}")))));
                }
                (Verdict::Escalate, _) => {
                    return Err(item
                        .denied(format!("`{approver}` escalated the {stage} to nobody, or once too often")));
                }
            }
        }
        Ok(())
    }

    async fn ask_approver(
        &mut self,
        approver: &Name,
        item: &Reviewed,
        why: Option<String>,
    ) -> Result<Decision, Refusal> {
        self.awaited =
            if self.is_configured(approver) { format!("approver `{approver}`") } else { ESCALATED_TO.into() };
        if &**approver == USER_APPROVER {
            if item.answer.is_some() {
                return Err(item.denied("the answer was escalated to `user`, who is shown no answers".into()));
            }
            if self.caller.can(AskKind::Form) {
                self.has_asked_user = true;
            }
            return user::ask(self.caller, &self.row.who.server, &item.prompt, why.as_deref()).await;
        }
        let mut offer = self.offer(approver, item.prompt.clone(), &item.model);
        offer.job.max_cost_usd = item.max_cost;
        (offer.job.stage, offer.job.answer, offer.job.why) = (Some(item.stage()), item.answer.clone(), why);
        offer.job.since = Some(Timestamp::now());
        // Any other may be a person.
        if &**approver != SCREEN_APPROVER {
            self.reviews.push(offer.taken.clone());
        }
        let was_escalated = self.row.decisions.iter().any(|decided| decided.verdict == Verdict::Escalate);
        if &**approver != CONSOLE_APPROVER || was_escalated {
            return self.deliver(offer, item).await;
        }
        // Under a grant nobody is asked, and one that is made later ends the wait.
        let who = self.row.who.clone();
        let grants = Grants { pipeline: self.pipeline, who, origins: self.origins, stage: item.stage() };
        if let Some(decision) = grants.now().await {
            return Ok(decision);
        }
        tokio::select! {
            biased;
            decided = self.deliver(offer, item) => decided,
            decision = grants.made() => Ok(decision),
        }
    }

    async fn deliver(&mut self, mut offer: Offer, item: &Reviewed) -> Result<Decision, Refusal> {
        let approver = offer.to.clone();
        loop {
            match self.pipeline.approvers.clone().oneshot(offer.clone()).await {
                Ok(decision) => return Ok(decision),
                Err(Undelivered::Lost) => {
                    self.awaited = format!("approver `{approver}`, which took the request and went silent");
                    offer.orphaned = true;
                }
                Err(Undelivered::NoWorker) => return Err(self.absent(&approver).by(item.list())),
                Err(Undelivered::Malformed) => {
                    return Err(item.denied(format!("`{approver}` replied with no valid decision")));
                }
                Err(Undelivered::HookFailed(cause)) => {
                    let refusal = item.denied(format!("`{approver}` gave no decision"));
                    return Err(refusal.with_detail(cause).by(format!("hooks.{approver}")));
                }
                Err(Undelivered::TooLarge(limit)) => return Err(Refusal::over_payload(limit)),
                Err(Undelivered::BrokerDown) => return Err(Refusal::from(KeeperFault::BrokerDown)),
            }
        }
    }

    /// An approver may escalate to any name, which is then its word and not Sluice's.
    fn is_configured(&self, approver: &Name) -> bool {
        self.rules.approvers.iter().chain(&self.rules.reviewers).any(|name| name == approver)
            || *approver == self.config.screen.escalate_to
            || self.config.hooks.contains_key(approver)
            || [CONSOLE_APPROVER, SCREEN_APPROVER, USER_APPROVER].contains(&&**approver)
    }

    fn absent(&self, approver: &Name) -> Refusal {
        match self.is_configured(approver) {
            true => Refusal::new(Reason::NoApprover, format!("no approver `{approver}` is running")),
            false => Refusal {
                note: Some(format!("`{approver}`")),
                ..Refusal::new(Reason::NoApprover, format!("{ESCALATED_TO} is not running"))
            },
        }
    }

    /// Says whether the item changed. An edit passes the same rules as the original.
    fn apply_edit(
        &mut self,
        approver: &Name,
        decision: &Decision,
        item: &mut Reviewed,
    ) -> Result<bool, Refusal> {
        match (&item.answer, &decision.request, &decision.answer) {
            (None, Some(edit), _) => {
                let edit = edit.get().as_bytes();
                let edit = content::cost(edit)
                    .and_then(|_| content::read(edit))
                    .and_then(|prompt| self.accept(prompt, &item.prompt));
                let edit = edit.map_err(|refusal| {
                    let cause = format!("as `{approver}` edited it, {}", refusal.cause);
                    Refusal { cause, ..refusal }.by(item.list())
                })?;
                Ok(std::mem::replace(&mut item.prompt, edit) != item.prompt)
            }
            (Some(original), _, Some(edit)) => {
                let edit = content::read_answer(edit.get()).and_then(|edit| {
                    let stop_reason = edit.stop_reason.or_else(|| original.stop_reason.clone());
                    let edit = Answer { model: original.model.clone(), stop_reason, ..edit };
                    check_answer(edit, &item.prompt).ok()
                });
                let edit = edit.ok_or_else(|| {
                    item.denied(format!("`{approver}` edited the answer into one that is not allowed"))
                })?;
                Ok(item.answer.replace(edit) != item.answer)
            }
            _ => Ok(false),
        }
    }
}
