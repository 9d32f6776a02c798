//! The roles that only a Kubernetes cluster needs.

pub mod callout;
pub mod injector;
