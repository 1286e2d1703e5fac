//! A sequencer's state. Leader, follower and replay change it through the same three steps:
//! `admit` entries, `apply` a batch, and `free` a batch. Positions, offsets and timestamps depend
//! on the batches alone, so every sequencer stamps every record alike.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rustc_hash::FxHashMap;
use tailrace_ssd::Location;
use tailrace_wire::limits::{ENTRIES_IN_FLIGHT_MAX, WRITERS_MAX};
use tailrace_wire::message::{Action, Order, Outcome, Span};
use tailrace_wire::record::{Header, Run};
use tailrace_wire::{
    Attempt, BatchNumber, EntryNumber, Layout, LinkId, Malformed, Offset, Position, Refusal,
    StreamId, Timestamp, WriterId, items,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::queue::Queue;

/// Freed batches whose vectors are kept for reuse.
const SPARE_BATCHES_MAX: usize = 64;

/// The counters of the log, as of one batch.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Counters {
    pub batch: BatchNumber,
    /// The next position.
    pub position: Position,
    pub timestamp: Timestamp,
    /// The last writer that was opened, and the last stream that was made.
    pub writer: WriterId,
    pub stream: StreamId,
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
    /// Nonzero if it was an expiry, after which its client may go on with another writer.
    pub expired: u64,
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
    pub closed: bool,
    pub expired: bool,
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

    fn as_closed(&self, writer: WriterId) -> Closed {
        Closed { writer, last: self.ordered.entry, expired: self.expired.into() }
    }
}

pub(super) struct Stream {
    pub name: Box<str>,
    pub next: Offset,
    /// `next` as of the last freed batch.
    pub freed_next: Offset,
}

/// Entries that were admitted together.
#[derive(Clone, Debug)]
pub(super) struct Arrival {
    pub writer: WriterId,
    pub first: EntryNumber,
    pub last: EntryNumber,
    pub records: u64,
    pub bytes: Range<usize>,
    pub location: Location,
    /// The last batch that was applied before they came.
    pub after: BatchNumber,
}

/// Ordered records of one writer, within one stripe and so all for one shard.
pub(super) struct Piece {
    pub writer: WriterId,
    pub position: Position,
    pub bytes: Range<usize>,
    /// The writer's last entry that ends within `bytes` or before them.
    pub through: EntryNumber,
}

#[derive(Default)]
pub(super) struct Batch {
    pub order: Order,
    pub payload: Vec<u8>,
    pub location: Location,
    pub after: Counters,
    pub pieces: Vec<Piece>,
    pub has_eager: bool,
    /// The next offset of streams that it touched. A stream's last mention counts.
    offsets: Vec<(StreamId, Offset)>,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub writers: FxHashMap<WriterId, Writer>,
    /// The writers that closed lately, for a close that is asked again.
    pub closed: VecDeque<Closed>,
    /// Stream n is at index n − 1.
    pub streams: Vec<Stream>,
    pub names: BTreeMap<Box<str>, StreamId>,
    /// As of the last batch applied, and of the last batch freed.
    pub head: Counters,
    pub freed: Counters,
    /// All unfreed entries in order of arrival, among some that are freed and not yet swept out.
    /// Those not yet ordered are the pending list.
    pub arrivals: VecDeque<Arrival>,
    arrivals_after_sweep: usize,
    /// The batches after `freed`.
    pub batches: VecDeque<Batch>,
    spare_batches: Vec<Batch>,
    pub held_bytes: usize,
    /// Where the newest entries are in the journal.
    pub last_location: Location,
}

impl Ledger {
    pub fn stream(&self, id: StreamId) -> Option<&Stream> {
        self.streams.get((id.0 as usize).checked_sub(1)?)
    }

    pub fn open_writer(&self, id: WriterId) -> Option<&Writer> {
        self.writers.get(&id).filter(|writer| !writer.closed)
    }

