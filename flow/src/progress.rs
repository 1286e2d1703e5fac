//! Commits: the records of a task's progress stream. Each is in one entry with the output before it.
//!
//! ```text
//! commit   │ format: 8 │ Facts: 120 │ list of Cue │ list of Sent │ list of Sent │ trouble … │
//! list     │ count: 4 │ items … │
//! ```

use tailrace_wire::{Edition, Malformed, Offset, take};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::pack::Sent;

const FORMAT: u64 = 1;

/// A place between two *steps*. A step takes one item or one cue, and fires the windows that this closes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub(crate) struct Spot {
    pub offset: Offset,
    /// Of the pack at that offset.
    pub item: u32,
    /// How many the task has ever taken.
    pub cues: u32,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub(crate) struct Progress {
    pub spot: Spot,
    /// Of the step that starts there.
    pub outputs: u64,
}

/// A step that does not follow from the input. It is committed with its first effect, and a replay
/// takes it at the same spot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Cue {
    pub spot: Spot,
    /// What the task's signal is to say after it.
    pub edition: Edition,
    pub drains: u32,
    pub zero: u32,
}

/// The last checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Saved {
    pub spot: Spot,
    /// From here on the state stream has the whole store, in this many bytes.
    pub base: Offset,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Facts {
    pub progress: Progress,
    pub saved: Saved,
    /// As the flow's state had it.
    pub run: u32,
    pub drains: u32,
    pub edition: Edition,
    pub records_in: u64,
    pub records_out: u64,
    pub errors: u64,
    pub keys: u64,
    pub state_bytes: u64,
    /// Of all that it has written.
    pub checkpoint_bytes: u64,
}

const _: () = assert!(size_of::<Facts>() == 120 && size_of::<Cue>() == 32);

impl Facts {
    /// Whether the task has halted for this restart, and written its last checkpoint.
    pub fn has_ended_at(&self, edition: Edition) -> bool {
        self.edition == edition && self.progress == Progress { spot: self.saved.spot, outputs: 0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Commit {
    pub facts: Facts,
    /// Those that the last checkpoint has not passed.
    pub cues: Vec<Cue>,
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
        put_list(buffer, &self.cues);
        put_list(buffer, &self.sent);
        put_list(buffer, &self.seen);
        buffer.extend_from_slice(self.trouble.as_bytes());
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Malformed> {
        let bytes = &mut bytes;
        if take::<u64>(bytes)? != FORMAT {
            return Err(Malformed("a flow's commit in a format that this version lacks"));
        }
        let (facts, cues, sent, seen) =
            (take(bytes)?, take_list(bytes)?, take_list(bytes)?, take_list(bytes)?);
        Ok(Self { facts, cues, sent, seen, trouble: String::from_utf8_lossy(bytes).into() })
    }
}
