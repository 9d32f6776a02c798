//! What an import, or its undoing, does to one file. Nothing is written until the plan is carried out.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::agent::{Agent, is_of_project};
use super::backups::{Backups, Change, Imported};
use super::document::Document;
use super::entry::{Entry, is_wrapped};
use super::file::{AgentFile, Place};
use super::summary::changed_lines;
use super::unwrap::unwrap;
use super::wrap::Wrapper;
use crate::telemetry::text::plain;

pub struct Plan {
    file: AgentFile,
    change: Change,
    edited: Document,
    servers: Vec<(Place, Outcome)>,
}

pub enum Outcome {
    /// With what its user should know.
    Changed(Vec<String>),
    /// It is as it was asked to be.
    Unchanged,
    /// With the reason.
    LeftAlone(String),
}

impl Plan {
    /// `only` names the servers to wrap, or is empty for all.
    pub fn import(file: AgentFile, only: &[String], wrapper: &Wrapper<'_>) -> Self {
        let (agent, document) = (file.agent, file.document.clone());
        Self::new(file, Change::Import, document, only, |place, edited| {
            let old = edited.object(&place.keys).context("it is not a set of keys")?;
            if is_wrapped(old) {
                return Ok(Outcome::Unchanged);
            }
            let (new, notes) = wrapper.wrap(agent, &place.name, old)?;
            edited.replace(&place.keys, new)?;
            Ok(Outcome::Changed(notes))
        })
    }

    pub fn undo(file: AgentFile, only: &[String], backups: &Backups) -> Result<Self> {
        let (imports, now) = (backups.imports(&file)?, file.document.clone());
        // A file that is just as an import left it gets back its very bytes.
        let rewound = imports.iter().fold(&now, |document, Imported { before, after }| {
            if only.is_empty() && after.text == document.text { before } else { document }
        });
        Ok(Self::new(file, Change::Undo, rewound.clone(), only, |place, edited| {
            let Some(old) = edited.object(&place.keys).filter(|entry| is_wrapped(entry)) else {
                let is_rewound = now.object(&place.keys).is_some_and(is_wrapped);
                return Ok(if is_rewound { Outcome::Changed(Vec::new()) } else { Outcome::Unchanged });
            };
            let (before, after) = imports.iter().find_map(|import| both_sides(import, place)).context(
                "no backup shows that `sluice import` wrapped a server of this name here; edit it by hand",
            )?;
            let (new, notes) = unwrap(old, before, after)?;
            edited.replace(&place.keys, new)?;
            Ok(Outcome::Changed(notes))
        }))
    }

    fn new(
        file: AgentFile,
        change: Change,
        mut edited: Document,
        only: &[String],
        mut edit: impl FnMut(&Place, &mut Document) -> Result<Outcome>,
    ) -> Self {
        let places = file.servers().into_iter().filter(|place| only.is_empty() || only.contains(&place.name));
        let with_outcome = |place| {
            let outcome =
                edit(&place, &mut edited).unwrap_or_else(|reason| Outcome::LeftAlone(format!("{reason:#}")));
            (place, outcome)
        };
        let servers = places.map(with_outcome).collect();
        Self { file, change, edited, servers }
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.servers.iter().map(|(_, outcome)| outcome)
    }

    /// Returns the path of the backup, unless there was nothing to write.
    pub fn carry_out(&self, backups: &Backups) -> Result<Option<PathBuf>> {
        if !self.is_change() {
            return Ok(None);
        }
        let draft = self.file.draft(&self.edited.text)?;
        let backup =
            backups.save(&self.file, self.change, &self.edited.text).context("no backup can be made")?;
        self.file.replace_with(draft)?;
        Ok(Some(backup))
    }

    /// Those that every changed server has, if there are several.
    fn shared_notes(&self) -> Vec<&String> {
        let notes = self.outcomes().filter_map(|outcome| match outcome {
            Outcome::Changed(notes) => Some(notes),
            _ => None,
        });
        match notes.collect::<Vec<_>>()[..] {
            [first, ref rest @ ..] if !rest.is_empty() => {
                first.iter().filter(|note| rest.iter().all(|notes| notes.contains(note))).collect()
            }
            _ => Vec::new(),
        }
    }

    fn is_change(&self) -> bool {
        self.edited.text != self.file.document.text
    }
}

/// The entry before and after this import, if it was the one to wrap it.
fn both_sides<'i>(import: &'i Imported, place: &Place) -> Option<(&'i Entry, &'i Entry)> {
    let (before, after) = import.before.object(&place.keys).zip(import.after.object(&place.keys))?;
    (before != after).then_some((before, after))
}

/// With no secret, and nothing that could drive a terminal.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |text: String| writeln!(f, "{}", plain(&text));
        let (path, is_import) = (&self.file.path, matches!(self.change, Change::Import));
        line(match self.file.agent {
            Agent::Other => path.display().to_string(),
            agent => format!("{} ({agent})", path.display()),
        })?;
        let shared = self.shared_notes();
        for (place, outcome) in &self.servers {
            let project = place.project.as_ref().map_or_default(|project| format!(" in {project}"));
            let server = format!("  {}{project}", place.name);
            match outcome {
                Outcome::Unchanged if is_import => line(format!("{server}: already wrapped"))?,
                Outcome::Unchanged => line(format!("{server}: not wrapped"))?,
                Outcome::LeftAlone(reason) => line(format!("{server}: left alone, because {reason}"))?,
                Outcome::Changed(notes) => {
                    line(format!("{server}:"))?;
                    let sides = self.file.document.object(&place.keys).zip(self.edited.object(&place.keys));
                    for change in sides.map_or_default(|(old, new)| changed_lines(old, new)) {
                        line(format!("    {change}"))?;
                    }
                    let mut own = notes.iter().filter(|note| !shared.contains(note));
                    own.try_for_each(|note| line(format!("    note: {note}")))?;
                }
            }
        }
        shared.iter().try_for_each(|note| line(format!("  note for each: {note}")))?;
        if is_import && self.is_change() && is_of_project(path) {
            line("  note: others may share this file, and the new entries have this machine's paths".into())?;
        }
        Ok(())
    }
}
