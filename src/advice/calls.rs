//! One server's requests, added up by call, and which of those calls were floods.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use crate::config::Window;
use crate::domain::{Allow, Api, Door, ModelKind, Name, Reason, Row, Usd};

/// A call is a flood with more requests for completions than this, or twenty times as many for embeddings.
pub(super) const MOST_REQUESTS: u32 = 100;
const EMBEDDINGS_PER_COMPLETION: u32 = 20;
/// So is one with this many times those of its tool's median call, unless it has only a few.
pub(super) const TIMES_THE_MEDIAN: u32 = 4;
const FEW_REQUESTS: u32 = 16;

#[derive(Default)]
pub(super) struct Calls {
    /// A request that is known to be of no call stands for itself.
    by_id: HashMap<String, Call>,
    /// Requests that say nothing of what the server needs.
    refused_as_off: u64,
    merged: u64,
}

#[derive(Default)]
pub(super) struct Call {
    tool: Option<String>,
    /// The end of the UTC day on which it began.
    pub(super) day: Timestamp,
    /// The highest numbers in the call, or 0 if its rows have none.
    pub(super) completions: u32,
    pub(super) embeddings: u32,
    pub(super) requests: u64,
    pub(super) over_quota: u64,
    /// Whether the quota ended it, so that it may have wanted more.
    pub(super) was_cut_short: bool,
    has_merged_rows: bool,
    pub(super) most_requested: u64,
    pub(super) longest_answer: u64,
    pub(super) cut_answers: u64,
    pub(super) largest_prompt: u64,
    pub(super) needs: BTreeSet<Allow>,
    pub(super) models: BTreeSet<Name>,
    /// Requests that a model was billed for, and what they used.
    pub(super) billed: u64,
    pub(super) tokens: u64,
    pub(super) cost: Usd,
}

pub(super) struct Sorted {
    pub(super) ordinary: Vec<Call>,
    pub(super) floods: Vec<Call>,
    pub(super) refused_as_off: u64,
    pub(super) merged: u64,
}

impl Calls {
    pub(super) fn add(&mut self, mut row: Row) {
        match (row.reason, row.count) {
            (Some(Reason::Off), count) => self.refused_as_off += count.unwrap_or(1),
            (Some(Reason::NoCall), None) => {}
            (_, Some(count)) => {
                self.merged += count;
                row.call.into_iter().for_each(|id| self.by_id.entry(id).or_default().has_merged_rows = true);
            }
            _ => self.by_id.entry(row.call.take().unwrap_or_else(|| row.id.clone())).or_default().add(row),
        }
    }

    pub(super) fn sorted(self) -> Sorted {
        let mut by_tool = HashMap::<_, Vec<u32>>::new();
        for call in self.by_id.values().filter(|call| call.size() > 0) {
            by_tool.entry(call.tool.clone()).or_default().push(call.size());
        }
        let most = |(tool, mut sizes): (_, Vec<u32>)| {
            let middle = (sizes.len() - 1) / 2;
            let median = *sizes.select_nth_unstable(middle).1;
            (tool, median.saturating_mul(TIMES_THE_MEDIAN).clamp(FEW_REQUESTS, MOST_REQUESTS))
        };
        let most: HashMap<_, _> = by_tool.into_iter().map(most).collect();
        let is_flood = |call: &Call| {
            call.has_merged_rows || most.get(&call.tool).is_some_and(|most| call.size() > *most)
        };
        let (floods, ordinary) = self.by_id.into_values().partition(is_flood);
        Sorted { ordinary, floods, refused_as_off: self.refused_as_off, merged: self.merged }
    }
}

impl Call {
    fn size(&self) -> u32 {
        self.completions.max(self.embeddings.div_ceil(EMBEDDINGS_PER_COMPLETION))
    }

    fn add(&mut self, row: Row) {
        if self.requests == 0 {
            (self.tool, self.day) = (row.tool.clone(), Window::Day.end(row.time));
        }
        let is_embedding = row.api.map(Api::kind) == Some(ModelKind::Embedding);
        let highest = if is_embedding { &mut self.embeddings } else { &mut self.completions };
        *highest = row.number_in_call.unwrap_or(0).max(*highest);
        self.requests += 1;
        if row.reason == Some(Reason::Quota) {
            self.over_quota += 1;
            self.was_cut_short |= matches!(row.door, Door::InputRequired | Door::Task);
        }
        self.most_requested = self.most_requested.max(row.max_tokens_requested.unwrap_or(0));
        for attempt in row.all_attempts().iter() {
            let Some(tokens) = attempt.tokens else { continue };
            self.models.insert(attempt.model.clone());
            self.largest_prompt = self.largest_prompt.max(tokens.input);
            if !attempt.estimated {
                self.longest_answer = self.longest_answer.max(tokens.output);
                let is_at_cap = row.max_tokens_applied.is_some_and(|cap| tokens.output >= cap);
                self.cut_answers += u64::from(is_at_cap && row.max_tokens_requested > row.max_tokens_applied);
            }
            self.tokens = self.tokens.saturating_add(attempt.amount().tokens);
        }
        self.billed += u64::from(row.input_tokens.is_some());
        self.cost = self.cost + row.cost_usd.unwrap_or_default();
        self.needs.extend((row.reason == Some(Reason::Tools)).then_some(Allow::Tools));
        if let Some(shape) = row.shape {
            self.largest_prompt = self.largest_prompt.max(shape.worst_tokens);
            self.needs.extend(shape.needs);
        }
    }
}
