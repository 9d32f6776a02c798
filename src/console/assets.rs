//! The page, which is part of the binary. It holds no data, so it needs no token.

use axum::Router;
use axum::routing::any;

use super::error::ApiError;
use super::response;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

macro_rules! files {
    ($($kind:expr => $($name:literal)*;)*) => {
        &[
            ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
            $($((concat!("/", $name), $kind, include_str!(concat!("page/", $name))),)*)*
        ]
    };
}

/// The path, the media type and the text of each.
const FILES: &[(&str, &str, &str)] = files! {
    "image/svg+xml" => "icon.svg";
    STYLE => "base.css" "shell.css" "inbox.css" "reports.css";
    SCRIPT => "app.js" "api.js" "dom.js" "format.js" "forms.js" "hidden.js";
    SCRIPT => "inbox.js" "queue.js" "review.js" "content.js";
    SCRIPT => "grants.js" "usage.js" "chart.js" "audit.js" "controls.js";
};

pub(super) fn router() -> Router {
    let not_found = async || ApiError::no_such_path();
    FILES.iter().fold(Router::new().fallback(not_found), |router, &(path, kind, text)| {
        router.route(path, any(not_found).get(async move || response::typed(kind, text.into())))
    })
}
