//! Which of a server's models suit a request best.

use jiff::Timestamp;

use super::KeeperSettings;
use crate::domain::{ModelPreferences, Name};

/// For a model that has no score.
const DEFAULT_SCORE: f64 = 0.5;
/// Prices are compared for a prompt of so many tokens.
const USUAL_LENGTH: u64 = 1000;

/// `models`, the best first: by hints, then by priorities, then as they are listed.
pub(super) fn rank<'m>(
    models: &'m [Name],
    preferences: Option<&ModelPreferences>,
    settings: &KeeperSettings,
    now: Timestamp,
) -> Vec<&'m Name> {
    let Some(preferences) = preferences else { return models.iter().collect() };
    let hints: Vec<_> = preferences
        .hints
        .iter()
        .flatten()
        .filter_map(|hint| hint.name.as_deref())
        .map(str::to_lowercase)
        .collect();
    let price = |name: &Name| {
        let rates =
            preferences.cost_priority.and_then(|_| settings.pricing(name)?.rates(USUAL_LENGTH, now))?;
        Some(f64::from(rates.input + rates.output))
    };
    let prices = || models.iter().filter_map(price);
    let (cheapest, dearest) = (prices().fold(f64::INFINITY, f64::min), prices().fold(0.0, f64::max));

    let evaluate = |name: &'m Name| {
        let model = settings.config.models.get(name);
        let known_as = [Some(&**name), model.and_then(|model| model.model.as_deref())];
        let fits = |hint: &String| {
            !hint.is_empty() && known_as.iter().flatten().any(|text| text.to_lowercase().contains(hint))
        };
        let cheapness = price(name).map_or(0.0, |price| {
            if dearest > cheapest { (dearest - price) / (dearest - cheapest) } else { 1.0 }
        });
        let scores = model.map_or_default(|model| model.scores);
        let weighed = [
            (preferences.cost_priority, cheapness),
            (preferences.speed_priority, scores.speed.unwrap_or(DEFAULT_SCORE)),
            (preferences.intelligence_priority, scores.intelligence.unwrap_or(DEFAULT_SCORE)),
        ];
        let score: f64 =
            weighed.iter().map(|(priority, merit)| priority.unwrap_or(0.0).clamp(0.0, 1.0) * merit).sum();
        (hints.iter().position(fits).unwrap_or(usize::MAX), score, name)
    };
    let mut ranked: Vec<_> = models.iter().map(evaluate).collect();
    ranked.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
    ranked.into_iter().map(|(.., name)| name).collect()
}
