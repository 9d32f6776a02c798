//! Each provider's format, against a scripted provider. `real::providers` holds the script to the SDKs.

mod answers;
mod failures;
mod media;
mod requests;
pub(crate) mod script;
mod tools;
mod tunnel;
