//! A backup as a file of JSON lines: a header, the items, and the SHA-256 of all those.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::mem::DropGuard;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use ring::digest::{self, SHA256};
use serde::{Deserialize, Serialize};

use super::parts::ThroughKeeper;
use super::snapshot;
use crate::domain::Change;
use crate::keeper::format;
use crate::keeper::log::BackupItem;
use crate::protocol::{Keeper, RestorePart};

/// No item comes near it.
const MAX_LINE: u64 = 128 << 10;
/// With the rest of its entry, a part still fits NATS's default `max_payload`.
const PART_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(rename = "sluiceBackup")]
    time: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Trailer {
    sha256: String,
}

fn hex(checksum: &digest::Context) -> String {
    checksum.clone().finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns the number of records. Nothing is at `path` until all of it is.
pub async fn write(keeper: &Keeper, path: &Path) -> Result<u64> {
    ensure!(!path.exists(), "{} exists already, and a backup replaces no file", path.display());
    let draft = path.with_added_extension(format!("{}.partial", std::process::id()));
    let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
    let mut file = BufWriter::new(file.with_context(|| format!("cannot write {}", path.display()))?);
    let _draft = DropGuard::new(&draft, |draft| drop(std::fs::remove_file(draft)));

    let (mut checksum, mut records) = (digest::Context::new(&SHA256), 0);
    let mut write_line = |json: &[u8]| {
        let line = [json, b"\n"].concat();
        checksum.update(&line);
        file.write_all(&line).with_context(|| format!("cannot write {}", path.display()))
    };
    write_line(&format::encode(&Header { time: Timestamp::now() })?)?;
    snapshot::read(&ThroughKeeper(keeper), |item| {
        records += u64::from(matches!(item, BackupItem::Record(_)));
        write_line(&serde_json::to_vec(&item)?)
    })
    .await?;
    writeln!(file, "{}", serde_json::to_string(&Trailer { sha256: hex(&checksum) })?)?;
    file.into_inner()?.sync_all()?;
    std::fs::rename(&draft, path)?;
    Ok(records)
}

/// One that is whole.
pub struct Backup {
    pub time: Timestamp,
    pub records: u64,
    file: File,
    checksum: String,
    items: u64,
}

impl Backup {
    pub fn verify(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::read(file)
            .with_context(|| format!("{} is not a whole backup, so nothing was restored", path.display()))
    }

    fn read(file: File) -> Result<Self> {
        let (mut lines, mut checksum) = (lines(&file), digest::Context::new(&SHA256));
        let first = lines.next().context("it is empty")??;
        let Header { time } = format::decode(&first).context("line 1")?;
        checksum.update(&first);
        let (mut items, mut records) = (0, 0);
        while let Some(line) = lines.next().transpose()? {
            if let Ok(item) = serde_json::from_slice::<BackupItem>(&line) {
                (items, records) = (items + 1, records + u64::from(matches!(item, BackupItem::Record(_))));
                checksum.update(&line);
                continue;
            }
            let Ok(Trailer { sha256 }) = serde_json::from_slice(&line) else {
                bail!("line {} is cut or damaged", items + 2)
            };
            ensure!(sha256 == hex(&checksum) && lines.next().is_none(), "its checksum is wrong");
            drop(lines);
            return Ok(Self { time, records, file, checksum: sha256, items });
        }
        bail!("it is cut off before its checksum")
    }

    /// Goes on where an earlier restore of this file was broken off.
    pub async fn restore(&self, keeper: &Keeper, change: Change) -> Result<()> {
        (&self.file).rewind()?;
        let (mut lines, mut offset) = (lines(&self.file).skip(1).take(self.items as usize), 0);
        loop {
            let (mut items, mut bytes) = (Vec::new(), 0);
            while bytes < PART_BYTES
                && let Some(line) = lines.next().transpose()?
            {
                bytes += line.len();
                items.push(serde_json::from_slice(&line)?);
            }
            let end = offset + items.len() as u64;
            ensure!(end > offset || end == self.items, "the file has changed during the restore");
            let part = RestorePart {
                change: change.clone(),
                backup: self.checksum.clone(),
                offset,
                items,
                is_last: end == self.items,
            };
            let Some(next) = keeper.restore(part).await? else { return Ok(()) };
            ensure!(next >= end, "the store has changed during the restore; run it again");
            lines.by_ref().take((next - end) as usize).count();
            offset = next;
        }
    }
}

/// Each with its line feed.
fn lines(file: &File) -> impl Iterator<Item = std::io::Result<Vec<u8>>> {
    let mut reader = BufReader::new(file);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        reader
            .by_ref()
            .take(MAX_LINE)
            .read_until(b'\n', &mut line)
            .map(|length| (length > 0).then_some(line))
            .transpose()
    })
}
