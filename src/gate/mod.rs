//! The one path from a request to an answer or a refusal. It knows no transport.
//! Start reading at `steps`.

mod admit;
mod attempt;
mod close;
mod content;
mod controls;
mod grants;
mod merged;
mod model_call;
mod peer_model;
mod review;
mod run;
mod services;
mod spool;
mod steps;
mod user;
mod waiting;

pub use self::controls::ControlsView;
pub use self::merged::MergedRefusals;
pub use self::services::Gate;
pub use self::spool::Spool;
pub use self::waiting::Waiting;
