//! Whose directory this is, and its Raft votes and log: one small record, kept twice.
//!
//! ```text
//! 0            8        12       16       24
//! ┌────────────┬────────┬────────┬────────┬────────┬──────────┐
//! │ "TAILCTRL" │ level  │ CRC32C │ length │ JSON … │ unused … │
//! └────────────┴────────┴────────┴────────┴────────┴──────────┘
//! ```
//!
//! `level` is the cluster's, as far as the node knows. A release that cannot run it needs to read no more than that to refuse
//! the whole directory. Release 0.1.0 wrote 1 there, and takes nothing else.
//!
//! The checksum covers the length and the JSON. A write goes over the first copy and is synced, and
//! then over the second, and only then is it done. So the first that is intact is the right one, whether the other was torn
//! or damaged. The files are kept with room to spare, so that a full disk stops no election.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_control_machines::Memo;
use tailrace_wire::{
    ClusterMap, ClusterState, FoundingConfig, Incarnation, Level, NodeId, Outdated,
};

use crate::raft::{Saved, State};

const MAGIC: &[u8; 8] = b"TAILCTRL";
const HEAD_BYTES: usize = 24;
const FULL_DISK_PAUSE: Duration = Duration::from_millis(50);
const COPIES: [&str; 2] = ["control-a", "control-b"];

#[derive(Debug, thiserror::Error)]
pub enum RaftStoreError {
    #[error("cannot use {path}: {1}", path = .0.display())]
    Io(PathBuf, io::Error),
    #[error("{path} is left as it is: {1}", path = .0.display())]
    Level(PathBuf, Outdated),
    #[error(
        "both control files in {} are damaged. Move the directory away, and the node will join as \
         a new member", .0.display()
    )]
    Damaged(PathBuf),
    #[error("{dir} holds the data of node {1}, not {2}. Check --id and `dir`", dir = .0.display())]
    OtherNode(PathBuf, NodeId, NodeId),
    #[error(
        "the data in {dir} {1}. These are fixed at founding: put the config back as it was",
        dir = .0.display()
    )]
    OtherFoundingConfig(PathBuf, String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    node: NodeId,
    pub incarnation: Incarnation,
    #[serde(rename = "charter")]
    founding_config: FoundingConfig,
    pub raft: Saved,
    #[serde(default)]
    pub memo: Memo,
    #[serde(default)]
    pub level: Level,
}

impl Contents {
    pub fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("it has no value that JSON lacks");
        let body = [&(json.len() as u64).to_le_bytes(), &json[..]].concat();
        [
            MAGIC,
            &u32::from(self.level.0).to_le_bytes()[..],
            &crc_fast::crc32_iscsi(&body).to_le_bytes(),
            &body,
        ]
        .concat()
    }
}

/// One copy's record, whose checksum holds. Every level has this head, so a later one is told from damage.
#[derive(Clone, Copy)]
struct Record<'a> {
    level: u32,
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    fn parse(file: &'a [u8]) -> Option<Self> {
        let (level, rest) = file.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (checksum, body) = rest.split_first_chunk()?;
        let length = usize::try_from(u64::from_le_bytes(*body.first_chunk()?)).ok()?;
        let bytes = file.get(..HEAD_BYTES.checked_add(length)?)?;
        (crc_fast::crc32_iscsi(&body[..8 + length]) == u32::from_le_bytes(*checksum))
            .then_some(Self { level: u32::from_le_bytes(*level), bytes })
    }

    fn is_known(&self) -> bool {
        (1..=Level::HIGHEST.0.into()).contains(&self.level)
    }

    fn json(self) -> &'a [u8] {
        &self.bytes[HEAD_BYTES..]
    }
}

/// One of the two files.
pub(crate) struct Copy(PathBuf, File);

impl Copy {
    /// A new file appears whole, or not at all.
    fn open(
        dir: &Path,
        name: &str,
        bytes: &[u8],
        room_bytes: usize,
    ) -> Result<Self, RaftStoreError> {
        let (path, draft) = (dir.join(name), dir.join(RaftStore::DRAFT));
        let open = || {
            if !path.exists() {
                let mut file = File::create(&draft)?;
                file.write_all(&[bytes, &vec![0; room_bytes]].concat())?;
                file.sync_all()?;
                fs::rename(&draft, &path)?;
                File::open(dir)?.sync_all()?;
                File::open(dir.join(".."))?.sync_all()?;
            }
            File::options().write(true).open(&path)
        };
        let file = open().map_err(|error| RaftStoreError::Io(path.clone(), error))?;
        let copy = Self(path, file);
        if !fs::read(&copy.0).is_ok_and(|stored| stored.starts_with(bytes)) {
            copy.write(bytes)?;
        }
        Ok(copy)
    }

    /// On a file system that copies on write, even bytes that replace others need room.
    pub fn write_when_there_is_room(&self, bytes: &[u8]) -> Result<(), RaftStoreError> {
        loop {
            match self.write(bytes) {
                Err(RaftStoreError::Io(_, error))
                    if matches!(
                        error.kind(),
                        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                    ) =>
                {
                    thread::sleep(FULL_DISK_PAUSE)
                }
                result => return result,
            }
        }
    }

