//! A backup's two files.
//!
//! ```text
//! records    │ record … │                               as in the log, by position
//! manifest   │ {"format": 2, "crc32c": …} │ Manifest │   two lines of JSON
//! ```
//!
//! The first line's checksum covers the second, which has that of the records. The manifest is written
//! last, so a backup that has one is whole.

use std::fs::{self, DirBuilder, File};
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};
use serde::{Deserialize, Serialize};
use tailrace_flow::schema::Flows;
use tailrace_tables_session::Tables;
use tailrace_wire::catalog::Retention;
use tailrace_wire::limits::{APPEND_BYTES_MAX, MIB};
use tailrace_wire::record::{HEADER_BYTES, Record, Records};
use tailrace_wire::{ClusterId, Gap, Level, Offset, Position, StreamId, Timestamp};
use zerocopy::IntoBytes;

/// Format 1 has the same layout, and no level.
const FORMAT: u32 = 2;
const MANIFEST: &str = "manifest";
const RECORDS: &str = "records";

#[derive(Serialize, Deserialize)]
struct Head {
    format: u32,
    crc32c: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub cluster: ClusterId,
    /// The cluster's. Its records and definitions may use all that this has.
    #[serde(default)]
    pub level: Level,
    /// In RFC 3339.
    pub taken: String,
    /// It has all that the log had below this.
    pub tail: Position,
    pub last_stream: StreamId,
    /// By id.
    pub streams: Vec<Stream>,
    pub cursors: Vec<Cursor>,
    pub gaps: Vec<Gap>,
    pub tables: Tables,
    pub flows: Flows,
    pub contents: Contents,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stream {
    pub id: StreamId,
    pub name: String,
    pub first: Offset,
    /// Zero is no limit.
    pub max_age_ns: u64,
    pub max_bytes: u64,
}

impl Stream {
    pub fn new(id: StreamId, name: String, first: Offset, retention: Retention) -> Self {
        Self { id, name, first, max_age_ns: retention.age_ns, max_bytes: retention.bytes }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Cursor {
    pub stream: StreamId,
    pub name: String,
    pub offset: Offset,
}

/// Of the file of records.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub records: u64,
    pub bytes: u64,
    crc32c: u32,
}

struct Tally(Contents, Digest);

impl Tally {
    fn new() -> Self {
        Self(Contents::default(), Digest::new(CrcAlgorithm::Crc32Iscsi))
    }

    fn add(&mut self, record: &[&[u8]]) {
        self.0.records += 1;
        for part in record {
            self.0.bytes += part.len() as u64;
            self.1.update(part);
        }
    }

    fn finish(self) -> Contents {
        Contents { crc32c: self.1.finalize() as u32, ..self.0 }
    }
}

pub struct Writer {
    dir: PathBuf,
    records: BufWriter<File>,
    tally: Tally,
}

impl Writer {
    pub fn create(dir: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let other = fs::read_dir(dir)?.flatten().find(|entry| entry.file_name() != "lost+found");
        ensure!(other.is_none(), "it is not empty. Name a new directory");
        let records = BufWriter::with_capacity(MIB, File::create_new(dir.join(RECORDS))?);
        Ok(Self { dir: dir.into(), records, tally: Tally::new() })
    }

    /// The record is stored with this offset and this timestamp.
    pub fn add(&mut self, record: Record, offset: Offset, timestamp: Timestamp) -> Result<()> {
        let mut header = record.header;
        (header.offset, header.timestamp) = (offset, timestamp);
        let parts = [header.as_bytes(), &record.bytes()[HEADER_BYTES..]];
        self.tally.add(&parts);
        Ok(parts.iter().try_for_each(|part| self.records.write_all(part))?)
    }

    pub fn finish(self, manifest: &mut Manifest) -> Result<()> {
        self.records.into_inner()?.sync_all()?;
        manifest.contents = self.tally.finish();
        let body = serde_json::to_string(manifest)?;
        let head =
            serde_json::to_string(&Head { format: FORMAT, crc32c: crc32_iscsi(body.as_bytes()) })?;
        let mut file = File::create_new(self.dir.join(MANIFEST))?;
        file.write_all(format!("{head}\n{body}\n").as_bytes())?;
        file.sync_all()?;
        File::open(&self.dir)?.sync_all()?;
        Ok(File::open(self.dir.join(".."))?.sync_all()?)
    }

    /// Takes away what a backup that has failed has left.
    pub fn remove(dir: &Path) {
        _ = [MANIFEST, RECORDS].map(|name| fs::remove_file(dir.join(name)));
    }
}

/// What a backup holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackupInfo {
    /// When it was taken, in RFC 3339.
    pub taken: String,
    /// It has all that the log had below this position.
    pub tail: u64,
    /// Those of tables and flows included.
    pub records: u64,
    /// Of those records.
    pub bytes: u64,
    /// How many it has.
    pub tables: u64,
    /// How many it has.
    pub flows: u64,
}

impl Manifest {
    pub fn info(&self) -> BackupInfo {
        BackupInfo {
            taken: self.taken.clone(),
            tail: self.tail.0,
            records: self.contents.records,
            bytes: self.contents.bytes,
            tables: self.tables.all.len() as u64,
            flows: self.flows.all.len() as u64,
        }
    }
}

/// With its checksum.
pub fn read_manifest(dir: &Path) -> Result<(Manifest, u32)> {
    let text = fs::read(dir.join(MANIFEST))
        .context("it has no manifest, so it is no backup or an unfinished one")?;
    let (text, damaged) = (String::from_utf8_lossy(&text), "its manifest is damaged");
    let mut lines = text.lines();
    let head: Head =
        lines.next().and_then(|line| serde_json::from_str(line).ok()).context(damaged)?;
    ensure!(
        (1..=FORMAT).contains(&head.format),
        "it has format {}, which needs a newer Tailrace",
        head.format
    );
    let body =
        lines.next().filter(|body| crc32_iscsi(body.as_bytes()) == head.crc32c).context(damaged)?;
    Ok((serde_json::from_str(body).context(damaged)?, head.crc32c))
}

/// Gives the records entry by entry. One that has lost records to a trim comes as the pieces that are
/// left. The checksum is compared at the end.
pub fn read_entries(
    dir: &Path,
    contents: Contents,
    mut visit: impl FnMut(&[Record]) -> Result<()>,
) -> Result<()> {
    let (mut file, damaged) = (
        File::open(dir.join(RECORDS)).context("its records are missing")?,
        "its records are damaged or cut short",
    );
    let (mut bytes, mut tally) = (Vec::new(), Tally::new());
    loop {
        let is_last = (&mut file).take(APPEND_BYTES_MAX as u64).read_to_end(&mut bytes)? == 0;
        let records = Vec::from_iter(Records(&bytes).map_while(Result::ok));
        let goes_on = |one: &Record, next: &Record| {
            !one.header.ends_entry()
                && (one.header.position.next(), one.header.timestamp)
                    == (next.header.position, next.header.timestamp)
        };
        let mut entries = Vec::from_iter(records.chunk_by(goes_on));
        entries.pop_if(|last| !is_last && !last[last.len() - 1].header.ends_entry());
        let before = tally.0.bytes;
        for entry in entries {
            entry.iter().for_each(|record| tally.add(&[record.bytes()]));
            visit(entry)?;
        }
        bytes.drain(..(tally.0.bytes - before) as usize);
        ensure!(bytes.len() <= if is_last { 0 } else { 2 * APPEND_BYTES_MAX }, damaged);
        if is_last {
            ensure!(tally.finish() == contents, damaged);
            return Ok(());
        }
    }
}
