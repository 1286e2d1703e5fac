//! Checks what clients saw against the log's promises. Internal to Tailrace.
//!
//! The simulator and the tests on real processes both fill in a [`History`]. It knows nothing of
//! how the log works. All its times are on one clock, in any unit.

pub mod groups;
pub mod kafka;
mod promises;
pub mod tables;
pub mod transactions;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

/// An entry: a writer, and a number from 1.
pub type Name = (u64, u64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Append {
    /// The stream of each record.
    pub streams: Vec<u64>,
    pub began: u64,
    /// When the client learned that it is written.
    pub acknowledged: Option<u64>,
    /// Whether the client was told that it is not.
    pub not_written: bool,
    /// Of its first record, if the append was eager.
    pub position: Option<u64>,
    /// The offset that its first record had to get.
    pub condition: Option<u64>,
    /// The stream that its writer had to itself.
    pub exclusive: Option<u64>,
}

/// A record as a reader saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub name: Name,
    /// Its place in its entry.
    pub part: u64,
    pub stream: u64,
    pub position: u64,
    pub offset: u64,
    pub timestamp: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Record(Seen),
    /// The reader was told that these offsets are lost.
    Lost(Range<u64>),
    Trimmed(Range<u64>),
}

/// What one reader was given. Offsets in the whole log are positions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub stream: Option<u64>,
    pub from: u64,
    pub items: Vec<Item>,
    /// Whether it claims to reach the end of the final log.
    pub is_whole: bool,
}

/// A call of `check_tail` on the whole log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tail {
    pub began: u64,
    pub ended: u64,
    pub position: u64,
}

/// A gap that the faults allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub positions: Range<u64>,
    /// No append that began later may be lost in it.
    pub recorded: u64,
}

/// How far a stream was trimmed. Each is `u64::MAX` for all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trim {
    /// The furthest that anyone asked for.
    pub asked: u64,
    /// Its first offset at the end.
    pub first: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub appends: BTreeMap<Name, Append>,
    pub tails: Vec<Tail>,
    pub readings: Vec<Reading>,
    pub gaps: Vec<Gap>,
    /// By stream.
    pub trims: BTreeMap<u64, Trim>,
    /// For each reset of the log's time, a position and the time that no earlier record counts as later than.
    pub time_resets: Vec<(u64, u64)>,
    /// The latest time that a majority's clocks have shown, where that is known.
    pub timestamp_max: Option<u64>,
    /// The whole log, read after everything else. It may still show records that are trimmed.
    pub log: Reading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    ExactlyOnce,
    Order,
    OnePositionOneRecord,
    TailCovers,
    HonestFailure,
    NoSilentSkip,
    ConditionHolds,
    FencedWriterStops,
    TrimmedOnlyAsAsked,
    TimeFollowsMajority,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub promise: Promise,
    pub evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} is broken: {}", self.promise, self.evidence)
    }
}

impl Reading {
    pub fn records(&self) -> impl Iterator<Item = &Seen> {
        self.items.iter().filter_map(|item| match item {
            Item::Record(seen) => Some(seen),
            Item::Lost(_) | Item::Trimmed(_) => None,
        })
    }
}

impl History {
    fn first_offset(&self, stream: u64) -> u64 {
        self.trims.get(&stream).map_or(0, |trim| trim.first)
    }

    fn is_live(&self, seen: &Seen) -> bool {
        seen.offset >= self.first_offset(seen.stream)
    }

    pub fn acknowledged(&self) -> usize {
        self.appends.values().filter(|append| append.acknowledged.is_some()).count()
    }

    /// The first broken instance of each promise.
    pub fn violations(&self) -> Vec<Violation> {
        promises::check(self)
    }
}

/// A value of `bytes` or more that says which record it is, and shows any change to itself.
pub fn value((writer, entry): Name, part: u64, bytes: usize) -> Vec<u8> {
    let head = [writer, entry, part, bytes as u64].map(u64::to_le_bytes);
    let filler =
        (size_of_val(&head)..bytes).map(|at| (at as u64 * 31 + writer + 7 * entry + part) as u8);
    head.into_iter().flatten().chain(filler).collect()
}

/// The name and the part that an intact [`value`] was made with.
pub fn identify(bytes: &[u8]) -> Option<(Name, u64)> {
    let &[writer, entry, part, length] = bytes.as_chunks().0.first_chunk()?;
    let [writer, entry, part, length] = [writer, entry, part, length].map(u64::from_le_bytes);
    let fits = length <= bytes.len() as u64 && [writer, entry, part].iter().all(|&of| of < 1 << 48);
    (fits && bytes == value((writer, entry), part, length as usize))
        .then_some(((writer, entry), part))
}
