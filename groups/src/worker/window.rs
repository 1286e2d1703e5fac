//! A few MiB of a stream, which move to wherever a record is asked for.

use std::ops::Range;

use tailrace_client_machines::script::Context;
use tailrace_client_machines::{Absence, Extension, Failure, Merge, ReadRange, Step};
use tailrace_wire::limits::MIB;
use tailrace_wire::record::Record;
use tailrace_wire::{Offset, Position, RequestId, StreamId};

/// It keeps at least this much of what it has read, and twice as much at most.
pub(super) const KEPT_BYTES: usize = 2 * MIB;

pub(super) enum Found<'a> {
    Record(Record<'a>),
    /// The stream has no records from there to below this offset.
    Absent(Absence, Offset),
}

pub(super) struct Window {
    stream: StreamId,
    read: Option<(RequestId, Merge)>,
    /// The offset of the first record in `bytes`, and where each begins.
    first: Offset,
    starts: Vec<usize>,
    bytes: Vec<u8>,
    /// What lies just before `first`.
    absence: Option<(Absence, Range<Offset>)>,
}

impl Window {
    pub fn new(stream: StreamId) -> Self {
        let (read, first, starts, bytes, absence) = Default::default();
        Self { stream, read, first, starts, bytes, absence }
    }

    /// Whether it would have to go back for this record.
    pub fn has_passed(&self, offset: Offset) -> bool {
        offset < self.absence.as_ref().map_or(self.first, |(_, offsets)| offsets.start)
    }

    fn end(&self) -> Offset {
        self.first.plus(self.starts.len() as u64)
    }

    /// Whether to read on to this record costs no more than to start again there.
    fn reaches(&self, offset: Offset) -> bool {
        let record_bytes = (self.bytes.len() / self.starts.len().max(1)).max(1) as u64;
        !self.has_passed(offset)
            && self.read.as_ref().is_some_and(|(_, merge)| offset < merge.until())
            && offset.since(self.end()).saturating_mul(record_bytes) <= KEPT_BYTES as u64
    }

    /// Returns `None` while the record has yet to come. If it has to start a read, that ends at the `limit` of
    /// offsets and positions.
    pub fn get<X: Extension>(
        &mut self,
        context: &mut Context<X>,
        offset: Offset,
        (until, tail): (Offset, Position),
    ) -> Result<Option<Found<'_>>, Failure> {
        while self.has_passed(offset) || offset >= self.end() {
            if !self.reaches(offset) {
                self.close(context);
                let range = ReadRange { stream: self.stream, from: offset, until, tail };
                (self.read, self.first) = (Some(context.session.add_reader(range)), offset);
            }
            if !self.read_one(context).inspect_err(|_| self.close(context))? {
                return Ok(None);
            }
        }
        Ok(Some(match &self.absence {
            Some((why, offsets)) if offset < self.first => Found::Absent(*why, offsets.end),
            _ => {
                let start = self.starts[offset.since(self.first) as usize];
                Found::Record(Record::parse(&self.bytes[start..]).expect("it came as a record"))
            }
        }))
    }

    /// Returns false if it has to wait.
    fn read_one<X: Extension>(&mut self, context: &mut Context<X>) -> Result<bool, Failure> {
        if self.bytes.len() > 2 * KEPT_BYTES {
            self.forget_oldest();
        }
        let (reader, merge) = self.read.as_mut().expect("it reaches the record");
        match context.session.read(*reader, merge).transpose()? {
            None => return Ok(false),
            Some(Step::Ready(_)) => {
                self.starts.push(self.bytes.len());
                self.bytes.extend_from_slice(merge.take().bytes());
            }
            Some(Step::Skip(why, from, until)) => {
                merge.take_skip();
                (self.first, self.absence) = (until, Some((why, from..until)));
                self.starts.clear();
                self.bytes.clear();
            }
            Some(Step::Finished | Step::Starved) => return Err(Failure::UNEXPECTED),
        }
        Ok(true)
    }

    fn forget_oldest(&mut self) {
        let count =
            self.starts.partition_point(|&start| start <= self.bytes.len() - KEPT_BYTES) - 1;
        let cut = self.starts[count];
        self.starts.drain(..count);
        self.starts.iter_mut().for_each(|start| *start -= cut);
        self.bytes.drain(..cut);
        (self.first, self.absence) = (self.first.plus(count as u64), None);
    }

    pub fn close<X: Extension>(&mut self, context: &mut Context<X>) {
        if let Some((reader, _)) = self.read.take() {
            context.session.remove_reader(reader, context.outbox);
        }
        *self = Self::new(self.stream);
    }
}
