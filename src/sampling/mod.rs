//! The words that doors, the gate, workers and the keeper share. Nothing here knows a transport.

mod agent;
mod controls;
mod job;
mod keeper;
mod media;
mod money;
mod name;
mod prompt;
mod refusal;
mod reports;
mod request;
mod row;
mod tools;

pub use agent::*;
pub use controls::*;
pub use job::*;
pub use keeper::*;
pub use media::*;
pub use money::*;
pub use name::*;
pub use prompt::*;
pub use refusal::*;
pub use reports::*;
pub use request::*;
pub use row::*;
pub use tools::*;
