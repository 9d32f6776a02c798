//! The `sluice login` command that an agent's error gives its user to paste.

use std::path::Path;

use super::resource::Resource;
use crate::config::{self, Config};

/// It finds the proxy's settings and state directory, from any folder.
pub(super) fn login_command(
    name: &str,
    remote: &config::Remote,
    resource: &Resource,
    config: &Config,
) -> String {
    let url = &resource.endpoints.server;
    let server = match url.query() {
        _ if remote.is_in_file => name,
        None => url.as_str(),
        // It may hold a key.
        Some(_) => resource.store.id(),
    };
    // An agent's environment is seldom that of its user's terminal.
    let state_home = std::env::var("XDG_STATE_HOME").ok();
    let state_home =
        state_home.filter(|home| config.state_dir().is_ok_and(|dir| dir == Path::new(home).join("sluice")));
    let variable = state_home.map_or_default(|home| format!("XDG_STATE_HOME={} ", quote(&home)));
    let file = config.path.as_ref().map_or_default(|path| format!(" -c {}", quote(&path.to_string_lossy())));
    match server.starts_with('-') {
        true => format!("{variable}sluice login{file} -- {server}"),
        false => format!("{variable}sluice login {}{file}", quote(server)),
    }
}

fn quote(word: &str) -> String {
    match word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:".contains(&byte)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
