//! `sluice import`.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::app;
use crate::config::{Source, suggest};
use crate::desktop::{AgentFile, Backups, Launcher, Outcome, Plan, Wrapper, usual_files};
use crate::domain::Name;
use crate::telemetry::text::plain;

#[derive(clap::Args)]
pub(super) struct Import {
    /// An agent's MCP config. Default: all that this user and this folder have
    file: Option<PathBuf>,
    /// Make the change, and keep a backup. Without this, it is only shown
    #[arg(long)]
    write: bool,
    /// Take Sluice out again, and keep the edits that were made since
    #[arg(long, conflicts_with = "direct")]
    undo: bool,
    /// Only this server, by the agent's name for it. May be repeated
    #[arg(long = "server", value_name = "NAME")]
    only: Vec<String>,
    /// Take the providers' keys from this server, and point its SDKs at Sluice. May be repeated
    #[arg(long, value_name = "NAME")]
    direct: Vec<String>,
}

impl Import {
    /// A file with a fault does not hold up the others.
    pub(super) fn run(self, source: &Source, launcher: &Launcher) -> Result<()> {
        let (backups, wrapper) = (Backups::of_user()?, Wrapper { launcher, source, direct: &self.direct });
        // A fault in Sluice's settings must not keep anyone from taking Sluice out.
        if !self.undo {
            check_settings(&wrapper)?;
        }
        let mut faults = Vec::new();
        let files = self.read_files(&mut faults)?;
        // Printed at the end, so that a reader who leaves cannot stop the work halfway.
        let (mut report, mut tally) = (String::new(), Tally::default());
        for file in files {
            let path = file.path.clone();
            let plan = match self.undo {
                true => Plan::undo(file, &self.only, &backups),
                false => Ok(Plan::import(file, &self.only, &wrapper)),
            };
            let done = plan.and_then(|plan| {
                let backup = if self.write || self.undo { plan.carry_out(&backups)? } else { None };
                Ok((plan, backup))
            });
            match done {
                Ok((plan, backup)) => {
                    tally.add(&plan);
                    let backup = backup.map_or_default(|path| format!("  backup: {}\n", shown(&path)));
                    report += &format!("{plan}{backup}\n");
                }
                Err(error) => faults.push(fault(&path, &error.context("was not changed"))),
            }
        }
        if !report.is_empty() {
            writeln!(stdout(), "{report}{}", self.conclusion(&tally))?;
        }
        if self.undo && tally.left_alone > 0 {
            faults.push(format!("Sluice is still in {}", servers(tally.left_alone)));
        }
        ensure!(faults.is_empty(), faults.join("\n"));
        Ok(())
    }

    /// Those that have a server to work on.
    fn read_files(&self, faults: &mut Vec<String>) -> Result<Vec<AgentFile>> {
        let paths = self.file.clone().map_or_else(usual_files, |file| vec![file]);
        let read =
            |path: &PathBuf| AgentFile::read(path).map_err(|error| faults.push(fault(path, &error))).ok();
        let mut files: Vec<_> = paths.iter().filter_map(read).collect();
        let names: Vec<_> = files.iter().flat_map(AgentFile::server_names).collect();
        let unknown = self.only.iter().chain(&self.direct).find(|name| !names.contains(name));
        let cause = match (&self.file, unknown) {
            _ if names.is_empty() && !faults.is_empty() => None,
            (Some(file), _) if names.is_empty() => Some(format!(
                "{} has no MCP servers; an agent keeps them under `mcpServers`, `servers` or `mcp_servers`, \
                 and Sluice's own file is named with -c",
                file.display()
            )),
            (None, _) if names.is_empty() => {
                Some("no desktop agent's config with MCP servers was found; give the path of one".into())
            }
            (_, Some(name)) => Some(format!(
                "no server is named `{name}`; {}",
                suggest(name, names.iter().map(String::as_str))
            )),
            _ => None,
        };
        if let Some(cause) = cause {
            faults.push(plain(&cause));
            bail!(faults.join("\n"));
        }
        files.retain(|file| {
            file.server_names().iter().any(|name| self.only.is_empty() || self.only.contains(name))
        });
        Ok(files)
    }

    fn conclusion(&self, tally: &Tally) -> String {
        let changed = servers(tally.changed);
        let main = match (tally.changed, self.undo, self.write) {
            (0, false, _) if tally.unchanged > 0 => {
                "Nothing to change. To give a wrapped server other flags, run `sluice import --undo` first."
                    .into()
            }
            (0, ..) => "Nothing to change.".into(),
            (_, true, _) => format!("Restored {changed}. Restart the agent."),
            (_, false, true) => {
                format!("Wrapped {changed}. Restart the agent; `sluice import --undo` goes back.")
            }
            (_, false, false) => format!("Nothing is written yet. Add --write to wrap {changed}."),
        };
        match tally.left_alone {
            0 => main,
            count => format!("Left {} alone. {main}", servers(count)),
        }
    }
}

/// With a server that stands for all, since a rule is checked only where a server has it.
fn check_settings(wrapper: &Wrapper<'_>) -> Result<()> {
    let config = app::check::load(&wrapper.settings_for(&Name::nearest("NAME")))?;
    ensure!(
        config.admin.is_none() && config.direct_listen.is_none(),
        "each server gets a proxy of its own, and only one could have the port of `admin` or `directListen`"
    );
    Ok(())
}

#[derive(Default)]
struct Tally {
    changed: usize,
    unchanged: usize,
    left_alone: usize,
}

impl Tally {
    fn add(&mut self, plan: &Plan) {
        for outcome in plan.outcomes() {
            match outcome {
                Outcome::Changed(_) => self.changed += 1,
                Outcome::Unchanged => self.unchanged += 1,
                Outcome::LeftAlone(_) => self.left_alone += 1,
            }
        }
    }
}

fn servers(count: usize) -> String {
    format!("{count} server{}", if count == 1 { "" } else { "s" })
}

fn shown(path: &Path) -> String {
    plain(&path.to_string_lossy())
}

fn fault(path: &Path, error: &anyhow::Error) -> String {
    format!("{}: {}", shown(path), plain(&format!("{error:#}")))
}
