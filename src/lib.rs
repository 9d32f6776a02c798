//! Sluice sits between an agent and its MCP servers, and answers and governs their requests for a
//! model completion. `docs/architecture.md` gives the tour.
//!
//! A module imports only from the groups above its own.

pub mod mcp;

pub mod sampling;

pub mod config;
pub mod fair;
pub mod telemetry;

pub mod broker;
pub mod store;
pub mod transport;

pub mod gate;

pub mod console;
pub mod injector;
pub mod keeper;
pub mod model;
pub mod proxy;
pub mod screen;

pub mod app;

pub mod cli;
