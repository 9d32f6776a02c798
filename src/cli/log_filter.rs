//! Which log lines are written, as `--log` or RUST_LOG says.

use tracing_subscriber::filter::{LevelFilter, Targets};

/// RUST_LOG may be meant for the agent or the server too, so what it says of other programs changes nothing.
pub(super) fn inherited(default: &str) -> String {
    let inherited = std::env::var("RUST_LOG").unwrap_or_default();
    let ours = inherited.split(',').filter(|directive| parse(directive).is_ok());
    std::iter::once(default).chain(ours).collect::<Vec<_>>().join(",")
}

/// The library takes any other word for a module, and would then log nothing at all.
pub(super) fn parse(text: &str) -> Result<String, &'static str> {
    let is_level = |directive: &str| !directive.is_empty() && directive.parse::<LevelFilter>().is_ok();
    let is_known =
        |directive: &str| is_level(directive) || directive.contains('=') || directive.starts_with("sluice");
    match text.split(',').all(is_known) && text.parse::<Targets>().is_ok() {
        true => Ok(text.into()),
        false => Err("the levels are off, error, warn, info, debug and trace"),
    }
}
