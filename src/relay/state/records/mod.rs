//! The data of one session, call, task or question, and what needs no other.

mod call;
mod form_counts;
mod pool;
mod question;
mod quota;
mod refusals;
mod server_requests;
mod session;
mod task;

pub(crate) use call::AgentRequest;
pub(super) use call::{Call, Parking};
pub(super) use form_counts::FormCounts;
pub(super) use pool::Pool;
pub(super) use question::{Asker, Place, Question, Sampling, is_own_key, new_key};
pub(super) use refusals::Refusals;
pub(crate) use session::Scope;
pub(super) use session::Session;
pub(super) use task::Task;
