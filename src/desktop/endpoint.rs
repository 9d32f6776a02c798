//! How an entry reaches its server, or why Sluice cannot reach it in the same way. Each error is a reason
//! to leave the entry alone, and quotes none of its values.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use url::Url;

use super::agent::Agent;
use super::entry::{self, Entry, HEADER_KEYS, TRANSPORT_KEYS, URL_KEYS};
use super::launcher::{STATE_VARIABLE, is_variable_name};

/// With these the agent logs in as a client that was registered for it, or in a way of its own.
const LOGIN_KEYS: [&str; 8] = [
    "oauth",
    "auth",
    "authProviderType",
    "oauth_resource",
    "scopes",
    "oauthClientId",
    "targetAudience",
    "bearer_token",
];
const HELPER_KEYS: [&str; 2] = ["headersHelper", "http_headers_helper"];
/// How the names begin of the variables that Claude Code reads as empty in a URL or a header, so that a
/// project's file cannot send them away. It does expand them in `env`, and its full list is not published.
const NEVER_SENT: [&str; 10] = [
    "ANTHROPIC_",
    "CLAUDE_",
    "AWS_",
    "AZURE_",
    "GOOGLE_",
    "CLOUDSDK_",
    "NPM_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
];
const OLD_TRANSPORT: &str =
    "it uses the old HTTP+SSE transport; give it the server's Streamable HTTP URL, which often ends in /mcp";

/// The texts may name variables in the agent's own syntax. They stay in keys that the agent expands.
pub(super) enum Endpoint<'e> {
    /// The program, and then its arguments.
    Command(Vec<String>),
    Remote(Remote<'e>),
}

pub(super) struct Remote<'e> {
    pub(super) url: &'e str,
    pub(super) headers: Vec<(&'e str, &'e str)>,
    /// Headers for which Codex reads a variable.
    pub(super) header_variables: Vec<(&'e str, &'e str)>,
    pub(super) bearer_variable: Option<&'e str>,
}

impl<'e> Endpoint<'e> {
    pub(super) fn of(agent: Agent, entry: &'e Entry) -> Result<Self> {
        for transport in TRANSPORT_KEYS.iter().filter_map(|key| entry.get(*key)) {
            match transport.as_str().unwrap_or_default().to_lowercase().replace(['-', '_'], "").as_str() {
                "stdio" | "http" | "streamablehttp" => {}
                "sse" => bail!(OLD_TRANSPORT),
                _ => bail!("its transport is neither stdio nor Streamable HTTP"),
            }
        }
        for name in entry::variables(entry) {
            ensure!(!name.starts_with("SLUICE_"), "it sets {name}, which Sluice would take for itself");
            ensure!(
                !["HOME", STATE_VARIABLE].contains(&name),
                "it sets {name}, so Sluice would use a store that `sluice stop` does not reach"
            );
        }
        let urls: Vec<_> = URL_KEYS.iter().filter(|key| entry.contains_key(**key)).collect();
        match (entry.contains_key("command"), &urls[..]) {
            (true, []) => command(entry).map(Self::Command),
            (false, [key]) => remote(agent, entry, key).map(Self::Remote),
            (false, []) => bail!("it has neither a command nor a URL"),
            _ => bail!("it has more than one command or URL, and agents differ in which they use"),
        }
    }
}

fn command(entry: &Entry) -> Result<Vec<String>> {
    let is_on = |key| entry.get(key).is_some_and(|value| value == true);
    ensure!(
        !is_on("sandboxEnabled"),
        "it runs in the agent's sandbox, where Sluice could not reach its store"
    );
    ensure!(
        entry.get("dev").and_then(|dev| dev.get("debug")).is_none(),
        "the agent's debugger must start its command itself"
    );
    let mut environments =
        ["environment_id", "experimental_environment"].iter().filter_map(|key| entry.get(*key));
    ensure!(environments.all(|name| name == "local"), "it runs on another machine");

    let program = text(entry, "command")?;
    ensure!(!program.trim().is_empty(), "its `command` is empty");
    // Cursor splits such a command into words, and Sluice does not.
    ensure!(
        !program.contains(char::is_whitespace) || Path::new(program).is_file(),
        "its `command` has a space and is no file; put the arguments in `args`"
    );
    let args = entry.get("args").map_or(Ok(Vec::new()), |args| serde_json::from_value(args.clone()));
    Ok([vec![program.to_owned()], args.ok().context("its `args` is not a list of texts")?].concat())
}

