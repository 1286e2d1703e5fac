//! What can go wrong.

use std::fmt;
use std::ops::Range;

use tailrace_client_machines::{self as machines, Absence, Failure};
use tailrace_tables_session::field::quote;
use tailrace_tables_session::{RowVersion, refusal};
use tailrace_wire::handshake::Denial;
use tailrace_wire::{Objection, Offset, Refusal};

use crate::Stream;

/// The kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No node answered, or none offers the ring that was asked for.
    Unreachable,
    /// RDMA was asked for, and does not work. The message has the remedy.
    NoRdma,
    /// There was no progress for as long as the client's timeout.
    TimedOut,
    /// A size or a count is past a limit or a quota, which the message names.
    Limit,
    /// An argument cannot be used, such as a bad name, or a row that does not fit an index.
    Invalid,
    /// The stream does not exist.
    NoSuchStream,
    /// The writer has been closed, and takes no more entries.
    WriterClosed,
    /// No replica has an intact copy of the next record.
    Damaged,
    /// Too many nodes failed at once, in `memory` mode, and the log has a gap. A reader says so
    /// once, with [`Error::lost`], and can go on. A writer that was open then cannot.
    Lost,
    /// A node's disk is full. A new writer can append once there is space again.
    DiskFull,
    /// The records are trimmed. A reader says so once for each range, with [`Error::trimmed`], and
    /// can go on.
    Trimmed,
    /// The stream was not at the offset that a conditional append named, and the writer can go on.
    /// Or a row was not at the version that a write named.
    ConditionFailed,
    /// Another writer has taken the stream over from this exclusive one.
    Fenced,
    /// An exclusive writer has the stream, or cursors keep it from being deleted. Or a table or an
    /// index of that name has other settings. Or another reader has the cursor. Or a backup is being taken or restored.
    InUse,
    /// A job has been settled already, or its worker has lost it: it has gone to another attempt, or to the dead letters.
    TooLate,
    /// The table does not exist.
    NoSuchTable,
    /// The index does not exist.
    NoSuchIndex,
    /// The token is missing, wrong, revoked, without the rights or for other names, or the node's certificate is not
    /// from the client's authority.
    Forbidden,
    /// A row that a transaction has read has changed since, or another transaction has locked it. Nothing is written, and it can be tried again.
    Conflict,
    /// Another row has the key in a unique index.
    Duplicate,
    /// Any other failure.
    Other,
}

/// What is known of an entry whose append failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It is not in the log, and never will be.
    NotWritten,
    /// It may be in the log, or may yet get there. [`Writer::close`](crate::Writer::close) tells.
    Unknown,
}

