//! The steps that ask approvers and spend money. Start reading at `steps`.

mod admit;
mod attempt;
mod batches;
mod close;
mod form;
mod grants;
mod model_call;
mod peer_model;
mod review;
mod run;
mod services;
mod steps;
mod user;

pub use self::services::{BudgetQueues, LocalPipeline};
