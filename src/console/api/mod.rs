//! The JSON API, as `docs/console.md` gives it.

mod call;
mod changes;
mod controls;
mod grants;
mod input;
mod login;
mod reply;
mod reports;
mod reviews;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, any};

use self::call::{ApiCall, identify_again};
use super::error::ApiError;
use super::state::ConsoleState;

pub(super) fn router(console: Arc<ConsoleState>) -> Router {
    let review = only().get(reviews::get).post(reviews::decide);
    let grant = only().delete(grants::revoke);
    let server = only().get(controls::server).put(controls::set_mode).delete(controls::clear_mode);
    Router::new()
        .route("/api/session", only().get(login::user).post(login::log_in).delete(login::log_out))
        .route("/api/inbox", only().get(reviews::inbox))
        .route("/api/reviews", only().get(reviews::all))
        .merge(by_id("/api/reviews/", review))
        .route("/api/grants", only().get(grants::all).post(grants::create))
        .merge(by_id("/api/grants/", grant))
        .route("/api/audit", only().get(reports::audit))
        .route("/api/usage", only().get(reports::usage))
        .route("/api/budgets", only().get(reports::budgets))
        .route("/api/stop", only().get(controls::stops).put(controls::stop).delete(controls::resume))
        .route("/api/mcp/servers", only().get(controls::servers))
        .merge(by_id("/api/mcp/servers/", server))
        .route("/api/", only())
        .route("/api/{*unknown}", only())
        .route_layer(from_fn_with_state(console.clone(), identify_again))
        .with_state(console)
}

/// Serves only the methods that are added to it. Any other is treated as an unknown path is: the caller
/// is identified first, and then gets 404. That includes HEAD, which axum would hand to GET's handler.
fn only() -> MethodRouter<Arc<ConsoleState>> {
    let not_found = async |_: ApiCall| ApiError::no_such_path();
    any(not_found).head(not_found)
}

/// An empty id reaches the handlers too, which say what it is that does not exist.
fn by_id(prefix: &str, methods: MethodRouter<Arc<ConsoleState>>) -> Router<Arc<ConsoleState>> {
    Router::new().route(prefix, methods.clone()).route(&format!("{prefix}{{id}}"), methods)
}
