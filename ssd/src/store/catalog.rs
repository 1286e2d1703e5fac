//! The index of all of a run's records: the sealed segments' on disk, and the newest ones' in memory.

use std::collections::VecDeque;

use tailrace_uring::Buffer;
use tailrace_wire::record::Records;
use tailrace_wire::{Offset, Position, StreamId};
use tracing::debug;

use super::index::{Forest, Link};
use super::open_index::OpenIndex;
use super::reach::Reach;
use super::stretch::Stretch;
use super::tally::bytes_before;
use crate::block::{Location, Mark};
use crate::block_writer::{Files, Shape};
use crate::disk::{FileId, RunId};

pub(super) struct Catalog {
    run: RunId,
    shape: Shape,
    forest: Forest,
    /// Oldest first. All but the last are full, and wait for their records to be durable. A
    /// finished run has none.
    open: VecDeque<OpenIndex>,
    /// Just past the last record or mark.
    end: Position,
    /// False while the last block has records: damage to it would then pass for a torn tail.
    is_witnessed: bool,
}

impl Catalog {
    /// Has the sealed segments of `forest`, and an empty one after them unless `is_finished`.
    pub fn new(shape: Shape, forest: Forest, is_finished: bool) -> Self {
        let Files::Run(run) = shape.files else { unreachable!("a store's files are a run's") };
        let end = forest.ends.last().copied().unwrap_or(run.start);
        let next = shape.start(forest.ends.len() as u32);
        let open = VecDeque::from_iter((!is_finished).then(|| OpenIndex::new(next)));
        Self { run, shape, forest, open, end, is_witnessed: true }
    }

    #[inline]
    pub fn run(&self) -> RunId {
        self.run
    }

    #[inline]
    pub fn shape(&self) -> Shape {
        self.shape
    }

    #[inline]
    pub fn end(&self) -> Position {
        self.end
    }

    /// Just past the last record of each sealed segment.
    #[inline]
    pub fn sealed_ends(&self) -> &[Position] {
        &self.forest.ends
    }

    /// The indexes of the segments that follow the sealed ones.
    #[inline]
    pub fn open(&self) -> &VecDeque<OpenIndex> {
        &self.open
    }

    pub fn roots(&self, stream: StreamId) -> &[Link] {
        self.forest.roots(stream)
    }

    pub fn index_file(&self, segment: u32) -> FileId {
        FileId::Index(self.run, segment)
    }

    pub fn reach(&self) -> Reach {
        self.open.iter().map(|open| open.reach).fold(self.forest.reach, Reach::max)
    }

    #[inline]
    pub fn is_witnessed(&self) -> bool {
        self.is_witnessed
    }

    /// Says that the run's last index will show that its last block was whole.
    pub fn waive_witness(&mut self) {
        self.is_witnessed = true;
    }

    /// The index of the segment that `block` is in.
    #[inline(always)]
    pub fn enter(&mut self, block: Mark) -> &mut OpenIndex {
        let last = self.open.back_mut().expect("the last segment's index is always open");
        if block.location.0 - last.start.0 >= self.shape.lap_bytes {
            let start = self.shape.start(self.shape.lap(last.start) + 1);
            last.next = Some((Mark::new(start, block.previous), self.end));
            let next = last.successor(start);
            self.open.push_back(next);
            // Damage can hide whole segments.
            return self.enter(block);
        }
        self.is_witnessed = true;
        self.open.back_mut().expect("it was there or was just added")
    }

    #[inline]
    pub fn note(&mut self, block: Mark, stretch: &Stretch) {
        self.enter(block).note(block, stretch);
        self.end = stretch.last_position().next();
        self.is_witnessed = false;
    }

    /// Indexes the records of a repaired block that start-up could not read.
    pub fn note_repaired(&mut self, block: Mark, records: &[u8]) {
        let (shape, segment) = (self.shape, self.shape.lap(block.location));
        if let Some(open) = self.open.iter_mut().find(|open| shape.lap(open.start) == segment) {
            Records(records)
                .flatten()
                .for_each(|record| open.note(block, &Stretch::of(record.header)));
        }
    }

    /// After a repair: a segment that ended in the damage ends later than start-up could see.
    pub fn correct_ends(&mut self) {
        let mut end = self.forest.ends.last().copied().unwrap_or(self.run.start);
        for open in &mut self.open {
            end = open.end_below(Mark::END.location).unwrap_or(end);
            open.next.iter_mut().for_each(|(_, segment_end)| *segment_end = end);
        }
    }

    /// Just past the last record of the open segments whose block starts below `location`.
    pub fn end_below(&self, location: Location) -> Option<Position> {
        self.open.iter().rev().find_map(|open| open.end_below(location))
    }

    /// Seals the oldest open segment, whose records end at `end`, and returns its index file.
    pub fn seal_oldest(&mut self, next: Mark, end: Position) -> (FileId, Buffer) {
        let full = self.open.pop_front().expect("only an open segment is sealed");
        let segment = self.shape.lap(full.start);
        assert_eq!(segment as usize, self.forest.ends.len(), "segments are sealed in order");
        assert_eq!(
            next.location == Mark::END.location,
            self.open.is_empty(),
            "only the last index ends the run"
        );
        debug!(run = %self.run, segment, %end, "sealing a segment");
        (self.index_file(segment), self.forest.seal(self.shape, &full, next, end))
    }

    pub fn record_bytes(&self) -> u64 {
        let open = self.open.iter().map(|open| open.record_bytes);
        open.fold(self.forest.tally.bytes(), u64::saturating_add)
    }

    /// An estimate of the bytes of the records below `before(stream)`.
    pub fn trimmed_bytes(&self, before: impl Fn(StreamId) -> Offset) -> u64 {
        let open = self.open.iter().flat_map(|open| {
            open.last_offsets().map(|(stream, _)| bytes_before(open.slices(stream), before(stream)))
        });
        self.forest.tally.trimmed_bytes(&before).chain(open).fold(0, u64::saturating_add)
    }

    /// Whether every indexed record is below `before(stream)`.
    pub fn is_dead(&self, before: impl Fn(StreamId) -> Offset) -> bool {
        let sealed = self.forest.tally.slices().map(|slice| (slice.stream, slice.last));
        let open = self.open.iter().flat_map(|open| open.last_offsets());
        sealed.chain(open).all(|(stream, last)| last < before(stream))
    }
}
