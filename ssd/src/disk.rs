//! What passes between a storage machine and a disk.

use std::rc::Rc;
use std::{fmt, io};

use tailrace_uring::Buffer;
use tailrace_wire::Position;

/// A file in a role's own directory. Displays as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileId {
    Journal,
    /// 0 or 1.
    Checkpoint(u8),
    /// Of the run that starts at this position.
    Segment(Position, u32),
    Index(Position, u32),
    /// One lap.
    Spool(u32),
}

impl FileId {
    /// Only the very name that the file displays as.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::parse(name).filter(|file| file.to_string() == name)
    }

    fn parse(name: &str) -> Option<Self> {
        let Some((stem, kind)) = name.split_once('.') else {
            return (name == "journal").then_some(Self::Journal);
        };
        match kind {
            "checkpoint" => return stem.parse().ok().map(Self::Checkpoint),
            "spool" => return stem.parse().ok().map(Self::Spool),
            _ => {}
        }
        let (run, number) = stem.split_once('-')?;
        let (run, number) = (Position(run.parse().ok()?), number.parse().ok()?);
        match kind {
            "segment" => Some(Self::Segment(run, number)),
            "index" => Some(Self::Index(run, number)),
            _ => None,
        }
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Journal => formatter.write_str("journal"),
            Self::Checkpoint(slot) => write!(formatter, "{slot}.checkpoint"),
            Self::Segment(run, number) => write!(formatter, "{run}-{number:06}.segment"),
            Self::Index(run, number) => write!(formatter, "{run}-{number:06}.index"),
            Self::Spool(lap) => write!(formatter, "{lap:06}.spool"),
        }
    }
}

/// Offsets and lengths are whole pages.
#[derive(Debug)]
pub enum Operation {
    /// Durably makes the file, if need be, and reserves its space. Later requests for the same
    /// file wait for this one.
    Allocate { bytes: u64 },
    /// Done once the bytes would survive a power loss.
    Write { offset: u64, buffer: Rc<Buffer> },
    /// Gives fewer bytes at the end of the file.
    Read { offset: u64, bytes: usize },
    /// Gives unused space back, if the file system can.
    Discard { offset: u64, bytes: u64 },
    /// Durably removes the file, if there is one. Reads of it that are still out may fail.
    Remove,
}

/// Requests may finish in any order.
#[derive(Debug)]
pub struct Request {
    pub file: FileId,
    pub id: u64,
    pub operation: Operation,
}

#[derive(Debug)]
pub enum Outcome {
    Allocated(io::Result<()>),
    Written(io::Result<()>),
    Read(io::Result<Buffer>),
    Discarded,
    Removed(io::Result<()>),
}

#[derive(Debug)]
pub struct Done {
    pub file: FileId,
    pub id: u64,
    pub outcome: Outcome,
}

/// A machine that keeps files.
pub trait DiskMachine {
    fn poll_request(&mut self) -> Option<Request>;

    /// An error retires the disk: the machine must not be used again.
    fn handle_done(&mut self, done: Done) -> Result<(), StorageError>;
}

/// Blocking access to a role's files, for founding and start-up.
pub trait Volume {
    fn list(&self) -> io::Result<Vec<FileId>>;

    /// The whole file, or `None` if there is none. All that it gives is durable.
    fn read(&self, file: FileId) -> io::Result<Option<Buffer>>;

    /// Durably makes `file` hold `copies` of `buffer`.
    fn create(&mut self, file: FileId, buffer: &Buffer, copies: u64) -> io::Result<()>;
}

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot open the directory: {0}")]
    Open(io::Error),
    #[error("cannot read {0}: {1}")]
    Read(FileId, io::Error),
    #[error("cannot write {0}: {1}")]
    Write(FileId, io::Error),
    #[error("{file} is damaged at byte {offset}: {cause}")]
    Damaged { file: FileId, offset: u64, cause: &'static str },
}

pub(crate) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

pub(crate) fn read_file(volume: &dyn Volume, file: FileId) -> Result<Option<Buffer>, StorageError> {
    volume.read(file).map_err(|error| StorageError::Read(file, error))
}
