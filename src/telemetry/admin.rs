//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::Metrics;

/// Names what the process still waits for, or `None` when it is ready.
pub type Awaited = Arc<dyn Fn() -> Option<&'static str> + Send + Sync>;

pub fn router(metrics: Metrics, awaited: Awaited) -> Router {
    let scrape = async move || match metrics.render() {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    };
    let ready = async move || match awaited() {
        Some(what) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {what}\n")),
        None => (StatusCode::OK, "ready\n".into()),
    };
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
}
