//! The words that doors, the gate and workers share. Nothing here knows a transport.

mod agent;
mod job;
mod name;
mod prompt;
mod refusal;
mod request;
mod row;

pub use agent::{Agent, Ask, Gone, Reply};
pub use job::{
    Completion, Decision, Failure, FailureKind, Job, ModelReply, Offer, Stage, Taken, Undelivered, Usage,
    Verdict, Workers,
};
pub use name::{Name, Who};
pub use prompt::{Answer, Block, Content, Message, ModelPreferences, Prompt, Role};
pub use refusal::{Reason, Refusal};
pub use request::{Door, Mode, Outcome, Request, Standing};
pub use row::{Decided, Ending, Row};
