//! Saving a ledger, and restoring it.
//!
//! A checkpoint is the ledger as of its last freed batch, then the unfreed entries and batches
//! that lie before the journal's cut, as the frames that the journal held, in its order. Restoring
//! replays those frames and the journal's alike. The image that a view is installed from is a
//! checkpoint that covers everything.
//!
//! ```text
//! │ view: 8 │ holding: 8 │ Counters: 40 │ closed: 8 │ left: 8 │ writers: 8 │
//! │ catalog │ Closed for each closed writer │ LeftOutcome for each that is left │
//! │ ( Span │ outcomes: 8 │ Outcome … ) for each writer │ Entries and Order frames … │
//! ```
//!
//! `holding` is 0 if there is only the catalog, 1 after a torn write, and otherwise 2.

use tailrace_ssd::{Cut, Location, Replayed};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::control::Holding;
use tailrace_wire::message::{Amended, Entries, Free, Order, Span};
use tailrace_wire::record::EntryRange;
use tailrace_wire::{
    Frames, Gap, Malformed, Message, OpenFrame, Refusal, StreamId, Timestamp, ViewNumber, encode,
    take,
};
use zerocopy::IntoBytes;

use super::catalog::Catalog;
use super::ledger::{Arrival, Counters, Ledger, Writer};

const HOLDINGS: [Holding; 3] = [Holding::Names, Holding::Torn, Holding::Whole];

/// How many of a ledger's arrivals and batches have been saved.
#[derive(Default)]
pub(super) struct Bookmark {
    arrivals: usize,
    batches: usize,
}

/// What a checkpoint and the records after it come to.
pub(super) struct Saved {
    pub view: ViewNumber,
    pub holding: Holding,
    pub ledger: Ledger,
}

impl Default for Saved {
    fn default() -> Self {
        Self { view: ViewNumber(0), holding: Holding::Names, ledger: Ledger::default() }
    }
}

impl Saved {
    pub fn from_image(mut bytes: &[u8]) -> Result<Self, Malformed> {
        let (view, holding) = (take(&mut bytes)?, take::<u64>(&mut bytes)?);
        let &holding =
            HOLDINGS.get(holding as usize).ok_or(Malformed("a state of an unknown kind"))?;
        let mut ledger = Ledger::default();
        ledger.restore_head(&mut bytes)?;
        ledger.replay(view, Location::default(), bytes)?;
        Ok(Self { view, holding, ledger })
    }

    pub fn restore(&mut self, replayed: Replayed) -> Result<(), Malformed> {
        match replayed {
            Replayed::Checkpoint([]) => Ok(()),
            Replayed::Checkpoint(bytes) => Self::from_image(bytes).map(|saved| *self = saved),
            Replayed::Records(location, bytes) => self.ledger.replay(self.view, location, bytes),
        }
    }
}

impl Ledger {
    fn of_catalog(catalog: Catalog) -> Self {
        let mut ledger = Self::default();
        (ledger.catalog, ledger.freed_catalog) = (catalog.without_milestones(), catalog);
        ledger
    }

    /// An empty ledger with the same streams.
    pub(super) fn names_only(&self) -> Self {
        Self::of_catalog(self.catalog.with_milestones(&self.freed_catalog))
    }

    /// Forgets what held within one view, and so is in no image.
    pub(super) fn leave_view(&mut self) {
        for writer in self.writers.values_mut() {
            let Writer { queue, admitted, ordered, freed, ending, stream, outcomes, .. } =
                std::mem::take(writer);
            *writer = Writer {
                queue,
                admitted,
                ordered,
                freed,
                ending,
                stream,
                outcomes,
                ..Writer::default()
            };
        }
    }

