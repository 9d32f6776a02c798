//! The embedded store: one file, which several processes may share.

use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

use super::contract::{Condition, Store, StoreReader};
use crate::protocol::StoreSize;

const SCHEMA_VERSION: u32 = 1;
/// About five seconds.
const LOCK_ATTEMPTS: i32 = 5000;

/// Room to move a whole write-ahead log into the file, and for about a hundred commits.
const RESERVE_BYTES: u64 = 5 << 20;
/// With less room than this beside the reserve, the store counts as full.
const LEAST_FREE: u64 = 256 << 10;

/// A device and an inode.
type FileId = (u64, u64);
type Slot = Arc<Mutex<Option<(Connection, Option<FileId>)>>>;

pub struct Sqlite {
    path: PathBuf,
    /// Holds the turn, so nothing else may run on it.
    writer: Slot,
    reader: Slot,
    /// For other writes. They wait for the turn, whose holder must still be able to read.
    upkeep: Slot,
    /// The file that `open` found. A connection would go on with it even after it is deleted.
    opened: Arc<Mutex<Option<FileId>>>,
}

impl Sqlite {
    /// Touches nothing until it is used.
    pub fn in_folder(folder: &Path) -> Self {
        Self {
            path: folder.join("sluice.db"),
            writer: Slot::default(),
            reader: Slot::default(),
            upkeep: Slot::default(),
            opened: Arc::default(),
        }
    }

    /// A connection that fails is closed, which also ends its turn.
    async fn on<T: Send + 'static>(
        &self,
        slot: &Slot,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (slot, path, opened) = (slot.clone(), self.path.clone(), self.opened.clone());
        let run = move || {
            let (mut slot, current) = (slot.lock(), file_id(&path));
            let kept = slot.take().filter(|(_, file)| *file == current);
            ensure!(opened.lock().is_none_or(|opened| Some(opened) == current), Condition::Replaced);
            let (connection, file) =
                kept.map_or_else(|| anyhow::Ok((connect(&path)?, file_id(&path))), Ok)?;
            *opened.lock() = file;
            let done = work(&connection).or_else(|error| {
                if !is_disk_full(&error) {
                    return Err(error);
                }
                reuse_write_ahead_log(&connection).and_then(|()| work(&connection))
            })?;
            *slot = Some((connection, file));
            anyhow::Ok(done)
        };
        tokio::task::spawn_blocking(run).await?.map_err(with_condition).with_context(|| self.describe())
    }

    fn reserve_path(&self) -> PathBuf {
        self.path.with_extension("reserve")
    }

    #[allow(clippy::useless_conversion, reason = "these types differ between platforms")]
    fn free_on_disk(&self) -> Result<u64> {
        let disk = statvfs(&self.path)?;
        Ok(u64::from(disk.blocks_available()) * u64::from(disk.fragment_size()))
    }

    async fn write_reserve(&self) -> Result<u64> {
        let (path, mut filler) = (self.reserve_path(), std::io::repeat(1).take(RESERVE_BYTES));
        Ok(tokio::task::spawn_blocking(move || std::io::copy(&mut filler, &mut File::create(path)?))
            .await??)
    }

    fn has_reserve(&self) -> bool {
        length(&self.reserve_path()) >= RESERVE_BYTES
    }
}

fn file_id(path: &Path) -> Option<FileId> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

fn with_condition(error: anyhow::Error) -> anyhow::Error {
    if error.downcast_ref().is_some_and(is_disk_full) { error.context(Condition::Full) } else { error }
}

fn is_disk_full(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DiskFull)
}

/// Every write goes through it, and by itself SQLite starts it again only once it has grown to 4 MB.
fn reuse_write_ahead_log(connection: &Connection) -> rusqlite::Result<()> {
    if !connection.is_autocommit() {
        connection.execute_batch("ROLLBACK")?;
    }
    connection.query_row("PRAGMA wal_checkpoint(RESTART)", [], |_| Ok(()))
}

fn connect(path: &Path) -> Result<Connection> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let mut connection = Connection::open(path)?;
    connection.busy_handler(Some(wait_for_lock))?;
    // Switching to WAL does not call the busy handler, and processes may start together.
    let mut attempt = 0;
    while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
        ensure!(error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && wait_for_lock(attempt), error);
        attempt += 1;
    }
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "cache_size", -512)?;
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(version <= SCHEMA_VERSION, "its format is version {version}, which needs a newer Sluice");
    if version == 0 {
        connection.execute_batch(&format!(
            "BEGIN IMMEDIATE;
             CREATE TABLE IF NOT EXISTS log (number INTEGER PRIMARY KEY, entry BLOB NOT NULL);
             CREATE TABLE IF NOT EXISTS documents (name TEXT PRIMARY KEY, version INTEGER NOT NULL, body BLOB NOT NULL);
             PRAGMA user_version = {SCHEMA_VERSION};
             COMMIT;"
        ))?;
    }
    Ok(connection)
}

/// SQLite's own handler backs off to 100 ms, with which one busy process starves the others.
fn wait_for_lock(attempt: i32) -> bool {
    std::thread::sleep(Duration::from_micros(rand::random_range(200..1800)));
    attempt < LOCK_ATTEMPTS
}

fn next_number(connection: &Connection) -> rusqlite::Result<u64> {
    let next = connection
        .prepare_cached("SELECT coalesce(max(number), 0) + 1 FROM log")?
        .query_row([], |row| row.get(0));
    next.map(i64::cast_unsigned)
}

