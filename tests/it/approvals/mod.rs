//! The built-in approvers, inside the proxy and over NATS.

mod screen;
