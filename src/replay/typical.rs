//! A server's average request, which stands in for one that was never read or never answered.

use crate::domain::{AttemptOutcome, ModelKind, Prompt, PromptShape, Row, Tokens};

/// Of English text.
pub(super) const BYTES_PER_TOKEN: u64 = 4;

#[derive(Default)]
pub(super) struct Typical {
    bytes: Mean,
    worst_tokens: Mean,
    messages: Mean,
    max_tokens: Mean,
    input: Mean,
    output: Mean,
    input_by_worst_case: Line,
}

#[derive(Default)]
struct Mean {
    sum: u128,
    count: u128,
}

/// A straight line through points, by least squares.
#[derive(Default)]
struct Line {
    count: f64,
    mean: (f64, f64),
    /// The sums of the products of the deviations: x by x, and x by y.
    moments: (f64, f64),
}

impl Line {
    fn add(&mut self, x: f64, y: f64) {
        self.count += 1.0;
        let deviation = x - self.mean.0;
        self.mean = (self.mean.0 + deviation / self.count, self.mean.1 + (y - self.mean.1) / self.count);
        self.moments =
            (self.moments.0 + deviation * (x - self.mean.0), self.moments.1 + deviation * (y - self.mean.1));
    }

    fn at(&self, x: f64) -> Option<f64> {
        let usual_slope = 1.0 / BYTES_PER_TOKEN as f64;
        let slope = if self.moments.0 > 0.0 { self.moments.1 / self.moments.0 } else { usual_slope };
        (self.count > 0.0).then_some(self.mean.1 + slope * (x - self.mean.0))
    }
}

impl Mean {
    fn add(&mut self, value: Option<u64>) {
        self.sum += u128::from(value.unwrap_or(0));
        self.count += u128::from(value.is_some());
    }

    fn get(&self) -> Option<u64> {
        self.sum.checked_div(self.count).map(|mean| mean as u64)
    }
}

impl Typical {
    pub(super) fn learn(&mut self, row: &Row) {
        self.bytes.add(row.shape.as_ref().map(|shape| shape.bytes));
        self.worst_tokens.add(row.shape.as_ref().map(|shape| shape.worst_tokens));
        self.messages.add(row.messages.map(|count| count as u64));
        self.max_tokens.add(row.messages.map(|_| row.max_tokens_requested.unwrap_or(Prompt::NO_LIMIT)));
        let tokens = answer_tokens(row);
        self.input.add(tokens.map(|tokens| tokens.input));
        self.output.add(tokens.map(|tokens| tokens.output));
        if let Some((shape, tokens)) = row.shape.as_ref().zip(tokens) {
            self.input_by_worst_case.add(shape.worst_tokens as f64, tokens.input as f64);
        }
    }

    /// Fills in what the row lacks.
    pub(super) fn complete(&self, row: &mut Row) {
        let guess = self.input.get().unwrap_or(0).saturating_mul(BYTES_PER_TOKEN);
        let (bytes, worst_tokens) =
            (self.bytes.get().unwrap_or(guess), self.worst_tokens.get().unwrap_or(guess));
        let embedding = row.api.is_some_and(|api| api.kind() == ModelKind::Embedding);
        row.shape.get_or_insert_with(|| PromptShape {
            bytes,
            worst_tokens,
            embedding,
            ..PromptShape::default()
        });
        if row.messages.is_none() {
            (row.messages, row.max_tokens_requested) =
                (Some(self.messages.get().unwrap_or(1) as usize), self.max_tokens.get());
        }
    }

    /// For a request whose worst case is `worst`.
    pub(super) fn tokens(&self, worst: Tokens) -> Tokens {
        let input = self.input_by_worst_case.at(worst.input as f64);
        let input =
            input.map_or(worst.input / BYTES_PER_TOKEN, |input| (input.round() as u64).min(worst.input));
        Tokens { input, output: self.output.get().unwrap_or(worst.output), ..Tokens::default() }
    }
}

/// Those of the attempt that gave the answer.
pub(super) fn answer_tokens(row: &Row) -> Option<Tokens> {
    row.all_attempts().iter().rfind(|attempt| attempt.outcome == AttemptOutcome::Answered)?.tokens
}
