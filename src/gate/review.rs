//! Approvers before the model, and reviewers after it.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use tower::ServiceExt;

use super::controls::Grants;
use super::run::GateRun;
use super::{content, user};
use crate::config::{CONSOLE_APPROVER, USER_APPROVER};
use crate::domain::{Answer, Decided, Name, Outcome, Prompt, Reason, Refusal, Stage, Usd, Verdict};
use crate::protocol::{Decision, Grant, KeeperFault, Offer, Undelivered};

/// Ends a circle of approvers that escalate to each other.
const MAX_ESCALATIONS: usize = 8;
const MAX_NOTE_LENGTH: usize = 500;
const MAX_BY_LENGTH: usize = 128;

/// What is under review: a prompt, or an answer beside its prompt.
struct Case {
    model: Name,
    max_cost: Option<Usd>,
    prompt: Arc<Prompt>,
    answer: Option<Answer>,
}

impl Case {
    fn stage(&self) -> Stage {
        if self.answer.is_some() { Stage::Answer } else { Stage::Prompt }
    }

    fn denied(&self, cause: String) -> Refusal {
        Refusal::new(if self.answer.is_some() { Reason::AnswerDenied } else { Reason::Denied }, cause)
    }
}

impl GateRun<'_> {
    /// `grant` is what would be granted now, if that is known.
    pub(super) async fn approve(
        &mut self,
        prompt: Arc<Prompt>,
        grant: Option<Grant>,
    ) -> Result<Arc<Prompt>, Refusal> {
        let (model, max_cost) = grant.map(|grant| (grant.model, grant.max_cost)).unzip();
        let mut case =
            Case { model: self.model_or_first(model), max_cost: max_cost.flatten(), prompt, answer: None };
        self.hear(&self.rules.approvers, &mut case).await?;
        Ok(case.prompt)
    }

    pub(super) async fn review(&mut self, prompt: Arc<Prompt>, answer: Answer) -> Outcome {
        let model = self.model_or_first(self.row.model.clone());
        let mut case = Case { model, max_cost: self.row.cost_usd, prompt, answer: Some(answer) };
        self.hear(&self.rules.reviewers, &mut case).await?;
        case.answer.take().ok_or_else(|| case.denied("the answer was withdrawn".into()))
    }

    fn model_or_first(&self, model: Option<Name>) -> Name {
        model.or_else(|| self.rules.models.first().cloned()).unwrap_or_else(|| Name::nearest("none"))
    }

    /// Each in turn must allow the case.
    async fn hear(&mut self, approvers: &[Name], case: &mut Case) -> Result<(), Refusal> {
        let mut turns: VecDeque<(Name, Option<String>)> =
            approvers.iter().map(|name| (name.clone(), None)).collect();
        let mut escalations = 0;
        while let Some((approver, why)) = turns.pop_front() {
            let (decision, stage) = (self.consult(&approver, case, why).await?, case.stage());
            let edited = decision.decision != Verdict::Deny && self.apply_edit(&approver, &decision, case)?;
            let by = decision.by.map(|by| by.chars().take(MAX_BY_LENGTH).collect());
            self.row.decisions.push(Decided {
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
                    return Err(Refusal { note, ..case.denied(format!("`{approver}` denied the {stage}")) });
                }
                (Verdict::Escalate, Some(to)) if escalations < MAX_ESCALATIONS => {
                    escalations += 1;
                    // Whoever was to be asked anyway is asked once, now, and told why.
                    turns.retain(|(later, _)| *later != to);
                    turns.push_front((to, Some(note.unwrap_or_else(|| format!("escalated by {approver}")))));
                }
                (Verdict::Escalate, _) => {
                    return Err(case
                        .denied(format!("`{approver}` escalated the {stage} to nobody, or once too often")));
                }
            }
        }
        Ok(())
    }

    async fn consult(
        &mut self,
        approver: &Name,
        case: &Case,
        why: Option<String>,
    ) -> Result<Decision, Refusal> {
        self.awaited = format!("approver `{approver}`");
        if &**approver == USER_APPROVER {
            if case.answer.is_some() {
                return Err(case.denied("the answer was escalated to `user`, who is shown no answers".into()));
            }
            return user::ask(self.agent, &self.request.server, &case.prompt, why.is_some()).await;
        }
        let mut offer = self.offer(approver, case.prompt.clone(), &case.model);
        offer.job.max_cost_usd = case.max_cost;
        (offer.job.stage, offer.job.answer, offer.job.why) = (Some(case.stage()), case.answer.clone(), why);
        offer.job.since = Some(Timestamp::now());
        let was_escalated = self.row.decisions.iter().any(|decided| decided.verdict == Verdict::Escalate);
        if &**approver != CONSOLE_APPROVER || was_escalated {
            return self.deliver(offer, case).await;
        }
        // Under a grant nobody is troubled, and one that is made later ends the wait.
        let who = self.row.who.clone();
        let grants = Grants { gate: self.gate, who, tools: &self.request.tools, stage: case.stage() };
        if let Some(decision) = grants.now().await {
            return Ok(decision);
        }
        tokio::select! {
            biased;
            decided = self.deliver(offer, case) => decided,
            decision = grants.made() => Ok(decision),
        }
    }

    async fn deliver(&mut self, mut offer: Offer, case: &Case) -> Result<Decision, Refusal> {
        let approver = offer.to.clone();
        loop {
            match self.gate.approvers.clone().oneshot(offer.clone()).await {
                Ok(decision) => return Ok(decision),
                Err(Undelivered::Lost) => {
                    self.awaited = format!("approver `{approver}`, which took the request and went silent");
                    offer.orphaned = true;
                }
                Err(Undelivered::NoWorker) => {
                    return Err(Refusal::new(
                        Reason::NoApprover,
                        format!("no approver `{approver}` is running"),
                    ));
                }
                Err(Undelivered::Malformed) => {
                    return Err(case.denied(format!("`{approver}` replied with no valid decision")));
                }
                Err(Undelivered::TooLarge(limit)) => return Err(Refusal::over_payload(limit)),
                Err(Undelivered::BrokerDown) => return Err(Refusal::from(KeeperFault::BrokerDown)),
            }
        }
    }

    /// Says whether the case changed. An edit passes the same rules as the original.
    fn apply_edit(&mut self, approver: &Name, decision: &Decision, case: &mut Case) -> Result<bool, Refusal> {
        match (&case.answer, &decision.request, &decision.answer) {
            (None, Some(edit), _) => {
                let edit = content::read(edit.get()).and_then(|prompt| self.accept(prompt));
                let edit = edit.map_err(|refusal| Refusal {
                    cause: format!("as `{approver}` edited it, {}", refusal.cause),
                    ..refusal
                })?;
                Ok(std::mem::replace(&mut case.prompt, edit) != case.prompt)
            }
            (Some(original), _, Some(edit)) => {
                let edit = serde_json::from_str(edit.get()).ok().and_then(|edit: Answer| {
                    let stop_reason = edit.stop_reason.or_else(|| original.stop_reason.clone());
                    let edit = Answer { model: original.model.clone(), stop_reason, ..edit };
                    content::check_answer(edit, &case.prompt).ok()
                });
                let edit = edit.ok_or_else(|| {
                    case.denied(format!("`{approver}` edited the answer into one that is not allowed"))
                })?;
                Ok(case.answer.replace(edit) != case.answer)
            }
            _ => Ok(false),
        }
    }
}
