//! Each provider's format, against a scripted provider. `real::providers` holds the script to the SDKs.

mod answers;
pub(crate) mod clouds;
mod conversations;
mod failures;
mod keys;
mod media;
mod negotiation;
mod prices;
mod requests;
pub(crate) mod script;
mod tools;
mod tunnel;
