//! Commits: the records of a task's progress stream. Each is in one entry with the output before it.
//!
//! ```text
//! commit   │ format: 8 │ Facts: 208 │ list of Determinant │ list of Sent │ list of Sent │ trouble … │
//! list     │ count: 4 │ items … │
//! ```

pub(crate) mod version1;

use tailrace_flow_plan::Sources;
use tailrace_wire::{Malformed, Offset, Position, RequestId, take};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::Revision;
use crate::batch::{Sent, Signal};

const FORMAT: u64 = 2;

/// Of an item in a task's input.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub(crate) struct InputPlace {
    pub offset: Offset,
    /// Of the batch at that offset.
    pub item: u64,
}

/// A place between two *steps*. A step takes one item or one determinant, or releases an item that
/// has had to wait. It then gives the results that this has made due.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub(crate) struct InputPosition {
    pub offset: Offset,
    /// Of the batch at that offset.
    pub item: u32,
    /// How many determinants the task has ever taken, and how many items it has released.
    pub determinants: u32,
    pub released: u64,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub(crate) struct Progress {
    pub input_position: InputPosition,
    /// Of the step that starts there.
    pub outputs: u64,
}

/// A step that does not follow from the input. It is committed with its first effect, and a replay
/// takes it at the same input position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Determinant {
    pub input_position: InputPosition,
    /// The task's signal is to say no less after it.
    pub signal: Signal,
}

/// The last checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Saved {
    pub input_position: InputPosition,
    /// From here on the state stream has the whole store, in this many bytes.
    pub base: Offset,
    pub bytes: u64,
}

/// They go on through a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Counts {
    pub records_in: u64,
    pub records_out: u64,
    pub errors: u64,
    /// A source's records whose time lies too far ahead to move its watermark.
    pub ahead: u64,
    /// Of all that it has written.
    pub checkpoint_bytes: u64,
}

/// What a task waits for. A quiet source reports its progress only on such demand, so an idle flow
/// costs nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Demand {
    pub watermark: i64,
    pub position: Position,
}

/// The least position at which a head can switch to a revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Offer {
    pub revision: Revision,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Facts {
    pub progress: Progress,
    pub saved: Saved,
    /// As the flow's state had it.
    pub run: u32,
    /// These four are its signal's.
    pub drains: u32,
    pub revision: Revision,
    pub watermark: i64,
    pub idle: Sources,
    pub demand: Demand,
    pub offer: Offer,
    /// A table sink's next write has no lower id.
    pub next_request: RequestId,
    /// Below this offset every time moves a source's watermark, as it did in [version 1](version1).
    pub believes_until: Offset,
    pub counts: Counts,
    pub keys: u64,
    pub state_bytes: u64,
}

const _: () = assert!(size_of::<Facts>() == 208 && size_of::<Determinant>() == 64);

impl InputPlace {
    pub const MAX: Self = Self { offset: Offset::MAX, item: u64::MAX };
}

impl InputPosition {
    #[inline]
    pub fn place(self) -> InputPlace {
        InputPlace { offset: self.offset, item: self.item.into() }
    }
}

impl Determinant {
    /// How many the task has taken before this one.
    #[inline]
    pub fn number(&self) -> u32 {
        self.input_position.determinants
    }
}

impl Counts {
    pub(crate) fn add(&mut self, other: Self) {
        self.records_in += other.records_in;
        self.records_out += other.records_out;
        self.errors += other.errors;
        self.ahead += other.ahead;
        self.checkpoint_bytes += other.checkpoint_bytes;
    }
}

impl Demand {
    pub const NONE: Self = Self { watermark: i64::MAX, position: Position(0) };

    /// The first window of both, and all positions, of those that this signal has not reached.
    pub fn and(self, other: Self, signal: Signal) -> Self {
        let watermark = Some(other.watermark).filter(|&wanted| wanted > signal.watermark);
        let position = Some(other.position).filter(|&wanted| wanted > signal.position);
        Self {
            watermark: self.watermark.min(watermark.unwrap_or(i64::MAX)),
            position: self.position.max(position.unwrap_or_default()),
        }
    }
}

impl Default for Facts {
    fn default() -> Self {
        Self { watermark: i64::MIN, demand: Demand::NONE, ..Self::new_zeroed() }
    }
}

impl Facts {
    /// Whether the task has halted for this restart, and written its last checkpoint.
    pub fn has_ended_at(&self, revision: Revision) -> bool {
        self.revision == revision
            && self.progress == Progress { input_position: self.saved.input_position, outputs: 0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Commit {
    pub facts: Facts,
    /// Those that the last checkpoint has not passed.
    pub determinants: Vec<Determinant>,
    /// For each of its pipes, and for each of its channels.
    pub sent: Vec<Sent>,
    pub seen: Vec<Sent>,
    /// Why it does not get on.
    pub trouble: String,
}

pub(crate) fn put_list<T: IntoBytes + Immutable>(buffer: &mut Vec<u8>, items: &[T]) {
    buffer.extend_from_slice((items.len() as u32).as_bytes());
    buffer.extend_from_slice(items.as_bytes());
}

pub(crate) fn take_list<T: FromBytes>(bytes: &mut &[u8]) -> Result<Vec<T>, Malformed> {
    (0..take::<u32>(bytes)?).map(|_| take(bytes)).collect()
}

impl Commit {
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        buffer.extend_from_slice(FORMAT.as_bytes());
        buffer.extend_from_slice(self.facts.as_bytes());
        put_list(buffer, &self.determinants);
        put_list(buffer, &self.sent);
        put_list(buffer, &self.seen);
        buffer.extend_from_slice(self.trouble.as_bytes());
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Malformed> {
        let bytes = &mut bytes;
        let (facts, determinants) = match take::<u64>(bytes)? {
            FORMAT => (take(bytes)?, take_list(bytes)?),
            1 => version1::facts_and_determinants(bytes)?,
            _ => return Err(Malformed("a flow's commit in a format that this version lacks")),
        };
        let (sent, seen) = (take_list(bytes)?, take_list(bytes)?);
        Ok(Self { facts, determinants, sent, seen, trouble: String::from_utf8_lossy(bytes).into() })
    }
}
