//! What travels with a record from operator to operator.
//!
//! A change to a table's row is a *withdrawal* of all that the row gave before, and then the new
//! row. Both name the row by an [`Id`]. Operators without state pass both on, and those with state
//! remember what each id has contributed. A window's result that a drain has given early is
//! replaced in the same way.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};
use tailrace_wire::record::Extras;
use tailrace_wire::{Offset, Position};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Added to the position of every record but the rows that a table had when its source began. Those so
/// come first, and a record that is older than the flow meets the table as of the flow's start.
pub(crate) const LIVE: Position = Position(1 << 62);

/// The digest of what a record stands for: a row, a group, or a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub(crate) struct Id([u8; 16]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It counts for good.
    Event,
    /// It counts until its id is withdrawn.
    Current(Id),
    /// It tells a stream sink that a row or a group is gone. No state takes it, and it is never an error.
    Tombstone,
    /// The same value as last time, for a table sink or a join with a table, whose row may have changed
    /// meanwhile. Nothing else takes it, and it is never an error.
    Repeat(Id),
    /// It has no value, and takes back every record with this id.
    Withdrawal(Id),
    /// It has no value, and says that the records with this id will never be withdrawn.
    Settlement(Id),
}

/// The source's record that one descends from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Descent {
    pub operator: u8,
    pub offset: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope<'a> {
    pub role: Role,
    pub time: i64,
    /// In the log, of the source's record that has caused it. See [`LIVE`].
    pub position: Position,
    /// Records with one lane take one way through operators without a key, and so keep their order.
    pub lane: u32,
    /// These three are gone once an operator has regrouped it.
    pub key: Option<&'a [u8]>,
    pub extras: Extras<'a>,
    pub descent: Option<Descent>,
}

impl Id {
    pub const LEAST: Self = Self([0; 16]);
    /// Of a table sink's rows from before the tables were read again.
    pub const STALE: Self = Self([0xff; 16]);

    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hasher = SipHasher13::new();
        for part in parts {
            hasher.write((part.len() as u32).as_bytes());
            hasher.write(part);
        }
        Self(hasher.finish128().as_bytes())
    }

    /// To tell whether something has changed.
    #[inline]
    pub fn quick(bytes: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(bytes).to_le_bytes())
    }
}

impl Role {
    #[inline]
    pub fn id(self) -> Option<Id> {
        match self {
            Self::Current(id) | Self::Repeat(id) | Self::Withdrawal(id) | Self::Settlement(id) => {
                Some(id)
            }
            Self::Event | Self::Tombstone => None,
        }
    }

    #[inline]
    pub fn has_value(self) -> bool {
        !matches!(self, Self::Withdrawal(_) | Self::Settlement(_))
    }

    /// The same, under an id that also stands for `parts`.
    pub fn within(self, parts: &[u8]) -> Self {
        let own = |id: Id| Id::of(&[id.as_bytes(), parts]);
        match self {
            Self::Current(id) => Self::Current(own(id)),
            Self::Repeat(id) => Self::Repeat(own(id)),
            Self::Withdrawal(id) => Self::Withdrawal(own(id)),
            Self::Settlement(id) => Self::Settlement(own(id)),
            Self::Event | Self::Tombstone => self,
        }
    }
}

impl Envelope<'_> {
    /// For what an operator makes of several records.
    #[inline]
    pub fn regrouped(role: Role, time: i64, position: Position, lane: u32) -> Self {
        Self { role, time, position, lane, key: None, extras: Extras::NONE, descent: None }
    }
}
