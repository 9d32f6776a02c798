//! Where settings come from.

use std::path::{Path, PathBuf};

use super::fault_list::FaultList;
use super::file::File;
use super::values::within;
use super::{Config, Faults, Flags, ServerUse};
use crate::domain::Mode;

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
        let fault = |cause| {
            let path = std::path::absolute(path).unwrap_or(path.clone());
            Faults::new(FaultList::in_file(Some(&path)).with(cause), None)
        };
        let text =
            std::fs::read_to_string(path).map_err(|error| fault(format!("cannot be read: {error}")))?;
        // As a failed export leaves it. Taken for settings, it would mean no budgets and no policy.
        if text.trim().is_empty() { Err(fault("is empty".into())) } else { Ok(text) }
    }
}

impl Config {
    /// Reports every fault in one go. Relative paths in `text` start from the folder of `path`.
    pub fn parse(text: &str, path: Option<&Path>, flags: &Flags) -> Result<Self, Faults> {
        let mut faults = FaultList::in_file(path);
        let Some(mut file) = File::read(text, &mut faults) else { return Err(Faults::new(faults, None)) };
        flags.apply(&mut file, &mut faults);
        let mut config = file.resolve(path.and_then(Path::parent).unwrap_or(Path::new("")), &mut faults);
        flags.apply_variables(&mut config, &mut faults);
        for server in config.servers.values().filter(|server| server.has_background()) {
            if !config.budgets.iter().any(|budget| config.may_match(&budget.matches, server))
                && !faults.has_under("budgets")
            {
                faults.add(
                    &format!("servers.{}.direct.background", server.name),
                    "needs a budget that matches this server, since no call's quota limits such requests",
                );
            }
        }
        for ServerUse { agent, server, rules } in config.server_uses() {
            if rules.mode != Mode::Off && rules.models.is_empty() && !server.rules.models.is_empty() {
                let fault = format!("its `models` leave server `{}` none of its own", server.name);
                faults.add(&format!("agents.{agent}"), fault);
            }
        }
        config.path = path.and_then(|path| std::path::absolute(path).ok());
        if faults.is_empty() { Ok(config) } else { Err(Faults::new(faults, Some(config))) }
    }
}
