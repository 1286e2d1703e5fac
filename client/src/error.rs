//! What can go wrong.

use std::fmt;
use std::ops::Range;

use tailrace_client_machines::{self as machines, Failure};
use tailrace_wire::Refusal;
use tailrace_wire::handshake::Denial;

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
    /// A size or a count is past a limit, which the message names.
    Limit,
    /// An argument cannot be used, such as an empty entry or a bad stream name.
    Invalid,
    /// The stream does not exist.
    NoSuchStream,
    /// The writer has been closed, and takes no more entries.
    WriterClosed,
    /// No replica has an intact copy of the next record.
    Damaged,
    /// Every sequencer failed at once, in `memory` mode, and the log has a gap. A reader says so
    /// once, with [`Error::lost`], and can go on. A writer that was open then cannot.
    Lost,
    /// A node's disk is full. A new writer can append once there is space again.
    DiskFull,
    /// Any other failure.
    Other,
}

/// What is known of an entry whose append failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    lost: Option<Box<Range<u64>>>,
    message: Box<str>,
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For a failed append, what became of its entry. `None` for every other call.
    pub fn fate(&self) -> Option<Fate> {
        self.fate
    }

    /// For a reader that has met a gap, the offsets that it covers, or the positions. Any records
    /// that had them are lost, and no record will have them again.
    pub fn lost(&self) -> Option<Range<u64>> {
        self.lost.as_deref().cloned()
    }

    pub(crate) fn gap(unit: &str, lost: Range<u64>) -> Self {
        let message = format!(
            "the log has a gap: every sequencer failed at once, and any records at {unit} {} to {} are lost",
            lost.start,
            lost.end - 1
        );
        Self { lost: Some(Box::new(lost)), ..Self::new(ErrorKind::Lost, message) }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<Box<str>>) -> Self {
        Self { kind, fate: None, lost: None, message: message.into() }
    }

    pub(crate) fn refused(refusal: Refusal) -> Self {
        use Refusal::*;
        let kind = match refusal {
            ValueTooLarge | KeyTooLarge | EntryTooLarge => ErrorKind::Limit,
            TooManyStreams | TooManyWriters | TooManySubscriptions => ErrorKind::Limit,
            EntryEmpty | BadStreamName | SystemStreamName => ErrorKind::Invalid,
            NoSuchStream => ErrorKind::NoSuchStream,
            WriterClosed => ErrorKind::WriterClosed,
            Damaged => ErrorKind::Damaged,
            Behind => ErrorKind::TimedOut,
            DiskFull => ErrorKind::DiskFull,
            WriterLost => ErrorKind::Lost,
            OutOfSequence | NotLeader | StaleLayout | Other(_) => ErrorKind::Other,
        };
        Self::new(kind, refusal.to_string())
    }

    pub(crate) fn failed(failure: Failure) -> Self {
        match failure {
            Failure::Refused(refusal) => Self::refused(refusal),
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
            Failure::Unreachable(endpoint, cause) => Self::new(
                ErrorKind::TimedOut,
                format!("timed out: cannot reach {endpoint}: {cause}"),
            ),
            Failure::Missing(offset) => {
                Self::new(ErrorKind::Damaged, format!("no shard has record {offset} of the read"))
            }
        }
    }

    pub(crate) fn unexpected() -> Self {
        Self::new(ErrorKind::Other, "the cluster's answer does not fit the question")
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
