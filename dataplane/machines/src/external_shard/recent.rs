//! The records that the leader has sent lately: those that the external store does not have yet,
//! and some that it has, for readers at the tail.

use std::collections::VecDeque;
use std::ops::Range;

use tailrace_wire::record::Records;
use tailrace_wire::{Malformed, Position};

use super::page;

/// In pages' worth of bytes: how much is kept for readers, and when the leader has to wait.
const KEPT_PAGES: usize = 8;
const PAGES_MAX: usize = 24;
/// A message joins the chunk before it only while that is this small, since a reader at the tail
/// goes through the whole of the last chunk each time.
const JOINED_BYTES: usize = 2048;

/// All the shard's records among some positions. It fits a page, unless it is one record.
pub(super) struct Chunk {
    pub positions: Range<Position>,
    /// The last end of an entry, up to the end of `positions`.
    pub entry_end: Position,
    pub records: Vec<u8>,
}

pub(super) struct Recent {
    /// Each begins where the one before ends.
    chunks: VecDeque<Chunk>,
    bytes: usize,
    page_bytes: usize,
}

impl Recent {
    pub fn new(page_bytes: usize) -> Self {
        Self { chunks: VecDeque::new(), bytes: 0, page_bytes }
    }

    pub fn end(&self) -> Position {
        self.chunks.back().map_or(Position(0), |chunk| chunk.positions.end)
    }

    pub fn has_room(&self) -> bool {
        self.bytes < PAGES_MAX * self.page_bytes || self.chunks.len() == 1
    }

    /// The chunks that end past `position`.
    pub fn after(&self, position: Position) -> impl DoubleEndedIterator<Item = &Chunk> {
        self.chunks.range(self.chunks.partition_point(|chunk| chunk.positions.end <= position)..)
    }

    /// Takes all the shard's records among `positions`, whose ends are ends of entries.
    pub fn append(&mut self, positions: Range<Position>, records: &[u8]) -> Result<(), Malformed> {
        page::check(records, positions.clone())?;
        // The leader has freed what lies before, so that is in the external store or in a gap.
        if self.chunks.is_empty() || positions.start > self.end() {
            (self.chunks, self.bytes) = Default::default();
            self.begin_chunk(positions.start, positions.start);
        }
        let (end, mut room) = (self.end(), JOINED_BYTES.min(self.page_bytes));
        for record in Records(records).flatten().filter(|record| record.header.position >= end) {
            let (last, position) = (self.last(), record.header.position);
            if !last.records.is_empty() && last.records.len() + record.bytes().len() > room {
                last.positions.end = position;
                let entry_end = last.entry_end;
                self.begin_chunk(position, entry_end);
                room = self.page_bytes / 4;
            }
            self.last().records.extend_from_slice(record.bytes());
            self.bytes += record.bytes().len();
        }
        let (end, last) = (positions.end.max(end), self.last());
        (last.positions.end, last.entry_end) = (end, end);
        Ok(())
    }

    fn begin_chunk(&mut self, from: Position, entry_end: Position) {
        self.chunks.push_back(Chunk { positions: from..from, entry_end, records: Vec::new() });
    }

    fn last(&mut self) -> &mut Chunk {
        self.chunks.back_mut().expect("a chunk has been begun")
    }

    /// The external store has all records below `stored`.
    pub fn release(&mut self, stored: Position) {
        while self.bytes > KEPT_PAGES * self.page_bytes
            && self.chunks.len() > 1
            && let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.positions.end <= stored)
        {
            self.bytes -= chunk.records.len();
        }
    }
}
