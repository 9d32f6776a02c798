//! What a model's tokens cost: by the operator's `price`, or by the catalogue that `genai-prices` bundles.
//!
//! The catalogue takes tens of milliseconds to decode, so nothing reads it until a price is needed.

use std::time::{Duration, SystemTime};

use genai_prices::{PriceCalculation, PriceRequest, Usage, UsageKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Price, Tokens, Usd};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Pricing {
    Fixed(Price),
    Listed(Listing),
}

/// A model that the catalogue has. Its price may depend on the prompt's length and on the time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub provider: String,
    pub model: String,
}

/// How to find a provider in the catalogue.
#[derive(Debug, PartialEq)]
pub enum Seller {
    Named(String),
    AtUrl(String),
}

impl Pricing {
    /// `None` only for counts that the catalogue cannot price.
    pub fn of(&self, tokens: Tokens, time: Timestamp) -> Option<Usd> {
        match self {
            Self::Fixed(price) => Some(price.of(tokens)),
            Self::Listed(listing) => listing.calculate(tokens, time).map(|price| price.total_price.into()),
        }
    }

    /// The most that a call within these counts can cost, if it ends within `period` of `time`.
    pub fn worst_case(&self, most: Tokens, time: Timestamp, period: Duration) -> Option<Usd> {
        if let Self::Fixed(price) = self {
            return Some(price.worst_case(most.input, most.output));
        }
        let uses = [most, Tokens { cache_write: most.input, audio: 0, ..most }];
        let times = [time, time.checked_add(period).unwrap_or(time)];
        uses.into_iter().flat_map(|tokens| times.map(|time| self.of(tokens, time))).max().flatten()
    }

    /// USD for a million tokens, in a prompt of `length` tokens.
    pub fn rates(&self, length: u64, time: Timestamp) -> Option<Price> {
        let listing = match self {
            Self::Fixed(price) => return Some(*price),
            Self::Listed(listing) => listing,
        };
        let plain = Tokens { input: length, output: length, ..Tokens::default() };
        let rate = |dollars: f64| Usd::from(dollars * 1e6 / length as f64);
        let of_input = |tokens| listing.calculate(tokens, time).map(|price| rate(price.input_price));
        let input = of_input(plain)?;
        Some(Price {
            input,
            output: rate(listing.calculate(plain, time)?.output_price),
            cached_input: of_input(Tokens { cached: length, ..plain }).filter(|rate| *rate != input),
            cache_write: of_input(Tokens { cache_write: length, ..plain }).filter(|rate| *rate != input),
        })
    }
}

impl Listing {
    pub fn find(seller: &Seller, model: &str) -> Option<Self> {
        let usage = Usage::new();
        let request = match seller {
            Seller::Named(id) => PriceRequest::new(model, &usage).with_provider_id(id),
            Seller::AtUrl(url) => PriceRequest::new(model, &usage).with_provider_api_url(url),
        };
        let found = genai_prices::calculate(&request).ok()?;
        Some(Self { provider: found.provider_id, model: model.into() })
    }

    fn calculate(&self, tokens: Tokens, time: Timestamp) -> Option<PriceCalculation> {
        let audio = tokens.audio.min(tokens.input);
        // No provider says how much of its cache was audio, so none of the audio counts as cached.
        let cached = if audio > 0 { 0 } else { tokens.cached.min(tokens.input) };
        let counts = [
            (UsageKey::INPUT_TOKENS, tokens.input),
            (UsageKey::OUTPUT_TOKENS, tokens.output),
            (UsageKey::INPUT_AUDIO_TOKENS, audio),
            (UsageKey::CACHE_READ_TOKENS, cached),
            (UsageKey::CACHE_WRITE_TOKENS, tokens.cache_write.min(tokens.input - cached - audio)),
        ];
        let usage = Usage::from(counts.map(|(key, count)| (key, count as f64)));
        let request = PriceRequest::new(&self.model, &usage).with_provider_id(&self.provider);
        genai_prices::calculate(&request.with_timestamp(SystemTime::try_from(time).ok()?)).ok()
    }
}

#[cfg(test)]
mod tests {
    use genai_prices::Calculator;

    use super::*;

    #[test]
    fn no_use_of_a_listed_model_costs_more_than_its_reservation() {
        let (time, mut priced) = ("2027-01-09T00:29:00Z".parse().unwrap(), 0);
        let sellers = ["openai", "anthropic", "google", "aws", "azure", "deepseek"];
        for provider in Calculator::bundled().providers().filter(|provider| sellers.contains(&provider.id()))
        {
            let seller = Seller::Named(provider.id().into());
            for listing in provider.models().filter_map(|model| Listing::find(&seller, model.id())) {
                let pricing = Pricing::Listed(listing);
                let most = Tokens { input: 300_000, output: 1000, audio: 5000, ..Tokens::default() };
                let reserved = pricing.worst_case(most, time, Duration::from_mins(5)).unwrap();
                for (input, cached, cache_write, audio) in [
                    (300_000, 0, 0, 0),
                    (300_000, 0, 300_000, 0),
                    (90_000, 80_000, 10_000, 0),
                    (300_000, 9, 0, 5000),
                ] {
                    let used = Tokens { input, cached, cache_write, audio, output: 1000 };
                    let cost = pricing.of(used, time + Duration::from_mins(2)).unwrap();
                    assert!(cost <= reserved, "{pricing:?} {used:?}");
                }
                priced += 1;
            }
        }
        assert!(priced > 200, "{priced}");
    }
}