/// A failed call. Its message names the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    fate: Option<Fate>,
    /// What they mean depends on the kind.
    offsets: Option<Box<Range<u64>>>,
    version: Option<RowVersion>,
    message: Box<str>,
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For a failed append or write, what became of it. `None` for every other call.
    pub fn fate(&self) -> Option<Fate> {
        self.fate
    }

    /// For a reader that has met a gap, the offsets that it covers, or the positions. Any records
    /// that had them are lost, and no record will have them again.
    pub fn lost(&self) -> Option<Range<u64>> {
        self.offsets_of(ErrorKind::Lost)
    }

    /// For a reader that has met trimmed records, their offsets, or their positions. The range ends
    /// at the first that is left.
    pub fn trimmed(&self) -> Option<Range<u64>> {
        self.offsets_of(ErrorKind::Trimmed)
    }

    /// For a condition that has failed, the next offset that the stream had instead.
    pub fn next_offset(&self) -> Option<u64> {
        self.offsets_of(ErrorKind::ConditionFailed).map(|offsets| offsets.end)
    }

    /// For a write to a table whose condition has failed, the version that the row had, or 0 if there
    /// was no row.
    pub fn version(&self) -> Option<u64> {
        self.version.map(|version| version.0)
    }

    pub(crate) fn unmet(version: RowVersion) -> Self {
        let text = match version {
            RowVersion(0) => "the condition has failed: there is no such row".into(),
            _ => format!("the condition has failed: the row's version is {version}"),
        };
        let error = Self { version: Some(version), ..Self::new(ErrorKind::ConditionFailed, text) };
        error.with_fate(machines::Fate::NotWritten)
    }

    fn offsets_of(&self, kind: ErrorKind) -> Option<Range<u64>> {
        self.offsets.as_deref().filter(|_| self.kind == kind).cloned()
    }

    /// `unit` is "offset" or "position".
    pub(crate) fn absent(why: Absence, unit: &str, range: Range<u64>) -> Self {
        let (first, last, next) = (range.start, range.end - 1, range.end);
        let error = match why {
            Absence::Lost => Self::new(
                ErrorKind::Lost,
                format!(
                    "the log has a gap: too many nodes failed at once, and any records at {unit}s {first} to {last} are lost"
                ),
            ),
            Absence::Trimmed => Self::new(
                ErrorKind::Trimmed,
                format!(
                    "{unit}s {first} to {last} have been trimmed: the first that is left is {unit} {next}"
                ),
            ),
        };
        Self { offsets: Some(Box::new(range)), ..error }
    }

    pub(crate) fn condition_failed(Offset(next): Offset) -> Self {
        let error = match next {
            u64::MAX => Self::refused(Refusal::NoSuchStream),
            _ => Self {
                offsets: Some(Box::new(next..next)),
                ..Self::new(
                    ErrorKind::ConditionFailed,
                    format!("the condition has failed: the stream's next offset is {next}"),
                )
            },
        };
        error.with_fate(machines::Fate::NotWritten)
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<Box<str>>) -> Self {
        Self { kind, fate: None, offsets: None, version: None, message: message.into() }
    }

    pub(crate) fn refused(refusal: Refusal) -> Self {
        use Refusal::*;
        let kind = match refusal {
            ValueTooLarge | HeaderNameTooLong | KeyTooLarge | EntryTooLarge => ErrorKind::Limit,
            TooManyStreams | TooManyWriters | TooManySubscriptions | TooManyCursors => {
                ErrorKind::Limit
            }
            EntryEmpty | BadStreamName | SystemStreamName | BadCursorName | PastTail => {
                ErrorKind::Invalid
            }
            refusal::TABLET_FULL | refusal::OUT_OF_MEMORY => ErrorKind::Limit,
            refusal::ROW_TOO_LARGE
            | refusal::TOO_MANY_PARTITIONS
            | refusal::TRANSACTION_TOO_LARGE => ErrorKind::Limit,
            refusal::MISFIT | refusal::BAD_ROW_KEY | BadDefinition => ErrorKind::Invalid,
            refusal::NO_SUCH_TABLE => ErrorKind::NoSuchTable,
            refusal::NO_SUCH_INDEX => ErrorKind::NoSuchIndex,
            refusal::LOCKED => ErrorKind::Conflict,
            refusal::DUPLICATE => ErrorKind::Duplicate,
            refusal::UNMET => ErrorKind::ConditionFailed,
            #[cfg(feature = "admin")]
            tailrace_flow::refusal::TOO_MANY_TASKS => ErrorKind::Limit,
            NeedsWrite | NeedsAdmin | OutOfScope | ForeignWriter => ErrorKind::Forbidden,
            OverQuota => ErrorKind::Limit,
            NotRestoring | NeedsLevel | BadTimestamp => ErrorKind::Invalid,
            StreamOwned | StreamHeld | NameTaken | Restoring | BackingUp | CursorReserved
            | CursorInUse => ErrorKind::InUse,
            Fenced => ErrorKind::Fenced,
            BelowTrim => ErrorKind::Trimmed,
            NoSuchStream => ErrorKind::NoSuchStream,
            WriterClosed => ErrorKind::WriterClosed,
            Damaged => ErrorKind::Damaged,
            Behind => ErrorKind::TimedOut,
            DiskFull => ErrorKind::DiskFull,
            WriterLost => ErrorKind::Lost,
            OutOfSequence | NotLeader | StaleLayout | Revised | Busy | Unknown | Service(_)
            | Other(_) => ErrorKind::Other,
        };
        Self::new(kind, refusal.to_string())
    }

    pub(crate) fn objected(Objection(refusal, text): Objection) -> Self {
        Self::new(Self::refused(refusal).kind, text)
    }

    pub(crate) fn failed(failure: Failure) -> Self {
        match failure {
            Failure::Refused(refusal) => Self::refused(refusal),
            Failure::Objected(objection) => Self::objected(objection),
            Failure::Garbled(cause) => {
                Self::new(ErrorKind::Other, format!("the cluster has sent {cause}"))
            }
            Failure::TimedOut => Self::new(
                ErrorKind::TimedOut,
                "timed out: the cluster made no progress, so one of its nodes may be down or stalled",
            ),
            Failure::NoView => Self::new(
                ErrorKind::TimedOut,
                "timed out: the cluster has no sequencers at work. `tailrace status` says why",
            ),
            Failure::Unreachable(endpoint, Denial::Limit(cause)) => {
                Self::new(ErrorKind::Limit, format!("cannot reach {endpoint}: {cause}"))
            }
            Failure::Unreachable(endpoint, Denial::Forbidden(cause)) => {
                Self::new(ErrorKind::Forbidden, format!("no access to {endpoint}: {cause}"))
            }
            Failure::Unreachable(endpoint, cause) => Self::new(
                ErrorKind::TimedOut,
                format!("timed out: cannot reach {endpoint}: {cause}"),
            ),
            Failure::Missing(offset) => {
                Self::new(ErrorKind::Damaged, format!("no shard has record {offset} of the read"))
            }
        }
    }

    /// If it is a stream that does not exist, that is one of these.
    pub(crate) fn about(self, names: &[impl fmt::Debug]) -> Self {
        let message = match names {
            _ if self.kind != ErrorKind::NoSuchStream => return self,
            [] => return self,
            [name] => format!("the stream {name:?} does not exist"),
            _ => format!("one of the streams {names:?} does not exist"),
        };
        Self { message: message.into(), ..self }
    }

    pub(crate) fn in_stream(self, stream: &Stream) -> Self {
        Self {
            message: format!("in the stream {:?}, {}", stream.name(), self.message).into(),
            ..self
        }
    }

    pub(crate) fn in_row(self, table: &str, key: &[u8]) -> Self {
        let key = quote(&String::from_utf8_lossy(key));
        Self {
            message: format!("the row {key:?} of the table {table:?}: {}", self.message).into(),
            ..self
        }
    }

    pub(crate) fn about_stream(self, stream: Option<&Stream>) -> Self {
        self.about(stream.map(Stream::name).as_slice())
    }

    pub(crate) fn unexpected() -> Self {
        Self::new(ErrorKind::Other, "the cluster's answer does not fit the query")
    }

    pub(crate) fn with_fate(self, fate: machines::Fate) -> Self {
        let fate = match fate {
            machines::Fate::NotWritten => Fate::NotWritten,
            machines::Fate::Unknown => Fate::Unknown,
        };
        Self { fate: Some(fate), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = match self.fate {
            None => "",
            Some(Fate::NotWritten) => " (not written)",
            Some(Fate::Unknown) => " (unknown whether it was written)",
        };
        write!(formatter, "{}{fate}", self.message)
    }
}

impl std::error::Error for Error {}

#[cfg(feature = "admin")]
impl Error {
    /// Has every cause in its message, and the kind of the first that has one.
    pub(crate) fn from_chain(chain: anyhow::Error) -> Self {
        let kind = chain.chain().find_map(|cause| match cause.downcast_ref() {
            Some(Denial::Forbidden(_)) => Some(ErrorKind::Forbidden),
            _ => cause.downcast_ref().map(Self::kind),
        });
        Self::new(kind.unwrap_or(ErrorKind::Other), format!("{chain:#}"))
    }
}
