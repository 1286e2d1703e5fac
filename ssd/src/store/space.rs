//! A run's space on the disk. It is allocated before it is written, and what is left over when the
//! run is finished is given back.

use tailrace_uring::PAGE_BYTES;

use super::Store;
use super::disk_jobs::Kind;
use crate::block::Location;
use crate::disk::{FileId, Operation, Request};

#[derive(Default)]
pub(super) struct Space {
    /// The disk has space for all below the first, and has been asked for all below the second.
    pub allocated: Location,
    pub asked: Location,
    /// No later segment has a file.
    pub segments: u32,
    /// Of a compaction output, which takes little more than this.
    pub expected_bytes: Option<u64>,
    /// Set once the rest is being given back: how many of those requests are not yet done.
    pub returning: Option<usize>,
    pub requests: Vec<Request>,
}

impl Store {
    /// Whether the disk has no space for what comes next. Half a segment is left at first.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.disk_jobs.is_full()
    }

    /// Whether it waits for `retry`.
    pub fn is_starved(&self) -> bool {
        self.disk_jobs.is_starved()
    }

    /// Tries again what a full disk has refused.
    pub fn retry(&mut self) {
        self.disk_jobs.retry();
    }

    /// The size of its segments, without the space that lies ahead.
    #[inline]
    pub fn written_bytes(&self) -> u64 {
        self.block_writer.head().0
    }

    /// Whether it holds the space of a whole segment that it has not begun.
    #[inline]
    pub fn has_spare_segment(&self) -> bool {
        self.space.allocated.0 >= self.written_bytes() + self.block_writer.shape.lap_bytes
    }

    /// All that it may have made.
    pub fn files(&self) -> impl Iterator<Item = FileId> + use<> {
        let (run, indexes) = (self.id, self.catalog.forest.ends.len() as u32);
        let segments = (0..self.space.segments).map(move |number| FileId::Segment(run, number));
        // A crash may have left a torn index for each segment that is open again.
        let open = if self.space.segments > 0 { self.catalog.open.len() as u32 } else { 0 };
        segments.chain((0..indexes + open).map(move |number| FileId::Index(run, number)))
    }

    /// Asks for each segment half a segment before it is needed, unless the run's size is known.
    #[inline]
    pub(super) fn allocate_ahead(&mut self) {
        let head = self.written_bytes();
        let (needed, wanted) = match self.space.expected_bytes {
            _ if self.finishing => (head, head),
            Some(expected) if head <= expected => (head, expected),
            Some(_) => (head, head + head / 8),
            None => (head + self.block_writer.shape.lap_bytes / 2, u64::MAX),
        };
        if self.finishing && self.space.asked.0 > head {
            self.disk_jobs.cancel_if_starved(Kind::Segment);
        }
        if head > 0 && self.space.allocated.0 < needed && !self.disk_jobs.is_running(Kind::Segment)
        {
            self.allocate(wanted);
        }
    }

    /// Asks for space up to `wanted`, or to the end of the next segment that lacks some.
    pub(super) fn allocate(&mut self, wanted: u64) {
        let shape = self.block_writer.shape;
        let lap = shape.lap(self.space.allocated);
        let until = wanted.min(shape.start(lap + 1).0).next_multiple_of(PAGE_BYTES as u64);
        self.space.asked = Location(until);
        self.space.segments = self.space.segments.max(lap + 1);
        self.disk_jobs.start(Kind::Segment, shape.file(lap), until - shape.start(lap).0, None);
    }

    /// Gives back all that lies past a finished run's last block, which is in the segment `last`.
    /// Returns whether that is done.
    pub(super) fn give_back(&mut self, last: u32) -> bool {
        if self.space.returning.is_none() && !self.disk_jobs.is_running(Kind::Segment) {
            let (shape, space) = (self.block_writer.shape, &mut self.space);
            let request = |lap, operation| Request { file: shape.file(lap), id: 0, operation };
            let offset = self.block_writer.head().0.saturating_sub(shape.start(last).0);
            if offset < shape.lap_bytes {
                let bytes = shape.lap_bytes - offset;
                space.requests.push(request(last, Operation::Discard { offset, bytes }));
            }
            let spare = last + 1..std::mem::replace(&mut space.segments, last + 1);
            space.requests.extend(spare.map(|lap| request(lap, Operation::Remove)));
            space.returning = Some(space.requests.len());
            // There is no space for a witness now, and the last index will do for one.
            self.catalog.witnessed = true;
        }
        self.space.returning == Some(0)
    }
}
