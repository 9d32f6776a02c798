//! A token in a file, which may be replaced at any time, as Kubernetes does with a projected one.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Short enough to follow a rotation at once, and long enough to cost nothing under load.
const FRESH_FOR: Duration = Duration::from_millis(100);

pub struct TokenFile {
    path: PathBuf,
    cached: Mutex<Option<(Instant, Arc<str>)>>,
}

impl TokenFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, cached: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read(&self) -> io::Result<String> {
        Ok(std::fs::read_to_string(&self.path)?.trim().into())
    }

    /// As `read`, but from memory if the file was read a moment ago.
    pub fn recent(&self) -> io::Result<Arc<str>> {
        let mut cached = self.cached.lock();
        if let Some((_, token)) = cached.as_ref().filter(|(read, _)| read.elapsed() < FRESH_FOR) {
            return Ok(token.clone());
        }
        Ok(cached.insert((Instant::now(), self.read()?.into())).1.clone())
    }

    /// The token as an `Authorization` header.
    pub fn header(&self) -> io::Result<HeaderValue> {
        let mut header =
            HeaderValue::try_from(format!("Bearer {}", self.recent()?)).map_err(io::Error::other)?;
        header.set_sensitive(true);
        Ok(header)
    }
}
