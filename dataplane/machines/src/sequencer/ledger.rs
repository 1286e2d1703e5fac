//! A sequencer's state. Leader, follower and replay change it through the same three steps:
//! `admit` entries, `apply` a batch, and `free` a batch. Positions, offsets and timestamps depend
//! on the batches alone, so every sequencer stamps every record alike.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;
use tailrace_ssd::Location;
use tailrace_wire::catalog::Amendment;
use tailrace_wire::limits::{ENTRIES_IN_FLIGHT_MAX, MIB, WRITERS_MAX};
use tailrace_wire::message::{Order, Outcome, Span};
use tailrace_wire::record::{EntryRange, Records, Ticket};
use tailrace_wire::{
    Action, Attempt, BatchNumber, Ending, EntryNumber, LinkId, Malformed, Position, Refusal,
    StreamId, Timestamp, WriterId, items,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::catalog::Catalog;
use super::milestones::Milestone;
use super::place::{Piece, stored_bytes};
use super::queue::Queue;

/// Of freed batches whose vectors are kept for reuse. One `Free` can stand for thousands.
const SPARE_BYTES_MAX: usize = 4 * MIB;
/// A dead client never comes for its outcomes, so the oldest go. That is 2.5 MiB.
const LEFT_OUTCOMES_MAX: usize = 4 * ENTRIES_IN_FLIGHT_MAX;

/// The counters of the log, as of one batch.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Counters {
    pub batch: BatchNumber,
    /// The next position.
    pub position: Position,
    pub timestamp: Timestamp,
    /// The last writer that was opened.
    pub writer: WriterId,
    /// Every writer through this one went with a gap.
    pub lost_writers: WriterId,
}

/// A writer that has been closed.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Closed {
    pub writer: WriterId,
    /// Its last entry in the log.
    pub last: EntryNumber,
    /// An [`Ending`].
    pub ending: u64,
}

/// An outcome that its client had not confirmed when the writer expired.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct LeftOutcome {
    writer: WriterId,
    outcome: Outcome,
}

/// The end of an entry, as a number and as a place in its writer's queue.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    pub entry: EntryNumber,
    pub byte: usize,
}

#[derive(Default)]
pub(super) struct Writer {
    pub queue: Queue,
    pub admitted: EntryNumber,
    pub ordered: Cursor,
    pub freed: Cursor,
    /// Its close has been applied. Entries past `ordered` will never be.
    pub ending: Option<Ending>,
    /// The leader takes no more of its entries, and will close it.
    pub is_closing: bool,
    /// The stream that it has to itself, or [`StreamId::LOG`].
    pub stream: StreamId,
    /// The leader's sweeps since a link last spoke for it.
    pub unattended: u8,
    /// Of eager entries, until the client confirms them.
    pub outcomes: VecDeque<(BatchNumber, Outcome)>,
    /// Its latest attempt, the link that this came by, and the last outcome sent there.
    pub attempt: Attempt,
    pub route: Option<LinkId>,
    pub revealed: EntryNumber,
}

impl Writer {
    /// One whose entries through `last` are all freed.
    pub fn after(last: EntryNumber) -> Self {
        let cursor = Cursor { entry: last, byte: 0 };
        Self { admitted: last, ordered: cursor, freed: cursor, ..Self::default() }
    }

    fn as_closed(&self, writer: WriterId) -> Option<Closed> {
        Some(Closed { writer, last: self.ordered.entry, ending: self.ending? as u64 })
    }
}

/// Inline entries that were admitted together, or one split entry.
#[derive(Clone, Debug)]
pub(super) struct Arrival {
    pub writer: WriterId,
    pub first: EntryNumber,
    pub last: EntryNumber,
    pub records: u64,
    pub bytes: Range<usize>,
    /// Of a split entry: its first record's, with the bytes of them all.
    pub ticket: Option<Ticket>,
    pub location: Location,
    /// The last batch that was applied before they came.
    pub after: BatchNumber,
}

#[derive(Default)]
pub(super) struct Batch {
    pub order: Order,
    pub payload: Vec<u8>,
    pub location: Location,
    pub after: Counters,
    pub pieces: Vec<Piece>,
    pub has_eager: bool,
    /// How far it has brought each stream, step by step.
    pub tails: Vec<(StreamId, Milestone)>,
}

impl Batch {
    fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.payload.capacity()
            + self.pieces.capacity() * size_of::<Piece>()
            + self.tails.capacity() * size_of::<(StreamId, Milestone)>()
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub writers: FxHashMap<WriterId, Writer>,
    /// The writers that closed lately, for a close that is asked again.
    pub closed: VecDeque<Closed>,
    pub left_outcomes: VecDeque<LeftOutcome>,
    /// As of the last batch applied, and of the last batch freed.
    pub head: Counters,
    pub freed: Counters,
    pub catalog: Catalog,
    pub freed_catalog: Catalog,
    /// All unfreed entries in order of arrival, among some that are freed and not yet swept out.
    /// Those not yet ordered are the pending list.
    pub arrivals: VecDeque<Arrival>,
    arrivals_after_sweep: usize,
    /// The batches after `freed`.
    pub batches: VecDeque<Batch>,
    spare_batches: Vec<Batch>,
    spare_bytes: usize,
    pub held_bytes: usize,
    /// Where the newest entries are in the journal.
    pub last_location: Location,
}

