//! Checkpoints: the records of a task's state stream.
//!
//! ```text
//! record   │ format: 4 │ kind: 4 │ first: 8 │ what the kind has … │
//! 1 Delta  │ change … │
//! 2 Mark   │ base: 8 │ InputPosition: 24 │ Signal: 40 │ has_copies: 8 │ snapshot_until: 8 │ held_time: 8 │
//!          │ next_request: 8 │ Counts: 40 │ list of Signal │ list of InputPlace │ list of Offset │
//! change   │ pane: 8 │ key_bytes: 4 │ value_bytes: 4 │ key │ value │
//! ```
//!
//! A checkpoint is some deltas and then a mark, which all name the offset of the `first`. Deltas
//! without their mark count for nothing. A change without a key drops its pane, and one
//! whose `value_bytes` has all bits set removes its key.
//!
//! Once half of the stream is dead, each checkpoint also copies as many unchanged bytes as it has
//! changed ones. When that *sweep* has been through the store, its start is the new base.

mod version1;

use tailrace_wire::{Malformed, Offset, Position, RequestId, take, take_bytes};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Tuning;
use crate::batch::Signal;
use crate::progress::{Counts, InputPlace, InputPosition, Saved, put_list, take_list};
use crate::store::{Change, Place, Store};

const FORMAT: u32 = 2;
const DELTA: u32 = 1;
const MARK: u32 = 2;
/// Roughly, with its record's header.
const MARK_BYTES: u64 = 208;
const REMOVED: u32 = u32::MAX;

/// All of a task between two steps, but its store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub input_position: InputPosition,
    pub signal: Signal,
    pub source: SourceMark,
    /// The last from each channel.
    pub heard: Vec<Signal>,
    /// For each channel, its first item that has been taken and not yet released.
    pub waiting: Vec<InputPlace>,
    pub next_request: RequestId,
    /// What it begins with, after a restart.
    pub counts: Counts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SourceMark {
    /// Whether it is still in the tablet's checkpoint that it began with.
    pub has_copies: bool,
    /// The changes below this add up to the rows that its table had when it began.
    pub snapshot_until: Position,
    /// A time that counts only if the next record's bears it out.
    pub held_time: Option<i64>,
    /// Where each of the tasks that shared its stream before a restart has halted. Of a tablet, the changes
    /// that it has given in the place of their intent.
    pub skips: Vec<Offset>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct MarkHead {
    input_position: InputPosition,
    signal: Signal,
    has_copies: u64,
    snapshot_until: Position,
    held_time: i64,
    next_request: RequestId,
    counts: Counts,
}

impl Mark {
    /// Where a task that starts from here has to begin reading.
    pub fn first_needed(&self) -> InputPlace {
        self.waiting.iter().copied().fold(self.input_position.place(), InputPlace::min)
    }

    fn put(&self, record: &mut Vec<u8>) {
        let Self { input_position, signal, next_request, counts, ref source, .. } = *self;
        let head = MarkHead {
            input_position,
            signal,
            has_copies: source.has_copies.into(),
            snapshot_until: source.snapshot_until,
            held_time: source.held_time.unwrap_or(i64::MIN),
            next_request,
            counts,
        };
        record.extend_from_slice(head.as_bytes());
        put_list(record, &self.heard);
        put_list(record, &self.waiting);
        put_list(record, &source.skips);
    }

    fn take(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        let MarkHead {
            input_position,
            signal,
            has_copies,
            snapshot_until,
            held_time,
            next_request,
            counts,
        } = take(bytes)?;
        let (heard, waiting) = (take_list(bytes)?, take_list(bytes)?);
        let source = SourceMark {
            has_copies: has_copies != 0,
            snapshot_until,
            held_time: (held_time != i64::MIN).then_some(held_time),
            skips: take_list(bytes)?,
        };
        Ok(Self { input_position, signal, source, heard, waiting, next_request, counts })
    }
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
struct ChangeHead {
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

    fn add(&mut self, pane: i64, change: Change) {
        let (key, value): (&[u8], &[u8]) = match change {
            Change::PaneDropped => (&[], &[]),
            Change::Removed(key) => (key, &[]),
            Change::Put(entry) => (entry.key(), entry.value()),
        };
        let value_bytes =
            if let Change::Removed(_) = change { REMOVED } else { value.len() as u32 };
        let change = ChangeHead { pane, key_bytes: key.len() as u32, value_bytes };
        let bytes = size_of::<ChangeHead>() + key.len() + value.len();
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
        let (first, delta_bytes) = (self.next, tuning.batch_bytes);
        let mut records = Records { first, all: Vec::new(), bytes: MARK_BYTES, delta_bytes };
        store.take_changes(|pane, change| records.add(pane, change));
        if self.sweep.is_none() && saved.bytes > 2 * store.bytes + tuning.dead_bytes {
            self.sweep = Some(Sweep { start: first, bytes: 0, place: (i64::MIN, 0) });
        }
        let end_bytes = 2 * records.bytes;
        let has_swept = self.sweep.as_mut().is_some_and(|sweep| {
            let left = store.entries(sweep.place).find(|&((pane, _), entry)| {
                (records.bytes < end_bytes).then(|| records.add(pane, Change::Put(entry))).is_none()
            });
            sweep.bytes += records.bytes;
            left.map(|(place, _)| sweep.place = place).is_none()
        });
        *saved = match self.sweep.take_if(|_| has_swept) {
            Some(Sweep { start, bytes, .. }) => {
                Saved { input_position: mark.input_position, base: start, bytes }
            }
            None => Saved {
                input_position: mark.input_position,
                base: saved.base,
                bytes: saved.bytes + records.bytes,
            },
        };
        assert!(self.sweep.as_ref().is_none_or(|sweep| sweep.start <= first));
        let record = records.begin(MARK);
        record.extend_from_slice(saved.base.as_bytes());
        mark.put(record);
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

    pub fn bytes(&self) -> u64 {
        self.store.bytes + self.changes.len() as u64
    }

    pub fn take(&mut self, mut record: &[u8]) -> Result<(), Malformed> {
        let bytes = &mut record;
        let Head { format, kind, first } = take(bytes)?;
        if std::mem::replace(&mut self.first, first) != first {
            self.changes.clear();
        }
        match (format, kind) {
            (1 | FORMAT, DELTA) => self.changes.extend_from_slice(bytes),
            (1 | FORMAT, MARK) => {
                self.base = take(bytes)?;
                self.mark =
                    Some(if format == 1 { version1::mark(bytes) } else { Mark::take(bytes) }?);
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
            let ChangeHead { pane, key_bytes, value_bytes } = take(bytes)?;
            let key_bytes =
                u16::try_from(key_bytes).map_err(|_| Malformed("a key past the limit"))?;
            match (take_bytes(bytes, key_bytes.into())?, value_bytes) {
                ([], _) => drop(self.store.drop_pane(pane)),
                (key, REMOVED) => drop(self.store.remove(pane, key)),
                (key, _) => self.store.put(pane, key, take_bytes(bytes, value_bytes as usize)?),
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
