//! How far a run reaches.
//!
//! Its records do not show that, since the positions after its last one may be other shards'. So a
//! write ends with a *mark*, which says that the run lacks nothing below some position. Its
//! `timestamp` and `offset` are the latest time and the highest stream of any record so far, which
//! have to outlive those records.

use std::collections::VecDeque;

use tailrace_wire::limits::KIB;
use tailrace_wire::record::Header;
use tailrace_wire::{Offset, Position, StreamId, Timestamp};
use zerocopy::IntoBytes;

use super::index::Reach;
use super::stretch::Stretch;
use super::{Catalog, Store};
use crate::block::Location;

/// Under load there is a mark about this often, wherever the writes are cut.
const APART_BYTES: u64 = 256 * KIB as u64;

#[derive(Default)]
pub(super) struct Marks {
    /// One that is not on the block writer yet, since a later one may do for both.
    pub due: Option<(Position, bool)>,
    last: Location,
    /// The ends of entries that are on their way to the disk, and the last that has got there.
    writing: VecDeque<(Location, Position)>,
    pub durable: Position,
}

impl Marks {
    pub fn handle_durable(&mut self, location: Location) {
        while let Some((_, end)) = self.writing.pop_front_if(|(at, _)| *at < location) {
            self.durable = end;
        }
    }
}

impl Reach {
    pub(super) fn mark(self, until: Position, ends_entry: bool) -> Header {
        let mut mark = Header::mark(until, ends_entry, self.timestamp);
        mark.offset = Offset(self.stream.0);
        mark
    }

    #[inline]
    pub(super) fn note(&mut self, header: &Header) {
        self.timestamp = self.timestamp.max(header.timestamp);
        let stream = if header.is_mark() { StreamId(header.offset.0) } else { header.stream };
        self.stream = self.stream.max(stream);
        if header.is_mark() && header.ends_entry() {
            self.entry_end = self.entry_end.max(header.position.next());
        }
    }
}

impl Catalog {
    pub(super) fn reach(&self) -> Reach {
        self.open.iter().map(|open| open.reach).fold(self.forest.reach, Reach::max)
    }
}

impl Store {
    /// Takes note that the run has been given all its records below `until`.
    #[inline]
    pub fn cover(&mut self, until: Position, ends_entry: bool) {
        let is_news =
            until > self.end() || until == self.end() && ends_entry && until > self.named_end();
        if is_news && !self.finishing {
            self.damaged_places.handle_record(self.end());
            self.marks.due = Some((until, ends_entry));
            if self.block_writer.head().0 >= self.marks.last.0 + APART_BYTES {
                self.write_mark();
            }
        }
    }

    /// The last end of an entry that is on the block writer.
    #[inline]
    fn named_end(&self) -> Position {
        self.marks.writing.back().map_or(self.durable_entry_end(), |&(_, end)| end)
    }

    /// Whether the run's end is known to be that of an entry.
    #[inline]
    pub(super) fn ends_entry(&self) -> bool {
        self.marks.due.map_or(self.named_end() == self.end(), |(_, ends_entry)| ends_entry)
    }

    /// The last end of an entry that the run has got to on the disk. It starts at one.
    #[inline]
    pub fn durable_entry_end(&self) -> Position {
        self.marks.durable.max(self.start())
    }

    /// No record of the run has a later time.
    pub fn timestamp(&self) -> Timestamp {
        self.catalog.reach().timestamp
    }

    /// No record of the run has a higher one.
    pub fn highest_stream(&self) -> StreamId {
        self.catalog.reach().stream
    }

    pub(super) fn write_mark(&mut self) {
        let Some((until, ends_entry)) = self.marks.due.take() else { return };
        self.put_mark(until, ends_entry, self.catalog.reach());
    }

    pub(super) fn put_mark(&mut self, until: Position, ends_entry: bool, reach: Reach) {
        let mark = reach.mark(until, ends_entry);
        self.marks.last = self.put(Stretch::of(mark), mark.as_bytes());
        self.marks.writing.extend(ends_entry.then_some((self.marks.last, until)));
    }
}
