//! Saving a ledger, and restoring it.
//!
//! A checkpoint is the ledger as of its last freed batch, then the unfreed entries and batches
//! that lie before the journal's cut, as the frames that the journal held, in its order. Restoring
//! replays those frames and the journal's alike.
//!
//! ```text
//! │ view: 8 │ Counters: 40 │ closed: 8 │ writers: 8 │
//! │ ( Listed │ name ) for each stream │ Span for each closed writer │
//! │ ( Span │ outcomes: 8 │ Outcome … ) for each writer │ Entries and Order frames … │
//! ```

use tailrace_ssd::{Cut, Location, Replayed};
use tailrace_wire::message::{Entries, Listed, Order, Span};
use tailrace_wire::record::Run;
use tailrace_wire::{
    Frames, Malformed, Message, OpenFrame, Refusal, StreamId, ViewNumber, encode, take,
};
use zerocopy::IntoBytes;

use super::ledger::{Cursor, Ledger, Writer};

impl Ledger {
    pub(super) fn save(&self, view: ViewNumber, cut: Cut) -> Vec<u8> {
        let mut writers: Vec<_> =
            self.writers.iter().filter(|(id, _)| **id <= self.freed.writer).collect();
        writers.sort_unstable_by_key(|(id, _)| **id);
        let counts = [self.closed.len() as u64, writers.len() as u64];
        let mut bytes = [view.as_bytes(), self.freed.as_bytes(), counts.as_bytes()].concat();
        for (id, stream) in (1..=self.freed.stream.0).zip(&self.streams) {
            Listed::encode(&mut bytes, StreamId(id), stream.freed_next, &stream.name);
        }
        self.closed.iter().for_each(|span| bytes.extend_from_slice(span.as_bytes()));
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

    pub(super) fn restore(
        &mut self,
        view: ViewNumber,
        replayed: Replayed,
    ) -> Result<(), Malformed> {
        match replayed {
            Replayed::Checkpoint([]) => Ok(()),
            Replayed::Checkpoint(mut bytes) => {
                if take::<ViewNumber>(&mut bytes)? != view {
                    return Err(Malformed("the checkpoint is of another view"));
                }
                self.restore_tables(&mut bytes)?;
                self.replay(view, Location::default(), bytes)
            }
            Replayed::Records(location, bytes) => self.replay(view, location, bytes),
        }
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
            let (outcomes, freed) =
                (outcomes.collect::<Result<_, _>>()?, Cursor { entry: last, byte: 0 });
            let restored =
                Writer { admitted: last, ordered: freed, freed, outcomes, ..Writer::default() };
            self.writers.insert(writer, restored);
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
            Ok(None) | Err(Refusal::WriterClosed) => {}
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
