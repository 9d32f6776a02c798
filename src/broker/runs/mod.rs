//! The keeper's pipeline behind NATS.
//!
//! A sidecar submits a request to the leading keeper by its id, under a reply subject that then stands for
//! that run. The keeper sends its events there. The sidecar polls, so that each knows that the other is
//! still there, and so that a question or a reply that was lost is sent again.

mod client;
mod leader;
mod messages;
mod remote_caller;
mod server;

pub use client::RemotePipeline;
pub use server::serve_pipeline;
