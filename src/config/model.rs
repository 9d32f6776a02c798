use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::fault_list::FaultList;
use super::values::within;
use super::{Provider, ProviderApi, Template, extra_body};
use crate::domain::{Allow, Listing, ModelKind, Price, Pricing, Reasoning, Seller};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Model {
    /// openai is also for any compatible endpoint; external means a worker of your own; echo
    /// repeats the last message.
    pub provider: Provider,
    /// The provider's name for the model.
    pub model: Option<String>,
    /// An embedding model answers only requests for embeddings that name it. Default: completion.
    #[serde(default)]
    pub kind: ModelKind,
    /// For openai and the clouds; messages is Claude's, on a cloud. Default for openai: responses with
    /// OpenAI's own URL, else chat. A cloud goes by the model's name.
    pub api: Option<ProviderApi>,
    /// Default: the provider's own.
    pub base_url: Option<Template>,
    /// Read by model workers only. Default, with the provider's own URL: its usual variable.
    pub api_key: Option<Template>,
    /// A file that holds the key. It is read again when it changes.
    pub api_key_file: Option<PathBuf>,
    /// For bedrock and vertex. Default: AWS_REGION, or GOOGLE_CLOUD_LOCATION and else global.
    pub region: Option<Template>,
    /// For vertex. Default: GOOGLE_CLOUD_PROJECT.
    pub project: Option<Template>,
    /// How much the model thinks, which counts against the token cap. Default: as little as it can.
    pub reasoning: Option<Reasoning>,
    /// Members to merge into each request, where null removes one. The token cap, the model and the
    /// messages cannot be set.
    #[serde(default)]
    pub extra_body: Map<String, Value>,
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
    /// USD for a million tokens. Default: the bundled catalogue's. A model without a price cannot run
    /// under a `usd` budget.
    pub price: Option<Price>,
    /// The catalogue's entry for a gateway's model or a deployment, as PROVIDER/MODEL.
    pub price_as: Option<String>,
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

impl Model {
    pub(super) fn new(provider: Provider) -> Self {
        Self {
            provider,
            model: None,
            kind: ModelKind::Completion,
            api: None,
            base_url: None,
            api_key: None,
            api_key_file: None,
            region: None,
            project: None,
            reasoning: None,
            extra_body: Map::new(),
            headers: IndexMap::new(),
            accepts: default_accepts(),
            max_tokens_field: None,
            send_temperature: None,
            send_stop: None,
            context_tokens: None,
            price: None,
            price_as: None,
            scores: Scores::default(),
            concurrency: default_concurrency(),
        }
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &Template> {
        self.api_key.iter().chain(&self.base_url).chain(self.headers.values())
    }

    /// `None` if neither the settings nor the catalogue have a price for it.
    pub fn pricing(&self) -> Option<Pricing> {
        self.price.map(Pricing::Fixed).or_else(|| {
            let (seller, model) = self.catalogue_key()?;
            Listing::find(&seller, model).map(Pricing::Listed)
        })
    }

    /// What to look for in the catalogue. A gateway's prices are its own, whatever it calls its models.
    pub(super) fn catalogue_key(&self) -> Option<(Seller, &str)> {
        let named = |provider: &str| {
            let provider = provider.trim().to_lowercase();
            Seller::Named(match provider.parse() {
                Ok(Provider::Gemini | Provider::Vertex) => "google".into(),
                Ok(Provider::Bedrock) => "aws".into(),
                _ => provider,
            })
        };
        if let Some(entry) = &self.price_as {
            return entry.split_once('/').map(|(provider, model)| (named(provider), model.trim()));
        }
        let seller = match &self.base_url {
            _ if self.provider == Provider::Ollama || !self.provider.has_api() => return None,
            Some(url) if !self.provider.is_cloud() => {
                let url = url.resolve_url().ok().filter(|url| url.scheme() == "https")?;
                Seller::AtUrl(url[..url::Position::AfterPath].into())
            }
            _ => named(&self.provider.to_string()),
        };
        let model = self.model.as_deref()?;
        Some((seller, model.strip_prefix("models/").unwrap_or(model)))
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        self.api_key_file = self.api_key_file.take().map(|path| within(folder, &path));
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
        self.check_provider_keys(key, faults);
        if let Some(fault) = self.base_url.as_ref().and_then(|url| url.fault(Template::resolve_url)) {
            faults.add(&format!("{key}.baseUrl"), fault);
        }
        if self.api_key.is_some() && self.api_key_file.is_some() {
            faults.add(&format!("{key}.apiKeyFile"), "cannot be used with `apiKey`");
        }
        if self.price_as.as_ref().is_some_and(|entry| !entry.contains('/')) {
            faults.add(&format!("{key}.priceAs"), "is not PROVIDER/MODEL, such as openai/gpt-6-luna");
        }
        extra_body::check(&format!("{key}.extraBody"), &self.extra_body, faults);
        if let Some(name) = extra_body::priced_member(&self.extra_body).filter(|_| self.price.is_none()) {
            faults.add(&format!("{key}.extraBody.{name}"), "changes the price, so set `price` too");
        }
    }

    /// The settings that only some providers can honour.
    fn check_provider_keys(&self, key: &str, faults: &mut FaultList) {
        use Provider::{Anthropic, Azure, Bedrock, Echo, External, Gemini, Ollama, OpenAi, Vertex};
        let provider = self.provider;
        let mut fault = |name: &str, fault: String| faults.add(&format!("{key}.{name}"), fault);
        if matches!(provider, Anthropic | Ollama) && self.accepts.contains(&Allow::Audio) {
            fault("accepts", format!("Sluice sends no audio to `{provider}`"));
        }
        if self.api == Some(ProviderApi::Messages) && provider == OpenAi {
            fault("api", "`messages` is for Claude on a cloud; elsewhere, use `provider: anthropic`".into());
        }
        if self.max_tokens_field.is_some() && self.api.is_some_and(|api| api != ProviderApi::Chat) {
            fault("maxTokensField", "is only for `api: chat`".into());
        }
        let (like_openai, with_api) =
            ([OpenAi, Azure, Bedrock, Vertex], [OpenAi, Anthropic, Gemini, Ollama, Bedrock, Vertex, Azure]);
        for (name, is_set, owners) in [
            ("maxTokensField", self.max_tokens_field.is_some(), &like_openai[..]),
            ("api", self.api.is_some(), &like_openai),
            ("contextTokens", self.context_tokens.is_some(), &[Ollama]),
            ("region", self.region.is_some(), &[Bedrock, Vertex]),
            ("project", self.project.is_some(), &[Vertex]),
            ("reasoning", self.reasoning.is_some(), &with_api),
            ("extraBody", !self.extra_body.is_empty(), &with_api),
            ("apiKeyFile", self.api_key_file.is_some(), &with_api),
            ("kind", self.kind == ModelKind::Embedding, &[OpenAi, Azure, Gemini, Ollama, External, Echo]),
        ] {
            if is_set && !owners.contains(&provider) {
                let owners: Vec<_> = owners.iter().map(|owner| format!("`{owner}`")).collect();
                fault(name, format!("is only for {} models", owners.join(", ")));
            }
        }
    }
}
