//! The one path from a request to an answer or a refusal. It knows no transport.
//!
//! `inline` has the steps that run beside the server, and `pipeline` those that run beside the keeper.

mod allowance;
mod answer;
mod caller;
pub mod checks;
mod content;
mod controls;
mod guard;
mod inline;
mod merged;
mod pipeline;
mod reported;
mod services;
pub mod shape;
mod spool;
mod step_times;
mod untrusted;
mod waiting;

pub use self::allowance::Allowances;
pub use self::controls::ControlsView;
pub use self::merged::MergedRefusals;
pub use self::pipeline::{BudgetQueues, LocalPipeline};
pub use self::reported::reported_rows;
pub use self::services::Gate;
pub use self::spool::Spool;
pub use self::untrusted::Untrusted;
pub use self::waiting::Waiting;
