//! What a session holds for the server's GET stream, and for the agent's, which is fed from it.

use std::collections::VecDeque;
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::limits::Account;
use crate::limits::queue::MemorySize;
use crate::relay::output::{Outbox, Output};
use crate::transport::{Cursor, Event, RecentIds};

/// What is kept for an agent that has no stream open. Past it, the oldest goes.
const BACKLOG_BYTES: usize = 256 << 10;
/// The same while memory is scarce, so that backlogs cannot crowd out the server's calls.
const SHORT_BACKLOG_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Listener {
    pub(crate) status: watch::Sender<ListenerStatus>,
    pub(crate) cursor: Mutex<Cursor>,
    /// Tells the reader that the cursor was moved back.
    pub(crate) reopen: Notify,
    streams: Mutex<Streams>,
}

/// Of the server's stream.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum ListenerStatus {
    #[default]
    Unopened,
    /// Calls wait for it, but only until then: some servers send no head before their first event.
    Opening(Instant),
    /// Open, or failing in a way that calls should not wait for.
    Settled,
    /// Closed while nobody has a use for it.
    Paused,
    NotOffered,
}

#[derive(Default)]
struct Streams {
    /// Dropping it ends the task that reads the server's stream.
    reader: Option<DropGuard>,
    /// The agent's stream, which ends when another replaces it.
    agent: Option<(Outbox, DropGuard)>,
    backlog: VecDeque<Event>,
    backlog_bytes: usize,
    sent_ids: RecentIds,
    open_timeout: Option<Duration>,
}

impl Listener {
    pub(crate) fn status(&self) -> ListenerStatus {
        *self.status.borrow()
    }

    pub(crate) fn is_offered(&self) -> bool {
        matches!(self.status(), ListenerStatus::Opening(_) | ListenerStatus::Settled)
    }

    /// A GET should not take much longer to arrive than the handshake took.
    pub(crate) fn note_handshake(&self, took: Duration) {
        self.streams.lock().open_timeout =
            Some((took * 3).clamp(Duration::from_millis(200), Duration::from_secs(2)));
    }

    pub(crate) fn set_reader(&self, stop: CancellationToken) {
        self.streams.lock().reader = Some(stop.drop_guard());
    }

    /// A GET will be sent after `delay`.
    pub(crate) fn set_opening(&self, delay: Duration) {
        let timeout = self.streams.lock().open_timeout.unwrap_or(Duration::from_secs(1));
        self.status.send_replace(ListenerStatus::Opening(Instant::now() + delay + timeout));
    }

    pub(super) fn pause(&self) {
        if self.status() == ListenerStatus::Settled {
            self.streams.lock().reader = None;
            self.status.send_replace(ListenerStatus::Paused);
        }
    }

    /// Feeds the agent's stream from now on, until the token is cancelled. With `after`, the server is asked
    /// for what followed that event; otherwise the agent gets what was kept for it.
    pub(crate) fn attach(&self, out: &Outbox, after: Option<HeaderValue>) -> CancellationToken {
        let (replaced, mut streams) = (CancellationToken::new(), self.streams.lock());
        (streams.agent, streams.backlog_bytes) = (Some((out.clone(), replaced.clone().drop_guard())), 0);
        let backlog = std::mem::take(&mut streams.backlog);
        if after.is_some() {
            self.cursor.lock().after = after;
            self.reopen.notify_one();
        } else {
            for event in backlog {
                out.try_send(Output::Event(event.without_id()));
            }
        }
        replaced
    }

    pub(crate) fn outbox(&self) -> Option<Outbox> {
        self.streams.lock().agent.as_ref().map(|(out, _)| out.clone()).filter(|out| !out.is_closed())
    }

    pub(crate) fn note_sent(&self, event: &Event) {
        self.streams.lock().sent_ids.note(event);
    }

    pub(crate) fn has_sent(&self, id: &HeaderValue) -> bool {
        self.streams.lock().sent_ids.contains(id)
    }

    pub(crate) fn keep_for_agent(&self, event: Event, memory: &Account) {
        let (most_bytes, least_events) =
            if memory.is_mostly_free() { (BACKLOG_BYTES, 1) } else { (SHORT_BACKLOG_BYTES, 0) };
        let streams = &mut *self.streams.lock();
        streams.backlog_bytes += event.memory_size();
        streams.backlog.push_back(event);
        while streams.backlog_bytes > most_bytes && streams.backlog.len() > least_events {
            streams.backlog_bytes -= streams.backlog.pop_front().map_or(0, |oldest| oldest.memory_size());
        }
    }
}
