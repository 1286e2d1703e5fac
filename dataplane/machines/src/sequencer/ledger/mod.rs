//! A sequencer's state. Leader, follower and replay change it through the same three steps:
//! `admit` entries, `apply` a batch, and `free` a batch. Positions, offsets and timestamps depend
//! on the batches alone, so every sequencer stamps every record alike.
//!
//! Its parts are the `writers`, each with its bytes in a `queue`; the `arrivals` of their entries;
//! the `batches`, which `place` those; and the `catalog` of streams, with their `milestones`.

mod arrivals;
mod batches;
mod catalog;
mod milestones;
mod place;
mod queue;
mod writers;

use std::collections::VecDeque;

use tailrace_ssd::Location;
use tailrace_wire::catalog::Amendment;
use tailrace_wire::message::{Order, Span};
use tailrace_wire::record::EntryRange;
use tailrace_wire::{
    Action, BatchNumber, EntryNumber, Gap, Malformed, Offset, Position, Refusal, StreamId,
    Timestamp, WriterId, items, take,
};
use zerocopy::IntoBytes;

pub(super) use self::arrivals::Arrival;
use self::arrivals::Arrivals;
use self::batches::Batches;
use self::catalog::Catalog;
pub(super) use self::catalog::{Facts, Stream};
use self::place::Counters;
pub(super) use self::place::{Batch, Destination, Piece};
use self::writers::{EntryEnd, Writer, Writers};

#[derive(Default)]
pub(super) struct Ledger {
    writers: Writers,
    arrivals: Arrivals,
    batches: Batches,
    /// As of the last batch applied, and of the last batch freed.
    head: Counters,
    freed: Counters,
    catalog: Catalog,
    freed_catalog: Catalog,
    /// Where the newest entries are in the journal.
    last_location: Location,
}

impl Ledger {
    fn of_catalog(catalog: Catalog) -> Self {
        let mut ledger = Self::default();
        (ledger.catalog, ledger.freed_catalog) = (catalog.without_milestones(), catalog);
        ledger
    }

    /// An empty ledger with the same streams.
    pub fn names_only(&self) -> Self {
        Self::of_catalog(self.catalog.with_milestones(&self.freed_catalog))
    }

    /// The ledger that the log goes on with behind `gap`.
    pub fn after_gap(&self, gap: Gap) -> Self {
        let head = Counters {
            position: gap.until,
            timestamp: gap.timestamp,
            writer: gap.writers,
            lost_writers: gap.writers,
            ..Counters::default()
        };
        let mut catalog = self.catalog.with_milestones(&self.freed_catalog);
        catalog.pass(gap);
        let mut ledger = Self::of_catalog(catalog);
        (ledger.head, ledger.freed) = (head, head);
        ledger
    }

    #[inline]
    pub fn head(&self) -> Counters {
        self.head
    }

    #[inline]
    pub fn freed(&self) -> Counters {
        self.freed
    }

    #[inline]
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    #[inline]
    pub fn freed_catalog(&self) -> &Catalog {
        &self.freed_catalog
    }

    #[inline]
    pub fn writers(&self) -> &Writers {
        &self.writers
    }

    #[inline]
    pub fn arrivals(&self) -> &Arrivals {
        &self.arrivals
    }

