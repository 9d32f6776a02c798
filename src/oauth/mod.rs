//! Sluice as the OAuth client of a server, by MCP's authorization specification.
//!
//! An agent's own login cannot be relayed, since its token would be for the proxy's URL. `login` gets tokens in the
//! browser and stores them, and an `Authorizer` gives a proxy's requests their token and renews it.

mod assertion;
mod authorizer;
mod callback;
mod challenge;
mod client_credentials;
mod command;
mod discovery;
mod endpoints;
mod login;
mod refresh;
mod registration;
mod resource;
mod store;
mod text;
mod tokens;

pub use authorizer::Authorizer;
pub use challenge::Challenge;
pub use login::{Logout, PendingLogin, log_out};
pub use resource::Resource;
pub use store::url_of_id;
