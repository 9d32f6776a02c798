//! Faults of the settings, gathered so that all are reported at once.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

/// Each fault has its line and key.
#[derive(Debug, Default)]
pub(super) struct FaultList {
    file: Option<PathBuf>,
    /// The line of each key that was written, by dotted path.
    lines: HashMap<String, u64>,
    found: Vec<(Option<u64>, String)>,
}

impl FaultList {
    pub(super) fn in_file(file: Option<&Path>) -> Self {
        Self { file: file.map(Path::to_owned), ..Self::default() }
    }

    pub(super) fn with(mut self, message: String) -> Self {
        self.add_at(None, message);
        self
    }

    pub(super) fn locate(&mut self, key: &str, line: u64) {
        self.lines.insert(key.to_owned(), line);
    }

    /// Whether the file has this key, even with a value that was rejected. A check asks so as not to
    /// report one mistake twice.
    pub(super) fn was_written(&self, key: &str) -> bool {
        self.lines.contains_key(key)
    }

    pub(super) fn add(&mut self, key: &str, message: impl fmt::Display) {
        let mut enclosing = std::iter::successors(Some(key), |key| Some(key.rsplit_once('.')?.0));
        let line = enclosing.find_map(|key| self.lines.get(key).copied());
        let label = if key.is_empty() { "the file" } else { key };
        self.add_at(line, format!("{label}: {message}"));
    }

    pub(super) fn add_at(&mut self, line: Option<u64>, message: String) {
        let fault = (line, message);
        if !self.found.contains(&fault) {
            let place = self.found.partition_point(|(other, _)| *other <= line);
            self.found.insert(place, fault);
        }
    }

    /// Whether a fault was found in this section.
    pub(super) fn has_under(&self, key: &str) -> bool {
        self.found.iter().any(|(_, message)| message.starts_with(key))
    }

    /// Whether a fault is in this top-level key, or in one that may have been meant for it.
    pub(super) fn may_concern(&self, key: &str) -> bool {
        let (misspelt, misplaced) = (format!("`{key}`?"), format!(".{key}: unknown key"));
        self.has_under(key)
            || self
                .found
                .iter()
                .any(|(_, message)| message.ends_with(&misspelt) || message.contains(&misplaced))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.found.is_empty()
    }
}

impl fmt::Display for FaultList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (line, message)) in self.found.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            match (&self.file, line) {
                (Some(file), Some(line)) => write!(f, "{}:{line}: {message}", file.display())?,
                (Some(file), None) => write!(f, "{}: {message}", file.display())?,
                (None, _) => f.write_str(message)?,
            }
        }
        Ok(())
    }
}