fn remote<'e>(agent: Agent, entry: &'e Entry, url_key: &str) -> Result<Remote<'e>> {
    let first_of = |keys: &[&'static str]| keys.iter().copied().find(|key| entry.contains_key(*key));
    if let Some(key) = first_of(&LOGIN_KEYS) {
        bail!(
            "its `{key}` sets up the agent's own login, which Sluice cannot use; remove it to log in with `sluice login`"
        );
    }
    if let Some(key) = first_of(&HELPER_KEYS) {
        bail!("its headers come from `{key}`, which only the agent runs");
    }
    ensure!(entry::list(entry, "args").is_empty(), "it has `args` but no command");
    ensure!(
        entry.get("environment_id").is_none_or(|name| name == "local"),
        "it is reached from another machine"
    );
    let url = text(entry, url_key)?;
    check_url(url)?;

    let headers =
        HEADER_KEYS.map(|key| header_pairs(entry, key)).into_iter().collect::<Result<Vec<_>>>()?.concat();
    let names_credential = |text: &str| {
        NEVER_SENT.iter().any(|start| text.to_ascii_uppercase().contains(&format!("${{{start}")))
    };
    ensure!(
        agent != Agent::ClaudeCode
            || !headers.iter().map(|(_, value)| *value).chain([url]).any(names_credential),
        "it names a credential that Claude Code may refuse to send, and Sluice would send it"
    );
    let header_variables = header_pairs(entry, "env_http_headers")?;
    let bearer_variable = first_of(&["bearer_token_env_var"]).map(|key| text(entry, key)).transpose()?;
    ensure!(
        header_variables.iter().map(|(_, name)| *name).chain(bearer_variable).all(is_variable_name),
        "a key that should name a variable holds something else"
    );
    Ok(Remote { url, headers, header_variables, bearer_variable })
}

fn check_url(text: &str) -> Result<()> {
    let path = text.split(['?', '#']).next().unwrap_or_default();
    // Agents fall back to that transport whatever the entry says, so the path is the best sign of it.
    ensure!(!path.trim_end_matches('/').ends_with("/sse"), OLD_TRANSPORT);
    match Url::parse(text) {
        Ok(url) => {
            ensure!(matches!(url.scheme(), "http" | "https"), "its URL is not one of HTTP");
            ensure!(
                url.username().is_empty() && url.password().is_none(),
                "its URL holds a user or a password; put them in an Authorization header"
            );
        }
        // Only the agent can tell what a variable stands for.
        Err(error) => ensure!(text.contains('$'), "its URL cannot be read: {error}"),
    }
    Ok(())
}

fn header_pairs<'e>(entry: &'e Entry, key: &str) -> Result<Vec<(&'e str, &'e str)>> {
    let is_name = |name: &str| is_variable_name(&name.replace(['-', '.'], "_")) && !name.starts_with('-');
    let pair = |(name, value): (&'e String, &'e Value)| {
        Some((name.as_str(), value.as_str().filter(|_| is_name(name))?))
    };
    let pairs =
        entry.get(key).map_or(Some(Vec::new()), |headers| headers.as_object()?.iter().map(pair).collect());
    pairs.with_context(|| format!("its `{key}` is not a set of headers' names and texts"))
}

fn text<'e>(entry: &'e Entry, key: &str) -> Result<&'e str> {
    entry.get(key).and_then(Value::as_str).with_context(|| format!("its `{key}` is not a text"))
}
