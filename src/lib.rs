//! Sluice sits between an agent and its MCP servers, and answers and governs their requests for a
//! model completion. `docs/architecture.md` gives the tour.
//!
//! A module imports only from the groups above its own.

pub mod mcp;

pub mod domain;

pub mod protocol;

pub mod limits;

pub mod config;
pub mod telemetry;

pub mod codec;
pub mod net;

pub mod oauth;

pub mod broker;
pub mod store;
pub mod transport;

pub mod gate;

pub mod cluster;
pub mod console;
pub mod hooks;
pub mod keeper;
pub mod model;
pub mod relay;
pub mod screen;

pub mod advice;
pub mod desktop;
pub mod direct;
pub mod replay;

pub mod app;

pub mod cli;
