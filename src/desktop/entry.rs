//! One server's entry in an agent's file, and the keys that the agents use in it.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

pub(super) type Entry = Map<String, Value>;

/// Gemini CLI prefers the first, and Windsurf has the second.
pub(super) const URL_KEYS: [&str; 3] = ["httpUrl", "serverUrl", "url"];
/// Codex has the second.
pub(super) const HEADER_KEYS: [&str; 2] = ["headers", "http_headers"];
pub(super) const TRANSPORT_KEYS: [&str; 3] = ["type", "transport", "transportType"];
/// A URL may hold a key, so it reaches the proxy in this variable and not as an argument.
pub(super) const URL_VARIABLE: &str = "SLUICE_UPSTREAM";

/// Whether it starts Sluice already, from any folder.
pub(super) fn is_wrapped(entry: &Entry) -> bool {
    let command = entry.get("command").and_then(Value::as_str).map(Path::new);
    let args = list(entry, "args");
    let start: Vec<_> = args.iter().take(3).filter_map(Value::as_str).collect();
    start == ["proxy", "--stdio", "--server"]
        || command.is_some_and(|command| command.ends_with("sluice")) && args.contains(&"proxy".into())
}

/// The arguments of a wrapped entry: those for Sluice, and then the server's command.
pub(super) fn split_args(entry: &Entry) -> (&[Value], &[Value]) {
    let args = list(entry, "args");
    let mut parts = args.splitn(2, |word| word == "--");
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// The values that a wrapped entry gives a flag of Sluice's.
pub(super) fn flag_values<'e>(entry: &'e Entry, flag: &str) -> Vec<&'e str> {
    let pairs = split_args(entry).0.array_windows();
    pairs.filter(|[name, _]| name == flag).filter_map(|[_, value]| value.as_str()).collect()
}

pub(super) fn list<'e>(entry: &'e Entry, key: &str) -> &'e [Value] {
    entry.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub(super) fn members<'e>(
    entry: &'e Entry,
    key: &str,
) -> impl Iterator<Item = (&'e String, &'e Value)> + use<'e> {
    entry.get(key).and_then(Value::as_object).into_iter().flatten()
}

/// The names of the variables that it gives its server. An item of `env_vars` is a name, or has one.
pub(super) fn variables(entry: &Entry) -> Vec<&str> {
    let named = list(entry, "env_vars").iter().filter_map(|item| item.as_str().or(item["name"].as_str()));
    members(entry, "env").map(|(name, _)| name.as_str()).chain(named).collect()
}

pub(super) fn set_variable(entry: &mut Entry, name: &str, value: &str) -> Result<()> {
    let env = entry.entry("env").or_insert_with(|| Map::new().into());
    env.as_object_mut()
        .context("its `env` is not a set of names and values")?
        .insert(name.into(), value.into());
    Ok(())
}

/// Has Codex pass on a variable of its own.
pub(super) fn forward_variable(entry: &mut Entry, name: &str) -> Result<()> {
    if !variables(entry).contains(&name) {
        let names = entry.entry("env_vars").or_insert_with(|| Value::Array(Vec::new()));
        names.as_array_mut().context("its `env_vars` is not a list")?.push(name.into());
    }
    Ok(())
}
