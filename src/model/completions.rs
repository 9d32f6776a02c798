//! A model that completes prompts, behind a provider's API.

use std::sync::Arc;

use super::address::Wire;
use super::endpoint::Endpoint;
use super::fault::{Fault, Recovery};
use super::negotiation::{Memory, Negotiation};
use crate::codec::{
    Anthropic, Dialect, Encoded, Feature, Format, Gemini, Ollama, OpenAiChat, OpenAiResponses, Reply,
};
use crate::config::{MaxTokensField, Model, Provider};
use crate::domain::{Block, Prompt};
use crate::limits::json_cost;
use crate::protocol::{Completion, Failure, Offer};

pub(super) struct Completions {
    endpoint: Endpoint,
    /// What the settings say that it does not take.
    configured: Dialect,
    learned: Memory,
}

impl Completions {
    pub(super) fn new(model: &Model, endpoint: Endpoint) -> Self {
        let address = &endpoint.address;
        // OpenAI's newer models refuse `max_tokens`. Other servers may ignore the newer name in silence, and
        // then nothing would cap the answer.
        let has_new_cap = model
            .max_tokens_field
            .map_or(address.is_providers_own && model.provider != Provider::Vertex, |field| {
                field == MaxTokensField::MaxCompletionTokens
            });
        let extra = serde_json::to_string(&model.extra_body).unwrap_or_default().to_lowercase();
        let left_out = [
            (Feature::OldCapName, has_new_cap),
            // Anthropic's SDK no longer has the field, and its newer models refuse it.
            (Feature::Temperature, !model.send_temperature.unwrap_or(address.wire != Wire::Messages)),
            (Feature::Stop, model.send_stop == Some(false)),
            // Two ways of asking might contradict each other.
            (
                Feature::DefaultReasoning,
                Feature::Reasoning("").words().iter().any(|word| extra.contains(word)),
            ),
        ];
        let configured =
            Dialect(left_out.into_iter().filter_map(|(feature, is_out)| is_out.then_some(feature)).collect());
        Self { endpoint, configured, learned: Memory::default() }
    }

    pub(super) async fn complete(self: Arc<Self>, offer: Offer) -> Result<Completion, Failure> {
        let (reply, prompt) = (self.negotiate(&offer).await?, &offer.job.request);
        let (model, cap) = (&offer.to, prompt.max_tokens);
        if let Some(written) = reply.usage.output_tokens.filter(|written| *written > cap) {
            tracing::warn!(%model, cap, written, "the provider went over the token cap; see `maxTokensField`");
        }
        let completion = reply.finish(prompt, &self.endpoint.target)?;
        if completion.answer.stop_reason.as_deref() == Some("maxTokens")
            && completion.answer.content.text().is_empty()
        {
            tracing::warn!(%model, cap, "the model reached the token cap before it had an answer; see `reasoning` and `maxTokens`");
        }
        Ok(completion)
    }

    async fn negotiate(&self, offer: &Offer) -> Result<Reply, Failure> {
        let (endpoint, prompt) = (&self.endpoint, &*offer.job.request);
        let (format, url) = self.format_for(prompt);
        let key = (offer.job.who.server.clone(), !prompt.tools().is_empty());
        let known = self.learned.recall(&key).unwrap_or_else(|| self.configured.clone());
        let mut negotiation =
            Negotiation::begin(known.clone(), endpoint.address.is_providers_own, |dialect: &Dialect| {
                let Encoded { body, reasoning } = Encoded::new(format, prompt, &endpoint.target, dialect);
                (endpoint.body(body), reasoning)
            });
        let (head, body) = loop {
            match endpoint.post(url, negotiation.form.0.clone(), offer).await {
                Ok(reply) => break reply,
                Err(Fault { recovery: Recovery::Rephrase(complaint), .. })
                    if negotiation.advance(&complaint) => {}
                Err(fault) => return Err(*fault.failure),
            }
        };
        let body = json_cost::parse(&body).unwrap_or_default();
        Fault::inside_success(&head, &body).map_or(Ok(()), Err)?;
        let (reply, taken) =
            (format.decode(&body).ok_or_else(Fault::of_strange_reply)?, negotiation.learned());
        if taken != known {
            let without: Vec<_> = taken.0.difference(&known.0).collect();
            tracing::info!(model = %offer.to, ?without, "the provider refused a request, and took it in another form");
            self.learned.remember(key, taken);
        }
        Ok(reply)
    }

    fn format_for(&self, prompt: &Prompt) -> (&'static dyn Format, &str) {
        let address = &self.endpoint.address;
        let needs_chat = || {
            prompt.max_tokens < OpenAiResponses::LEAST_CAP
                || prompt.blocks().any(|block| matches!(block, Block::Audio(_)))
        };
        if let Some(url) = address.chat_url.as_ref().filter(|_| needs_chat()) {
            return (&OpenAiChat, url.as_str());
        }
        let format: &dyn Format = match address.wire {
            Wire::Chat => &OpenAiChat,
            Wire::Responses => &OpenAiResponses,
            Wire::Messages => &Anthropic,
            Wire::Gemini => &Gemini,
            Wire::Ollama => &Ollama,
        };
        (format, address.url.as_str())
    }
}
