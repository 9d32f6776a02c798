//! The files that are kept for one server's URL, for this user alone.
//!
//! Each is replaced whole, so a reader needs no lock. Whoever changes the login holds the lock from before reading it,
//! since a refresh token may work only once.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::config::digest;

const FOLDER: &str = "oauth";
const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Longer than a holder's one request can take.
const LOCK_TIMEOUT: Duration = Duration::from_secs(45);
const LOCK_POLL: Duration = Duration::from_millis(20);

/// The tokens, and all that is needed to renew them.
pub(super) const LOGIN: &str = "login";
/// What a proxy has learned that the next login needs.
pub(super) const NEXT_LOGIN: &str = "next";

#[derive(Clone)]
pub(super) struct Store {
    /// `None` if the user has no state directory, so that nothing can be stored.
    folder: Option<PathBuf>,
    url: Url,
    id: String,
}

#[derive(Serialize, Deserialize)]
struct Document<T> {
    v: u32,
    url: String,
    #[serde(flatten)]
    content: T,
}

impl Store {
    pub(super) fn new(state_dir: Option<&Path>, url: &Url) -> Self {
        Self { folder: state_dir.map(|path| path.join(FOLDER)), url: url.clone(), id: digest(url.as_str()) }
    }

    /// Names the URL without showing it.
    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn path(&self, kind: &str) -> anyhow::Result<PathBuf> {
        let folder = self.folder.as_ref().context("this user has no home directory; set `stateDir`")?;
        Ok(folder.join(format!("{}.{kind}", self.id)))
    }

    pub(super) fn has(&self, kind: &str) -> bool {
        self.path(kind).is_ok_and(|path| path.exists())
    }

    pub(super) fn read<T: DeserializeOwned>(&self, kind: &str) -> anyhow::Result<Option<T>> {
        if !self.has(kind) {
            return Ok(None);
        }
        let path = self.path(kind)?;
        let Some(Document { url, content, .. }) = read(&path)? else { return Ok(None) };
        ensure!(url == self.url.as_str(), "{} is for another server", path.display());
        Ok(Some(content))
    }

    pub(super) async fn write(&self, kind: &str, content: &(impl Serialize + Sync)) -> anyhow::Result<()> {
        let bytes = serde_json::to_vec(&Document { v: VERSION, url: self.url.to_string(), content })?;
        let path = self.path(kind)?;
        spawn_blocking(move || {
            replace(&path, &bytes).with_context(|| format!("{} cannot be written", path.display()))
        })
        .await?
    }

    /// Whether there was such a file.
    pub(super) fn remove(&self, kind: &str) -> anyhow::Result<bool> {
        let path = self.path(kind)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => {
                removed.map(|()| true).with_context(|| format!("{} cannot be removed", path.display()))
            }
        }
    }

    /// Held until the file is dropped, or the process ends. It polls, so that it holds no thread while it waits.
    pub(super) async fn lock(&self) -> anyhow::Result<File> {
        let path = self.path("lock")?;
        let locked = async {
            private_folder(&path)?;
            let file = File::options().create(true).append(true).mode(0o600).open(&path)?;
            loop {
                match file.try_lock() {
                    Ok(()) => return io::Result::Ok(file),
                    Err(TryLockError::WouldBlock) => sleep(LOCK_POLL).await,
                    Err(TryLockError::Error(error)) => return Err(error),
                }
            }
        };
        let locked = timeout(LOCK_TIMEOUT, locked).await;
        let locked = locked.with_context(|| format!("another process keeps {} locked", path.display()))?;
        locked.with_context(|| format!("{} cannot be locked", path.display()))
    }
}

/// The URL for which a proxy has given this id in an error.
pub fn url_of_id(state_dir: &Path, id: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Anything {}
    id.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(())?;
    let path = |kind| state_dir.join(FOLDER).join(format!("{id}.{kind}"));
    [NEXT_LOGIN, LOGIN].into_iter().find_map(|kind| Some(read::<Anything>(&path(kind)).ok()??.url))
}

fn read<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<Document<T>>> {
    let name = path.display();
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file.with_context(|| format!("{name} cannot be read"))?,
    };
    let (metadata, mut bytes) = (file.metadata()?, Vec::new());
    ensure!(
        metadata.uid() == nix::unistd::geteuid().as_raw() && metadata.mode() & 0o077 == 0,
        "{name} is open to other users"
    );
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).with_context(|| format!("{name} cannot be read"))?;
    // The parser's own error might quote a token.
    let document =
        serde_json::from_slice::<Document<T>>(&bytes).ok().filter(|document| document.v == VERSION);
    document.map(Some).with_context(|| format!("{name} is damaged, or is from a newer release"))
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = private_folder(path)?;
    // It is made with mode 0600.
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    // After a crash, the old file would offer a refresh token that has been used.
    File::open(folder)?.sync_all()
}

fn private_folder(file: &Path) -> io::Result<&Path> {
    let folder = file.parent().unwrap_or(file);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    Ok(folder)
}
