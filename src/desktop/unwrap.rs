//! Takes Sluice out of one entry. The server's command, URL and headers come from the entry as it is now,
//! so that later edits stay. The backup tells only what the import added and removed.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::entry::{self, Entry, HEADER_KEYS, URL_KEYS, URL_VARIABLE};

const OTHER_SERVER: &str = "it no longer reaches its server as the import left it";

/// `before` and `after` are the entry on either side of the import. Returns the entry, and what its user
/// should know.
pub(super) fn unwrap(now: &Entry, before: &Entry, after: &Entry) -> Result<(Entry, Vec<String>)> {
    let mut entry = now.clone();
    let is_replaced =
        |key: &&String| before.get(*key) != after.get(*key) && !["env", "env_vars"].contains(&key.as_str());
    for key in before.keys().chain(after.keys()).filter(is_replaced) {
        ensure!(after.contains_key(key) || !now.contains_key(key), "it has been given a `{key}` again");
        match before.get(key) {
            Some(value) => entry.insert(key.clone(), value.clone()),
            None => entry.shift_remove(key),
        };
    }
    let url_key = URL_KEYS.into_iter().find(|key| before.contains_key(*key));
    let carried = match url_key {
        Some(url_key) => restore_remote(&mut entry, url_key, now, after)?,
        None => restore_command(&mut entry, now).map(|()| Vec::new())?,
    };

    // With no child, only Sluice could read a variable. A child must not get Sluice's key.
    let (own, added) = (entry::variables(before), entry::variables(after));
    let is_ours = |name: &str| {
        !own.contains(&name) && (url_key.is_some() || added.contains(&name) || name.starts_with("SLUICE_"))
    };
    let is_edited = |name: &String, value| after.get("env").and_then(|env| env.get(name)) != Some(value);
    let lost = entry::members(now, "env").filter(|(name, value)| {
        is_ours(name) && is_edited(name, *value) && !carried.contains(&name.as_str())
    });
    let notes =
        lost.map(|(name, _)| format!("{name} was for Sluice, so it is now only in the backup")).collect();
    if let Some(Value::Object(env)) = entry.get_mut("env") {
        env.retain(|name, _| !is_ours(name));
    }
    if let Some(Value::Array(names)) = entry.get_mut("env_vars") {
        names.retain(|name| !name.as_str().is_some_and(is_ours));
    }
    entry.retain(|key, value| {
        let is_empty =
            value.as_object().is_some_and(Entry::is_empty) || value.as_array().is_some_and(Vec::is_empty);
        !(is_empty && after.contains_key(key) && !before.contains_key(key))
    });
    Ok((entry, notes))
}

fn restore_command(entry: &mut Entry, now: &Entry) -> Result<()> {
    let (program, args) = entry::split_args(now).1.split_first().context(OTHER_SERVER)?;
    entry.insert("command".into(), program.clone());
    entry.insert("args".into(), args.into());
    Ok(())
}

/// Returns the variables whose values went back into the entry.
fn restore_remote<'e>(
    entry: &mut Entry,
    url_key: &str,
    now: &Entry,
    after: &'e Entry,
) -> Result<Vec<&'e str>> {
    let is_same = |flag: &&str| entry::flag_values(now, flag) == entry::flag_values(after, flag);
    ensure!(
        entry::split_args(now).1.is_empty()
            && ["--header-env", "--bearer-env", "--upstream"].iter().all(is_same),
        OTHER_SERVER
    );
    let value = |name: &str| now.get("env").and_then(|env| env.get(name)).cloned().context(OTHER_SERVER);
    entry.insert(url_key.into(), value(URL_VARIABLE)?);
    let mut carried = vec![URL_VARIABLE];
    let pairs = entry::flag_values(after, "--header-env").into_iter().filter_map(|pair| pair.split_once('='));
    for (header, variable) in pairs.filter(|(_, variable)| variable.starts_with("SLUICE_")) {
        let headers = entry.iter_mut().filter(|(key, _)| HEADER_KEYS.contains(&key.as_str()));
        for old in headers.filter_map(|(_, headers)| headers.get_mut(header)) {
            *old = value(variable)?;
        }
        carried.push(variable);
    }
    Ok(carried)
}
