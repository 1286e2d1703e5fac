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
use tailrace_wire::message::{Amended, Entries, Free, Order};
use tailrace_wire::record::EntryRange;
use tailrace_wire::{Frames, Malformed, Message, OpenFrame, Refusal, ViewNumber, encode, take};
use zerocopy::IntoBytes;

use super::ledger::{Arrival, Ledger};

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
        let mut ledger = Ledger::restore_freed(&mut bytes)?;
        replay(&mut ledger, view, Location::default(), bytes)?;
        Ok(Self { view, holding, ledger })
    }

    pub fn restore(&mut self, replayed: Replayed) -> Result<(), Malformed> {
        match replayed {
            Replayed::Checkpoint([]) => Ok(()),
            Replayed::Checkpoint(bytes) => Self::from_image(bytes).map(|saved| *self = saved),
            Replayed::Records(location, bytes) => {
                replay(&mut self.ledger, self.view, location, bytes)
            }
        }
    }
}

impl Bookmark {
    /// Saves further frames until there are `enough` bytes. Returns whether it got to the end.
    pub fn save_frames(
        &mut self,
        ledger: &Ledger,
        view: ViewNumber,
        cut: Cut,

        bytes: &mut Vec<u8>,
        enough: usize,
    ) -> bool {
        loop {
            let arrival = ledger.arrivals().get(self.arrivals);
            let batch = ledger.batches().get(self.batches);
            match (
                batch.filter(|batch| {
                    arrival.is_none_or(|arrival| batch.order.batch <= arrival.after)
                }),
                arrival,
            ) {
                (None, None) => return true,
                _ if bytes.len() >= enough => return false,
                (Some(batch), _) => {
                    if cut.covers(batch.location) {
                        encode(bytes, view, &batch.order, &batch.payload);
                    }
                    self.batches += 1;
                }
                (None, Some(arrival)) => {
                    if cut.covers(arrival.location) {
                        save_unfreed(ledger, view, arrival, bytes);
                    }
                    self.arrivals += 1;
                }
            }
        }
    }
}

/// A checkpoint of all that lies before `cut`.
pub(super) fn save(ledger: &Ledger, view: ViewNumber, holding: Holding, cut: Cut) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(ledger.held_bytes());
    save_head(ledger, view, holding, &mut bytes);
    Bookmark::default().save_frames(ledger, view, cut, &mut bytes, usize::MAX);
    bytes
}

/// All of a checkpoint but its frames.
pub(super) fn save_head(ledger: &Ledger, view: ViewNumber, holding: Holding, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice([view.0, holding as u64].as_bytes());
    ledger.save_freed(bytes);
}

fn save_unfreed(ledger: &Ledger, view: ViewNumber, arrival: &Arrival, bytes: &mut Vec<u8>) {
    let Some(writer) = ledger.writers().get(arrival.writer) else { return };
    let first = arrival.first.max(writer.freed().entry.next());
    if first <= arrival.last {
        let frame = OpenFrame::begin(bytes, view, &Entries { writer: arrival.writer, first });
        let unfreed = arrival.bytes.start.max(writer.freed().byte)..arrival.bytes.end;
        writer.slices(unfreed).for_each(|records| bytes.extend_from_slice(records));
        frame.finish(bytes);
    }
}

/// Frames that the checkpoint already stands for are skipped.
pub(super) fn replay(
    ledger: &mut Ledger,
    view: ViewNumber,
    location: Location,
    frames: &[u8],
) -> Result<(), Malformed> {
    for frame in Frames(frames) {
        let frame = frame?;
        frame.expect_view(view)?;
        match frame.kind {
            Entries::KIND => replay_entries(ledger, frame.split()?, location)?,
            Order::KIND => replay_order(ledger, frame.split()?, location)?,
            Free::KIND => {
                let through = frame.head::<Free>()?.through.min(ledger.head().batch);
                while ledger.freed().batch < through {
                    ledger.free();
                }
            }
            Amended::KIND => replay_amendment(ledger, frame.split()?)?,
            _ => return Err(Malformed("a journal record of an unknown kind")),
        }
    }
    Ok(())
}

fn replay_amendment(
    ledger: &mut Ledger,
    (Amended { stream, version }, payload): (Amended, &[u8]),
) -> Result<(), Malformed> {
    let amendment = Amendment::decode(payload)?;
    if version <= ledger.catalog().versions.last {
        return Ok(());
    }
    if !ledger.batches().is_empty() || !ledger.catalog().fits(stream, amendment) {
        return Err(Malformed("an amendment that does not fit the catalog"));
    }
    ledger.amend_freed(stream, amendment);
    Ok(())
}

fn replay_entries(
    ledger: &mut Ledger,
    (head, records): (Entries, &[u8]),
    location: Location,
) -> Result<(), Malformed> {
    match ledger.unheld(head.writer, head.first, EntryRange::parse(records)?) {
        Ok(Some(entries)) => ledger.admit(head.writer, entries, location),
        Ok(None) | Err(Refusal::WriterClosed | Refusal::WriterLost) => {}
        Err(_) => return Err(Malformed("records are missing from the journal")),
    }
    Ok(())
}

fn replay_order(
    ledger: &mut Ledger,
    (order, payload): (Order, &[u8]),
    location: Location,
) -> Result<(), Malformed> {
    if order.batch <= ledger.freed().batch {
        return Ok(());
    }
    if !ledger.is_ready_for(&order, payload)? {
        return Err(Malformed("a batch's entries are missing from the journal"));
    }
    ledger.apply(order, payload, location);
    Ok(())
}