    pub fn closed_writer(&self, id: WriterId) -> Option<Closed> {
        let freed = || self.closed.iter().rfind(|closed| closed.writer == id).copied();
        self.writers
            .get(&id)
            .filter(|writer| writer.closed)
            .map(|writer| writer.as_closed(id))
            .or_else(freed)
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
    pub fn admit(&mut self, id: WriterId, run: Run, location: Location) {
        let writer = self.writers.get_mut(&id).expect("only an open writer's entries are admitted");
        let (first, start) = (writer.admitted.next(), writer.queue.end());
        self.held_bytes -= writer.queue.capacity_bytes();
        writer.queue.push(run.bytes);
        self.held_bytes += writer.queue.capacity_bytes();
        writer.admitted = writer.admitted.plus(run.entries);
        let (last, records, bytes) = (writer.admitted, run.records, start..writer.queue.end());
        let after = self.head.batch;
        self.arrivals.push_back(Arrival {
            writer: id,
            first,
            last,
            records,
            bytes,
            location,
            after,
        });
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
                self.open_writer(writer)
                    .inspect(|writer| ready &= writer.admitted >= last)
                    .is_some()
            }),
            Action::OpenWriter(writer, _) => writer > head.writer,
            Action::CloseWriter(writer) | Action::ExpireWriter(writer) => {
                self.open_writer(writer).is_some()
            }
            Action::CreateStream(id, name) => {
                id == head.stream.next() && !self.names.contains_key(name)
            }
        };
        (follows && fits).then_some(ready).ok_or(Malformed("a batch that does not follow the last"))
    }

    /// Applies a batch that the ledger is ready for.
    pub fn apply(&mut self, order: Order, payload: &[u8], location: Location) {
        debug_assert_eq!(self.is_ready_for(&order, payload), Ok(true));
        let mut batch = Batch {
            order,
            location,
            has_eager: false,
            ..self.spare_batches.pop().unwrap_or_default()
        };
        batch.payload.extend_from_slice(payload);
        self.head = Counters {
            batch: order.batch,
            position: order.first,
            timestamp: order.timestamp,
            ..self.head
        };
        match Action::decode(&order, payload).expect("the batch was checked") {
            Action::Place(spans) => {
                items(spans)
                    .expect("the batch was checked")
                    .for_each(|span| self.place(span, &mut batch));
            }
            Action::OpenWriter(id, last) => {
                self.writers.insert(id, Writer::after(last));
                self.head.writer = id;
            }
            action @ (Action::CloseWriter(id) | Action::ExpireWriter(id)) => {
                let writer = self.writers.get_mut(&id).expect("the batch was checked");
                (writer.closed, writer.expired) = (true, action == Action::ExpireWriter(id));
            }
            Action::CreateStream(_, name) => self.head.stream = self.add_stream(name, Offset(0)),
        }
        batch.after = self.head;
        self.batches.push_back(batch);
    }

    pub fn add_stream(&mut self, name: &str, next: Offset) -> StreamId {
        self.streams.push(Stream { name: name.into(), next, freed_next: next });
        let id = StreamId(self.streams.len() as u64);
        self.names.insert(name.into(), id);
        id
    }

    /// Stamps the records of a span in place.
    fn place(&mut self, Span { writer: id, last }: Span, batch: &mut Batch) {
        let writer = self.writers.get_mut(&id).expect("the batch was checked");
        let (head, ordered) = (&mut self.head, &mut writer.ordered);
        let mut entry_start = None;
        while ordered.entry < last {
            let (position, start) = (head.position, ordered.byte);
            let bytes = writer.queue.slice_mut(start);
            loop {
                let record = &mut bytes[ordered.byte - start..];
                let mut header = Header::parse(record).expect("records are checked on admission");
                let stream = &mut self.streams[header.stream.0 as usize - 1];
                (header.position, header.offset, header.timestamp) =
                    (head.position, stream.next, head.timestamp);
                header.store(record);
                (head.position, stream.next) = (head.position.next(), stream.next.next());
                ordered.byte += header.record_bytes();
                match batch.offsets.last_mut() {
                    Some((last, next)) if *last == header.stream => *next = stream.next,
                    _ => batch.offsets.push((header.stream, stream.next)),
                }

                let (position, offset) =
                    *entry_start.get_or_insert((header.position, header.offset));
                if header.ends_entry() {
                    (ordered.entry, entry_start) = (ordered.entry.next(), None);
                    if header.is_eager() {
                        let outcome = Outcome {
                            entry: ordered.entry,
                            position,
                            offset,
                            timestamp: head.timestamp,
                        };
                        // A writer with a full window has seen the oldest complete.
                        if writer.outcomes.len() == ENTRIES_IN_FLIGHT_MAX {
                            writer.outcomes.pop_front();
                        }
                        writer.outcomes.push_back((head.batch, outcome));
                        batch.has_eager = true;
                    }
                }
                let ends_stripe = head.position.0.is_multiple_of(Layout::STRIPE_RECORDS);
                if ordered.entry == last || ends_stripe || ordered.byte - start == bytes.len() {
                    break;
                }
            }
            batch.pieces.push(Piece {
                writer: id,
                position,
                bytes: start..ordered.byte,
                through: ordered.entry,
            });
        }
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
        for (stream, next) in batch.offsets.drain(..) {
            self.streams[stream.0 as usize - 1].freed_next = next;
        }
        if let Ok(Action::CloseWriter(id) | Action::ExpireWriter(id)) =
            Action::decode(&batch.order, &batch.payload)
        {
            let writer = self.writers.remove(&id).expect("a writer closes once");
            self.held_bytes -= writer.queue.capacity_bytes();
            if self.closed.len() == WRITERS_MAX {
                self.closed.pop_front();
            }
            self.closed.push_back(writer.as_closed(id));
        }
        self.freed = batch.after;
        if self.spare_batches.len() < SPARE_BATCHES_MAX {
            batch.payload.clear();
            self.spare_batches.push(batch);
        }
        self.sweep_arrivals();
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
