//! The words that doors, the gate, workers and the keeper share. Nothing here knows a transport.

mod agent;
mod content;
mod controls;
mod embedding;
mod media;
mod money;
mod name;
mod parameters;
mod pricing;
mod prompt;
mod refusal;
mod request;
mod review;
mod row;
mod rules;
mod tools;

pub use agent::*;
pub use content::*;
pub use controls::*;
pub use embedding::*;
pub use media::*;
pub use money::*;
pub use name::*;
pub use parameters::*;
pub use pricing::*;
pub use prompt::*;
pub use refusal::*;
pub use request::*;
pub use review::*;
pub use row::*;
pub use rules::*;
pub use tools::*;
