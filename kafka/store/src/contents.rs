//! What a slot's notes add up to, and reading that from the log.

use std::collections::BTreeMap;
use std::ops::Range;

use tailrace_client_machines::script::Log;
use tailrace_client_machines::{Extension, Failure};
use tailrace_wire::record::Record;
use tailrace_wire::{Malformed, Offset, Position, StreamId};

use crate::{Committed, Generation, Note, Producers, Stored};

/// Keeps a note far below the size of an entry, whatever the offsets' metadata.
const OFFSETS_IN_A_NOTE_MAX: usize = 128;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub generation: Generation,
    /// By stream, so that a topic that is made again starts without any.
    pub offsets: BTreeMap<StreamId, Committed>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub producers: Producers,
    pub groups: BTreeMap<String, Group>,
}

impl Note {
    pub fn of_offsets(group: &str, offsets: &[(StreamId, Option<Committed>)]) -> Vec<Self> {
        let chunks = offsets.chunks(OFFSETS_IN_A_NOTE_MAX);
        chunks.map(|chunk| Self::Offsets(group.into(), chunk.into())).collect()
    }
}

impl Contents {
    /// `position` is that of the note's record, once it has one.
    pub fn apply(&mut self, note: Note, position: Option<Position>) {
        match note {
            Note::Batch(sender, batch) => {
                let first =
                    position.map(|own| Position(own.0.saturating_sub(batch.records.into())));
                let stored = first.map(|position| Stored { position, offset: None });
                self.producers.add(sender, batch, stored);
            }
            Note::Sender(sender, history) => {
                self.producers.senders.remove(&sender);
                history
                    .into_iter()
                    .for_each(|(batch, stored)| self.producers.add(sender, batch, stored));
            }
            Note::RememberedFrom(serial) => {
                self.producers.remembered_from = self.producers.remembered_from.max(serial);
            }
            Note::Generation(name, generation) => {
                self.groups.entry(name).or_default().generation = generation;
            }
            Note::Offsets(name, offsets) => {
                let group = self.groups.entry(name).or_default();
                for (stream, committed) in offsets {
                    match committed {
                        Some(committed) => group.offsets.insert(stream, committed),
                        None => group.offsets.remove(&stream),
                    };
                }
            }
            Note::GroupDeleted(name) => _ = self.groups.remove(&name),
        }
    }

    /// Notes that say all of it again. No batch may be in flight.
    pub fn checkpoint(&self) -> impl Iterator<Item = Note> {
        let senders = self.producers.senders.iter().map(|(&sender, history)| {
            assert!(history.iter().all(|(_, stored)| stored.is_some()), "a batch is in flight");
            Note::Sender(sender, history.clone())
        });
        let groups = self.groups.iter().flat_map(|(name, group)| {
            let offsets = group.offsets.iter().map(|(&stream, own)| (stream, Some(own.clone())));
            let generation = Note::Generation(name.clone(), group.generation.clone());
            [generation].into_iter().chain(Note::of_offsets(name, &Vec::from_iter(offsets)))
        });
        [Note::RememberedFrom(self.producers.remembered_from)]
            .into_iter()
            .chain(senders)
            .chain(groups)
    }

    /// Reads a slot's stream. Also returns the offsets that it has, and their bytes.
    pub async fn load<X: Extension + 'static>(
        log: &Log<X>,
        stream: StreamId,
    ) -> Result<(Self, Range<Offset>, usize), Failure> {
        loop {
            let (tail, offsets) = log.tail(stream).await?;
            let read =
                log.fold(stream, offsets.clone(), tail, Loader::default(), Loader::take).await;
            // A trim that overtakes the read may have taken the note of a deletion, or a piece of an entry.
            if log.tail(stream).await?.1.start == offsets.start {
                let Loader { contents, bytes, fault, .. } = read?;
                return fault.map_or(Ok((contents, offsets, bytes)), |fault| Err(fault.into()));
            }
        }
    }
}

#[derive(Default)]
struct Loader {
    contents: Contents,
    pieces: Vec<u8>,
    bytes: usize,
    fault: Option<Malformed>,
}

impl Loader {
    fn take(&mut self, record: Record) {
        self.bytes += record.bytes().len();
        self.pieces.extend_from_slice(record.value());
        if record.header.ends_entry() {
            let notes = Note::decode(&self.pieces).inspect_err(|&fault| self.fault = Some(fault));
            for note in notes.into_iter().flatten() {
                self.contents.apply(note, Some(record.header.position));
            }
            self.pieces.clear();
        }
    }
}
