//! What one endpoint refuses, where others of its format do not.

use std::collections::BTreeSet;

/// Something that a request can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    Temperature,
    /// Sluice applies stop sequences to the answer in any case.
    Stop,
    TopP,
    TopK,
    Seed,
    Penalties,
    Verbosity,
    /// The gate keeps only the first call in any case.
    SingleCall,
    ServiceTier,
    /// A last turn that is the assistant's, for the model to continue.
    Prefill,
    /// `tool_choice: required`, for which an instruction stands in.
    ForcedTool,
    StrictTools,
    /// A response format, for which an instruction stands in.
    ResponseFormat,
    /// Tool calls that come back without the thinking that led to them.
    CallsWithoutThinking,
    /// Thinking and signatures from earlier turns.
    Replay,
    /// Any id of a tool call but nine letters and digits, which is all that Mistral takes.
    OwnCallIds,
    /// One way to ask for an amount of reasoning.
    Reasoning(&'static str),
    /// Every way to ask for it, unless the operator has set an amount.
    DefaultReasoning,
    SystemRole,
    /// `max_tokens`, where the endpoint wants `max_completion_tokens`.
    OldCapName,
    Store,
}

impl Feature {
    /// The words by which errors name it, in lower case.
    pub fn words(self) -> &'static [&'static str] {
        match self {
            Self::Temperature => &["temperature"],
            Self::Stop => &["stop"],
            Self::TopP => &["top_p", "topp"],
            Self::TopK => &["top_k", "topk"],
            Self::Seed => &["seed"],
            Self::Penalties => &["penalty"],
            Self::Verbosity => &["verbosity"],
            Self::SingleCall => &["parallel_tool"],
            Self::ServiceTier => &["service_tier"],
            Self::Prefill => {
                &["prefill", "end with", "ending with", "last message", "last role", "final assistant"]
            }
            Self::ForcedTool => &["tool_choice", "tool choice", "forces tool"],
            Self::StrictTools => &["strict"],
            Self::ResponseFormat => &["schema", "format", "json mode", "mime"],
            Self::CallsWithoutThinking => &["reasoning_content"],
            Self::Replay => &[
                "signature",
                "encrypted",
                "bound to",
                "cannot be modified",
                "reasoning_content",
                "item with id",
            ],
            Self::OwnCallIds => &["call id", "call_id"],
            Self::Reasoning(_) => &["reasoning", "think", "effort", "output_config"],
            Self::SystemRole => &["system", "developer instruction", "alternate"],
            Self::Store => &["store"],
            // A message may quote the prompt, and an endpoint may ignore a cap under the other name.
            Self::DefaultReasoning | Self::OldCapName => &[],
        }
    }

    /// Whether a server chooses its value, so that an endpoint may refuse one value and take another.
    pub fn has_range(self) -> bool {
        matches!(
            self,
            Self::Temperature | Self::Stop | Self::TopP | Self::TopK | Self::Seed | Self::Penalties
        )
    }

    /// Otherwise the fault may have been in what this one request held.
    pub fn is_about_the_endpoint(self) -> bool {
        !matches!(self, Self::Replay | Self::ResponseFormat | Self::StrictTools)
    }
}

/// The features that requests go without.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dialect(pub BTreeSet<Feature>);

impl Dialect {
    pub fn takes(&self, feature: Feature) -> bool {
        !self.0.contains(&feature)
    }

    pub fn without(&self, features: impl IntoIterator<Item = Feature>) -> Self {
        Self(self.0.iter().copied().chain(features).collect())
    }
}
