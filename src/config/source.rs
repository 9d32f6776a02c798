//! Where settings come from.

use std::path::{Path, PathBuf};

use super::values::within;
use super::{Config, Faults, Flags};

#[derive(Clone, Debug, Default)]
pub struct Source {
    pub file: Option<PathBuf>,
    pub flags: Flags,
}

impl Source {
    /// Expands `~/`, since an agent starts Sluice without a shell.
    pub fn new(file: Option<&Path>, flags: Flags) -> Self {
        Self { file: file.map(|path| within(Path::new(""), path)), flags }
    }

    pub fn load(&self) -> Result<Config, Faults> {
        Config::parse(&self.text()?, self.file.as_deref(), &self.flags)
    }

    pub fn text(&self) -> Result<String, Faults> {
        let Some(path) = &self.file else { return Ok(String::new()) };
        // In full, because an agent's working directory is seldom the one that its user expects.
        let fault =
            |cause| Faults::in_file(Some(&std::path::absolute(path).unwrap_or(path.clone()))).with(cause);
        let text =
            std::fs::read_to_string(path).map_err(|error| fault(format!("cannot be read: {error}")))?;
        // As a failed export leaves it. Taken for settings, it would mean no budgets and no policy.
        if text.trim().is_empty() { Err(fault("is empty".into())) } else { Ok(text) }
    }
}
