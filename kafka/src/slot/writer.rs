//! A slot's writer. It changes the slot's contents at once, and says by a receipt when the log has the change.

use std::collections::VecDeque;

use tailrace_client_machines::{Answer, Failure, FencingToken, Query, Terms};
use tailrace_kafka_store::{Batch, Contents, Note, Sender, SlotId, Stored};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::record::{Draft, HEADER_BYTES};
use tailrace_wire::{Claim, EntryNumber, Epoch, Offset, Refusal, StreamId, WriterId};
use tracing::debug;

use super::Receipt;
use crate::batch::Parsed;
use crate::tails::Tails;
use crate::{Context, Log, Rejection, Script, Tuning};

const UNSENT_MAX: usize = 256;

/// What a request may write.
#[derive(Clone, Copy)]
pub(crate) enum Writing {
    Batch,
    Notes,
}

/// What an entry has for a partition.
#[derive(Clone, Copy)]
struct Produced {
    stream: StreamId,
    records: u64,
    idempotent: Option<(Sender, Batch)>,
}

struct InFlight {
    entry: EntryNumber,
    receipt: Receipt,
    produced: Option<Produced>,
}

pub(crate) struct Writer {
    pub contents: Contents,
    id: WriterId,
    stream: StreamId,
    /// Of the stream, once all that has been submitted is in it.
    next_offset: Offset,
    /// Entries of notes that wait for room.
    unsent: VecDeque<(Vec<u8>, Receipt)>,
    in_flight: VecDeque<InFlight>,
    /// That of the last entry of notes about groups.
    last_receipt: Receipt,
    /// What the stream has from the last checkpoint's start on, and how much of that is the checkpoint.
    stream_bytes: usize,
    checkpoint_bytes: usize,
    trimming: Option<Script<()>>,
    /// How many the log had when it was opened.
    gaps: usize,
    tuning: Tuning,
}

