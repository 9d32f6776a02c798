//! The delays between tries.

use std::time::Duration;

use backon::ExponentialBuilder;

/// Delays that double from `first` up to `longest`. They never end, so the caller needs a deadline.
pub const fn doubling(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times()
}

/// Keeps those that failed together from trying again together. Unlike `backon`'s own jitter, which
/// only lengthens a delay, this leaves the mean as it is.
pub fn jitter(delay: Duration) -> Duration {
    delay.mul_f64(rand::random_range(0.5..1.5))
}
