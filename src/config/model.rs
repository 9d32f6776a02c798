use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Template;
use super::fault_list::FaultList;
use crate::domain::{Allow, AskKind, Price};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Model {
    /// openai is also for any compatible endpoint; external means a worker of your own; echo
    /// repeats the last message.
    pub provider: Provider,
    /// The provider's name for the model.
    pub model: Option<String>,
    /// Default: the provider's own.
    pub base_url: Option<Template>,
    /// Read by model workers only. Default, with the provider's own URL: its usual variable.
    pub api_key: Option<Template>,
    /// Headers for every request to the provider.
    #[serde(default)]
    pub headers: IndexMap<String, Template>,
    /// What the model takes besides text. A prompt goes only to a model that takes all of it.
    /// Default: [tools].
    #[serde(default = "default_accepts")]
    pub accepts: Vec<Allow>,
    /// For openai: the field that caps the answer. Default: max_completion_tokens with OpenAI's own
    /// URL, else max_tokens.
    pub max_tokens_field: Option<MaxTokensField>,
    /// Whether the model gets a server's temperature. Default: true, but false for anthropic.
    pub send_temperature: Option<bool>,
    /// Whether the model gets a server's stop sequences, which Sluice applies anyway. Default: true.
    pub send_stop: Option<bool>,
    /// For ollama: the context window to load the model with. Default: Ollama's own.
    #[schemars(range(min = 1))]
    pub context_tokens: Option<u32>,
    /// USD for a million tokens. A model without a price cannot run under a `usd` budget.
    pub price: Option<Price>,
    /// How this model ranks when a server states priorities.
    #[serde(default)]
    pub scores: Scores,
    /// Calls that one worker process makes at once. Default: 64.
    #[serde(default = "default_concurrency")]
    #[schemars(range(min = 1))]
    pub concurrency: u32,
}

/// From 0 to 1, where more is better. Default: 0.5.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Scores {
    #[schemars(range(max = 1))]
    pub speed: Option<f64>,
    #[schemars(range(max = 1))]
    pub intelligence: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MaxTokensField {
    MaxTokens,
    MaxCompletionTokens,
}

fn default_accepts() -> Vec<Allow> {
    vec![Allow::Tools]
}

fn default_concurrency() -> u32 {
    64
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Provider {
    OpenAi,
    Anthropic,
    Gemini,
    Ollama,
    Mcp,
    External,
    Echo,
    Agent,
    Envelope,
    Server,
}

impl Provider {
    /// These have a model of their own name without being configured.
    pub(super) const BUILT_IN: [Self; 3] = [Self::Agent, Self::Envelope, Self::Server];

    /// How the gate reaches it, if it is a peer of the request and no worker.
    pub fn ask_kind(self) -> Option<AskKind> {
        match self {
            Self::Agent => Some(AskKind::Sampling),
            Self::Envelope => Some(AskKind::Envelope),
            Self::Server => Some(AskKind::Server),
            _ => None,
        }
    }
}

impl Model {
    pub(super) fn new(provider: Provider) -> Self {
        Self {
            provider,
            model: None,
            base_url: None,
            api_key: None,
            headers: IndexMap::new(),
            accepts: default_accepts(),
            max_tokens_field: None,
            send_temperature: None,
            send_stop: None,
            context_tokens: None,
            price: None,
            scores: Scores::default(),
            concurrency: default_concurrency(),
        }
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &Template> {
        self.api_key.iter().chain(&self.base_url).chain(self.headers.values())
    }

    pub(super) fn check(&self, key: &str, has_nats: bool, faults: &mut FaultList) {
        match self.provider {
            Provider::External if !has_nats && !faults.was_written("nats") => {
                faults.add(&format!("{key}.provider"), "an `external` model's worker needs `nats`");
            }
            Provider::Mcp if self.base_url.is_none() && !faults.was_written(&format!("{key}.baseUrl")) => {
                faults.add(key, "needs `baseUrl`, the server's Streamable HTTP endpoint");
            }
            Provider::Envelope if faults.was_written(&format!("{key}.accepts")) => {
                faults.add(&format!("{key}.accepts"), "an envelope holds only text")
            }
            Provider::Mcp
            | Provider::External
            | Provider::Echo
            | Provider::Agent
            | Provider::Envelope
            | Provider::Server => {}
            _ if self.model.is_some() || faults.was_written(&format!("{key}.model")) => {}
            _ => faults.add(key, "needs `model`, the provider's name for it"),
        }
        let provider = self.provider;
        if matches!(provider, Provider::Anthropic | Provider::Ollama) && self.accepts.contains(&Allow::Audio)
        {
            faults.add(&format!("{key}.accepts"), format!("Sluice sends no audio to `{provider}`"));
        }
        for (name, is_set, owner) in [
            ("maxTokensField", self.max_tokens_field.is_some(), Provider::OpenAi),
            ("contextTokens", self.context_tokens.is_some(), Provider::Ollama),
        ] {
            if is_set && provider != owner {
                faults.add(&format!("{key}.{name}"), format!("is only for `{owner}` models"));
            }
        }
        if let Some(fault) = self.base_url.as_ref().and_then(|url| url.fault(Template::resolve_url)) {
            faults.add(&format!("{key}.baseUrl"), fault);
        }
    }
}
