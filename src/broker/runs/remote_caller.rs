//! A sidecar, as the keeper's pipeline sees it during one run.

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::messages::{Event, Update};
use crate::domain::{Agent, AskError, AskKind, Question, Refusal, Reply};
use crate::protocol::{Caller, Step};

/// Without a poll, after which the sidecar counts as gone.
const POLL_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) struct RemoteCaller {
    state: Mutex<State>,
    /// The step or the question has changed.
    pub(super) changed: Notify,
    /// There is a new question, which must not wait to be reported.
    pub(super) has_asked: Notify,
    cancellation: watch::Sender<Option<Refusal>>,
}

struct State {
    can: Vec<AskKind>,
    step: Step,
    polled: Instant,
    /// The number of the last question.
    asked: u32,
    question: Option<(Question, oneshot::Sender<Result<Reply, AskError>>)>,
}

impl RemoteCaller {
    pub(super) fn new() -> Self {
        let state =
            State { can: Vec::new(), step: Step::Admit, polled: Instant::now(), asked: 0, question: None };
        Self {
            state: state.into(),
            changed: Notify::new(),
            has_asked: Notify::new(),
            cancellation: watch::Sender::default(),
        }
    }

    pub(super) fn set_abilities(&self, can: Vec<AskKind>) {
        self.state.lock().can = can;
    }

    /// Returns what to answer, if anything.
    pub(super) fn update(&self, update: Update) -> Option<Event> {
        self.state.lock().polled = Instant::now();
        match update {
            Update::Poll(arrived) => return Some(self.status(arrived)),
            Update::Reply(number, reply) => {
                let mut state = self.state.lock();
                let is_current = number == state.asked;
                let _ = state.question.take_if(|_| is_current)?.1.send(reply);
            }
            Update::Cancel => self.cancel(Refusal::cancelled()),
            Update::Abandon => self.cancel(Refusal::lost()),
        }
        None
    }

    /// `arrived` is the last question that the sidecar is known to have.
    pub(super) fn status(&self, arrived: u32) -> Event {
        let state = self.state.lock();
        let question = state
            .question
            .as_ref()
            .map(|(question, _)| (state.asked, (state.asked > arrived).then(|| question.clone())));
        Event::Waiting { step: state.step, question }
    }

    /// Ends a run that waits for approval, which another keeper can ask for again.
    pub(super) fn hand_back_if_unspent(&self) {
        if self.state.lock().step == Step::Approval {
            self.cancel(Refusal::lost());
        }
    }

    fn cancel(&self, refusal: Refusal) {
        self.cancellation.send_modify(|first| *first = first.take().or(Some(refusal)));
    }
}

#[async_trait]
impl Agent for RemoteCaller {
    fn can(&self, kind: AskKind) -> bool {
        self.state.lock().can.contains(&kind)
    }

    async fn ask(&self, question: Question) -> Result<Reply, AskError> {
        let (sender, reply) = oneshot::channel();
        {
            let mut state = self.state.lock();
            (state.asked, state.question) = (state.asked + 1, Some((question, sender)));
        }
        self.has_asked.notify_one();
        self.changed.notify_one();
        reply.await.unwrap_or(Err(AskError::Abandoned))
    }
}

#[async_trait]
impl Caller for RemoteCaller {
    fn entered(&self, step: Step) {
        self.state.lock().step = step;
        self.changed.notify_one();
    }

    async fn cancelled(&self) -> Refusal {
        let mut cancellation = self.cancellation.subscribe();
        loop {
            let give_up = self.state.lock().polled + POLL_TIMEOUT;
            if let Some(refusal) = cancellation
                .borrow_and_update()
                .clone()
                .or_else(|| (give_up <= Instant::now()).then(Refusal::lost))
            {
                return refusal;
            }
            tokio::select! {
                _ = cancellation.changed() => {}
                () = sleep_until(give_up) => {}
            }
        }
    }
}
