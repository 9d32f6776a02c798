//! A rate with a burst. No I/O or clock.

use tokio::time::Instant;

pub struct TokenBucket {
    /// Tokens that come back each second.
    rate: u32,
    burst: u32,
    tokens: f64,
    refilled: Instant,
}

impl TokenBucket {
    pub fn full(rate: u32, burst: u32, now: Instant) -> Self {
        Self { rate, burst, tokens: burst.into(), refilled: now }
    }

    pub fn try_take(&mut self, count: u32, now: Instant) -> bool {
        let earned = (now - std::mem::replace(&mut self.refilled, now)).as_secs_f64() * f64::from(self.rate);
        self.tokens = (self.tokens + earned).min(self.burst.into());
        let has_enough = self.tokens >= count.into();
        if has_enough {
            self.tokens -= f64::from(count);
        }
        has_enough
    }

    pub fn give_back(&mut self, count: u32) {
        self.tokens += f64::from(count);
    }
}
