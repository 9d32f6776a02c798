//! The built-in models that are no worker, but a peer of the request: `agent`, `envelope`, `server`.

use super::attempt::{AttemptError, Billed, model_error};
use super::run::Run;
use crate::domain::{
    Answer, AskError, AskKind, Name, Parameters, Prompt, Question, Reason, Refusal, Reply, Tokens,
};
use crate::gate::answer::check_answer;
use crate::gate::content;

/// A peer reports no usage.
const BYTES_PER_TOKEN: u64 = 4;

impl Run<'_> {
    pub(super) fn ask_kind_of(&self, model: &Name) -> Option<AskKind> {
        self.config.models.get(model)?.provider.ask_kind()
    }

    pub(super) async fn ask_peer(
        &mut self,
        kind: AskKind,
        model: &Name,
        prompt: &Prompt,
    ) -> Result<Answer, AttemptError> {
        let params = serde_json::to_string(&Prompt {
            parameters: Parameters::default(),
            ..prompt.with_format_in_words()
        })
        .unwrap_or_default();
        let answer = match self.caller.ask(Question { kind, params }).await {
            Ok(Reply(result)) => {
                content::read_answer(&result).ok_or("its reply is not an answer, or is too large")
            }
            Err(AskError::Unable) => {
                self.account(Billed::Nothing);
                return Err(AttemptError::Model(model_error(model, "it cannot be reached")));
            }
            Err(_) if kind == AskKind::Server => Err("it gave no answer"),
            // Most likely its user said no, which another model must not get round.
            Err(AskError::Refused | AskError::Abandoned) => {
                self.account(Billed::Nothing);
                return Err(AttemptError::Request(Refusal::new(
                    Reason::Denied,
                    "the agent declined to run it",
                )));
            }
        };
        let written = answer.as_ref().map_or(0, |answer| {
            answer.content.0.iter().filter_map(|block| block.readable()).map(|text| text.len()).sum()
        });
        let (input, output) =
            (prompt.bytes().div_ceil(BYTES_PER_TOKEN), (written as u64).div_ceil(BYTES_PER_TOKEN));
        self.account(Billed::About(Tokens {
            input,
            output: output.min(prompt.max_tokens),
            ..Tokens::default()
        }));
        answer
            .and_then(|answer| check_answer(answer.named(model), prompt))
            .map_err(|cause| AttemptError::Model(model_error(model, cause)))
    }
}
