//! Checkpoints: the records of a task's state stream.
//!
//! ```text
//! record   │ format: 4 │ kind: 4 │ first: 8 │ what the kind has … │
//! 1 Delta  │ change … │
//! 2 Mark   │ base: 8 │ Spot: 16 │ Signal: 24 │ has_copies: 8 │ list of Signal │ list of Offset │
//! change   │ pane: 8 │ key_bytes: 4 │ value_bytes: 4 │ key │ value │
//! ```
//!
//! A checkpoint is some deltas and then a mark, which all name the offset of the `first`. Deltas
//! without their mark count for nothing. A change without a key drops its pane.
//!
//! Once half of the stream is dead, each checkpoint also copies as many unchanged bytes as it has
//! changed ones. When that *sweep* has been through the store, its start is the new base.

use tailrace_wire::{Malformed, Offset, take, take_bytes};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Tuning;
use crate::pack::Signal;
use crate::progress::{Saved, Spot, put_list, take_list};
use crate::store::{Entry, Place, Store};

const FORMAT: u32 = 1;
const DELTA: u32 = 1;
const MARK: u32 = 2;
/// Roughly, with its record's header.
const MARK_BYTES: u64 = 128;

/// All of a task between two steps, but its store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub spot: Spot,
    pub signal: Signal,
    /// Whether it is still in the tablet's checkpoint that it began with.
    pub has_copies: bool,
    /// The last from each channel.
    pub heard: Vec<Signal>,
    /// Where each of the tasks that shared its source before a restart has halted.
    pub skips: Vec<Offset>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    format: u32,
    kind: u32,
    first: Offset,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Change {
    pane: i64,
    key_bytes: u32,
    value_bytes: u32,
}

struct Sweep {
    start: Offset,
    /// Of the stream since then.
    bytes: u64,
    place: Place,
}

pub(crate) struct Saver {
    /// Of the state stream.
    pub next: Offset,
    sweep: Option<Sweep>,
}

/// The records of one checkpoint.
struct Records {
    first: Offset,
    all: Vec<Vec<u8>>,
    bytes: u64,
    delta_bytes: usize,
}

impl Records {
    fn begin(&mut self, kind: u32) -> &mut Vec<u8> {
        self.all.push_mut(Head { format: FORMAT, kind, first: self.first }.as_bytes().into())
    }

    fn add(&mut self, pane: i64, entry: Option<&Entry>) {
        let (key, value) = entry.map_or((&[][..], &[][..]), |entry| (entry.key(), entry.value()));
        let change = Change { pane, key_bytes: key.len() as u32, value_bytes: value.len() as u32 };
        let bytes = size_of::<Change>() + key.len() + value.len();
        self.bytes += bytes as u64;
        let record = match self.all.last_mut() {
            Some(last) if last.len() + bytes <= self.delta_bytes => last,
            _ => self.begin(DELTA),
        };
        [change.as_bytes(), key, value].iter().for_each(|part| record.extend_from_slice(part));
    }
}

impl Saver {
    pub fn new(next: Offset) -> Self {
        Self { next, sweep: None }
    }

    /// Returns the records of the checkpoint after `saved`, and makes that describe it.
    pub fn save(
        &mut self,
        mark: &Mark,
        store: &mut Store,
        saved: &mut Saved,
        tuning: Tuning,
    ) -> Vec<Vec<u8>> {
        let (first, delta_bytes) = (self.next, tuning.pack_bytes);
        let mut records = Records { first, all: Vec::new(), bytes: MARK_BYTES, delta_bytes };
        store.take_changes(|pane, entry| records.add(pane, entry));
        if self.sweep.is_none() && saved.bytes > 2 * store.bytes + tuning.dead_bytes {
            self.sweep = Some(Sweep { start: first, bytes: 0, place: (i64::MIN, 0) });
        }
        let end_bytes = 2 * records.bytes;
        let has_swept = self.sweep.as_mut().is_some_and(|sweep| {
            let left = store.entries(sweep.place).find(|&((pane, _), entry)| {
                (records.bytes < end_bytes).then(|| records.add(pane, Some(entry))).is_none()
            });
            sweep.bytes += records.bytes;
            left.map(|(place, _)| sweep.place = place).is_none()
        });
        *saved = match self.sweep.take_if(|_| has_swept) {
            Some(Sweep { start, bytes, .. }) => Saved { spot: mark.spot, base: start, bytes },
            None => Saved { spot: mark.spot, base: saved.base, bytes: saved.bytes + records.bytes },
        };
        let record = records.begin(MARK);
        let has_copies = u64::from(mark.has_copies);
        [
            saved.base.as_bytes(),
            mark.spot.as_bytes(),
            mark.signal.as_bytes(),
            has_copies.as_bytes(),
        ]
        .iter()
        .for_each(|part| record.extend_from_slice(part));
        put_list(record, &mark.heard);
        put_list(record, &mark.skips);
        self.next = first.plus(records.all.len() as u64);
        records.all
    }
}

/// Follows a state stream.
#[derive(Default)]
pub(crate) struct Loader {
    store: Store,
    mark: Option<Mark>,
    base: Offset,
    /// It has read all from here on.
    from: Offset,
    /// Those of the checkpoint that starts at `first`.
    changes: Vec<u8>,
    first: Offset,
}

impl Loader {
    pub fn new(from: Offset) -> Self {
        Self { from, ..Self::default() }
    }

    pub fn take(&mut self, mut record: &[u8]) -> Result<(), Malformed> {
        let bytes = &mut record;
        let Head { format, kind, first } = take(bytes)?;
        if std::mem::replace(&mut self.first, first) != first {
            self.changes.clear();
        }
        match (format, kind) {
            (FORMAT, DELTA) => self.changes.extend_from_slice(bytes),
            (FORMAT, MARK) => {
                self.base = take(bytes)?;
                let (spot, signal, has_copies) =
                    (take(bytes)?, take(bytes)?, take::<u64>(bytes)? != 0);
                self.mark = Some(Mark {
                    spot,
                    signal,
                    has_copies,
                    heard: take_list(bytes)?,
                    skips: take_list(bytes)?,
                });
                self.apply()?;
            }
            _ => return Err(Malformed("a flow's checkpoint in a format that this version lacks")),
        }
        Ok(())
    }

    fn apply(&mut self) -> Result<(), Malformed> {
        let changes = std::mem::take(&mut self.changes);
        let bytes = &mut &changes[..];
        while !bytes.is_empty() {
            let Change { pane, key_bytes, value_bytes } = take(bytes)?;
            let key_bytes =
                u16::try_from(key_bytes).map_err(|_| Malformed("a key past the limit"))?;
            match (take_bytes(bytes, key_bytes.into())?, take_bytes(bytes, value_bytes as usize)?) {
                ([], _) => drop(self.store.drop_pane(pane)),
                (key, value) => self.store.put(pane, key, value),
            }
        }
        self.store.take_changes(|_, _| {});
        Ok(())
    }

    /// False if a trim has taken part of its last checkpoint.
    pub fn is_whole(&self) -> bool {
        self.from <= self.base
    }

    /// The last checkpoint, if there has been any.
    pub fn finish(self) -> (Option<Mark>, Store) {
        (self.mark, self.store)
    }
}
