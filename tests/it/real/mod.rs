//! Real SDKs on both sides of Sluice.

mod advice;
mod conformance;
mod console;
mod crash;
mod demo;
mod desktop;
mod direct;
mod doors;
mod full_disk;
mod guides;
mod kubernetes;
mod matrix;
mod model;
mod oauth;
mod observability;
mod providers;
mod sandbox;
mod siem;
mod workers;