    /// The ledger that the log goes on with behind `gap`.
    pub(super) fn after_gap(&self, gap: Gap) -> Self {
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

    pub(super) fn save(&self, view: ViewNumber, holding: Holding, cut: Cut) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.held_bytes);
        self.save_head(view, holding, &mut bytes);
        self.save_frames(view, cut, &mut Bookmark::default(), &mut bytes, usize::MAX);
        bytes
    }

    pub(super) fn save_head(&self, view: ViewNumber, holding: Holding, bytes: &mut Vec<u8>) {
        let mut writers: Vec<_> =
            self.writers.iter().filter(|(id, _)| **id <= self.freed.writer).collect();
        writers.sort_unstable_by_key(|(id, _)| **id);
        let counts =
            [self.closed.len(), self.left_outcomes.len(), writers.len()].map(|len| len as u64);
        let head = [view.0, holding as u64];
        for part in [head.as_bytes(), self.freed.as_bytes(), counts.as_bytes()] {
            bytes.extend_from_slice(part);
        }
        self.freed_catalog.save(bytes);
        self.closed.iter().for_each(|closed| bytes.extend_from_slice(closed.as_bytes()));
        self.left_outcomes.iter().for_each(|left| bytes.extend_from_slice(left.as_bytes()));
        for (&id, writer) in writers {
            let outcomes = writer.outcomes.iter().filter(|(batch, _)| *batch <= self.freed.batch);
            bytes.extend_from_slice(Span { writer: id, last: writer.freed.entry }.as_bytes());
            bytes.extend_from_slice((outcomes.clone().count() as u64).as_bytes());
            outcomes.for_each(|(_, outcome)| bytes.extend_from_slice(outcome.as_bytes()));
        }
    }

    /// Goes on from `next` until there are `enough` bytes. Returns whether it got to the end.
    pub(super) fn save_frames(
        &self,
        view: ViewNumber,
        cut: Cut,
        next: &mut Bookmark,
        bytes: &mut Vec<u8>,
        enough: usize,
    ) -> bool {
        loop {
            let arrival = self.arrivals.get(next.arrivals);
            let batch = self.batches.get(next.batches);
            match (
                batch.filter(|batch| arrival.is_none_or(|other| batch.order.batch <= other.after)),
                arrival,
            ) {
                (None, None) => return true,
                _ if bytes.len() >= enough => return false,
                (Some(batch), _) => {
                    if cut.covers(batch.location) {
                        encode(bytes, view, &batch.order, &batch.payload);
                    }
                    next.batches += 1;
                }
                (None, Some(arrival)) => {
                    if cut.covers(arrival.location) {
                        self.save_unfreed(view, arrival, bytes);
                    }
                    next.arrivals += 1;
                }
            }
        }
    }

    fn save_unfreed(&self, view: ViewNumber, arrival: &Arrival, bytes: &mut Vec<u8>) {
        let Some(writer) = self.writers.get(&arrival.writer) else { return };
        let first = arrival.first.max(writer.freed.entry.next());
        if first <= arrival.last {
            let frame = OpenFrame::begin(bytes, view, &Entries { writer: arrival.writer, first });
            let unfreed = arrival.bytes.start.max(writer.freed.byte)..arrival.bytes.end;
            writer.queue.slices(unfreed).for_each(|records| bytes.extend_from_slice(records));
            frame.finish(bytes);
        }
    }

    fn restore_head(&mut self, bytes: &mut &[u8]) -> Result<(), Malformed> {
        let (freed, [closed, left, writers]): (_, [u64; 3]) = (take(bytes)?, take(bytes)?);
        *self = Self::of_catalog(Catalog::restore(bytes)?);
        (self.head, self.freed) = (freed, freed);
        self.closed = (0..closed).map(|_| take(bytes)).collect::<Result<_, _>>()?;
        self.left_outcomes = (0..left).map(|_| take(bytes)).collect::<Result<_, _>>()?;
        for _ in 0..writers {
            let (Span { writer, last }, outcomes) = (take(bytes)?, take::<u64>(bytes)?);
            let outcomes = (0..outcomes).map(|_| Ok((self.freed.batch, take(bytes)?)));
            let outcomes = outcomes.collect::<Result<_, _>>()?;
            self.writers.insert(writer, Writer { outcomes, ..Writer::after(last) });
        }
        for (id, stream) in self.catalog.from(StreamId::LOG) {
            self.writers.entry(stream.facts.owner).and_modify(|owner| owner.stream = id);
        }
        Ok(())
    }

    /// Frames that the checkpoint already stands for are skipped.
    pub(super) fn replay(
        &mut self,
        view: ViewNumber,
        location: Location,
        frames: &[u8],
    ) -> Result<(), Malformed> {
        for frame in Frames(frames) {
            let frame = frame?;
            frame.expect_view(view)?;
            match frame.kind {
                Entries::KIND => self.replay_entries(frame.split()?, location)?,
                Order::KIND => self.replay_order(frame.split()?, location)?,
                Free::KIND => {
                    let through = frame.head::<Free>()?.through.min(self.head.batch);
                    while self.freed.batch < through {
                        self.free();
                    }
                }
                Amended::KIND => self.replay_amendment(frame.split()?)?,
                _ => return Err(Malformed("a journal record of an unknown kind")),
            }
        }
        Ok(())
    }

    fn replay_amendment(
        &mut self,
        (Amended { stream, version }, payload): (Amended, &[u8]),
    ) -> Result<(), Malformed> {
        let amendment = Amendment::decode(payload)?;
        if version <= self.catalog.versions.last {
            return Ok(());
        }
        if !self.batches.is_empty() || !self.catalog.fits(stream, amendment) {
            return Err(Malformed("an amendment that does not fit the catalog"));
        }
        self.catalog.apply(stream, amendment, Timestamp(0));
        self.freed_catalog.apply(stream, amendment, Timestamp(0));
        Ok(())
    }

    fn replay_entries(
        &mut self,
        (head, records): (Entries, &[u8]),
        location: Location,
    ) -> Result<(), Malformed> {
        match self.unheld(head.writer, head.first, EntryRange::parse(records)?) {
            Ok(Some(range)) => self.admit(head.writer, range, location),
            Ok(None) | Err(Refusal::WriterClosed | Refusal::WriterLost) => {}
            Err(_) => return Err(Malformed("records are missing from the journal")),
        }
        Ok(())
    }

    fn replay_order(
        &mut self,
        (order, payload): (Order, &[u8]),
        location: Location,
    ) -> Result<(), Malformed> {
        if order.batch <= self.freed.batch {
            return Ok(());
        }
        if !self.is_ready_for(&order, payload)? {
            return Err(Malformed("a batch's entries are missing from the journal"));
        }
        self.apply(order, payload, location);
        Ok(())
    }
}
