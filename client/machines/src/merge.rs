//! Puts the shards' records back in order.
//!
//! Offsets have no gaps, so a reader always knows which one comes next, and can take it the
//! moment any shard has sent it. It never waits for a shard that has nothing to say.

use std::cmp::Ordering;

use tailrace_wire::record::{Header, Record};
use tailrace_wire::{Offset, Position, StreamId};
use tracing::debug;

#[derive(Clone, Copy, Debug)]
pub struct ReadRange {
    pub stream: StreamId,
    pub from: Offset,
    pub until: Offset,
    /// Every wanted record lies below this. [`Position::MAX`] follows the log as it grows.
    pub tail: Position,
}

#[derive(Default)]
struct Lane {
    records: Vec<u8>,
    taken_bytes: usize,
}

/// Why records are not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// In a gap.
    Lost,
    Trimmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The next record is at hand.
    Ready(StreamId),
    /// There are no records from the first offset to below the second.
    Skip(Absence, Offset, Offset),
    /// It has to be refilled first.
    Starved,
    Finished,
}

/// Belongs to the reader's own thread, so taking a record needs no lock.
pub struct Merge {
    stream: StreamId,
    next: Offset,
    until: Offset,
    /// The end of an absence that starts at `next`.
    skip: Option<(Absence, Offset)>,
    lanes: Vec<Lane>,
    /// The lane that had the last record, and most likely has the next.
    current: usize,
}

impl Merge {
    pub(crate) fn new(range: ReadRange) -> Self {
        Self {
            stream: range.stream,
            next: range.from,
            until: range.until,
            skip: None,
            lanes: Vec::new(),
            current: 0,
        }
    }

    /// Of a stream's records from its first, which no reader brings.
    pub fn of_records(stream: StreamId, records: Vec<u8>) -> Self {
        let range = ReadRange { stream, from: Offset(0), until: Offset::MAX, tail: Position::MAX };
        Self { lanes: vec![Lane { records, taken_bytes: 0 }], ..Self::new(range) }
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
        if let Some((why, until)) = self.skip {
            return Step::Skip(why, self.next, until);
        }
        for _ in 0..self.lanes.len() {
            let lane = &mut self.lanes[self.current];
            while let Ok(header) = Header::parse(&lane.records[lane.taken_bytes..]) {
                match header.offset_in(self.stream).cmp(&Some(self.next)) {
                    Ordering::Equal => return Step::Ready(header.stream),
                    Ordering::Greater => break,
                    // It was sent before it was trimmed, or a gap overrode it.
                    Ordering::Less => lane.taken_bytes += header.record_bytes(),
                }
            }
            self.current = (self.current + 1) % self.lanes.len();
        }
        Step::Starved
    }

    pub(crate) fn skip_to(&mut self, why: Absence, until: Offset) {
        self.skip = Some((why, until)).filter(|_| until > self.next);
    }

    /// Goes on behind the absence that `step` found.
    pub fn take_skip(&mut self) {
        let (why, until) = self.skip.take().expect("`step` found it");
        match why == Absence::Lost {
            true => debug!(name: "ReaderToldOfGap", "a read skips a gap"),
            false => debug!(name: "ReaderToldOfTrim", "a read skips trimmed records"),
        }
        self.next = until;
    }

    /// The next record that the lane holds.
    pub(crate) fn first_in(&self, index: usize) -> Option<Header> {
        let lane = self.lanes.get(index)?;
        Header::parse(&lane.records[lane.taken_bytes..]).ok()
    }

    /// The header of the record that `step` found ready.
    #[inline]
    pub fn peek(&self) -> Header {
        let lane = &self.lanes[self.current];
        Header::parse(&lane.records[lane.taken_bytes..]).expect("`step` parsed it")
    }

    /// The record that `step` found ready, which stays the next.
    #[inline]
    pub fn peek_record(&self) -> Record<'_> {
        let lane = &self.lanes[self.current];
        Record::parse(&lane.records[lane.taken_bytes..]).expect("`step` parsed it")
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
        self.lanes.resize_with(self.lanes.len().max(index + 1), Lane::default);
        let lane = &mut self.lanes[index];
        (lane.taken_bytes == lane.records.len()).then(|| {
            lane.taken_bytes = 0;
            lane.records.clear();
            &mut lane.records
        })
    }
}
