//! The page, which is part of the binary. It holds no data, so it needs no token.

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

/// The media type and the text.
pub(super) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    macro_rules! files {
        ($($kind:expr => $($name:literal)*;)*) => {
            match path {
                "/" => Some(("text/html; charset=utf-8", include_str!("page/index.html"))),
                $($(concat!("/", $name) => Some(($kind, include_str!(concat!("page/", $name)))),)*)*
                _ => None,
            }
        };
    }
    files! {
        "image/svg+xml" => "icon.svg";
        STYLE => "base.css" "shell.css" "inbox.css" "reports.css";
        SCRIPT => "app.js" "api.js" "dom.js" "format.js" "forms.js" "hidden.js";
        SCRIPT => "inbox.js" "queue.js" "review.js" "content.js";
        SCRIPT => "grants.js" "usage.js" "chart.js" "audit.js" "controls.js";
    }
}
