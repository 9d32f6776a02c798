//! Real SDKs on both sides of Sluice.

mod demo;
mod main_job;