impl Ledger {
    pub fn open_writer(&self, id: WriterId) -> Option<&Writer> {
        self.writers.get(&id).filter(|writer| writer.ending.is_none())
    }

    pub fn closed_writer(&self, id: WriterId) -> Option<Closed> {
        let freed = || self.closed.iter().rfind(|closed| closed.writer == id).copied();
        self.writers.get(&id).and_then(|writer| writer.as_closed(id)).or_else(freed)
    }

    /// Those of an expired writer that its client may have missed.
    pub fn outcomes_of(&self, id: WriterId) -> Vec<Outcome> {
        let unfreed = self.writers.get(&id).into_iter().flat_map(|writer| &writer.outcomes);
        let left = self.left_outcomes.iter().filter(|left| left.writer == id);
        unfreed.map(|(_, outcome)| *outcome).chain(left.map(|left| left.outcome)).collect()
    }

    /// Why a writer that is not open takes no entries.
    pub fn refusal_for(&self, id: WriterId) -> Refusal {
        if id <= self.head.lost_writers { Refusal::WriterLost } else { Refusal::WriterClosed }
    }

    /// Takes note that `link` no longer speaks for a writer.
    pub fn release(&mut self, id: WriterId, link: LinkId) {
        self.writers.entry(id).and_modify(|writer| _ = writer.route.take_if(|own| *own == link));
    }

    /// The pending list.
    pub fn pending(&self) -> impl Iterator<Item = &Arrival> {
        self.arrivals.iter().filter(|arrival| {
            self.open_writer(arrival.writer)
                .is_some_and(|writer| arrival.last > writer.ordered.entry)
        })
    }

    #[inline]
    pub fn batch(&self, number: BatchNumber) -> &Batch {
        &self.batches[number.since(self.freed.batch) as usize - 1]
    }

    /// As of a batch that is not freed, or the last that is.
    #[inline]
    pub fn counters(&self, batch: BatchNumber) -> &Counters {
        if batch == self.freed.batch { &self.freed } else { &self.batch(batch).after }
    }

    /// Puts the writer's next entries at the end of the pending list.
    #[inline]
    pub fn admit(&mut self, id: WriterId, range: EntryRange, location: Location) {
        let writer = self.writers.get_mut(&id).expect("only an open writer's entries are admitted");
        let (first, start) = (writer.admitted.next(), writer.queue.end());
        self.held_bytes -= writer.queue.capacity_bytes();
        writer.queue.push(range.bytes);
        self.held_bytes += writer.queue.capacity_bytes();
        writer.admitted = writer.admitted.plus(range.entries);
        let (last, records, bytes) = (writer.admitted, range.records, start..writer.queue.end());
        let (after, ticket) = (self.head.batch, None);
        let arrival = Arrival { writer: id, first, last, records, bytes, ticket, location, after };
        match range.has_stubs {
            true => self.admit_apart(arrival, range),
            false => self.arrivals.push_back(arrival),
        }
        self.last_location = location;
    }

    /// Each split entry has a verdict of its own, so it arrives by itself.
    fn admit_apart(&mut self, whole: Arrival, range: EntryRange) {
        let (mut first, mut start) = (whole.first, whole.bytes.start);
        for (entry, records) in range.each_entry() {
            let tickets = || Records(entry).flatten().filter_map(|record| record.ticket());
            let ticket = tickets().next().map(|mut ticket| {
                ticket.bytes = tickets().map(stored_bytes).sum::<usize>().min(1 << 30) as u32;
                ticket
            });
            let bytes = start..start + entry.len();
            self.arrivals.push_back(Arrival {
                first,
                last: first,
                records,
                bytes,
                ticket,
                ..whole
            });
            (first, start) = (first.next(), start + entry.len());
        }
    }

    /// Checks that this is a sound next batch, and says whether all its entries are here.
    pub fn is_ready_for(&self, order: &Order, payload: &[u8]) -> Result<bool, Malformed> {
        let head = &self.head;
        let follows = order.batch == head.batch.next()
            && order.first >= head.position
            && order.timestamp >= head.timestamp;
        let mut ready = true;
        let fits = match Action::decode(order, payload)? {
            Action::Place(spans) => items(spans)?.all(|Span { writer, last }| {
                self.open_writer(writer)
                    .inspect(|writer| ready &= writer.admitted >= last)
                    .is_some()
            }),
            Action::OpenWriter(writer, _) => writer > head.writer,
            Action::CloseWriter(writer, _) => self.open_writer(writer).is_some(),
            Action::Amend(stream, amendment) => self.catalog.fits(stream, amendment),
        };
        (follows && fits).then_some(ready).ok_or(Malformed("a batch that does not follow the last"))
    }

