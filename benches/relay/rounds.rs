//! Interleaved rounds, so that a slow spell of the machine falls on every variant alike.

use std::time::Duration;

use anyhow::Context;
use indexmap::IndexMap;

use crate::stage::Variant;

/// Over twice the longest trial that can be asked for.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(150);

/// What each variant measured in each round. One that failed has nothing.
pub(crate) struct Rounds<T>(IndexMap<String, Vec<T>>);

/// A figure for each variant that it applies to; `None` for one that failed.
#[derive(Clone)]
pub(crate) struct Figures(pub(crate) IndexMap<String, Option<f64>>);

impl<T> Rounds<T> {
    /// A wrong reply ends the run, unless it came through a proxy that was named on the command line.
    pub(crate) async fn run<C: AsRef<Variant>>(
        case: &str,
        rounds: usize,
        entrants: &[C],
        trial: impl AsyncFn(&C) -> anyhow::Result<T>,
    ) -> anyhow::Result<Self> {
        eprintln!("{case}");
        let mut results: Vec<_> = entrants.iter().map(|_| Some(Vec::new())).collect();
        for round in 0..rounds {
            // Each round begins with another, since going first or last may matter.
            for index in (0..entrants.len()).map(|turn| (round + turn) % entrants.len()) {
                let (entrant, Some(measured)) = (&entrants[index], &mut results[index]) else { continue };
                let outcome = tokio::time::timeout(TRIAL_TIMEOUT, trial(entrant)).await.context("it hangs");
                match outcome.flatten().with_context(|| format!("{case}, {}", entrant.as_ref().name())) {
                    Ok(sample) => measured.push(sample),
                    Err(fault) if matches!(entrant.as_ref(), Variant::Other(_)) => {
                        eprintln!("{fault:#}");
                        results[index] = None;
                    }
                    Err(fault) => return Err(fault),
                }
            }
        }
        let names = entrants.iter().map(|entrant| entrant.as_ref().name().to_owned());
        Ok(Self(names.zip(results.into_iter().map(Option::unwrap_or_default)).collect()))
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub(crate) fn median<F: Into<Option<f64>>>(&self, figure: impl Fn(&T) -> F) -> Figures {
        let median = |(name, samples): (&String, &Vec<T>)| {
            let mut values: Vec<_> = samples.iter().filter_map(|sample| figure(sample).into()).collect();
            (samples.is_empty() || !values.is_empty()).then(|| (name.clone(), quantile(&mut values, 0.5)))
        };
        Figures(self.0.iter().filter_map(median).collect())
    }
}

impl Figures {
    pub(crate) fn of(&self, variant: &Variant) -> Option<f64> {
        *self.0.get(variant.name())?
    }

    /// What each of the others adds to the figure of `base`.
    pub(crate) fn added_to(&self, base: &Variant) -> Self {
        let others = self.0.iter().filter(|(name, _)| *name != base.name());
        let added = |figure: Option<f64>| Some(figure? - self.of(base)?);
        Self(others.map(|(name, figure)| (name.clone(), added(*figure))).collect())
    }

    pub(crate) fn divided_by(&self, divisors: &Self) -> Self {
        let ratio = |name, figure: Option<f64>| Some(figure? / (*divisors.0.get::<String>(name)?)?);
        Self(self.0.iter().map(|(name, figure)| (name.clone(), ratio(name, *figure))).collect())
    }
}

/// Side by side, with each part's label after the variant's name.
impl<Label: std::fmt::Display> FromIterator<(Label, Self)> for Figures {
    fn from_iter<Parts: IntoIterator<Item = (Label, Self)>>(parts: Parts) -> Self {
        let labelled = |(label, figures): (Label, Self)| {
            figures.0.into_iter().map(move |(name, figure)| (format!("{name}, {label}"), figure))
        };
        Self(parts.into_iter().flat_map(labelled).collect())
    }
}

/// Interpolates between neighbours.
pub(crate) fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    let rank = values.len().checked_sub(1)? as f64 * share;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}
