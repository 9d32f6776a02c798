//! Adds the likely cause to errors of the command line.

use std::env::{args_os, var_os};

use clap::error::{ContextKind, ContextValue, Error, ErrorKind};
use clap::{Arg, Command, CommandFactory};

use super::args::Cli;
use crate::desktop::{import_hint, is_named_as_agents};

pub(super) fn add(mut error: Error) -> Error {
    let mut sluice = Cli::command();
    sluice.build();
    let used = args_os().skip(1).find_map(|word| sluice.find_subcommand(word)).unwrap_or(&sluice);
    let tip = match error.kind() {
        ErrorKind::UnknownArgument => for_stray_word(&error, used),
        _ => for_variable(&error, used),
    };
    if let Some(tip) = tip {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn for_stray_word(error: &Error, used: &Command) -> Option<String> {
    let takes_a_server = used.get_arguments().any(Arg::is_last_set);
    match error.get(ContextKind::InvalidArg)?.to_string().as_str() {
        "-c" | "--config" => Some("flags go after the command, as in `sluice check -c sluice.yaml`".into()),
        flag if flag.starts_with('-') => None,
        file if is_named_as_agents(file.as_ref()) => import_hint(file.as_ref(), ""),
        file if [".yaml", ".yml", ".json"].iter().any(|end| file.ends_with(end)) => {
            Some(format!("a config file is named with `-c {file}`"))
        }
        url if takes_a_server && url.contains("://") => {
            Some("a server's URL is given with `--upstream`".into())
        }
        _ => takes_a_server.then(|| "put `--` before a server's command".into()),
    }
}

/// The error names a flag even where the value came from its variable.
fn for_variable(error: &Error, used: &Command) -> Option<String> {
    let named =
        [ContextKind::InvalidArg, ContextKind::PriorArg].map(|kind| error.get(kind).map(ToString::to_string));
    let is_typed = |arg: &Arg| {
        let spellings = [
            arg.get_long().map(|long| format!("--{long}")),
            arg.get_short().map(|short| format!("-{short}")),
        ];
        args_os().any(|word| spellings.iter().flatten().any(|flag| word.to_string_lossy().starts_with(flag)))
    };
    let at_fault =
        used.get_arguments().filter(|arg| named.contains(&Some(arg.to_string())) && !is_typed(arg));
    let variable = at_fault.filter_map(Arg::get_env).find(|name| var_os(name).is_some())?;
    Some(format!("the variable {} sets it here", variable.display()))
}
