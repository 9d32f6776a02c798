//! The step that spends.

use std::sync::Arc;

use super::attempt::{AttemptError, Billed, model_error};
use super::batches;
use super::run::Run;
use crate::domain::{Answer, AttemptOutcome, Name, Outcome, Prompt, Reason, Refusal};
use crate::gate::answer::check_answer;
use crate::gate::guard::guarded;
use crate::gate::{checks, shape};
use crate::protocol::{Allocation, Completion, KeeperFault, ModelReply, Step, Taken, Undelivered, Usage};

/// Each time that a worker takes the job may be billed.
const MAX_TAKES: usize = 3;

impl Run<'_> {
    /// What `admit` would say of the prompt that a model would get.
    pub(super) async fn would_admit(&mut self, prompt: &Prompt) -> Result<Option<Allocation>, Refusal> {
        let models = self.able_models(&guarded(prompt, &self.row))?;
        self.dry_run(&models).await
    }

    /// It also describes the prompt in the row, by which the keeper goes.
    fn able_models(&mut self, prompt: &Prompt) -> Result<Vec<Name>, Refusal> {
        let (config, rules, door) = (self.config, self.rules, self.row.door);
        let shape = self.row.shape.insert(shape::of(prompt, door, config, rules, self.caller));
        checks::able_models(config, rules, door, shape)
    }

    /// A provider's API has a place for the response format. Any other worker may know only sampling.
    fn prompt_for(&self, model: &Name, prompt: &Arc<Prompt>) -> Arc<Prompt> {
        let has_api = self.config.models.get(model).is_some_and(|model| model.provider.has_api());
        match &prompt.parameters.response_format {
            Some(_) if !has_api => prompt.with_format_in_words().into(),
            _ => prompt.clone(),
        }
    }

    /// Every attempt passes `admit`, and has a reservation of its own.
    pub(super) async fn call_model(&mut self, prompt: &Prompt) -> Outcome {
        let times = self.times;
        let prompt = Arc::new(guarded(prompt, &self.row));
        let mut models = self.able_models(&prompt)?;
        let (mut orphan, mut takes, mut first_failure) = (None, 0, None);
        loop {
            let taken = Taken::default();
            let admitted = times.time(Step::Admit, self.admit(&models, taken.clone())).await;
            let model = admitted.map_err(|refusal| refusal.after(first_failure.as_ref()))?;
            let mut offer = self.offer(&model, self.prompt_for(&model, &prompt), &model);
            offer.taken = taken;
            self.awaited = format!("model `{model}`");
            if let Some((_, id)) = orphan.take().filter(|(earlier, _)| *earlier == model) {
                (offer.job.id, offer.orphaned) = (id, true);
                self.awaited.push_str(", whose worker took the job and went silent");
            }
            let id = offer.job.id.clone();
            let answer = match self.ask_kind_of(&model) {
                Some(kind) => {
                    offer.taken.set();
                    times.time(Step::Model, Box::pin(self.ask_peer(kind, &model, &prompt))).await
                }
                None => {
                    let reply = times.time(Step::Model, batches::offer(&self.pipeline.models, offer)).await;
                    self.read_reply(&model, &prompt, reply)
                }
            };
            if let Some(attempt) = self.row.attempts.last_mut() {
                (attempt.outcome, attempt.cause) =
                    answer.as_ref().map_or_else(AttemptError::outcome, |_| (AttemptOutcome::Answered, None));
            }
            match answer {
                Ok(answer) => return Ok(answer),
                Err(AttemptError::Lost) if takes + 1 < MAX_TAKES => {
                    (orphan, takes) = (Some((model, id)), takes + 1)
                }
                Err(AttemptError::Lost) => {
                    return Err(model_error(
                        &model,
                        &format!("{MAX_TAKES} workers in turn took the job and went silent"),
                    ));
                }
                Err(AttemptError::Request(refusal)) => return Err(refusal),
                Err(AttemptError::Model(refusal)) => {
                    models.retain(|other| *other != model);
                    let first = first_failure.get_or_insert(refusal);
                    if models.is_empty() {
                        return Err(first.clone());
                    }
                }
            }
        }
    }

    fn read_reply(
        &mut self,
        model: &Name,
        prompt: &Prompt,
        reply: Result<ModelReply, Undelivered>,
    ) -> Result<Answer, AttemptError> {
        self.account(match &reply {
            Ok(ModelReply::Done(Completion { usage, .. })) => Billed::For(usage.unwrap_or_default()),
            Ok(ModelReply::Failed(failure)) if !failure.billed => Billed::Nothing,
            Ok(ModelReply::Failed(failure)) => Billed::For(failure.usage.unwrap_or_default()),
            Err(_) => Billed::For(Usage::default()),
        });
        Err(match reply {
            Ok(ModelReply::Done(Completion { answer, .. })) => {
                return check_answer(answer.named(model), prompt)
                    .map_err(|cause| AttemptError::Model(model_error(model, cause)));
            }
            Ok(ModelReply::Failed(failure)) => {
                tracing::warn!(id = self.row.id, %model, kind = %failure.kind, "the model call failed");
                AttemptError::Model(
                    model_error(model, failure.kind.for_server()).with_detail(<&str>::from(failure.kind)),
                )
            }
            Err(Undelivered::Lost) => AttemptError::Lost,
            Err(Undelivered::NoWorker) => AttemptError::Model(
                Refusal::new(Reason::NoWorker, format!("no worker for model `{model}` is running"))
                    .by(format!("models.{model}")),
            ),
            Err(Undelivered::Malformed | Undelivered::HookFailed(_)) => AttemptError::Model(model_error(
                model,
                "its worker replied with neither an answer nor an error",
            )),
            Err(Undelivered::TooLarge(limit)) => AttemptError::Request(Refusal::over_payload(limit)),
            Err(Undelivered::BrokerDown) => AttemptError::Request(Refusal::from(KeeperFault::BrokerDown)),
        })
    }
}
