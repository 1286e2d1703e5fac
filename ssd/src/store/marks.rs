//! How far a run reaches.
//!
//! Its records do not show that, since the positions after its last one may be other shards'. So a
//! write ends with a *mark*, which says that the run lacks nothing below some position. Its
//! `timestamp` and `offset` are the latest time and the highest stream of any record so far, which
//! have to outlive those records.

use std::collections::VecDeque;

use tailrace_wire::Position;
use tailrace_wire::limits::KIB;

use crate::block::Location;

/// Under load there is a mark about this often, wherever the writes are cut.
const APART_BYTES: u64 = 256 * KIB as u64;

/// What a mark says.
#[derive(Clone, Copy)]
pub(super) struct Cover {
    pub until: Position,
    pub ends_entry: bool,
}

#[derive(Default)]
pub(super) struct Marks {
    /// One that is not in a block yet, since a later one may do for both.
    due: Option<Cover>,
    /// The block of the last one.
    last: Location,
    /// The ends of entries that are on their way to the disk, and the last that has got there.
    writing: VecDeque<(Location, Position)>,
    durable: Position,
}

impl Marks {
    pub fn new(durable: Position) -> Self {
        Self { durable, ..Self::default() }
    }

    #[inline]
    pub fn due(&self) -> Option<Cover> {
        self.due
    }

    #[inline]
    pub fn take_due(&mut self) -> Option<Cover> {
        self.due.take()
    }

    /// Makes a mark due. Returns whether to write it now, given that the blocks reach to `head`.
    #[inline]
    pub fn set_due(&mut self, cover: Cover, head: Location) -> bool {
        self.due = Some(cover);
        head.0 >= self.last.0 + APART_BYTES
    }

    /// The last end of an entry that a durable mark names.
    #[inline]
    pub fn durable_entry_end(&self) -> Position {
        self.durable
    }

    /// The last end of an entry that is on its way to the disk, if any is.
    #[inline]
    pub fn writing_entry_end(&self) -> Option<Position> {
        self.writing.back().map(|&(_, end)| end)
    }

    pub fn handle_put(&mut self, cover: Cover, block: Location) {
        assert!(block >= self.last, "marks are written in order");
        self.last = block;
        self.writing.extend(cover.ends_entry.then_some((block, cover.until)));
    }

    pub fn handle_durable(&mut self, location: Location) {
        while let Some((_, end)) = self.writing.pop_front_if(|(at, _)| *at < location) {
            self.durable = end;
        }
    }
}
