//! What the peers of Sluice saw for themselves. Nothing here is Sluice's own word.

use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::harness::{eventually, within};

/// In every prompt and every answer.
pub(super) const MARKER: &str = "MARKER-5c1e0b";
/// In every prompt, until the screen redacts it. So the provider can tell that it was screened.
pub(super) const UNSCREENED: &str = "UNSCREENED";
/// The screen denies a prompt that has this.
pub(super) const FORBIDDEN: &str = "FORBIDDEN";
/// A person who allows a prompt adds this, and the place of the decision among its request's.
pub(super) const STAMP: &str = "allowed#";

#[derive(Default)]
pub(super) struct Journal {
    seen: Mutex<Seen>,
    /// Counts ordinary calls, which are paced. Faults are timed by it.
    ticks: watch::Sender<usize>,
}

#[derive(Default)]
pub(super) struct Seen {
    /// By number.
    pub(super) requests: Vec<Request>,
    /// Each with whether it succeeded.
    pub(super) ordinary_calls: Vec<(Call, bool)>,
    /// Times in which the test's own process did not get to run.
    pub(super) standstills: Vec<Range<Instant>>,
    pub(super) outages: Vec<Outage>,
    /// What the provider was sent for the rogue sidecar: each prompt, its cap, and the tokens billed.
    pub(super) rogue_calls: Vec<(String, u64, u64)>,
    /// When each began.
    pub(super) waves: Vec<Instant>,
}

/// A tool call in which the server asks for one completion.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) route: Route,
    pub(super) is_forbidden: bool,
    pub(super) asked: Option<Instant>,
    pub(super) decisions: Vec<Decision>,
    pub(super) model_calls: Vec<ModelCall>,
    pub(super) endings: Vec<(Instant, Ending)>,
    /// Once it has ended.
    pub(super) call: Option<Call>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Route {
    pub(super) sidecar: usize,
    pub(super) era: Era,
    pub(super) rules: Rules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Era {
    Legacy,
    Modern,
}

/// Each is a server of the config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Rules {
    Auto,
    Screened,
    /// By the screen, and then by a person.
    Reviewed,
    /// Each wave has a small budget of its own, so that one runs out amid every fault.
    Capped(usize),
}

/// Made at a console.
#[derive(Debug)]
pub(super) struct Decision {
    /// A keeper that takes over asks again, under another id.
    pub(super) review: String,
    pub(super) allows: bool,
    pub(super) status: Option<u16>,
}

/// One that the provider received.
#[derive(Debug)]
pub(super) struct ModelCall {
    pub(super) billed_tokens: u64,
    pub(super) was_screened: bool,
    pub(super) stamp: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Ending {
    Answered(String),
    Refused(String),
}

/// A tool call, as its agent saw it.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) sidecar: usize,
    pub(super) during: Range<Instant>,
    /// Of the last legacy session that it was sent in.
    pub(super) session_opened: Option<Instant>,
    pub(super) responses: usize,
}

/// A time in which one end of the MCP traffic was itself killed.
pub(super) struct Outage {
    pub(super) of: End,
    pub(super) during: Range<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Server,
    Sidecar(usize),
}

impl Journal {
    pub(super) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock()
    }

    pub(super) fn note<T>(&self, number: usize, write: impl FnOnce(&mut Request) -> T) -> T {
        write(&mut self.seen().requests[number])
    }

    pub(super) fn note_ending(&self, number: usize, ending: Ending) {
        self.note(number, |request| request.endings.push((Instant::now(), ending)));
    }

    pub(super) fn note_ordinary(&self, call: Call, succeeded: bool) {
        self.seen().ordinary_calls.push((call, succeeded));
        self.ticks.send_modify(|ticks| *ticks += 1);
    }

    pub(super) async fn ticks(&self, count: usize) {
        let (goal, mut ticks) = (*self.ticks.borrow() + count, self.ticks.subscribe());
        within("ordinary calls", ticks.wait_for(|ticks| *ticks >= goal)).await.unwrap();
    }

    /// Waits until this holds of a request that is yet to be sent.
    pub(super) async fn next_request(&self, what: &str, holds: impl Fn(&Request) -> bool) {
        let first = self.seen().requests.len();
        eventually(what, async || self.seen().requests[first..].iter().any(&holds)).await;
    }
}

impl Seen {
    /// Without the standstills, which are the machine's doing and not Sluice's.
    pub(super) fn length_of(&self, time: Range<Instant>) -> Duration {
        let within = |still: &Range<Instant>| still.end.min(time.end) - still.start.max(time.start);
        (time.end - time.start).saturating_sub(self.standstills.iter().map(within).sum())
    }

    /// From the server's asking to the request's first ending.
    pub(super) fn wait_of(&self, request: &Request) -> Option<Duration> {
        Some(self.length_of(request.asked?..request.endings.first()?.0))
    }
}

impl Request {
    pub(super) fn new(route: Route, is_forbidden: bool) -> Self {
        let (decisions, model_calls, endings) = (Vec::new(), Vec::new(), Vec::new());
        Self { route, is_forbidden, asked: None, decisions, model_calls, endings, call: None }
    }

    pub(super) fn ending(&self) -> Option<&Ending> {
        self.endings.first().map(|(_, ending)| ending)
    }

    pub(super) fn was_answered(&self) -> bool {
        matches!(self.ending(), Some(Ending::Answered(_)))
    }

    pub(super) fn billed_tokens(&self) -> u64 {
        self.model_calls.iter().map(|call| call.billed_tokens).sum()
    }
}

impl Rules {
    pub(super) fn server(self) -> String {
        match self {
            Self::Capped(wave) => format!("capped-{wave}"),
            other => format!("{other:?}").to_lowercase(),
        }
    }
}

/// A request's tool is named so, and its prompt quotes the name. That ties jobs and rows to it.
pub(super) fn tool(number: usize) -> String {
    format!("ask#{number}")
}

pub(super) fn request_in(text: &str) -> Option<usize> {
    number_after("ask#", text)
}

pub(super) fn number_after(label: &str, text: &str) -> Option<usize> {
    text.split_once(label)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

pub(super) fn answer_to(number: usize) -> String {
    format!("{MARKER} answer to {}", tool(number))
}
