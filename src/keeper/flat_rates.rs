//! The catalogue takes microseconds for each price, which is most of a long replay. Within one tier and one
//! hour a listed price is nearly always a plain rate, so a replay looks that up once.

use std::cell::RefCell;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::config::Window;
use crate::domain::{Name, Price, Pricing, Tokens};

/// Beyond this the cells are dropped. Time moves on, so few would be used again.
const MAX_CELLS: usize = 65_536;

/// A model, the end of an hour, how long a call may last, and prompts from a power of two up to the next.
type Cell = (Name, Timestamp, Duration, u32);

#[derive(Default)]
pub(super) struct FlatRates(RefCell<HashMap<Cell, Option<Price>>>);

impl FlatRates {
    /// For a call of so many tokens that ends within `period`, it gives what `listed` does, to a billionth of a dollar.
    pub(super) fn of(
        &self,
        model: &Name,
        listed: &Pricing,
        tokens: Tokens,
        time: Timestamp,
        period: Duration,
    ) -> Pricing {
        if matches!(listed, Pricing::Fixed(_)) || tokens.audio > 0 {
            return listed.clone();
        }
        let (mut cells, hour, size) =
            (self.0.borrow_mut(), Window::Hour.end(time), tokens.input.max(1).ilog2());
        if cells.len() == MAX_CELLS {
            cells.clear();
        }
        let flat = cells
            .entry((model.clone(), hour, period, size))
            .or_insert_with(|| flat_price(listed, hour, period, size));
        flat.map_or_else(|| listed.clone(), Pricing::Fixed)
    }
}

/// `None` unless one price holds at each corner of the cell.
fn flat_price(listed: &Pricing, end: Timestamp, period: Duration, size: u32) -> Option<Price> {
    let (shortest, longest) = (1 << size, u64::MAX >> (63 - size));
    let (first, last) =
        (end.checked_sub(Window::Hour.longest()).ok()?, end.checked_sub(Duration::from_secs(1)).ok()?);
    let price = listed.rates(shortest, first)?;
    let holds = |(input, time): (u64, Timestamp)| {
        let tokens = Tokens { input, output: input, cached: input / 2, cache_write: input / 4, audio: 0 };
        listed.of(tokens, time).is_some_and(|cost| cost.0.abs_diff(price.of(tokens).0) <= 1)
    };
    let corners = [
        (longest, last),
        (shortest, first.checked_add(period).ok()?),
        (longest, last.checked_add(period).ok()?),
    ];
    corners.into_iter().all(holds).then_some(price)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{Listing, Seller};

    #[test]
    fn it_agrees_with_the_catalogue_across_tiers_and_times_of_day() {
        let (rates, start, period) =
            (FlatRates::default(), "2027-01-09T00:00Z".parse::<Timestamp>().unwrap(), Duration::from_mins(5));
        let mut flat_ones = 0;
        for (seller, model) in
            [("openai", "gpt-6-luna"), ("deepseek", "deepseek-chat"), ("perplexity", "sonar")]
        {
            let listed = Pricing::Listed(Listing::find(&Seller::Named(seller.into()), model).unwrap());
            for step in 0..400 {
                let (time, input) = (start + Duration::from_mins(step * 7), step * step * 7919 % 400_000);
                let tokens = Tokens { input, output: step, cached: input / 3, ..Tokens::default() };
                let flat = rates.of(&Name::nearest(model), &listed, tokens, time, period);
                let most = Tokens { cached: 0, ..tokens };
                let costs =
                    |pricing: &Pricing| [pricing.of(tokens, time), pricing.worst_case(most, time, period)];
                for (own, expected) in costs(&flat).into_iter().zip(costs(&listed)) {
                    assert!(own.unwrap().0.abs_diff(expected.unwrap().0) <= 1, "{model} {time} {tokens:?}");
                }
                flat_ones += usize::from(flat != listed);
            }
        }
        assert!(flat_ones > 500, "{flat_ones}");
    }
}
