//! Real SDKs on both sides of Sluice.

mod conformance;
mod console;
mod demo;
mod doors;
mod guides;
mod kubernetes;
mod main_job;
mod matrix;
mod observability;
mod providers;
