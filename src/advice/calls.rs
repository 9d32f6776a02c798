//! One server's requests, added up by call, and which of those calls were floods.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use crate::config::Window;
use crate::domain::{Allow, Api, Door, ModelKind, Name, Prompt, Reason, Row, Usd};

/// A call is a flood with more requests for completions than this, or twenty times as many for embeddings.
pub(super) const MOST_REQUESTS: u32 = 100;
const EMBEDDINGS_PER_COMPLETION: u32 = 20;
/// So is one with this many times those of its tool's median call, unless it has only a few.
pub(super) const TIMES_THE_MEDIAN: u32 = 4;
const FEW_REQUESTS: u32 = 16;
/// A tool with fewer calls than this is judged by all of its server's.
const ENOUGH_CALLS: usize = 3;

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
    /// The most that it can have made, if its requests may also have been those of other calls.
    most_if_shared: u32,
    pub(super) requests: u64,
    pub(super) over_budget: u64,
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

    pub(super) fn sorted(mut self) -> Sorted {
        let (mut by_tool, mut all) = (HashMap::<_, Vec<u32>>::new(), Vec::new());
        for call in self.by_id.values().filter(|call| call.size() > 0) {
            by_tool.entry(call.tool.clone()).or_default().push(call.size());
            all.push(call.size());
        }
        by_tool.retain(|_, sizes| sizes.len() >= ENOUGH_CALLS);
        let most_of_tools: HashMap<_, _> =
            by_tool.into_iter().map(|(tool, sizes)| (tool, most_ordinary(sizes))).collect();
        let most_of_others = most_ordinary(all);
        let most = |call: &Call| most_of_tools.get(&call.tool).copied().unwrap_or(most_of_others);
        // An average would hide one busy call among idle ones.
        self.by_id
            .values_mut()
            .for_each(|call| call.completions = call.most_if_shared.min(most(call)).max(call.completions));
        let is_flood = |call: &Call| call.has_merged_rows || call.size() > most(call);
        let (floods, ordinary) = self.by_id.into_values().partition(is_flood);
        Sorted { ordinary, floods, refused_as_off: self.refused_as_off, merged: self.merged }
    }
}

/// The size beyond which a call is a flood among these.
fn most_ordinary(mut sizes: Vec<u32>) -> u32 {
    sizes.sort_unstable();
    let median = sizes.get(sizes.len().saturating_sub(1) / 2).copied().unwrap_or(0);
    median.saturating_mul(TIMES_THE_MEDIAN).clamp(FEW_REQUESTS, MOST_REQUESTS)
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
        *highest = row.last_in_round.or(row.number_in_call).unwrap_or(0).max(*highest);
        self.requests += 1;
        if let Some(calls) = row.possible_calls.filter(|_| !is_embedding) {
            let most = row.number_in_call.unwrap_or(0).saturating_mul(calls);
            self.most_if_shared =
                most.min(self.requests.try_into().unwrap_or(u32::MAX)).max(self.most_if_shared);
        }
        self.over_budget += u64::from(row.reason == Some(Reason::Budget));
        if row.reason == Some(Reason::Quota) {
            self.over_quota += 1;
            self.was_cut_short |= matches!(row.door, Door::InputRequired | Door::Task);
        }
        let requested = row.messages.map_or(0, |_| row.max_tokens_requested.unwrap_or(Prompt::NO_LIMIT));
        self.most_requested = self.most_requested.max(requested);
        for attempt in row.all_attempts().iter() {
            let Some(tokens) = attempt.tokens else { continue };
            self.models.insert(attempt.model.clone());
            self.largest_prompt = self.largest_prompt.max(tokens.input);
            if !attempt.estimated {
                self.longest_answer = self.longest_answer.max(tokens.output);
                let is_at_cap = row.max_tokens_applied.is_some_and(|cap| tokens.output >= cap);
                self.cut_answers += u64::from(is_at_cap && Some(requested) > row.max_tokens_applied);
            }
            self.tokens = self.tokens.saturating_add(attempt.amount().tokens);
        }
        self.billed += u64::from(row.input_tokens.is_some());
        self.cost = self.cost + row.cost_usd.unwrap_or_default();
        // A row of format 1 has neither a cause nor a shape.
        self.needs.extend((row.reason == Some(Reason::Tools) && row.cause.is_none()).then_some(Allow::Tools));
        if let Some(shape) = row.shape {
            self.largest_prompt = self.largest_prompt.max(shape.worst_tokens);
            self.needs.extend(shape.needs);
        }
    }
}
