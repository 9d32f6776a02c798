//! The MCP configs of desktop agents: where they are, and how Sluice goes into their entries and out again.

mod agent;
mod backups;
mod document;
mod endpoint;
mod entry;
mod file;
mod launcher;
mod plan;
mod recognize;
mod summary;
mod unwrap;
mod wrap;

pub use agent::usual_files;
pub use backups::Backups;
pub use file::AgentFile;
pub use launcher::{Launcher, STATE_VARIABLE, chosen_servers, is_variable_name, path_text};
pub use plan::{Outcome, Plan};
pub use recognize::{import_hint, is_named_as_agents};
pub use wrap::Wrapper;
