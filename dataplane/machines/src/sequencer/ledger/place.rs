//! Giving entries their places. This is also where a condition is decided, from the order alone.

use std::ops::Range;

use tailrace_ssd::Location;
use tailrace_wire::limits::{ENTRIES_IN_FLIGHT_MAX, KIB, VALUE_BYTES_MAX};
use tailrace_wire::message::{Order, Outcome, Span};
use tailrace_wire::record::{Header, Ticket};
use tailrace_wire::{
    BatchNumber, EntryNumber, Layout, Offset, Position, ShardId, StreamId, Timestamp, WriterId,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::catalog::Catalog;
use super::milestones::{Milestone, STEP_BYTES};
use super::writers::Writer;

/// See [`Batch::is_small`].
const SMALL_BATCH_BYTES: usize = 16 * KIB;

const _: () = assert!(Layout::STRIPE_RECORDS.is_power_of_two());

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    /// The shard that the position belongs to.
    Stripe,
    /// The shard whose payload buffer has the payload.
    PayloadBuffer(ShardId),
    /// Its condition has failed.
    Nowhere,
}

/// Ordered records of one writer, within one stripe and all for one shard.
pub(crate) struct Piece {
    pub writer: WriterId,
    pub position: Position,
    pub destination: Destination,
    pub bytes: Range<usize>,
    /// What they come to on the shard.
    pub stored_bytes: usize,
    /// The writer's last entry that ends within `bytes` or before them.
    pub through: EntryNumber,
}

/// What a stub's record takes, as far as its writer can be believed.
#[inline]
pub(super) fn stored_bytes(ticket: Ticket) -> usize {
    (ticket.bytes as usize).min(2 * VALUE_BYTES_MAX)
}

/// The counters of the log, as of one batch.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Counters {
    pub batch: BatchNumber,
    /// The next position.
    pub position: Position,
    pub timestamp: Timestamp,
    /// The last writer that was opened.
    pub writer: WriterId,
    /// Every writer through this one went with a gap.
    pub lost_writers: WriterId,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub order: Order,
    pub payload: Vec<u8>,
    pub location: Location,
    pub after: Counters,
    pub pieces: Vec<Piece>,
    pub has_eager: bool,
    /// What its records come to on the shards.
    pub stored_bytes: usize,
    /// How far it has brought each stream, step by step.
    pub tails: Vec<(StreamId, Milestone)>,
}

impl Batch {
    /// Whether it is worth more messages and a copy to get it to a reader sooner. Larger ones come of a load that
    /// needs the CPU for other things.
    #[inline]
    pub fn is_small(&self) -> bool {
        self.stored_bytes <= SMALL_BATCH_BYTES
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.payload.capacity()
            + self.pieces.capacity() * size_of::<Piece>()
            + self.tails.capacity() * size_of::<(StreamId, Milestone)>()
    }

    /// Stamps the records of a span in place.
    pub(super) fn place(
        &mut self,
        Span { writer: id, last }: Span,
        writer: &mut Writer,
        head: &mut Counters,
        catalog: &mut Catalog,
    ) {
        assert!(last <= writer.admitted(), "only admitted entries are ordered");
        assert!(writer.is_open(), "no entry follows its writer's close");
        let (queue, ordered, outcomes) = writer.for_placing();
        let (mut bytes, mut outcome): (&mut [u8], _) = (&mut [], None);
        while ordered.entry < last {
            if bytes.is_empty() {
                bytes = queue.slice_mut(ordered.byte);
            }
            let mut header = Header::parse(bytes).expect("records are checked on admission");
            let record = bytes.split_off_mut(..header.record_bytes()).expect("it was parsed");
            let entry = ordered.entry.next();
            let mut timestamp =
                outcome.map_or(head.timestamp, |outcome: Outcome| outcome.timestamp);
            if outcome.is_none() && header.is_restored() {
                // One whose position is taken has been restored before.
                let (position, offset) = (Position::MAX, Offset::MAX);
                timestamp = header.timestamp;
                outcome = (header.position < head.position).then_some(Outcome {
                    entry,
                    position,
                    offset,
                    timestamp,
                });
                head.position = head.position.max(header.position);
                head.timestamp = head.timestamp.max(timestamp);
            }
            let position = head.position;
            if let (None, Some(wanted)) = (outcome, header.condition()) {
                let offset = catalog
                    .get(header.stream)
                    .map_or(Offset::MAX, |stream| stream.facts.tail.offset);
                let has_failed = offset != wanted || offset == Offset::MAX;
                if has_failed {
                    tracing::debug!(stream = %header.stream, %wanted, %offset, "a condition has failed");
                }
                outcome = has_failed.then_some(Outcome {
                    entry,
                    position: Position::MAX,
                    offset,
                    timestamp,
                });
            }

            let (mut destination, mut stored_bytes) = (Destination::Stripe, record.len());
            if outcome.is_some_and(|outcome: Outcome| outcome.position == Position::MAX) {
                destination = Destination::Nowhere;
            } else {
                if let Some(mut ticket) = header.ticket(record) {
                    (destination, stored_bytes) =
                        (Destination::PayloadBuffer(ticket.shard), self::stored_bytes(ticket));
                    (ticket.writer, ticket.entry) = (id, entry);
                    ticket.store(record);
                }
                let offset =
                    self.extend(catalog, header.stream, (position, timestamp), stored_bytes);
                (header.position, header.offset, header.timestamp) = (position, offset, timestamp);
                header.store(record);
                head.position = position.next();
                outcome.get_or_insert(Outcome { entry, position, offset, timestamp });
            }

            let start = ordered.byte;
            ordered.byte += record.len();
            if let Some(outcome) = outcome.take_if(|_| header.ends_entry()) {
                ordered.entry = entry;
                if header.is_eager() {
                    // A writer with a full window has seen the oldest complete.
                    if outcomes.len() == ENTRIES_IN_FLIGHT_MAX {
                        outcomes.pop_front();
                    }
                    outcomes.push_back((head.batch, outcome));
                    self.has_eager = true;
                }
            }
            let (bytes, through) = (start..ordered.byte, ordered.entry);
            self.add(Piece { writer: id, position, destination, bytes, stored_bytes, through });
        }
    }

    #[inline]
    fn add(&mut self, piece: Piece) {
        self.stored_bytes += piece.stored_bytes;
        match self.pieces.last_mut() {
            Some(last)
                if (last.writer, last.destination) == (piece.writer, piece.destination)
                    && (last.position.0 ^ piece.position.0) < Layout::STRIPE_RECORDS =>
            {
                (last.bytes.end, last.through) = (piece.bytes.end, piece.through);
                last.stored_bytes += piece.stored_bytes;
            }
            _ => self.pieces.push(piece),
        }
    }

    /// Returns the offset of a stream's next record.
    #[inline]
    fn extend(
        &mut self,
        catalog: &mut Catalog,
        id: StreamId,
        (position, timestamp): (Position, Timestamp),
        bytes: usize,
    ) -> Offset {
        // It was admitted while its stream was being deleted. Nobody reads it, but its offset must
        // not fall.
        let Some(stream) = catalog.get_mut(id) else { return Offset(position.0) };
        let before = stream.facts.tail;
        let (offset, bytes) = (before.offset.next(), before.bytes.saturating_add(bytes as u64));
        let tail = Milestone { offset, bytes, timestamp };
        stream.facts.tail = tail;
        match self.tails.last_mut() {
            Some((stream, last))
                if *stream == id && before.bytes / STEP_BYTES == bytes / STEP_BYTES =>
            {
                *last = tail
            }
            _ => self.tails.push((id, tail)),
        }
        before.offset
    }
}
