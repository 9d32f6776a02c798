//! `sluice wrap`. A desktop agent starts its servers in a folder of its own, with no shell and with
//! almost none of the user's variables. So an entry that works there must spell everything out.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::{Path, absolute};

use anyhow::{Context, Result, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory};
use serde_json::{Map, json};

use super::args::Cli;
use super::check::describe_server;
use crate::app;
use crate::config::{Config, Endpoint, KEY_VARIABLE, Server, Source};

/// The first finds the server's program, and the second the store that this shell's `sluice stop` reaches.
const COPIED: [&str; 2] = ["PATH", "XDG_STATE_HOME"];
/// The MCP SDKs pass these on, so a blank must not replace them.
const GIVEN_BY_AGENTS: [&str; 5] = ["HOME", "LOGNAME", "SHELL", "TERM", "USER"];

pub(super) fn run(source: &Source, matches: &ArgMatches) -> Result<()> {
    let config = app::check::load(source)?;
    ensure!(source.flags.listen.is_none(), "--listen and SLUICE_LISTEN are not for a server on stdio");
    let (flags, mut blanks) = flags(source, matches.subcommand().map_or(matches, |(_, own)| own))?;
    if source.flags.base_url.is_some() && config.nats.is_none() {
        blanks.push(KEY_VARIABLE.into());
    }
    let (program, command) = (std::env::current_exe()?, command_in_full(&source.flags.command)?);

    let mut entries = Map::new();
    for server in chosen(&config, source)? {
        eprintln!("{}", describe_server(server));
        if source.flags.command.is_empty() && depends_on_folder(server) {
            eprintln!("warning: server {}: its command has a relative path, so give it a `cwd`", server.name);
        }
        let mut args = vec!["proxy", "--stdio", "--server", &server.name];
        args.extend(flags.iter().chain(&command).map(String::as_str));
        let needed = config.variables_of_proxy(server).into_iter().chain(blanks.iter().map(String::as_str));
        let mut env: BTreeMap<_, _> =
            needed.filter(|name| !GIVEN_BY_AGENTS.contains(name)).map(|name| (name, String::new())).collect();
        let copied = COPIED.into_iter().map(|name| (name, std::env::var(name).unwrap_or_default()));
        env.extend(copied.filter(|(_, value)| !value.is_empty()));
        for (name, _) in env.iter().filter(|(_, value)| value.is_empty()) {
            eprintln!("server {}: fill in {name}", server.name);
        }
        entries
            .insert(server.name.to_string(), json!({"command": text(&program)?, "args": args, "env": env}));
    }
    config.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(writeln!(stdout(), "{:#}", json!({"mcpServers": entries}))?)
}

/// The flags that were given, and the variables that stood for one and may hold a secret.
fn flags(source: &Source, matches: &ArgMatches) -> Result<(Vec<String>, Vec<String>)> {
    let (mut flags, mut secret) = (Vec::new(), Vec::new());
    let mut sluice = Cli::command();
    sluice.build();
    for arg in sluice.find_subcommand("wrap").into_iter().flat_map(clap::Command::get_arguments) {
        let id = arg.get_id().as_str();
        let value = matches.try_get_raw(id).ok().flatten().and_then(|mut values| values.next());
        let Some((long, value)) = arg.get_long().zip(value) else { continue };
        match (long, &source.file) {
            ("stdio" | "server", _) => {}
            ("direct", _) => flags.extend(source.flags.direct.then(|| "--direct".into())),
            ("config", Some(file)) => flags.extend(["-c".into(), text(&absolute(file)?)?]),
            _ if arg.is_hide_env_values_set()
                && matches.value_source(id) == Some(ValueSource::EnvVariable) =>
            {
                secret.extend(arg.get_env().map(|name| name.display().to_string()));
            }
            _ => flags.extend([format!("--{long}"), value.display().to_string()]),
        }
    }
    Ok((flags, secret))
}

fn chosen<'c>(config: &'c Config, source: &Source) -> Result<Vec<&'c Server>> {
    let flags = &source.flags;
    ensure!(
        !config.servers.is_empty(),
        "there is nothing to wrap; give --upstream URL, a command after `--`, or a file with -c"
    );
    let (namespace, agent) = (
        config.namespace.resolve_name().context("namespace")?,
        config.agent.resolve_name().context("agent")?,
    );
    let own = config.servers_of(&namespace, &agent);
    // A server that the flags add is the last.
    let is_added = flags.upstream.is_some() || !flags.command.is_empty();
    let only = flags.server.as_ref().or(config.servers.keys().last().filter(|_| is_added));
    let wanted = own.iter().filter(|name| only.is_none_or(|only| only == *name));
    let servers: Vec<_> =
        wanted.filter_map(|name| config.servers.get(name)).map(|server| &**server).collect();
    ensure!(!servers.is_empty(), "{namespace}/{agent} has no such server; it has: [{}]", own.join(", "));
    Ok(servers)
}

/// With its `--`, if there is one.
fn command_in_full(words: &[String]) -> Result<Vec<String>> {
    let in_full = |(place, word): (usize, &String)| match is_local(place, word) {
        true => text(&absolute(word)?),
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

fn text(path: &Path) -> Result<String> {
    path.to_str().map(String::from).with_context(|| format!("{} is not UTF-8", path.display()))
}
