//! Money is counted in integers. Floating point is only how it is written.

use std::fmt;
use std::ops::{Add, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// US dollars, in billionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(from = "f64", into = "f64")]
#[schemars(with = "f64")]
pub struct Usd(pub u64);

impl From<f64> for Usd {
    fn from(dollars: f64) -> Self {
        Self((dollars * 1e9).round() as u64)
    }
}

impl From<Usd> for f64 {
    fn from(usd: Usd) -> Self {
        usd.0 as f64 / 1e9
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Exact, with at least two decimals.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:09}", self.0 % 1_000_000_000);
        f.pad(&format!("{}.{:0<2}", self.0 / 1_000_000_000, fraction.trim_end_matches('0')))
    }
}

/// USD for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Price {
    pub input: Usd,
    /// Also the price of reasoning tokens.
    pub output: Usd,
    /// For input that is read from the provider's cache. Default: `input`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_input: Option<Usd>,
    /// For input that is written to the provider's cache. Default: `input`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<Usd>,
}

/// `input` includes `cached`, `cache_write` and `audio`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cached: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub audio: u64,
}

impl Price {
    /// Rounded up.
    pub fn of(&self, tokens: Tokens) -> Usd {
        let cached = tokens.cached.min(tokens.input);
        let written = tokens.cache_write.min(tokens.input - cached);
        let parts = [
            (tokens.input - cached - written, self.input),
            (cached, self.cached_input.unwrap_or(self.input)),
            (written, self.cache_write.unwrap_or(self.input)),
            (tokens.output, self.output),
        ];
        let total = parts.iter().fold(0_u128, |total, (count, price)| {
            total.saturating_add(u128::from(*count) * u128::from(price.0))
        });
        Usd(u64::try_from(total.div_ceil(1_000_000)).unwrap_or(u64::MAX))
    }

    /// The most that so many tokens can cost, whatever the cache does.
    pub fn worst_case(&self, input: u64, output: u64) -> Usd {
        let dearest = self.input.max(self.cache_write.max(self.cached_input).unwrap_or_default());
        Self { input: dearest, ..*self }.of(Tokens { input, output, ..Tokens::default() })
    }
}

/// What a budget counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Amount {
    pub requests: u64,
    pub tokens: u64,
    pub nano_usd: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Measure {
    Requests,
    Tokens,
    #[strum(serialize = "USD")]
    Usd,
}

impl Measure {
    /// So many of the units of `Amount`, as people count them.
    pub fn number(self, units: u64) -> f64 {
        if self == Self::Usd { Usd(units).into() } else { units as f64 }
    }

    /// The same as text.
    pub fn text(self, units: u64) -> String {
        if self == Self::Usd { Usd(units).to_string() } else { units.to_string() }
    }
}

impl Amount {
    pub fn of_one_call(input: u64, output: u64, cost: Option<Usd>) -> Self {
        Self { requests: 1, tokens: input.saturating_add(output), nano_usd: cost.unwrap_or_default().0 }
    }

    pub fn of(self, measure: Measure) -> u64 {
        match measure {
            Measure::Requests => self.requests,
            Measure::Tokens => self.tokens,
            Measure::Usd => self.nano_usd,
        }
    }

    fn zip(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: each(self.requests, other.requests),
            tokens: each(self.tokens, other.tokens),
            nano_usd: each(self.nano_usd, other.nano_usd),
        }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_are_exact_and_round_up() {
        let price = Price {
            input: 0.15.into(),
            output: 0.6.into(),
            cached_input: Some(0.0375.into()),
            cache_write: Some(0.2.into()),
        };
        assert_eq!(
            price.of(Tokens { input: 1_000_000, output: 1_000_000, ..Tokens::default() }).to_string(),
            "0.75"
        );
        assert_eq!(
            price.of(Tokens { input: 3, output: 1, cached: 1, cache_write: 1, audio: 0 }),
            Usd(150 + 38 + 200 + 600)
        );
        assert_eq!(price.worst_case(10, 10), Usd(8000));
        assert_eq!(price.worst_case(u64::MAX, u64::MAX), Usd(u64::MAX));
        assert_eq!((Usd::from(0.1) + Usd::from(0.2)).to_string(), "0.30");
    }
}
