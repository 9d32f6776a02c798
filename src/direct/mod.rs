//! The direct door: the providers' own APIs, for servers that call a model by an SDK.

mod caller;
mod decode;
mod handler;
mod reply;
mod route;
mod shared;

pub use self::caller::Callers;
pub use self::decode::{Encoding, decode};
pub use self::handler::handle;
pub use self::route::is_api_path;
pub use self::shared::SharedServers;
