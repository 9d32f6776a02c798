//! OAuth against a scripted authorization server. `real::oauth` has the official ones.

mod client_credentials;
mod hostile;
mod login;
mod mock;
mod renewal;
mod settings;
pub(crate) mod user;
mod user_agent;
