//! Real SDKs on both sides of Sluice.

mod conformance;
mod demo;
mod doors;
mod main_job;
mod matrix;
mod providers;