    /// Applies a batch that the ledger is ready for.
    pub fn apply(&mut self, order: Order, payload: &[u8], location: Location) {
        debug_assert_eq!(self.is_ready_for(&order, payload), Ok(true));
        let spare =
            self.spare_batches.pop().inspect(|batch| self.spare_bytes -= batch.memory_bytes());
        let mut batch = Batch { order, location, has_eager: false, ..spare.unwrap_or_default() };
        batch.payload.extend_from_slice(payload);
        self.head = Counters {
            batch: order.batch,
            position: order.first,
            timestamp: order.timestamp,
            ..self.head
        };
        let action = Action::decode(&order, payload).expect("the batch was checked");
        match action {
            Action::Place(spans) => {
                items(spans)
                    .expect("the batch was checked")
                    .for_each(|span| self.place(span, &mut batch));
            }
            Action::OpenWriter(id, opening) => {
                self.writers
                    .insert(id, Writer { stream: opening.stream, ..Writer::after(opening.last) });
                self.head.writer = id;
            }
            Action::CloseWriter(id, ending) => {
                self.writers.get_mut(&id).expect("the batch was checked").ending = Some(ending);
            }
            Action::Amend(StreamId::LOG, Amendment::Advance(until)) => {
                self.head.position = self.head.position.max(Position(until.0));
            }
            Action::Amend(_, Amendment::ResetTime(timestamp)) => self.head.timestamp = timestamp,
            Action::Amend(..) => {}
        }
        record(&mut self.catalog, &self.writers, action, order.timestamp);
        batch.after = self.head;
        self.batches.push_back(batch);
    }

    /// Frees the oldest batch.
    pub fn free(&mut self) {
        let mut batch = self.batches.pop_front().expect("there is a batch to free");
        for Piece { writer, bytes, through, .. } in batch.pieces.drain(..) {
            let writer = self.writers.get_mut(&writer).expect("its close comes in a later batch");
            writer.freed = Cursor { entry: through, byte: bytes.end };
            self.held_bytes -= writer.queue.capacity_bytes();
            writer.queue.free_below(bytes.end);
            self.held_bytes += writer.queue.capacity_bytes();
        }
        batch.tails.drain(..).for_each(|(stream, tail)| self.freed_catalog.advance(stream, tail));
        let action = Action::decode(&batch.order, &batch.payload).expect("the batch was checked");
        record(&mut self.freed_catalog, &self.writers, action, batch.order.timestamp);
        if let Action::CloseWriter(id, _) = action {
            self.free_writer(id);
        }
        self.freed = batch.after;
        if self.spare_bytes + batch.memory_bytes() <= SPARE_BYTES_MAX {
            self.spare_bytes += batch.memory_bytes();
            batch.payload.clear();
            self.spare_batches.push(batch);
        }
        self.sweep_arrivals();
    }

    fn free_writer(&mut self, id: WriterId) {
        let writer = self.writers.remove(&id).expect("a writer closes once");
        self.held_bytes -= writer.queue.capacity_bytes();
        if self.closed.len() == WRITERS_MAX {
            self.closed.pop_front();
        }
        self.closed.extend(writer.as_closed(id));
        if writer.ending == Some(Ending::Expired) {
            let left = &mut self.left_outcomes;
            let outcomes = writer.outcomes.into_iter();
            left.extend(outcomes.map(|(_, outcome)| LeftOutcome { writer: id, outcome }));
            left.drain(..left.len().saturating_sub(LEFT_OUTCOMES_MAX));
        }
    }

    /// Freed arrivals are nearly always at the front. A dead writer's leftover can stay ahead of
    /// them, so whenever the list has doubled, all of it is swept.
    fn sweep_arrivals(&mut self) {
        let writers = &self.writers;
        let is_unfreed = |arrival: &Arrival| {
            writers.get(&arrival.writer).is_some_and(|writer| arrival.last > writer.freed.entry)
        };
        while self.arrivals.pop_front_if(|arrival| !is_unfreed(arrival)).is_some() {}
        if self.arrivals.len() > 2 * self.arrivals_after_sweep + 1024 {
            self.arrivals.retain(is_unfreed);
            self.arrivals_after_sweep = self.arrivals.len();
        }
    }
}

/// Does to a catalog what a batch does, apart from placing records.
fn record(
    catalog: &mut Catalog,
    writers: &FxHashMap<WriterId, Writer>,
    action: Action,
    timestamp: Timestamp,
) {
    match action {
        Action::Place(_) => {}
        Action::OpenWriter(id, opening) => {
            if let Some(stream) = catalog.get_mut(opening.stream) {
                (stream.facts.owner, stream.facts.claim) = (id, opening.claim);
            }
        }
        Action::CloseWriter(id, _) => {
            if let Some(stream) = catalog.get_mut(writers[&id].stream) {
                stream.facts.parted = stream.facts.tail.offset;
            }
        }
        Action::Amend(stream, amendment) => catalog.apply(stream, amendment, timestamp),
    }
}