    fn write(&self, bytes: &[u8]) -> Result<(), RaftStoreError> {
        // Services make the record grow. Without more room it can still be written, for now.
        if let Some(size) = self.1.metadata().ok().map(|metadata| metadata.len())
            && size < 4 * bytes.len() as u64
        {
            let _ = self.1.write_all_at(&vec![0; 8 * bytes.len() - size as usize], size);
        }
        let written = self.1.write_all_at(bytes, 0).and_then(|()| self.1.sync_data());
        written.map_err(|error| RaftStoreError::Io(self.0.clone(), error))
    }
}

pub struct RaftStore {
    pub(crate) contents: Contents,
    pub(crate) copies: [Copy; 2],
}

impl RaftStore {
    /// What a first start that was cut short may leave.
    pub const DRAFT: &str = "control.new";

    pub fn is_in(dir: &Path) -> bool {
        COPIES.iter().any(|name| dir.join(name).exists())
    }

    /// Opens the Raft store of `node`, and repairs it. A new one gets the incarnation `fresh`.
    pub fn open(
        dir: &Path,
        node: NodeId,
        map: &ClusterMap,
        fresh: Incarnation,
        level_max: Level,
    ) -> Result<Self, RaftStoreError> {
        let founding_config = map.founding_config();
        let (contents, intact, bytes) = match read(dir)? {
            None => {
                let (raft, memo, level) = Default::default();
                (Contents { node, incarnation: fresh, founding_config, raft, memo, level }, 1, None)
            }
            Some(Found { contents: Contents { level, .. }, copy, .. }) if level > level_max => {
                let outdated = Outdated { cluster: level, node: level_max };
                return Err(RaftStoreError::Level(dir.join(COPIES[copy]), outdated));
            }
            Some(Found { contents, .. }) if contents.node != node => {
                return Err(RaftStoreError::OtherNode(dir.into(), contents.node, node));
            }
            Some(Found { contents, copy, bytes }) => {
                match founding_config.difference(&contents.founding_config) {
                    None => (contents, copy, Some(bytes)),
                    Some(what) if contents.raft.has_begun() => {
                        return Err(RaftStoreError::OtherFoundingConfig(dir.into(), what));
                    }
                    Some(_) => (Contents { founding_config, ..contents }, copy, None),
                }
            }
        };
        // A start that is refused later on must not have changed an intact file.
        let bytes = bytes.unwrap_or_else(|| contents.encode());
        let room_bytes = 16 * map.state.encode().len() + (64 << 10);
        // The copy that was read may be the only one, so the other is written first.
        let open = |index: usize| Copy::open(dir, COPIES[index], &bytes, room_bytes);
        let mut copies = [open(1 - intact)?, open(intact)?];
        copies.rotate_left(1 - intact);
        Ok(Self { contents, copies })
    }

    /// Reads a Raft store and changes nothing. The state may be one that was proposed and never committed.
    pub fn peek(dir: &Path) -> Result<Option<(FoundingConfig, State)>, RaftStoreError> {
        Ok(read(dir)?
            .map(|Found { contents, .. }| (contents.founding_config, contents.raft.latest_state())))
    }

    /// The last state that this node knew to be committed.
    pub fn state(&self) -> Option<&Arc<ClusterState>> {
        self.contents.raft.state.as_ref()
    }

    pub fn incarnation(&self) -> Incarnation {
        self.contents.incarnation
    }
}

struct Found {
    contents: Contents,
    /// Which copy it is from, and the record as that has it.
    copy: usize,
    bytes: Vec<u8>,
}

fn read(dir: &Path) -> Result<Option<Found>, RaftStoreError> {
    let paths = COPIES.map(|name| dir.join(name));
    let files = paths.each_ref().map(fs::read);
    let records = files.each_ref().map(|file| Record::parse(file.as_ref().ok()?));
    let found = records.iter().enumerate().find_map(|(copy, record)| {
        let record = record.filter(Record::is_known)?;
        Some(Found {
            contents: serde_json::from_slice(record.json()).ok()?,
            copy,
            bytes: record.bytes.into(),
        })
    });
    // A copy of an unknown level may be the later one. No checksum covers that field, though, so one that
    // differs in nothing else is damaged.
    let is_twin = |record: Record| {
        found.as_ref().is_some_and(|found| found.bytes[HEAD_BYTES..] == *record.json())
    };
    for (path, record) in paths.iter().zip(records) {
        if let Some(Record { level, .. }) =
            record.filter(|&record| !record.is_known() && !is_twin(record))
        {
            let cluster = Level(level.try_into().unwrap_or(u16::MAX));
            return Err(RaftStoreError::Level(
                path.clone(),
                Outdated { cluster, node: Level::HIGHEST },
            ));
        }
    }
    if found.is_some() || !RaftStore::is_in(dir) {
        return Ok(found);
    }
    let mut errors =
        paths.into_iter().zip(files).filter_map(|(path, file)| Some((path, file.err()?)));
    let error = errors.find(|(_, error)| error.kind() != ErrorKind::NotFound);
    Err(error.map_or_else(
        || RaftStoreError::Damaged(dir.into()),
        |(path, error)| RaftStoreError::Io(path, error),
    ))
}
