//! An agent's file as text, which is read as JSON values and edited in place, so that its comments and
//! its layout stay.

mod edit;
mod json;
mod toml;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Clone, Copy)]
pub(super) enum Syntax {
    /// With comments and trailing commas, as VS Code writes it.
    Json,
    Toml,
}

#[derive(Clone)]
pub(super) struct Document {
    syntax: Syntax,
    pub(super) text: String,
    pub(super) root: Value,
    comments: usize,
}

impl Document {
    /// An error quotes nothing of the text, which holds secrets.
    pub(super) fn parse(syntax: Syntax, text: String) -> Result<Self> {
        let body = text.trim_prefix(BYTE_ORDER_MARK);
        let (root, comments) = match syntax {
            Syntax::Json => json::read(body)?,
            Syntax::Toml => toml::read(body)?,
        };
        Ok(Self { syntax, text, root, comments })
    }

    /// Another version of the same file.
    pub(super) fn with_text(&self, text: String) -> Result<Self> {
        Self::parse(self.syntax, text)
    }

    pub(super) fn object(&self, path: &[String]) -> Option<&Map<String, Value>> {
        path.iter().try_fold(&self.root, |value, key| value.get(key))?.as_object()
    }

    /// Changes the object at `path`, and checks that the new text means just that and has every comment.
    pub(super) fn replace(&mut self, path: &[String], new: Map<String, Value>) -> Result<()> {
        let edits = edit::between(path, self.object(path).context("it is not a set of keys")?, &new);
        let body = self.text.trim_prefix(BYTE_ORDER_MARK);
        let mark = self.text.trim_suffix(body);
        let edited = match self.syntax {
            Syntax::Json => json::apply(body, &edits),
            Syntax::Toml => toml::apply(body, &edits),
        };
        let mut expected = self.root.clone();
        if let Some(entry) = path.iter().try_fold(&mut expected, |value, key| value.get_mut(key)) {
            *entry = new.into();
        }
        let edited = edited.and_then(|body| self.with_text(format!("{mark}{body}")).ok());
        let edited = edited
            .filter(|edited| edited.root == expected)
            .context("it cannot be edited in place; one of its keys may be written twice")?;
        ensure!(edited.comments == self.comments, "a comment in it would be lost; move that above the entry");
        *self = edited;
        Ok(())
    }
}