impl Writer {
    /// Takes a slot over, and reads it.
    pub async fn open(
        log: &Log,
        slot: SlotId,
        epoch: Epoch,
        tuning: Tuning,
    ) -> Result<Self, Failure> {
        let state = log.state().await?;
        // A restore has to write to the stream.
        if state.restoring.is_some() {
            return Err(Failure::Refused(Refusal::Restoring));
        }
        let stream = log.stream(slot.stream()).await?;
        let fencing_token = FencingToken { stream, claim: Claim(epoch.0) };
        let Answer::WriterOpened(id, ..) = log.ask(Query::OpenByEpoch(fencing_token)).await? else {
            return Err(Failure::UNEXPECTED);
        };
        let (contents, offsets, stream_bytes) = Contents::load(log, stream).await?;
        debug!(name: "SlotLoaded", %slot, %epoch, groups = contents.groups.len(), "a slot is served");
        log.with(move |context| {
            context.session.add_writer(id);
            context.session.writer(id).fencing_token = fencing_token;
        })
        .await;
        Ok(Self {
            contents,
            id,
            stream,
            next_offset: offsets.end,
            unsent: VecDeque::new(),
            in_flight: VecDeque::new(),
            last_receipt: Receipt::of(Ok(None)),
            stream_bytes,
            checkpoint_bytes: 0,
            trimming: None,
            gaps: state.gaps.len(),
            tuning,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.unsent.is_empty() && self.in_flight.is_empty()
    }

    /// Requests wait while a checkpoint is due, since that needs to know where every batch is. Notes go ahead of batches, so
    /// that no producer can keep a group's members from being heard.
    pub fn has_room(&self, writing: Writing, context: &mut Context) -> bool {
        let writer = context.session.writer(self.id);
        let has_room = match writing {
            Writing::Batch => writer.has_room() && self.unsent.is_empty(),
            Writing::Notes => self.unsent.len() < UNSENT_MAX,
        };
        has_room && writer.failure().is_none() && !self.needs_checkpoint()
    }

    fn needs_checkpoint(&self) -> bool {
        self.stream_bytes >= 2 * self.checkpoint_bytes + self.tuning.checkpoint_bytes
            && self.trimming.is_none()
    }

    pub fn last_receipt(&self) -> Receipt {
        self.last_receipt.clone()
    }

    /// After this, the last receipt also shows that no successor has had the slot until now.
    pub fn prove_ownership(&mut self) {
        if self.unsent.is_empty() {
            self.write(Vec::new());
        }
    }

    pub fn write(&mut self, notes: Vec<Note>) {
        let entries = encode(notes.iter(), self.tuning);
        notes.into_iter().for_each(|note| self.contents.apply(note, None));
        self.enqueue(entries);
    }

    fn enqueue(&mut self, entries: Vec<Vec<u8>>) {
        for entry in entries {
            self.last_receipt = Receipt::default();
            self.unsent.push_back((entry, self.last_receipt.clone()));
        }
    }

    /// Appends a batch, with its producer's note in the same entry. It must have room.
    pub fn append(
        &mut self,
        (stream, batch): (StreamId, Parsed),
        idempotent: Option<(Sender, Batch)>,
        context: &mut Context,
    ) -> Result<Receipt, Rejection> {
        let note = idempotent.map(|(sender, batch)| Note::Batch(sender, batch));
        let encoded = note.as_ref().map(|note| note.encode(Note::begin_entry()));
        let drafts = (0..batch.count() + usize::from(note.is_some())).map(|index| match &encoded {
            Some(encoded) if index == batch.count() => Draft::new(self.stream, None, encoded),
            _ => batch.draft(stream, index),
        });
        let submitted =
            context.session.submit(self.id, drafts, Terms { eager: true, ..Terms::default() });
        let entry = submitted.expect("it has room")?.entry;
        if let Some((note, encoded)) = note.zip(encoded) {
            self.contents.apply(note, None);
            self.count_written(1, encoded.len());
        }
        let produced = Some(Produced { stream, records: batch.count() as u64, idempotent });
        Ok(self
            .in_flight
            .push_back_mut(InFlight { entry, receipt: Receipt::default(), produced })
            .receipt
            .clone())
    }

    fn count_written(&mut self, records: usize, bytes: usize) {
        self.next_offset = self.next_offset.plus(records as u64);
        self.stream_bytes += records * HEADER_BYTES + bytes;
    }

    pub fn poll(&mut self, tails: &mut Tails, context: &mut Context) -> Result<(), Failure> {
        let writer = context.session.writer(self.id);
        while let Some(InFlight { entry, receipt, produced }) =
            self.in_flight.pop_front_if(|first| first.entry <= writer.complete())
        {
            let outcome = writer.take_outcome(entry);
            if let Some((produced, outcome)) = produced.zip(outcome) {
                tails.advance(produced.stream, Offset(0)..outcome.offset.plus(produced.records));
                if let Some((sender, batch)) = produced.idempotent {
                    let stored =
                        Stored { position: outcome.position, offset: Some(outcome.offset) };
                    self.contents.producers.settle(sender, batch, stored);
                }
            }
            receipt.fill(Ok(outcome.map(|outcome| outcome.offset)));
        }
        writer.failure().cloned().map_or(Ok(()), Err)?;
        if self.needs_checkpoint() && self.is_idle() {
            let groups = self.contents.groups.values_mut();
            groups.for_each(|group| group.offsets.retain(|&stream, _| !tails.is_deleted(stream)));
            self.checkpoint();
        }
        while let Some((entry, _)) = self.unsent.front() {
            let pieces = entry
                .chunks(self.tuning.piece_bytes)
                .map(|piece| Draft::new(self.stream, None, piece));
            let count = pieces.len();
            let Some(submitted) = context.session.submit(self.id, pieces, Terms::default()) else {
                break;
            };
            let entry = submitted?.entry;
            let (bytes, receipt) = self.unsent.pop_front().expect("it was at the front");
            self.count_written(count, bytes.len());
            self.in_flight.push_back(InFlight { entry, receipt, produced: None });
        }
        Script::poll_slot(&mut self.trimming, context);
        Ok(())
    }

    /// Says all again at the stream's end, and trims what is before that.
    fn checkpoint(&mut self) {
        let entries = encode(self.contents.checkpoint(), self.tuning);
        let records: usize =
            entries.iter().map(|entry| entry.len().div_ceil(self.tuning.piece_bytes)).sum();
        let (stream, start, end) =
            (self.stream, self.next_offset, self.next_offset.plus(records as u64));
        (self.stream_bytes, self.checkpoint_bytes) = (0, entries.iter().map(Vec::len).sum());
        debug!(name: "SlotCheckpoint", %stream, %start, records, "writing a slot's checkpoint");
        self.enqueue(entries);
        let (receipt, gaps) = (self.last_receipt(), self.gaps);
        self.trimming = Some(Script::new(async move |log| {
            // A successor's notes may have the offsets that these were to get.
            let is_written = log.until(move |_| receipt.get().map(Result::is_ok)).await;
            // A trim outlives a gap, and a gap takes the stream past `end` without the checkpoint.
            let is_stored = is_written && log.stored(stream, end).await.is_ok();
            if is_stored && log.state().await.is_ok_and(|state| state.gaps.len() == gaps) {
                _ = log.amend(stream, Amendment::Trim(start)).await;
            }
        }));
    }

    /// The partitions that it has batches in flight for.
    pub fn streams_in_flight(&self) -> impl Iterator<Item = StreamId> {
        self.in_flight.iter().filter_map(|own| Some(own.produced?.stream))
    }

    /// Closes the writer, and then fills every receipt that is left.
    pub fn close(self, rejection: Rejection, context: &mut Context) -> Script<()> {
        self.trimming.into_iter().for_each(|script| script.cancel(context));
        self.unsent.iter().for_each(|(_, receipt)| receipt.fill(Err(rejection.clone())));
        let (id, in_flight) =
            (context.session.remove_writer(self.id, context.outbox), self.in_flight);
        Script::new(async move |log| {
            let closed = log.ask(Query::CloseWriter(id)).await;
            for InFlight { entry, receipt, produced } in in_flight {
                // An idempotent producer sends its batch again, and so learns its offset. Another would double it.
                let is_written = matches!(closed, Ok(Answer::WriterClosed(last)) if entry <= last);
                let is_told = is_written && produced.is_none_or(|own| own.idempotent.is_none());
                receipt.fill(if is_told { Ok(None) } else { Err(rejection.clone()) });
            }
        })
    }
}

/// There is at least one entry.
fn encode(
    notes: impl Iterator<Item = impl std::borrow::Borrow<Note>>,
    tuning: Tuning,
) -> Vec<Vec<u8>> {
    let mut entries = vec![Note::begin_entry()];
    for note in notes {
        let last = entries.pop_if(|last| last.len() < tuning.entry_bytes);
        entries.push(note.borrow().encode(last.unwrap_or_else(Note::begin_entry)));
    }
    entries
}
