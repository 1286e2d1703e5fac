//! Saving a ledger, and restoring it.
//!
//! A checkpoint is the ledger as of its last freed batch, then the unfreed entries and batches
//! that lie before the journal's cut, as the frames that the journal held, in its order. Restoring
//! replays those frames and the journal's alike. The image that a view is installed from is a
//! checkpoint that covers everything.
//!
//! ```text
//! │ view: 8 │ holding: 8 │ Counters: 48 │ closed: 8 │ writers: 8 │
//! │ ( Listed │ name ) for each stream │ Closed for each closed writer │
//! │ ( Span │ outcomes: 8 │ Outcome … ) for each writer │ Entries and Order frames … │
//! ```
//!
//! `holding` is 0 if there are only the streams' names, 1 after a torn write, and otherwise 2.

use tailrace_ssd::{Cut, Location, Replayed};
use tailrace_wire::control::Holding;
use tailrace_wire::message::{Entries, Listed, Named, Order, Span, name};
use tailrace_wire::record::Run;
use tailrace_wire::{
    Frames, Gap, Malformed, Message, Offset, OpenFrame, Refusal, StreamId, ViewNumber, encode, take,
};
use zerocopy::IntoBytes;

use super::ledger::{Counters, Ledger, Writer};

const HOLDINGS: [Holding; 3] = [Holding::Names, Holding::Torn, Holding::Whole];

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
        ledger.restore_tables(&mut bytes)?;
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
    /// An empty ledger with the same streams.
    pub(super) fn names_only(&self) -> Self {
        let mut ledger = Self::default();
        self.streams.iter().for_each(|stream| ledger.restore_stream(&stream.name, Offset(0)));
        ledger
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
        let mut ledger = Self::default();
        (ledger.head, ledger.freed) = (head, head);
        for id in (1..=gap.streams.0).map(StreamId) {
            // A shard may have records of a stream whose name was lost with every journal.
            let stand_in = || format!("recovered-{}-{id}", gap.view).into();
            let name = self.stream(id).map_or_else(stand_in, |stream| stream.name.clone());
            ledger.restore_stream(&name, Offset(gap.until.0));
        }
        ledger
    }

    fn restore_stream(&mut self, name: &str, next: Offset) {
        self.head.stream = self.add_stream(name, next);
        self.freed.stream = self.head.stream;
    }

    pub(super) fn save(&self, view: ViewNumber, holding: Holding, cut: Cut) -> Vec<u8> {
        let mut writers: Vec<_> =
            self.writers.iter().filter(|(id, _)| **id <= self.freed.writer).collect();
        writers.sort_unstable_by_key(|(id, _)| **id);
        let counts = [self.closed.len() as u64, writers.len() as u64];
        let mut bytes = Vec::with_capacity(self.held_bytes);
        let head = [view.0, holding as u64];
        for part in [head.as_bytes(), self.freed.as_bytes(), counts.as_bytes()] {
            bytes.extend_from_slice(part);
        }
        for (id, stream) in (1..=self.freed.stream.0).zip(&self.streams) {
            Listed::encode(&mut bytes, StreamId(id), stream.freed_next, &stream.name);
        }
        self.closed.iter().for_each(|closed| bytes.extend_from_slice(closed.as_bytes()));
        for (&id, writer) in writers {
            let outcomes = writer.outcomes.iter().filter(|(batch, _)| *batch <= self.freed.batch);
            bytes.extend_from_slice(Span { writer: id, last: writer.freed.entry }.as_bytes());
            bytes.extend_from_slice((outcomes.clone().count() as u64).as_bytes());
            outcomes.for_each(|(_, outcome)| bytes.extend_from_slice(outcome.as_bytes()));
        }

        let mut batches = self.batches.iter().filter(|batch| cut.covers(batch.location)).peekable();
        for arrival in self.arrivals.iter().filter(|arrival| cut.covers(arrival.location)) {
            while let Some(batch) = batches.next_if(|batch| batch.order.batch <= arrival.after) {
                encode(&mut bytes, view, &batch.order, &batch.payload);
            }
            let Some(writer) = self.writers.get(&arrival.writer) else { continue };
            let first = arrival.first.max(writer.freed.entry.next());
            if first <= arrival.last {
                let frame =
                    OpenFrame::begin(&mut bytes, view, &Entries { writer: arrival.writer, first });
                let unfreed = arrival.bytes.start.max(writer.freed.byte)..arrival.bytes.end;
                writer.queue.slices(unfreed).for_each(|records| bytes.extend_from_slice(records));
                frame.finish(&mut bytes);
            }
        }
        batches.for_each(|batch| encode(&mut bytes, view, &batch.order, &batch.payload));
        bytes
    }

    fn restore_tables(&mut self, bytes: &mut &[u8]) -> Result<(), Malformed> {
        self.freed = take(bytes)?;
        self.head = self.freed;
        let [closed, writers]: [u64; 2] = take(bytes)?;
        for _ in 0..self.freed.stream.0 {
            let (listed, name) = Listed::take(bytes)?;
            self.add_stream(name, listed.next_offset);
        }
        self.closed = (0..closed).map(|_| take(bytes)).collect::<Result<_, _>>()?;
        for _ in 0..writers {
            let (Span { writer, last }, outcomes) = (take(bytes)?, take::<u64>(bytes)?);
            let outcomes = (0..outcomes).map(|_| Ok((self.freed.batch, take(bytes)?)));
            let outcomes = outcomes.collect::<Result<_, _>>()?;
            self.writers.insert(writer, Writer { outcomes, ..Writer::after(last) });
        }
        Ok(())
    }

    /// Frames that the checkpoint already stands for are skipped.
    fn replay(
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
                Named::KIND => {
                    let (Named { stream }, text) = frame.split()?;
                    if stream == self.head.stream.next() {
                        self.restore_stream(name(text)?, Offset(0));
                    }
                }
                _ => return Err(Malformed("a journal record of an unknown kind")),
            }
        }
        Ok(())
    }

    fn replay_entries(
        &mut self,
        (head, records): (Entries, &[u8]),
        location: Location,
    ) -> Result<(), Malformed> {
        match self.unheld(head.writer, head.first, Run::parse(records)?) {
            Ok(Some(run)) => self.admit(head.writer, run, location),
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
