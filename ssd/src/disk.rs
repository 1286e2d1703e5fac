//! What passes between a storage machine and a disk.

use std::rc::Rc;
use std::{fmt, io};

use tailrace_uring::Buffer;
use tailrace_wire::Position;

/// The version of every file that this crate writes.
pub const FORMAT_VERSION: u16 = 1;

/// Names a run of a shard's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId {
    pub start: Position,
    /// Higher than that of every run which was rewritten to make this one.
    pub generation: u32,
}

impl RunId {
    /// A run that is no rewrite.
    pub const fn first(start: Position) -> Self {
        Self { start, generation: 0 }
    }

    fn parse(name: &str) -> Option<Self> {
        let (start, generation) = name.split_once('g').unwrap_or((name, "0"));
        Some(Self { start: Position(start.parse().ok()?), generation: generation.parse().ok()? })
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.generation {
            0 => write!(formatter, "{}", self.start),
            generation => write!(formatter, "{}g{generation}", self.start),
        }
    }
}

/// A file in a role's own directory. Displays as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileId {
    Journal,
    /// 0 or 1.
    Checkpoint(u8),
    Segment(RunId, u32),
    Index(RunId, u32),
    /// Empty. The run's other files do not count while it exists.
    CompactionOutput(RunId),
    /// Space that is kept for cleaning a full disk.
    Ballast(u8),
    /// One lap.
    Spool(u32),
}

impl FileId {
    /// The run that it is a segment or an index of.
    #[inline]
    pub fn run(self) -> Option<RunId> {
        let (Self::Segment(run, _) | Self::Index(run, _)) = self else { return None };
        Some(run)
    }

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
            "draft" => return RunId::parse(stem).map(Self::CompactionOutput),
            "ballast" => return stem.parse().ok().map(Self::Ballast),
            _ => {}
        }
        let (run, number) = stem.split_once('-')?;
        let (run, number) = (RunId::parse(run)?, number.parse().ok()?);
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
            Self::CompactionOutput(run) => write!(formatter, "{run}.draft"),
            Self::Ballast(piece) => write!(formatter, "{piece}.ballast"),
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

    /// Durably removes the files.
    fn remove(&mut self, files: &[FileId]) -> io::Result<()>;
}

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot open the directory: {0}")]
    Open(io::Error),
    #[error("cannot read {0}: {1}")]
    Read(FileId, io::Error),
    #[error("cannot write {0}: {1}")]
    Write(FileId, io::Error),
    #[error(
        "{0} has format {1}, and this Tailrace reads only format {FORMAT_VERSION}. Nothing was changed. \
         Start the release that wrote it, or a later one"
    )]
    Format(FileId, u16),
    #[error("{file} is damaged at byte {offset}: {cause}")]
    Damaged { file: FileId, offset: u64, cause: &'static str },
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

pub(crate) fn read_file(volume: &dyn Volume, file: FileId) -> Result<Option<Buffer>, StorageError> {
    volume.read(file).map_err(|error| StorageError::Read(file, error))
}
