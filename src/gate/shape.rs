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
    let hints = preferences.map_or_default(hints);
    let place = |name: &Name| {
        let names = [Some(&**name), config.models.get(name).and_then(|model| model.model.as_deref())];
        match &prompt.parameters.embedding {
            Some(embedding) => {
                names.iter().position(|name| name.is_some_and(|name| is_same_model(name, &embedding.model)))
            }
            None => hints
                .iter()
                .position(|hint| names.iter().flatten().any(|name| name.to_lowercase().contains(hint))),
        }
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

/// Gemini's names are written with and without a prefix.
fn is_same_model(one: &str, other: &str) -> bool {
    one.trim_start_matches("models/") == other.trim_start_matches("models/")
}
