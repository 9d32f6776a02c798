//! `sluice wrap`. A desktop agent starts its servers in a folder of its own, with no shell and with
//! almost none of the user's variables. So an entry that works there must spell everything out.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::{Path, absolute};

use anyhow::{Result, ensure};
use serde_json::{Map, json};

use super::check::describe_server;
use crate::app;
use crate::config::{Endpoint, Server, Source};
use crate::desktop::{Launcher, STATE_VARIABLE, chosen_servers, path_text};

/// The first finds the server's program.
const COPIED: [&str; 2] = ["PATH", STATE_VARIABLE];

pub(super) fn run(source: &Source, launcher: &Launcher) -> Result<()> {
    let config = app::check::load(source)?;
    ensure!(source.flags.listen.is_none(), "--listen and SLUICE_LISTEN are not for a server on stdio");
    let command = command_in_full(&source.flags.command)?;

    let mut entries = Map::new();
    for server in chosen_servers(&config, &source.flags)? {
        eprintln!("{}", describe_server(server));
        if source.flags.command.is_empty() && depends_on_folder(server) {
            eprintln!("warning: server {}: its command has a relative path, so give it a `cwd`", server.name);
        }
        let needed = launcher.variables(&config, server).into_iter().chain(source.flags.variables().cloned());
        let mut env: BTreeMap<_, _> = needed.map(|name| (name, String::new())).collect();
        let copied = COPIED.into_iter().map(|name| (name.into(), std::env::var(name).unwrap_or_default()));
        env.extend(copied.filter(|(_, value)| !value.is_empty()));
        for (name, _) in env.iter().filter(|(_, value)| value.is_empty()) {
            eprintln!("server {}: fill in {name}", server.name);
        }
        let args = launcher.args(&server.name, &command);
        entries
            .insert(server.name.to_string(), json!({"command": launcher.program, "args": args, "env": env}));
    }
    config.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(writeln!(stdout(), "{:#}", json!({"mcpServers": entries}))?)
}

/// With its `--`, if there is one.
fn command_in_full(words: &[String]) -> Result<Vec<String>> {
    let in_full = |(place, word): (usize, &String)| match is_local(place, word) {
        true => path_text(&absolute(word)?),
        false => Ok(word.clone()),
    };
    words.first().map(|_| Ok("--".into())).into_iter().chain(words.iter().enumerate().map(in_full)).collect()
}

fn depends_on_folder(server: &Server) -> bool {
    let Endpoint::Command(command) = &server.endpoint else { return false };
    let mut words = std::iter::once(&command.program).chain(&command.args).enumerate();
    command.cwd.is_none()
        && words.any(|(place, word)| word.resolve().is_ok_and(|word| is_local(place, &word)))
}

/// Whether a word of a command names something in the working directory. A bare program is found by
/// PATH, and a bare word such as `build` is seldom a path even where one has that name.
fn is_local(place: usize, word: &str) -> bool {
    let looks_like_a_path = word.contains('/') || (place > 0 && word.contains('.'));
    looks_like_a_path && Path::new(word).is_relative() && Path::new(word).exists()
}
