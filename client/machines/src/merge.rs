//! Puts the shards' records back in order.
//!
//! Offsets have no gaps, so a reader always knows which one comes next, and can take it the
//! moment any shard has sent it. It never waits for a shard that has nothing to say.

use tailrace_wire::record::{Header, Record};
use tailrace_wire::{Offset, StreamId};

use crate::ReadRange;

#[derive(Default)]
struct Lane {
    records: Vec<u8>,
    taken_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The next record is at hand.
    Ready(StreamId),
    /// It has to be refilled first.
    Starved,
    Finished,
}

/// Belongs to the reader's own thread, so taking a record needs no lock.
pub struct Merge {
    stream: StreamId,
    next: Offset,
    until: Offset,
    lanes: Vec<Lane>,
    /// The lane that had the last record, and most likely has the next.
    current: usize,
}

impl Merge {
    pub(crate) fn new(range: ReadRange, shards: usize) -> Self {
        let lanes = (0..shards).map(|_| Lane::default()).collect();
        Self { stream: range.stream, next: range.from, until: range.until, lanes, current: 0 }
    }

    pub fn next_offset(&self) -> Offset {
        self.next
    }

    pub fn until(&self) -> Offset {
        self.until
    }

    #[inline]
    pub fn step(&mut self) -> Step {
        if self.next >= self.until {
            return Step::Finished;
        }
        for _ in 0..self.lanes.len() {
            let lane = &self.lanes[self.current];
            if let Ok(header) = Header::parse(&lane.records[lane.taken_bytes..])
                && header.offset_in(self.stream) == Some(self.next)
            {
                return Step::Ready(header.stream);
            }
            self.current = (self.current + 1) % self.lanes.len();
        }
        Step::Starved
    }

    /// The record that `step` found ready.
    #[inline]
    pub fn take(&mut self) -> Record<'_> {
        let lane = &mut self.lanes[self.current];
        let record = Record::parse(&lane.records[lane.taken_bytes..]).expect("`step` parsed it");
        lane.taken_bytes += record.bytes().len();
        self.next = self.next.next();
        record
    }

    /// The lane's buffer, emptied, if all of it has been taken.
    pub(crate) fn drained_lane(&mut self, index: usize) -> Option<&mut Vec<u8>> {
        let lane = &mut self.lanes[index];
        (lane.taken_bytes == lane.records.len()).then(|| {
            lane.taken_bytes = 0;
            lane.records.clear();
            &mut lane.records
        })
    }
}
