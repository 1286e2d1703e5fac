//! The records of an inbox. Each is a *batch* of items from one channel.
//!
//! ```text
//! batch    │ format: 4 │ channel: 4 │ Sent: 16 │ item … │
//! item     │ length: 4 │ role: 1 │ source: 1 │ key_bytes: 2 │ lane: 4 │ time: 8 │ watermark: 8 │
//!          │ position: 8 │ offset: 8 │ id: 16, if the role has one │ key │ extras │ packed value … │
//!   or     │ 0xffffffff │ Signal: 40 │
//!
//! role     0 event   1 current   2 tombstone   3 withdrawal   4 settlement   5 repeat
//!          + 64 if the source's record has a null value, + 128 if the item has extras, as in a record of the log
//! ```
//!
//! A `source` or a `key_bytes` with all bits set is none. A record has its sender's watermark with it,
//! so where a batch ends makes no record late.

pub(crate) mod version1;

use tailrace_flow_plan::Sources;
use tailrace_wire::limits::KIB;
use tailrace_wire::record::Extras;
use tailrace_wire::{Malformed, Offset, Position, take, take_bytes};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Revision;
use crate::envelope::{Descent, Envelope, Role};

const FORMAT: u32 = 2;
const NULL: u8 = 1 << 6;
const EXTENDED: u8 = 1 << 7;
pub(crate) const SIGNAL: u32 = u32::MAX;
pub(crate) const HEAD_BYTES: usize = size_of::<Head>();
pub(crate) const ITEM_BYTES: usize = size_of::<u32>() + size_of::<Label>();
/// It counts the extras. With a key and a head it still fits a record of the log, in a batch or in a checkpoint.
pub(crate) const RECORD_BYTES_MAX: usize = 1020 * KIB;

/// All that has gone through a channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Sent {
    pub bytes: u64,
    pub records: u64,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Head {
    format: u32,
    pub channel: u32,
    /// With this batch.
    pub sent: Sent,
}

/// How far a task has got. It states a situation, so to send it twice does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Signal {
    /// The windows that end here or earlier are closed.
    pub watermark: i64,
    /// No record that follows has a lower one. On a channel that is 0, unless a later task needs it.
    pub position: Position,
    /// Of the logic that made what follows. On a channel that is 0, unless it is a marker.
    pub revision: Revision,
    /// The sources before it that are idle, as far as it has heard.
    pub idle: Sources,
    /// The last drain that it has finished.
    pub drains: u32,
    /// Whether what replaces a withdrawal may be yet to come. No drain ends then.
    pub is_mid_change: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Label {
    role: u8,
    source: u8,
    key_bytes: u16,
    lane: u32,
    time: i64,
    watermark: i64,
    position: Position,
    offset: Offset,
}

const _: () = assert!(HEAD_BYTES == 24 && size_of::<Signal>() == 40 && ITEM_BYTES == 44);

impl Signal {
    /// It is never undone by one that is older.
    pub fn at_least(self, other: Self) -> Self {
        Self {
            watermark: self.watermark.max(other.watermark),
            position: self.position.max(other.position),
            revision: self.revision.max(other.revision),
            drains: self.drains.max(other.drains),
            ..self
        }
    }
}

impl Default for Signal {
    fn default() -> Self {
        let (position, revision, idle, drains, is_mid_change) = Default::default();
        Self { watermark: i64::MIN, position, revision, idle, drains, is_mid_change }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Item<'a> {
    Record { envelope: Envelope<'a>, watermark: i64, packed: &'a [u8] },
    Signal(Signal),
}

impl Head {
    pub fn new(channel: u32, sent: Sent) -> Self {
        Self { format: FORMAT, channel, sent }
    }

    /// Puts the batch's items into `items`, in place of what that has.
    pub fn open(mut batch: &[u8], items: &mut Vec<u8>) -> Result<Self, Malformed> {
        let head: Self = take(&mut batch)?;
        items.clear();
        match head.format {
            FORMAT => items.extend_from_slice(batch),
            1 => version1::items(batch, items)?,
            _ => return Err(Malformed("a flow's record in a format that this version lacks")),
        }
        Ok(head)
    }
}

impl<'a> Item<'a> {
    #[inline]
    pub fn put(&self, buffer: &mut Vec<u8>) {
        match *self {
            Self::Record { ref envelope, watermark, packed } => {
                let Envelope { role, time, position, lane, key, extras, descent } = *envelope;
                let flags = if extras.is_null { NULL } else { 0 }
                    | if extras.encoded.is_empty() { 0 } else { EXTENDED };
                let label = Label {
                    role: flags
                        | match role {
                            Role::Event => 0,
                            Role::Current(_) => 1,
                            Role::Tombstone => 2,
                            Role::Withdrawal(_) => 3,
                            Role::Settlement(_) => 4,
                            Role::Repeat(_) => 5,
                        },
                    source: descent.map_or(u8::MAX, |descent| descent.operator),
                    key_bytes: key.map_or(u16::MAX, |key| key.len() as u16),
                    lane,
                    time,
                    watermark,
                    position,
                    offset: descent.map_or(Offset(0), |descent| descent.offset),
                };
                buffer.extend_from_slice((packed.len() as u32).as_bytes());
                buffer.extend_from_slice(label.as_bytes());
                role.id().inspect(|id| buffer.extend_from_slice(id.as_bytes()));
                key.inspect(|key| buffer.extend_from_slice(key));
                if flags & EXTENDED != 0 {
                    buffer.extend_from_slice(extras.encoded);
                }
                buffer.extend_from_slice(packed);
            }
            Self::Signal(signal) => {
                buffer.extend_from_slice(SIGNAL.as_bytes());
                buffer.extend_from_slice(signal.as_bytes());
            }
        }
    }

    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let length: u32 = take(bytes)?;
        if length == SIGNAL {
            return Ok(Self::Signal(take(bytes)?));
        }
        let Label { role, source, key_bytes, lane, time, watermark, position, offset } =
            take(bytes)?;
        // Windows must be able to reckon with it.
        if time.unsigned_abs() >> 60 != 0 {
            return Err(Malformed("not a time"));
        }
        let flags = role & (NULL | EXTENDED);
        let role = match role - flags {
            0 => Role::Event,
            1 => Role::Current(take(bytes)?),
            2 => Role::Tombstone,
            3 => Role::Withdrawal(take(bytes)?),
            4 => Role::Settlement(take(bytes)?),
            5 => Role::Repeat(take(bytes)?),
            _ => return Err(Malformed("a flow's record with an unknown role")),
        };
        let key =
            (key_bytes != u16::MAX).then(|| take_bytes(bytes, key_bytes.into())).transpose()?;
        let mut extras = Extras { is_null: flags & NULL != 0, ..Extras::NONE };
        if flags & EXTENDED != 0 {
            (extras.encoded, *bytes) = Extras::split(bytes);
            Extras::check(extras.encoded)?;
        }
        let descent = (source != u8::MAX).then_some(Descent { operator: source, offset });
        let envelope = Envelope { role, time, position, lane, key, extras, descent };
        Ok(Self::Record { envelope, watermark, packed: take_bytes(bytes, length as usize)? })
    }

    #[inline]
    pub fn position(&self) -> Position {
        match self {
            Self::Record { envelope, .. } => envelope.position,
            Self::Signal(signal) => signal.position,
        }
    }
}