    #[inline]
    pub fn batches(&self) -> &VecDeque<Batch> {
        self.batches.unfreed()
    }

    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.writers.held_bytes()
    }

    #[inline]
    pub fn last_location(&self) -> Location {
        self.last_location
    }

    /// For what concerns its client. Only the ledger's three steps change its entries.
    #[inline]
    pub fn writer_mut(&mut self, id: WriterId) -> Option<&mut Writer> {
        self.writers.get_mut(id)
    }

    pub fn writers_mut(&mut self) -> impl Iterator<Item = (&WriterId, &mut Writer)> {
        self.writers.iter_mut()
    }

    /// Visits the writer of each piece of a batch, if the batch has any eager entry.
    #[inline]
    pub fn visit_eager_writers(
        &mut self,
        batch: BatchNumber,
        mut visit: impl FnMut(WriterId, &mut Writer),
    ) {
        let batch = &self.batches.unfreed()[batch.since(self.freed.batch) as usize - 1];
        for piece in batch.pieces.iter().filter(|_| batch.has_eager) {
            visit(
                piece.writer,
                self.writers.get_mut(piece.writer).expect("its batch is not freed"),
            );
        }
    }

    /// The part of a range that is not held yet. Entry n is admitted only after entry n − 1.
    #[inline]
    pub fn unheld<'a>(
        &self,
        writer: WriterId,
        first: EntryNumber,
        entries: EntryRange<'a>,
    ) -> Result<Option<EntryRange<'a>>, Refusal> {
        let next = self
            .writers
            .get_open(writer)
            .ok_or_else(|| self.refusal_for(writer))?
            .admitted()
            .next();
        if first > next || first == EntryNumber(0) {
            return Err(Refusal::OutOfSequence);
        }
        if entries.highest_stream > self.catalog.versions.last_stream {
            return Err(Refusal::NoSuchStream);
        }
        Ok(entries.skip(next.since(first)))
    }

    /// [`EntryNumber::MAX`] once the writer's close is freed. What a payload buffer then has are
    /// orphans.
    pub fn freed_entry(&self, id: WriterId) -> EntryNumber {
        let unknown = if id <= self.freed.writer { EntryNumber::MAX } else { EntryNumber(0) };
        self.writers.get(id).map_or(unknown, |writer| writer.freed().entry)
    }

    /// The offsets that a stream has left, or the log's positions.
    pub fn bytes_of(&self, id: StreamId) -> u64 {
        self.catalog().get(id).map_or(0, |stream| {
            let milestones = &self.freed_catalog().get(id).unwrap_or(stream).milestones;
            milestones.bytes_from(stream.facts.first, stream.facts.tail)
        })
    }

    pub fn offsets(&self, stream: StreamId) -> Result<(Offset, Offset), Refusal> {
        match self.catalog.get(stream) {
            Some(stream) => Ok((stream.facts.first, stream.facts.tail.offset)),
            None if stream == StreamId::LOG => Ok((Offset(0), Offset(self.head.position.0))),
            None => Err(Refusal::NoSuchStream),
        }
    }

    /// Why a writer that is not open takes no entries.
    pub fn refusal_for(&self, id: WriterId) -> Refusal {
        if id <= self.head.lost_writers { Refusal::WriterLost } else { Refusal::WriterClosed }
    }

    /// The pending list: the arrivals of open writers that are not yet ordered.
    pub fn pending(&self) -> impl Iterator<Item = &Arrival> {
        self.arrivals.iter().filter(|arrival| {
            self.writers
                .get_open(arrival.writer)
                .is_some_and(|writer| arrival.last > writer.ordered().entry)
        })
    }

    #[inline]
    pub fn batch(&self, batch: BatchNumber) -> &Batch {
        &self.batches()[batch.since(self.freed.batch) as usize - 1]
    }

    /// As of a batch that is not freed, or the last that is.
    #[inline]
    pub fn counters(&self, batch: BatchNumber) -> &Counters {
        if batch == self.freed.batch { &self.freed } else { &self.batch(batch).after }
    }

    /// Puts the writer's next entries at the end of the pending list.
    #[inline]
    pub fn admit(&mut self, writer: WriterId, entries: EntryRange, location: Location) {
        let (first, last, bytes) = self.writers.admit(writer, entries);
        let (records, ticket, after) = (entries.records, None, self.head.batch);
        let arrival = Arrival { writer, first, last, records, bytes, ticket, location, after };
        self.arrivals.push(arrival, entries);
        self.last_location = location;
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
                self.writers
                    .get_open(writer)
                    .inspect(|writer| ready &= writer.admitted() >= last)
                    .is_some()
            }),
            Action::OpenWriter(writer, _) => writer > head.writer,
            Action::CloseWriter(writer, _) => self.writers.get_open(writer).is_some(),
            Action::Amend(stream, amendment) => self.catalog.fits(stream, amendment),
        };
        (follows && fits).then_some(ready).ok_or(Malformed("a batch that does not follow the last"))
    }

    /// Applies a batch that the ledger is ready for.
    pub fn apply(&mut self, order: Order, payload: &[u8], location: Location) {
        debug_assert_eq!(self.is_ready_for(&order, payload), Ok(true));
        let mut batch = self.batches.begin(order, payload, location);
        self.head = Counters {
            batch: order.batch,
            position: order.first,
            timestamp: order.timestamp,
            ..self.head
        };
        let action = Action::decode(&order, payload).expect("the batch was checked");
        match action {
            Action::Place(spans) => {
                items(spans).expect("the batch was checked").for_each(|span: Span| {
                    let writer = self.writers.get_mut(span.writer).expect("the batch was checked");
                    batch.place(span, writer, &mut self.head, &mut self.catalog);
                });
            }
            Action::OpenWriter(id, opening) => {
                self.writers.open(id, opening);
                self.head.writer = id;
            }
            Action::CloseWriter(id, ending) => self.writers.close(id, ending),
            Action::Amend(StreamId::LOG, Amendment::Advance(until)) => {
                self.head.position = self.head.position.max(Position(until.0));
            }
            Action::Amend(_, Amendment::ResetTime(timestamp)) => self.head.timestamp = timestamp,
            Action::Amend(..) => {}
        }
        update_catalog(&mut self.catalog, &self.writers, action, order.timestamp);
        batch.after = self.head;
        self.batches.push(batch);
    }

    /// Frees the oldest batch.
    pub fn free(&mut self) {
        let mut batch = self.batches.pop().expect("there is a batch to free");
        for Piece { writer, bytes, through, .. } in batch.pieces.drain(..) {
            self.writers.free_entries(writer, EntryEnd { entry: through, byte: bytes.end });
        }
        batch.tails.drain(..).for_each(|(stream, tail)| self.freed_catalog.advance(stream, tail));
        let action = Action::decode(&batch.order, &batch.payload).expect("the batch was checked");
        update_catalog(&mut self.freed_catalog, &self.writers, action, batch.order.timestamp);
        if let Action::CloseWriter(id, _) = action {
            self.writers.free_closed(id);
        }
        self.freed = batch.after;
        self.batches.recycle(batch);
        self.arrivals.sweep(|arrival| {
            self.writers
                .get(arrival.writer)
                .is_some_and(|writer| arrival.last > writer.freed().entry)
        });
    }

    /// Changes the catalog without a batch, which is how a journal in `memory` mode has it.
    pub fn amend_freed(&mut self, stream: StreamId, amendment: Amendment) {
        assert!(self.batches().is_empty(), "the two catalogs differ by the unfreed batches");
        self.catalog.apply(stream, amendment, Timestamp(0));
        self.freed_catalog.apply(stream, amendment, Timestamp(0));
    }

    /// Forgets what held within one view, and so is in no image.
    pub fn leave_view(&mut self) {
        self.writers.forget_sessions();
    }

    /// Saves the ledger as of its last freed batch. `checkpoint` draws the layout.
    pub fn save_freed(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self.freed.as_bytes());
        bytes.extend_from_slice(self.writers.saved_counts(self.freed.writer).as_bytes());
        self.freed_catalog.save(bytes);
        self.writers.save(self.freed.batch, self.freed.writer, bytes);
    }

    pub fn restore_freed(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        let (freed, counts): (Counters, _) = (take(bytes)?, take(bytes)?);
        let ledger = Self::of_catalog(Catalog::restore(bytes)?);
        let writers = Writers::restore(bytes, counts, freed.batch, &ledger.catalog)?;
        Ok(Self { writers, head: freed, freed, ..ledger })
    }
}

/// Does to a catalog what a batch does, apart from placing records.
fn update_catalog(catalog: &mut Catalog, writers: &Writers, action: Action, timestamp: Timestamp) {
    match action {
        Action::Place(_) => {}
        Action::OpenWriter(id, opening) => {
            if let Some(stream) = catalog.get_mut(opening.stream) {
                (stream.facts.owner, stream.facts.claim) = (id, opening.claim);
            }
        }
        Action::CloseWriter(id, _) => {
            if let Some(stream) = catalog.get_mut(writers[id].stream()) {
                stream.facts.parted = stream.facts.tail.offset;
            }
        }
        Action::Amend(stream, amendment) => catalog.apply(stream, amendment, timestamp),
    }
}
