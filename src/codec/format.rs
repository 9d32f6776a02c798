//! A provider's API as Sluice calls it: a pure pair of functions, with the facts that differ beside it.

use serde_json::Value;

use super::chat::{Chat, Demands, Target};
use super::dialect::{Dialect, Feature};
use super::json::merge;
use super::reply::Reply;
use crate::domain::{Prompt, Reasoning};

/// Under a lower cap, a server's wish for reasoning would leave little or nothing for the answer.
const LEAST_CAP_FOR_ASKED_REASONING: u64 = 4096;

/// One way to ask for an amount of reasoning: its name, and the members that a request gets for it.
pub(super) type ReasoningForm = (&'static str, Value);

pub trait Format: Sync {
    fn demands(&self) -> Demands;

    fn encode(&self, chat: &Chat<'_>) -> Value;

    /// The best first. Models of one provider differ in which they take, and some cannot do without thinking.
    fn reasoning(&self, amount: Reasoning, chat: &Chat<'_>) -> Vec<ReasoningForm>;

    /// `None` if the body is not in this format.
    fn decode(&self, body: &Value) -> Option<Reply>;
}

pub struct Encoded {
    pub body: Value,
    /// The form in which it asks for reasoning.
    pub reasoning: Option<Feature>,
}

impl Encoded {
    pub fn new(format: &dyn Format, prompt: &Prompt, target: &Target, dialect: &Dialect) -> Self {
        let chat = Chat::new(prompt, target, dialect, &format.demands());
        let asked =
            prompt.parameters.reasoning.filter(|_| prompt.max_tokens >= LEAST_CAP_FOR_ASKED_REASONING);
        let amount =
            target.reasoning.or(chat.if_taken(Feature::DefaultReasoning, asked.unwrap_or(Reasoning::None)));
        let mut forms = amount.into_iter().flat_map(|amount| format.reasoning(amount, &chat));
        let (form, mut body) =
            (forms.find(|(name, _)| dialect.takes(Feature::Reasoning(name))), format.encode(&chat));
        form.iter().for_each(|(_, members)| merge(&mut body, members));
        Self { body, reasoning: form.map(|(name, _)| Feature::Reasoning(name)) }
    }
}

/// For a model that is given a number of tokens to think with. Half of the cap stays for the answer.
pub(super) fn thinking_budget(amount: Reasoning, cap: u64) -> u64 {
    let most = match amount {
        Reasoning::None => 0,
        Reasoning::Low => 1024,
        Reasoning::Medium => 8192,
        Reasoning::High => 24_576,
    };
    most.min(cap / 2)
}
