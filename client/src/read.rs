//! What a read is to give.

use std::time::SystemTime;

use crate::Stream;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    First,
    At(u64),
    Last(u64),
    Since(SystemTime),
}

/// What to read. By default, from the first record that is left to the tail at the time of
/// [`Client::read`](crate::Client::read).
#[derive(Clone, Debug)]
#[must_use]
pub struct Read {
    pub(crate) stream: Option<Stream>,
    pub(crate) prefix: Option<String>,
    pub(crate) cursor: Option<String>,
    pub(crate) start: Start,
    pub(crate) count: u64,
    pub(crate) follow: bool,
}

impl Read {
    /// One stream, by offset.
    pub fn stream(stream: &Stream) -> Self {
        Self { stream: Some(stream.clone()), ..Self::log() }
    }

    /// All users' streams, by position.
    pub fn log() -> Self {
        Self {
            stream: None,
            prefix: None,
            cursor: None,
            start: Start::First,
            count: u64::MAX,
            follow: false,
        }
    }

    /// The streams whose names start so, by position. Those that are made meanwhile count too.
    ///
    /// It passes over the other streams' records, so it takes as long as a read of the whole log. It tells of trimmed
    /// records only if it has given an earlier one of their stream.
    pub fn prefix(prefix: &str) -> Self {
        Self { prefix: Some(prefix.into()), ..Self::log() }
    }

    /// Starts where this cursor is, unless told otherwise, and moves it along. It is made if there is none.
    ///
    /// A record counts as read once the program asks for the next, so after a crash the last ones come again. The
    /// cursor is saved every 0.2 s, at the end, by [`Reader::commit`](crate::Reader::commit), and when the reader is
    /// dropped. A second reader of it fails with [`InUse`](crate::ErrorKind::InUse).
    pub fn cursor(self, name: &str) -> Self {
        Self { cursor: Some(name.into()), ..self }
    }

    /// Starts at this offset, or position.
    pub fn from(self, from: u64) -> Self {
        Self { start: Start::At(from), ..self }
    }

    /// Starts this many offsets, or positions, before the tail.
    pub fn last(self, count: u64) -> Self {
        Self { start: Start::Last(count), ..self }
    }

    /// Starts at the first record whose timestamp is not before `time`, or at the tail.
    pub fn since(self, time: SystemTime) -> Self {
        Self { start: Start::Since(time), ..self }
    }

    /// Ends after this many records at most.
    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// Waits at the tail for new records, which the shards push as they get them.
    pub fn follow(self) -> Self {
        Self { follow: true, ..self }
    }
}
