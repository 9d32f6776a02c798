//! Sorts a child's one stream of messages into a stream for each request, as HTTP has.

use std::collections::{BTreeMap, HashMap};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Event, Fault};
use crate::limits::queue::{self, Receiver, Sender};
use crate::mcp::{Era, Frame, Id, Kind, Member, MessageId, Method, Unreadable, build, capabilities, meta};

type Item = Result<Event, Fault>;

/// Whether one client's ids are all that the child sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    OneClient,
    ManyClients,
}

pub(super) struct Routes {
    sharing: Sharing,
    limit: usize,
    stdin: Sender<Bytes>,
    /// The server's own requests, and whatever no open request can take.
    unasked: Sender<Item>,
    table: Mutex<Table>,
    opened: Notify,
}

#[derive(Default)]
struct Table {
    next: u64,
    waiting: BTreeMap<u64, Arc<Waiter>>,
    by_id: HashMap<Id, u64>,
    by_token: HashMap<Id, u64>,
    ended: Option<Fault>,
}

struct Waiter {
    number: u64,
    id: Alias,
    token: Option<Alias>,
    method: Method,
    era: Era,
    events: Sender<Item>,
}

/// An id or a progress token, as JSON. The child gets another if the agent's could be mistaken.
struct Alias {
    agents: String,
    childs: Option<String>,
}

impl Alias {
    fn sent(&self) -> &str {
        self.childs.as_ref().unwrap_or(&self.agents)
    }

    fn to_restore(&self) -> Option<&str> {
        self.childs.as_ref().map(|_| self.agents.as_str())
    }
}

impl Routes {
    pub(super) fn new(sharing: Sharing, limit: usize, stdin: Sender<Bytes>, unasked: Sender<Item>) -> Self {
        Self { sharing, limit, stdin, unasked, table: Mutex::default(), opened: Notify::new() }
    }

    /// The request as the child must get it, and the stream of what comes back for it.
    pub(super) fn open(self: &Arc<Self>, request: &Frame) -> Result<(Frame, Awaited), Fault> {
        let request_meta = request.meta();
        let (events, receiver) = queue::channel(self.limit);
        let mut table = self.table.lock();
        table.ended.clone().map_or(Ok(()), Err)?;
        table.next += 1;
        let number = table.next;
        let alias = |agents: &str, in_use: &mut HashMap<Id, u64>| {
            let id = Id::new(agents);
            // With many clients, even a free id may still be due a late reply that is another's.
            let unsafe_id = self.sharing == Sharing::ManyClients
                || matches!(id, Id::Fragile(_))
                || in_use.contains_key(&id);
            let alias =
                Alias { agents: agents.into(), childs: unsafe_id.then(|| format!("\"sluice-{number}\"")) };
            in_use.insert(Id::new(alias.sent()), number);
            alias
        };
        let id = alias(request.raw_id(), &mut table.by_id);
        let token = request_meta.get(meta::PROGRESS_TOKEN).map(|token| alias(token, &mut table.by_token));
        let era = capabilities::era(&request_meta);
        let waiter = Arc::new(Waiter { number, id, token, method: request.method(), era, events });
        table.waiting.insert(number, waiter.clone());
        drop(table);
        self.opened.notify_waiters();

        let mut sent = waiter.id.childs.as_ref().map_or_else(|| request.clone(), |id| request.with_id(id));
        if let Some(token) = waiter.token.as_ref().and_then(|token| token.childs.as_deref()) {
            sent = sent.with_member(Member::Meta, &request_meta.with(&[(meta::PROGRESS_TOKEN, Some(token))]));
        }
        Ok((sent, Awaited { routes: self.clone(), number, receiver }))
    }

    /// A notification or a response as the child must get it.
    pub(super) fn outgoing(&self, frame: &Frame) -> Result<Frame, Fault> {
        let table = self.table.lock();
        table.ended.clone().map_or(Ok(()), Err)?;
        let cancelled =
            frame.member(Member::RequestId).filter(|_| frame.method() == Method::Cancelled).map(Id::new);
        let waiter =
            cancelled.and_then(|id| table.waiting.values().find(|waiter| Id::new(&waiter.id.agents) == id));
        Ok(waiter
            .map_or_else(|| frame.clone(), |waiter| frame.with_member(Member::RequestId, waiter.id.sent())))
    }

    pub(super) async fn deliver(&self, frame: Frame) {
        if frame.is_response() {
            if let Some(waiter) = self.take(&frame.id()) {
                let frame = restore_subscription(frame, &waiter);
                let frame = waiter.id.to_restore().map(|id| frame.with_id(id)).unwrap_or(frame);
                return waiter.events.finish(Ok(frame.into()));
            }
        } else if let Some((waiter, frame)) = self.addressee(&frame) {
            return self.notify(&waiter, frame.into()).await;
        }
        self.unasked.send(Ok(frame.into())).await;
    }

