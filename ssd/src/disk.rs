//! What passes between a storage machine and a disk.

use std::rc::Rc;
use std::{fmt, io};

use tailrace_uring::Buffer;

/// A file in a role's own directory. Displays as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileId {
    Journal,
    /// 0 or 1.
    Checkpoint(u8),
    Segment(u32),
    Index(u32),
}

impl FileId {
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        match name.split_once('.') {
            None if name == "journal" => Some(Self::Journal),
            Some((number, "checkpoint")) => number.parse().ok().map(Self::Checkpoint),
            Some((number, "segment")) => number.parse().ok().map(Self::Segment),
            Some((number, "index")) => number.parse().ok().map(Self::Index),
            _ => None,
        }
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Journal => formatter.write_str("journal"),
            Self::Checkpoint(slot) => write!(formatter, "{slot}.checkpoint"),
            Self::Segment(number) => write!(formatter, "{number:010}.segment"),
            Self::Index(number) => write!(formatter, "{number:010}.index"),
        }
    }
}

/// Offsets and lengths are whole pages.
#[derive(Debug)]
pub enum Operation {
    /// Durably makes the file, if need be, and reserves its space. Later requests for the same
    /// file wait for this one.
    Allocate {
        bytes: u64,
    },
    /// Done once the bytes would survive a power loss.
    Write {
        offset: u64,
        buffer: Rc<Buffer>,
    },
    Read {
        offset: u64,
        bytes: usize,
    },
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

    /// The whole file, or `None` if there is none.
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

pub(crate) fn read_file(volume: &dyn Volume, file: FileId) -> Result<Option<Buffer>, StorageError> {
    volume.read(file).map_err(|error| StorageError::Read(file, error))
}
