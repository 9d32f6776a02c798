//! Describes a prompt, so that the later steps and the row need none of its words.

use super::{checks, content};
use crate::config::Config;
use crate::domain::{Agent, Door, ModelPreferences, Name, Priorities, Prompt, PromptShape, SamplingRules};

/// A peer writes them, and each is looked for in every model's names.
const MAX_HINTS: usize = 32;
const MAX_HINT_BYTES: usize = 256;

/// `prompt` is as a model would get it.
pub(super) fn of(
    prompt: &Prompt,
    door: Door,
    config: &Config,
    rules: &SamplingRules,
    agent: &dyn Agent,
) -> PromptShape {
    let (worst, preferences) = (prompt.worst_tokens(), prompt.model_preferences.as_ref());
    let embedding = prompt.parameters.embedding.as_ref();
    let hints =
        embedding.map_or_else(|| preferences.map_or_default(hints), |asked| vec![bare(&asked.model).into()]);
    let place = |name: &Name| match embedding {
        Some(asked) => exact_names(config, name).position(|own| own == bare(&asked.model)),
        None => hints.iter().position(|hint| hintable_names(config, name).any(|own| own.contains(hint))),
    };
    let is_unreachable = |name: &Name| {
        config
            .models
            .get(name)
            .and_then(|model| model.provider.ask_kind())
            .is_some_and(|kind| !agent.can(kind))
    };
    let inverted = (door == Door::Inverted).then(checks::server_model);
    PromptShape {
        bytes: prompt.bytes(),
        worst_tokens: worst.input,
        audio_tokens: worst.audio,
        embedding: prompt.parameters.embedding.is_some(),
        needs: content::needs(prompt),
        hints: hints.iter().map(|hint| PromptShape::digest(hint)).collect(),
        hinted: rules.models.iter().filter_map(|name| Some((name.clone(), place(name)?))).collect(),
        priorities: preferences.map_or_default(priorities),
        unreachable: rules.models.iter().cloned().chain(inverted).filter(is_unreachable).collect(),
    }
}

fn hints(preferences: &ModelPreferences) -> Vec<String> {
    let names = preferences.hints.iter().flatten().filter_map(|hint| hint.name.as_deref());
    names
        .filter(|name| (1..=MAX_HINT_BYTES).contains(&name.len()))
        .take(MAX_HINTS)
        .map(str::to_lowercase)
        .collect()
}

fn priorities(preferences: &ModelPreferences) -> Priorities {
    let bounded = |priority: Option<f64>| priority.unwrap_or(0.0).clamp(0.0, 1.0);
    Priorities {
        cost: bounded(preferences.cost_priority),
        speed: bounded(preferences.speed_priority),
        intelligence: bounded(preferences.intelligence_priority),
    }
}

/// A hint fits a model if it is part of one of these.
pub fn hintable_names<'a>(config: &'a Config, model: &'a Name) -> impl Iterator<Item = String> {
    names(config, model).map(str::to_lowercase)
}

/// A request for embeddings names its model by one of these, and the first wins.
pub fn exact_names<'a>(config: &'a Config, model: &'a Name) -> impl Iterator<Item = &'a str> {
    names(config, model).map(bare)
}

/// Sluice's, and then the provider's.
fn names<'a>(config: &'a Config, model: &'a Name) -> impl Iterator<Item = &'a str> {
    std::iter::once(&**model).chain(config.models.get(model).and_then(|model| model.model.as_deref()))
}

/// Gemini's names are written with and without a prefix.
fn bare(name: &str) -> &str {
    name.trim_start_matches("models/")
}