fn begin(connection: &Connection) -> rusqlite::Result<u64> {
    if connection.is_autocommit() {
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    }
    next_number(connection)
}

fn commit(connection: &Connection) -> rusqlite::Result<()> {
    if !connection.is_autocommit() {
        connection.prepare_cached("COMMIT")?.execute([])?;
    }
    Ok(())
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

#[async_trait]
impl StoreReader for Sqlite {
    async fn bounds(&self) -> Result<Range<u64>> {
        self.on(&self.reader, |connection| {
            let first: i64 = connection
                .prepare_cached("SELECT coalesce(min(number), 1) FROM log")?
                .query_row([], |row| row.get(0))?;
            Ok(first.cast_unsigned()..next_number(connection)?)
        })
        .await
    }

    async fn read(&self, range: Range<u64>) -> Result<Vec<(u64, Bytes)>> {
        self.on(&self.reader, move |connection| {
            let mut select = connection.prepare_cached(
                "SELECT number, entry FROM log WHERE number >= ? AND number < ? ORDER BY number",
            )?;
            let entry = |row: &rusqlite::Row<'_>| {
                Ok((row.get::<_, i64>(0)?.cast_unsigned(), row.get::<_, Vec<u8>>(1)?.into()))
            };
            select.query_map([signed(range.start), signed(range.end)], entry)?.collect()
        })
        .await
    }

    async fn load(&self, name: &str) -> Result<Option<Bytes>> {
        let name = name.to_owned();
        let select = move |connection: &Connection| {
            connection
                .query_row("SELECT body FROM documents WHERE name = ?", [&name], |row| {
                    row.get::<_, Vec<u8>>(0)
                })
                .optional()
        };
        Ok(self.on(&self.reader, select).await?.map(Bytes::from))
    }
}

#[async_trait]
impl Store for Sqlite {
    fn describe(&self) -> String {
        format!("SQLite {}", self.path.display())
    }

    async fn open(&self) -> Result<()> {
        *self.opened.lock() = None;
        self.on(&self.reader, |_| Ok(())).await
    }

    async fn lock(&self) -> Result<Option<u64>> {
        self.on(&self.writer, begin).await.map(Some)
    }

    async fn unlock(&self) -> Result<()> {
        self.on(&self.writer, commit).await
    }

    async fn append(&self, number: u64, entry: Bytes) -> Result<bool> {
        self.on(&self.writer, move |connection| {
            let is_next = begin(connection)? == number;
            if is_next {
                connection
                    .prepare_cached("INSERT INTO log VALUES (?, ?)")?
                    .execute(params![signed(number), &entry[..]])?;
            }
            commit(connection).map(|()| is_next)
        })
        .await
    }

    async fn trim(&self, number: u64) -> Result<()> {
        // In pieces, so that writers are not kept waiting.
        let piece = "DELETE FROM log WHERE number < min(?, (SELECT min(number) FROM log) + 2000)";
        while self.on(&self.upkeep, move |connection| connection.execute(piece, [signed(number)])).await? > 0
        {
        }
        Ok(())
    }

    async fn restart_at(&self, number: u64, entry: Bytes) -> Result<()> {
        self.on(&self.writer, move |connection| {
            if begin(connection)? <= number {
                connection.execute("DELETE FROM log", [])?;
                connection.execute("INSERT INTO log VALUES (?, ?)", params![signed(number), &entry[..]])?;
            }
            commit(connection)
        })
        .await
    }

    async fn save(&self, name: &str, version: u64, document: Bytes) -> Result<()> {
        let name = name.to_owned();
        let upsert = "INSERT INTO documents VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET version = ?2, body = ?3 WHERE version < ?2";
        self.on(&self.upkeep, move |connection| {
            connection.execute(upsert, params![name, signed(version), &document[..]]).map(drop)
        })
        .await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.on(&self.upkeep, move |connection| {
            connection.execute("DELETE FROM documents WHERE name = ?", [&name]).map(drop)
        })
        .await
    }

    /// The file never shrinks, but its free pages are used again.
    async fn size(&self) -> Result<StoreSize> {
        let pages = "SELECT page_size * page_count, page_size * freelist_count FROM pragma_page_size, pragma_page_count, pragma_freelist_count";
        let count =
            |connection: &Connection| connection.query_row(pages, [], |row| <(i64, i64)>::try_from(row));
        let (all, unused) = self.on(&self.reader, count).await?;
        let owed = if self.has_reserve() { 0 } else { RESERVE_BYTES };
        Ok(StoreSize {
            bytes: (all - unused).cast_unsigned(),
            free: Some((self.free_on_disk()? + unused.cast_unsigned()).saturating_sub(owed)),
        })
    }

    async fn keep_reserve(&self, size: StoreSize, _: bool) -> Result<()> {
        ensure!(size.free >= Some(LEAST_FREE), Condition::Full);
        // If the room is all in free pages, the file does not fit, and `size` counts some of those in its place.
        if !self.has_reserve()
            && self.free_on_disk()? >= RESERVE_BYTES + LEAST_FREE
            && self.write_reserve().await.is_err()
        {
            self.release_reserve().await?;
        }
        Ok(())
    }

    async fn release_reserve(&self) -> Result<()> {
        match tokio::fs::remove_file(self.reserve_path()).await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error).with_context(|| self.describe()),
            _ => Ok(()),
        }
    }
}
