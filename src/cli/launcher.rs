//! Turns the flags of `sluice wrap` and `sluice import` into those of the proxy that an agent will start.

use std::path::absolute;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};

use crate::config::Source;
use crate::desktop::{Launcher, path_text};

/// Copies the flags of `Settings` that were given. One that came from a variable and may hold a secret
/// stays a variable.
pub(super) fn of<Settings: Args>(source: &Source, matches: &ArgMatches) -> Result<Launcher> {
    let matches = matches.subcommand().map_or(matches, |(_, own)| own);
    let (mut flags, mut secret) = (Vec::new(), Vec::new());
    for arg in Settings::augment_args(Command::new("proxy")).get_arguments() {
        let id = arg.get_id().as_str();
        let Some((long, values)) = arg.get_long().zip(matches.get_raw(id)) else { continue };
        match (long, &source.file) {
            ("server", _) => {}
            ("config", Some(file)) => flags.extend(["-c".into(), path_text(&absolute(file)?)?]),
            _ if !arg.get_action().takes_values() => {
                flags.extend(matches.get_flag(id).then(|| format!("--{long}")));
            }
            _ if arg.is_hide_env_values_set()
                && matches.value_source(id) == Some(ValueSource::EnvVariable) =>
            {
                secret.extend(arg.get_env().map(|name| name.display().to_string()));
            }
            _ => flags.extend(values.flat_map(|value| [format!("--{long}"), value.display().to_string()])),
        }
    }
    flags.extend(
        matches.get_one::<String>("log").into_iter().flat_map(|level| ["--log".into(), level.clone()]),
    );
    Launcher::new(flags, secret, &source.flags)
}
