//! An agent's config on disk.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::agent::Agent;
use super::document::{Document, Syntax};

pub struct AgentFile {
    pub path: PathBuf,
    /// Where its links lead.
    pub(super) real_path: PathBuf,
    pub(super) agent: Agent,
    pub(super) document: Document,
}

/// Where a server's entry is in the file.
pub(super) struct Place {
    /// The last is the server's name.
    pub(super) keys: Vec<String>,
    pub(super) name: String,
    /// The folder that it is for, in a file that serves many.
    pub(super) project: Option<String>,
}

impl AgentFile {
    pub fn read(path: &Path) -> Result<Self> {
        let (path, real_path) = (std::path::absolute(path)?, path.canonicalize().context("cannot be read")?);
        ensure!(real_path.is_file(), "is not a file");
        ensure!(
            path.extension().is_none_or(|kind| kind != "yaml" && kind != "yml"),
            "is YAML, which none of the agents uses; Sluice's own file is named with -c"
        );
        let text = std::fs::read_to_string(&real_path).context("cannot be read")?;
        let named = Agent::by_path(&path).or_else(|| Agent::by_path(&real_path));
        let syntax = if named == Some(Agent::Codex) { Syntax::Toml } else { Syntax::Json };
        let document = Document::parse(syntax, text)?;
        let agent = named.unwrap_or_else(|| Agent::by_content(&document.root));
        Ok(Self { path, real_path, agent, document })
    }

    pub fn server_names(&self) -> Vec<String> {
        self.servers().into_iter().map(|place| place.name).collect()
    }

    pub(super) fn servers(&self) -> Vec<Place> {
        let keys_at =
            |path: &[String]| self.document.object(path).into_iter().flat_map(|object| object.keys());
        let mut places = Vec::new();
        for section in self.agent.sections() {
            let mut paths = vec![Vec::new()];
            for step in section.iter().chain(&["*"]) {
                let below = |path: &Vec<String>| {
                    let keys = keys_at(path).filter(|key| *step == "*" || key == step);
                    keys.map(|key| [&path[..], std::slice::from_ref(key)].concat()).collect::<Vec<_>>()
                };
                paths = paths.iter().flat_map(below).collect();
            }
            let project = section.iter().position(|step| *step == "*");
            places.extend(paths.into_iter().map(|keys| Place {
                name: keys.last().cloned().unwrap_or_default(),
                project: project.and_then(|project| keys.get(project).cloned()),
                keys,
            }));
        }
        places
    }

    /// A new version that is ready to take this one's place, with its owner and its mode.
    pub(super) fn draft(&self, text: &str) -> Result<NamedTempFile> {
        let old = self.real_path.metadata()?;
        ensure!(!old.permissions().readonly(), "it is read-only");
        ensure!(old.nlink() == 1, "it has another hard link, which would keep the old text");
        // It starts out readable by this user alone.
        let mut draft = NamedTempFile::new_in(self.real_path.parent().context("it has no folder")?)?;
        fchown(draft.as_file(), Some(old.uid()), Some(old.gid())).context("its owner cannot be kept")?;
        draft.as_file().set_permissions(old.permissions())?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft)
    }

    pub(super) fn replace_with(&self, draft: NamedTempFile) -> Result<()> {
        // Claude Code saves its file all the time.
        ensure!(
            std::fs::read(&self.real_path)? == self.document.text.as_bytes(),
            "another program has just changed it; quit {} and try again",
            self.agent
        );
        draft.persist(&self.real_path)?;
        Ok(())
    }
}
