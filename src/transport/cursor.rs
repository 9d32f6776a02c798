//! What is remembered of a stream of events, so that it can be resumed.

use std::collections::VecDeque;
use std::time::Duration;

use http::HeaderValue;

use super::event::Event;
use crate::mcp::fingerprint;

const DEFAULT_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A client resumes from the last event that it read, which may be some way back.
const RECENT_IDS: usize = 64;

/// How far a stream has been read.
#[derive(Clone, Default)]
pub struct Cursor {
    pub after: Option<HeaderValue>,
    pub retry: Option<Duration>,
}

/// The ids of the last events that were written to a stream, as hashes, since a server chooses their length.
#[derive(Default)]
pub struct RecentIds(VecDeque<u64>);

impl Cursor {
    pub fn advance(&mut self, event: &Event) {
        (self.after, self.retry) = (event.id.clone().or(self.after.take()), event.retry.or(self.retry));
    }

    /// What the stream's `retry` field asks for, within reason.
    pub fn retry_delay(&self) -> Duration {
        self.retry.unwrap_or(DEFAULT_RETRY).clamp(Duration::from_millis(10), LONGEST_RETRY)
    }
}

impl RecentIds {
    pub fn note(&mut self, event: &Event) {
        let Some(id) = &event.id else { return };
        if self.0.len() == RECENT_IDS {
            self.0.pop_front();
        }
        self.0.push_back(fingerprint(id));
    }

    pub fn contains(&self, id: &HeaderValue) -> bool {
        self.0.contains(&fingerprint(id))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
