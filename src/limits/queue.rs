//! A channel that is bounded by bytes, since one message may be a million times another's size.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::channel::mpsc;
use futures::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub trait MemorySize {
    /// The memory that it holds, roughly.
    fn memory_size(&self) -> usize;
}

/// An item heavier than `capacity` fits when the queue is otherwise empty.
pub fn channel<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let capacity = u32::try_from(capacity).unwrap_or(u32::MAX);
    let (items, receiver) = mpsc::unbounded();
    (Sender { items, room: Arc::new(Semaphore::new(capacity as usize)), capacity }, Receiver(receiver))
}

pub struct Sender<T> {
    items: mpsc::UnboundedSender<(T, Option<OwnedSemaphorePermit>)>,
    room: Arc<Semaphore>,
    capacity: u32,
}

impl<T: MemorySize> Sender<T> {
    /// Waits for room, and says whether anyone still receives.
    pub async fn send(&self, item: T) -> bool {
        let room = self.room.clone().acquire_many_owned(self.share(&item)).await;
        self.items.unbounded_send((item, room.ok())).is_ok()
    }

    /// Says whether the item was taken.
    pub fn try_send(&self, item: T) -> bool {
        let room = self.room.clone().try_acquire_many_owned(self.share(&item));
        room.is_ok_and(|room| self.items.unbounded_send((item, Some(room))).is_ok())
    }

    /// Sends past the bound. For a stream's last item only.
    pub fn finish(&self, item: T) {
        let _ = self.items.unbounded_send((item, None));
    }

    pub fn is_closed(&self) -> bool {
        self.items.is_closed()
    }

    fn share(&self, item: &T) -> u32 {
        u32::try_from(item.memory_size()).unwrap_or(u32::MAX).min(self.capacity)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { items: self.items.clone(), room: self.room.clone(), capacity: self.capacity }
    }
}

pub struct Receiver<T>(mpsc::UnboundedReceiver<(T, Option<OwnedSemaphorePermit>)>);

impl<T> Receiver<T> {
    /// Takes no more items. Those that are queued can still be received.
    pub fn close(&mut self) {
        self.0.close();
    }
}

impl<T> Stream for Receiver<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(context).map(|next| next.map(|(item, _room)| item))
    }
}

impl MemorySize for bytes::Bytes {
    fn memory_size(&self) -> usize {
        size_of::<Self>() + self.len()
    }
}

impl<T: MemorySize, E: MemorySize> MemorySize for Result<T, E> {
    fn memory_size(&self) -> usize {
        self.as_ref().map_or_else(E::memory_size, T::memory_size)
    }
}
