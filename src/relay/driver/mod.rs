//! Connects the pure `state` to the tasks and streams that do the work.
//!
//! A [`Route`] holds one server's state behind one lock, and carries out the state's actions whenever that
//! lock is released. [`Session`], [`Call`] and [`Sampling`] are handles on records, and their guards report the
//! end of a future to the state, even if the future is dropped.

mod call;
mod era;
mod handles;
mod listener;
mod replies;
mod route;
mod sampling;
mod session;
mod setup;

pub(super) use call::{Call, CallGuard};
pub(super) use handles::CallTask;
pub(super) use listener::ListenerStatus;
pub(super) use route::Route;
pub(super) use sampling::{Asker, Sampling, await_answer};
pub(super) use session::{Session, SessionGuard};
pub(super) use setup::Setup;