    pub(super) async fn unreadable(&self, cause: Unreadable, message_id: MessageId) {
        let waiter = if let MessageId::Response(id) = &message_id { self.take(&Id::new(id)) } else { None };
        let fault = Err(Fault::Unreadable(cause, message_id));
        match waiter {
            Some(waiter) => waiter.events.finish(fault),
            None => drop(self.unasked.send(fault).await),
        }
    }

    /// Fails every open request, and every later one.
    pub(super) fn end(&self, how: String) {
        let fault = Fault::Exited(how);
        let table = std::mem::replace(
            &mut *self.table.lock(),
            Table { ended: Some(fault.clone()), ..Table::default() },
        );
        for events in table.waiting.values().map(|waiter| &waiter.events).chain([&self.unasked]) {
            events.finish(Err(fault.clone()));
        }
    }

    /// Which request a notification goes with, and the notification as its agent must get it.
    fn addressee(&self, frame: &Frame) -> Option<(Arc<Waiter>, Frame)> {
        if frame.kind() != Kind::Notification {
            return None;
        }
        let table = self.table.lock();
        let find =
            |index: &HashMap<Id, u64>, json: &str| table.waiting.get(index.get(&Id::new(json))?).cloned();
        let restore = |member, alias: &Alias| {
            alias.to_restore().map_or_else(|| frame.clone(), |own| frame.with_member(member, own))
        };
        if frame.method() == Method::Cancelled {
            // Any other cancellation is of a request of the server's own.
            let waiter = find(&table.by_id, frame.member(Member::RequestId)?)
                .filter(|waiter| waiter.method == Method::Listen)?;
            let frame = restore_subscription(restore(Member::RequestId, &waiter.id), &waiter);
            return Some((waiter, frame));
        }
        if frame.method() == Method::Progress {
            let waiter = find(&table.by_token, frame.member(Member::ProgressToken)?)?;
            let frame = restore(Member::ProgressToken, waiter.token.as_ref()?);
            return Some((waiter, frame));
        }
        if let Some(subscription) = frame.meta().get(meta::SUBSCRIPTION_ID) {
            let waiter = find(&table.by_id, subscription)?;
            let frame = restore_subscription(frame.clone(), &waiter);
            return Some((waiter, frame));
        }
        // Nothing says. On a request's own stream, a log line stays ahead of the result that followed it.
        let mut requests = table.waiting.values().rev().filter(|waiter| waiter.method != Method::Listen);
        let newest = requests.next()?;
        let may_be_anothers = self.sharing == Sharing::ManyClients && requests.next().is_some();
        (!may_be_anothers).then(|| (newest.clone(), frame.clone()))
    }

    /// A slow reader holds the child back while it is the only one. It never holds up another.
    async fn notify(&self, waiter: &Waiter, event: Event) {
        let opened = self.opened.notified();
        let alone = self.table.lock().waiting.len() <= 1;
        let taken = tokio::select! {
            biased;
            _ = tokio::task::coop::unconstrained(waiter.events.send(Ok(event))) => true,
            () = opened, if alone => false,
            () = std::future::ready(()), if !alone => false,
        };
        if !taken {
            self.abandon(waiter.number);
            waiter.events.finish(Err(Fault::Unread));
        }
    }

    fn take(&self, id: &Id) -> Option<Arc<Waiter>> {
        let mut table = self.table.lock();
        let number = *table.by_id.get(id)?;
        table.remove(number)
    }

    /// A modern request is cancelled by leaving it, which over stdio has to be said.
    fn abandon(&self, number: u64) {
        if let Some(waiter) = self.table.lock().remove(number).filter(|waiter| waiter.era == Era::Modern) {
            self.stdin.try_send(build::cancelled(waiter.id.sent()).line());
        }
    }
}

impl Table {
    fn remove(&mut self, number: u64) -> Option<Arc<Waiter>> {
        let waiter = self.waiting.remove(&number)?;
        self.by_id.remove(&Id::new(waiter.id.sent()));
        if let Some(token) = &waiter.token {
            self.by_token.remove(&Id::new(token.sent()));
        }
        Some(waiter)
    }
}

/// A subscription is known by its request's id.
fn restore_subscription(frame: Frame, waiter: &Waiter) -> Frame {
    let Some(id) = waiter.id.to_restore().filter(|_| waiter.method == Method::Listen) else { return frame };
    frame.with_member(Member::Meta, &frame.meta().with(&[(meta::SUBSCRIPTION_ID, Some(id))]))
}

/// What comes back for one request, up to its response.
pub(super) struct Awaited {
    routes: Arc<Routes>,
    number: u64,
    receiver: Receiver<Item>,
}

impl Stream for Awaited {
    type Item = Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Item>> {
        self.receiver.poll_next_unpin(context)
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        self.routes.abandon(self.number);
    }
}
