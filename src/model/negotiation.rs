//! Finds a form of a request that an endpoint takes, and remembers what it refused.
//!
//! A refusal's text may quote the prompt, so it only chooses what to try next. Nothing is remembered until a
//! request has been answered, and then only for the server that sent it.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::fault::Complaint;
use crate::codec::{Dialect, Feature};
use crate::domain::Name;

/// The most requests that one job sends in search of a form.
const MAX_TRIES: usize = 10;
/// An endpoint may be upgraded.
const REMEMBERED_FOR: Duration = Duration::from_hours(1);
const MAX_REMEMBERED: usize = 4096;

/// In the order in which an error is taken to be about them. A word such as "thinking" is in errors about much else.
const BEFORE_REASONING: [Feature; 16] = [
    Feature::Temperature,
    Feature::Prefill,
    Feature::ForcedTool,
    Feature::CallsWithoutThinking,
    Feature::Replay,
    Feature::Stop,
    Feature::TopP,
    Feature::TopK,
    Feature::Seed,
    Feature::Penalties,
    Feature::Verbosity,
    Feature::SingleCall,
    Feature::ServiceTier,
    Feature::StrictTools,
    Feature::ResponseFormat,
    Feature::OwnCallIds,
];

/// A body, and the form in which it asks for reasoning.
pub(super) type Form = (Bytes, Option<Feature>);

pub(super) struct Negotiation<Encode> {
    encode: Encode,
    /// A provider's own errors name their cause, and it must never be sent a request that it may keep.
    is_providers_own: bool,
    /// Without what was known or has been named.
    named: Dialect,
    /// What is left out on a guess, and how many guesses there have been.
    guess: (Vec<Feature>, usize),
    /// Those whose value was refused, where another request's may do.
    out_of_range: Vec<Feature>,
    tries: usize,
    pub(super) form: Form,
}

impl<Encode: Fn(&Dialect) -> Form> Negotiation<Encode> {
    pub(super) fn begin(known: Dialect, is_providers_own: bool, encode: Encode) -> Self {
        Self {
            form: encode(&known),
            encode,
            is_providers_own,
            named: known,
            guess: (Vec::new(), 0),
            out_of_range: Vec::new(),
            tries: 1,
        }
    }

    fn dialect(&self) -> Dialect {
        self.named.without(self.guess.0.iter().copied())
    }

    /// What of it holds for other requests too.
    pub(super) fn learned(&self) -> Dialect {
        let mut dialect = self.dialect();
        dialect.0.retain(|feature| feature.is_about_the_endpoint() && !self.out_of_range.contains(feature));
        dialect
    }

    /// Moves to another form. `false` if there is none to try.
    pub(super) fn advance(&mut self, complaint: &Complaint) -> bool {
        self.tries += 1;
        self.tries <= MAX_TRIES
            && (self.drop_named(complaint) || (complaint.parameter.is_none() && self.guess_again()))
    }

    fn drop_named(&mut self, complaint: &Complaint) -> bool {
        let last =
            [Feature::SystemRole].into_iter().chain((!self.is_providers_own).then_some(Feature::Store));
        let features: Vec<_> = BEFORE_REASONING.into_iter().chain(self.form.1).chain(last).collect();
        let in_text = |text: &'_ String| {
            let is_named = |feature: &Feature| feature.words().iter().any(|word| text.contains(word));
            features.iter().copied().filter(is_named).collect::<Vec<_>>()
        };
        let of_cap = (complaint.is_unsupported && complaint.parameter.as_deref() == Some("max_tokens"))
            .then_some(Feature::OldCapName);
        let mut suspects =
            of_cap.into_iter().chain(complaint.parameter.iter().chain([&complaint.text]).flat_map(in_text));
        let Some((feature, form)) = suspects.find_map(|feature| Some((feature, self.changed_by(feature)?)))
        else {
            return false;
        };
        self.out_of_range.extend((feature.has_range() && complaint.is_about_a_range()).then_some(feature));
        (self.named, self.form) = (self.named.without([feature]), form);
        true
    }

    /// For an error that names nothing: a chat template may refuse a system message, and a strict server what
    /// Sluice has added.
    fn guess_again(&mut self) -> bool {
        let added = [Feature::Prefill, Feature::ForcedTool, Feature::Replay, Feature::DefaultReasoning];
        let foreign = [Feature::ServiceTier, Feature::Store].into_iter().filter(|_| !self.is_providers_own);
        let system = (!self.is_providers_own).then_some(Feature::SystemRole);
        let sent = self.form.0.clone();
        while self.guess.1 < 3 {
            let (earlier, count) = (std::mem::take(&mut self.guess.0), self.guess.1 + 1);
            self.form = (self.encode)(&self.named);
            self.guess = match count {
                1 => (Vec::from_iter(system), count),
                2 => (
                    added
                        .into_iter()
                        .chain(foreign.clone())
                        .filter(|feature| self.changed_by(*feature).is_some())
                        .collect(),
                    count,
                ),
                _ if earlier.is_empty() => (earlier, count),
                _ => (earlier.into_iter().chain(system).collect(), count),
            };
            self.form = (self.encode)(&self.dialect());
            if !self.guess.0.is_empty() && self.form.0 != sent {
                return true;
            }
        }
        false
    }

    fn changed_by(&self, feature: Feature) -> Option<Form> {
        Some((self.encode)(&self.dialect().without([feature]))).filter(|form| form.0 != self.form.0)
    }
}

/// By server, and by whether the request had tools, on which it can depend what a model takes.
#[derive(Default)]
pub(super) struct Memory(Mutex<HashMap<(Name, bool), (Instant, Dialect)>>);

impl Memory {
    pub(super) fn recall(&self, key: &(Name, bool)) -> Option<Dialect> {
        self.0
            .lock()
            .get(key)
            .filter(|(since, _)| since.elapsed() < REMEMBERED_FOR)
            .map(|(_, dialect)| dialect.clone())
    }

    pub(super) fn remember(&self, key: (Name, bool), dialect: Dialect) {
        let mut all = self.0.lock();
        if all.len() >= MAX_REMEMBERED {
            all.clear();
        }
        all.insert(key, (Instant::now(), dialect));
    }
}
