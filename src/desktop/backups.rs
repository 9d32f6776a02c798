//! Copies of each agent's file from before and after every change. They hold its secrets, so they lie in
//! the user's state directory, and not beside a file that may be in a repository.

use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::document::Document;
use super::file::AgentFile;
use crate::config::{Config, Flags, digest};

const BEFORE: &str = "before";
const AFTER: &str = "after";

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Change {
    Import,
    Undo,
}

pub struct Backups {
    folder: PathBuf,
}

/// What one import did to a file.
pub(super) struct Imported {
    pub(super) before: Document,
    pub(super) after: Document,
}

impl Backups {
    /// No config file moves them, so `--undo` finds them without one.
    pub fn of_user() -> Result<Self> {
        Ok(Self { folder: Config::parse("", None, &Flags::default())?.state_dir()?.join("imports") })
    }

    /// Returns the path of the copy of the file as it is now.
    pub(super) fn save(&self, file: &AgentFile, change: Change, after: &str) -> Result<PathBuf> {
        // By number, since a clock may go back.
        let number = self.numbered(file)?.first().map_or(1, |(last, _)| last.saturating_add(1));
        let folder = self.folder_of(file).join(format!("{number}-{change}"));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        for (name, text) in [(BEFORE, file.document.text.as_str()), (AFTER, after)] {
            let mut copy =
                File::options().write(true).create_new(true).mode(0o600).open(folder.join(name))?;
            copy.write_all(text.as_bytes())?;
            copy.sync_all()?;
        }
        Ok(folder.join(BEFORE))
    }

    /// The newest comes first. One whose copies are damaged is left out.
    pub(super) fn imports(&self, file: &AgentFile) -> Result<Vec<Imported>> {
        let read = |path: &Path| file.document.with_text(std::fs::read_to_string(path).ok()?).ok();
        let folders = self.numbered(file)?.into_iter().filter_map(|(number, folder)| {
            folder.ends_with(format!("{number}-{}", Change::Import)).then_some(folder)
        });
        let imported = |folder: PathBuf| {
            Some(Imported { before: read(&folder.join(BEFORE))?, after: read(&folder.join(AFTER))? })
        };
        Ok(folders.filter_map(imported).collect())
    }

    fn numbered(&self, file: &AgentFile) -> Result<Vec<(u64, PathBuf)>> {
        let folder = self.folder_of(file);
        let entries = match folder.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("{} cannot be read", folder.display()))?,
        };
        let numbered = |entry: std::fs::DirEntry| {
            Some((entry.file_name().to_str()?.split_once('-')?.0.parse().ok()?, entry.path()))
        };
        let mut all: Vec<_> = entries.flatten().filter_map(numbered).collect();
        all.sort_by(|one, other| other.cmp(one));
        Ok(all)
    }

    fn folder_of(&self, file: &AgentFile) -> PathBuf {
        let name = file.real_path.file_name().unwrap_or_default().to_string_lossy();
        let digest = digest(file.real_path.as_os_str().as_bytes());
        self.folder.join(format!("{}-{digest}", name.trim_start_matches('.')))
    }
}
