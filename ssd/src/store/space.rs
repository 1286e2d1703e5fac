//! A run's space on the disk. It is allocated before it is written, and what is left over when the
//! run is finished is given back.

use tailrace_uring::PAGE_BYTES;
use tracing::debug;

use super::disk_jobs::{DiskJobs, Kind};
use crate::block::Location;
use crate::block_writer::Shape;
use crate::disk::{Operation, Request};

pub(super) struct Space {
    shape: Shape,
    /// The disk has space for all below the first, and has been asked for all below the second.
    allocated: Location,
    asked: Location,
    /// No later segment has a file.
    segments: u32,
    /// Of a compaction output, which takes little more than this.
    expected_bytes: Option<u64>,
    /// The disk has refused a whole segment, and the run lives on what its records need.
    is_short: bool,
    /// Set once the rest is being given back: how many of those requests are not yet done.
    returning: Option<usize>,
    requests: Vec<Request>,
}

impl Space {
    pub fn new(shape: Shape, allocated: Location, segments: u32) -> Self {
        Self {
            shape,
            allocated,
            asked: Location(0),
            segments,
            expected_bytes: None,
            is_short: false,
            returning: None,
            requests: Vec::new(),
        }
    }

    pub fn expect_bytes(&mut self, bytes: u64) {
        self.expected_bytes = Some(bytes);
    }

    #[inline]
    pub fn allocated(&self) -> Location {
        self.allocated
    }

    #[inline]
    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn segments(&self) -> u32 {
        self.segments
    }

    /// Asks for each segment half a segment before it is needed, unless the run's size is known.
    #[inline]
    pub fn allocate_ahead(
        &mut self,
        Location(head): Location,
        is_finishing: bool,
        disk_jobs: &mut DiskJobs,
    ) {
        let (needed, wanted) = match self.expected_bytes {
            _ if is_finishing => (head, head),
            Some(expected) if head <= expected => (head, expected),
            Some(_) => (head, head + head / 8),
            None => (head + self.shape.lap_bytes / 2, u64::MAX),
        };
        self.is_short &= self.allocated.0 < needed && !is_finishing;
        if is_finishing && self.asked.0 > head {
            disk_jobs.cancel_if_starved(Kind::Segment);
        }
        if head > 0 && self.allocated.0 < needed && !disk_jobs.is_running(Kind::Segment) {
            self.allocate(wanted, disk_jobs);
        }
    }

    /// Makes do with less than a segment, if the disk has refused one and records are waiting. Those
    /// may be the ones that let a trim make room.
    pub fn allocate_for_waiting(&mut self, Location(head): Location, disk_jobs: &mut DiskJobs) {
        if self.expected_bytes.is_none()
            && head > self.allocated.0
            && disk_jobs.cancel_if_starved(Kind::Segment)
        {
            self.is_short = true;
            self.allocate(head, disk_jobs);
        }
    }

    /// Asks for space up to `wanted`, or to the end of the next segment that lacks some.
    pub fn allocate(&mut self, wanted: u64, disk_jobs: &mut DiskJobs) {
        let shape = self.shape;
        let lap = shape.lap(self.allocated);
        let until = wanted.min(shape.start(lap + 1).0).next_multiple_of(PAGE_BYTES as u64);
        assert!(until > self.allocated.0, "space is asked for only once");
        debug!(file = %shape.file(lap), until, "allocating space");
        self.asked = Location(until);
        self.segments = self.segments.max(lap + 1);
        disk_jobs.start(Kind::Segment, shape.file(lap), until - shape.start(lap).0, None);
    }

    pub fn handle_allocated(&mut self) {
        assert!(self.asked > self.allocated, "only space that was asked for is allocated");
        self.allocated = self.asked;
    }

    /// Gives back all that lies past a finished run's `head`. Its last block is in segment `last`.
    pub fn give_back(&mut self, head: Location, last: u32) {
        assert!(self.returning.is_none(), "space is given back only once");
        let shape = self.shape;
        let request = |lap, operation| Request { file: shape.file(lap), id: 0, operation };
        let offset = head.0.saturating_sub(shape.start(last).0);
        if offset < shape.lap_bytes {
            let bytes = shape.lap_bytes - offset;
            self.requests.push(request(last, Operation::Discard { offset, bytes }));
        }
        let spare = last + 1..std::mem::replace(&mut self.segments, last + 1);
        debug!(file = %shape.file(last), offset, spare_segments = spare.len(), "giving space back");
        self.requests.extend(spare.map(|lap| request(lap, Operation::Remove)));
        self.returning = Some(self.requests.len());
    }

    pub fn has_begun_giving_back(&self) -> bool {
        self.returning.is_some()
    }

    pub fn has_given_back(&self) -> bool {
        self.returning == Some(0)
    }

    #[inline]
    pub fn poll_request(&mut self) -> Option<Request> {
        self.requests.pop()
    }

    /// One of the requests of `give_back` is done.
    pub fn handle_given_back(&mut self) {
        self.returning.iter_mut().for_each(|left| *left -= 1);
    }
}
