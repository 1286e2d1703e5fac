//! Puts the shards' records back in order.
//!
//! Offsets have no gaps, so a reader always knows which one comes next, and can take it the
//! moment any shard has sent it. It never waits for a shard that has nothing to say.

use std::cmp::Ordering;

use tailrace_wire::probe::{Rare, reached};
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
    /// Any records that had the offsets from the first to the second are lost.
    Gap(Offset, Offset),
    /// It has to be refilled first.
    Starved,
    Finished,
}

/// Belongs to the reader's own thread, so taking a record needs no lock.
pub struct Merge {
    stream: StreamId,
    next: Offset,
    until: Offset,
    /// The end of a gap that starts at `next`.
    gap: Option<Offset>,
    lanes: Vec<Lane>,
    /// The lane that had the last record, and most likely has the next.
    current: usize,
}

impl Merge {
    pub(crate) fn new(range: ReadRange, shards: usize) -> Self {
        let lanes = (0..shards).map(|_| Lane::default()).collect();
        Self {
            stream: range.stream,
            next: range.from,
            until: range.until,
            gap: None,
            lanes,
            current: 0,
        }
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
        if let Some(until) = self.gap {
            return Step::Gap(self.next, until);
        }
        for _ in 0..self.lanes.len() {
            let lane = &mut self.lanes[self.current];
            while let Ok(header) = Header::parse(&lane.records[lane.taken_bytes..]) {
                match header.offset_in(self.stream).cmp(&Some(self.next)) {
                    Ordering::Equal => return Step::Ready(header.stream),
                    Ordering::Greater => break,
                    // It was sent before a gap overrode it.
                    Ordering::Less => lane.taken_bytes += header.record_bytes(),
                }
            }
            self.current = (self.current + 1) % self.lanes.len();
        }
        Step::Starved
    }

    pub(crate) fn skip_to(&mut self, until: Offset) {
        self.gap = Some(until).filter(|&until| until > self.next);
    }

    /// Goes on behind the gap that `step` found.
    pub fn take_gap(&mut self) {
        reached(Rare::ReaderToldOfGap);
        self.next = self.gap.take().expect("`step` found it");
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
