//! Real SDKs on both sides of Sluice.

mod main_job;
