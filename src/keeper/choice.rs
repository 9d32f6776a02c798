//! Which of a server's models suit a request best.

use jiff::Timestamp;

use crate::config::Config;
use crate::domain::{Name, Pricing, PromptShape, Tokens};

/// For a model that has no score.
const DEFAULT_SCORE: f64 = 0.5;
/// Prices are compared for a prompt of so many tokens.
const USUAL_LENGTH: u64 = 1000;

/// A model's prices, for a call of so many tokens.
pub(super) type PricingOf<'a> = &'a dyn Fn(&Name, Tokens) -> Option<Pricing>;

/// `models`, the best first: by hints, then by priorities, then as they are listed.
pub(super) fn rank<'m>(
    models: &'m [Name],
    shape: Option<&PromptShape>,
    config: &Config,
    pricing: PricingOf<'_>,
    now: Timestamp,
) -> Vec<&'m Name> {
    let Some(PromptShape { hinted, priorities, .. }) = shape.filter(|_| models.len() > 1) else {
        return models.iter().collect();
    };
    let price = |name: &Name| {
        let rates = (priorities.cost > 0.0)
            .then(|| pricing(name, Tokens { input: USUAL_LENGTH, ..Tokens::default() }))??
            .rates(USUAL_LENGTH, now)?;
        Some(f64::from(rates.input + rates.output))
    };
    let prices = || models.iter().filter_map(price);
    let (cheapest, dearest) = (prices().fold(f64::INFINITY, f64::min), prices().fold(0.0, f64::max));

    let evaluate = |name: &'m Name| {
        let cheapness = price(name).map_or(0.0, |price| {
            if dearest > cheapest { (dearest - price) / (dearest - cheapest) } else { 1.0 }
        });
        let scores = config.models.get(name).map_or_default(|model| model.scores);
        let weighed = [
            (priorities.cost, cheapness),
            (priorities.speed, scores.speed.unwrap_or(DEFAULT_SCORE)),
            (priorities.intelligence, scores.intelligence.unwrap_or(DEFAULT_SCORE)),
        ];
        let score: f64 = weighed.iter().map(|(priority, merit)| priority * merit).sum();
        (hinted.get(name).copied().unwrap_or(usize::MAX), score, name)
    };
    let mut ranked: Vec<_> = models.iter().map(evaluate).collect();
    ranked.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
    ranked.into_iter().map(|(.., name)| name).collect()
}
