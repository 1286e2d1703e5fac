//! Notes: the values of the records in a partition's stream. A row's record has its primary key.
//!
//! ```text
//! note           │ format: 1 │ kind: 1 │ what the kind has … │
//!
//! 1 Put          │ Origin: 32 │ body │
//! 2 Delete       │ Origin: 32 │
//! 3 Copy         │ version: 8 │ body │
//! 4 DedupRecords │ horizon: 8 │ DedupRecord: 48 … │
//! 5 End          │ the offset at which its checkpoint began: 8 │
//! 6 Insert       │ piece: entry … │
//! 7 Remove       │ piece: entry … │
//! 8 Intent       │ IntentHead: 64 │ effect: 1 │ body, of a put │
//! 9 IntentCopy   │ the same │
//! 10 Finished    │ the intent's id: 8 │
//! 11 Decision    │ TransactionId: 24 │
//!
//! body           │ last index: 4 │ piece: held key … │ value … │
//! held key       │ index: 4 │ id: 8 │ piece: index key │
//! ```
//!
//! The version of a put or a delete is one more than its record's offset. A tablet's checkpoint is
//! its dedup records, a copy of each row that is older than the checkpoint, and an end. An indexlet's is
//! an insert of each entry. Later commits lie in between, so a replay just applies all in order.
//!
//! An intent is one entry, with a record for each of its rows, and a checkpoint copies those that are open. Its outcome is one entry
//! too: any puts and deletes, and then a `Finished`. Decisions have a stream of their own.
//!
//! In a table whose rows expire, a held key of index 0 has the time of the write in place of an id.

use tailrace_wire::{Epoch, Malformed, Offset, RequestId, StreamId, Timestamp, TokenNumber, take};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::page::{each, put_piece, take_piece};
use crate::step::Effect;
use crate::{ClientId, EntryId, IndexId, RowVersion, Stamp, TransactionId};

const FORMAT: u8 = 1;

/// Tells a write from every other, and from none of its own retries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Origin {
    pub client: ClientId,
    pub request: RequestId,
    /// The client will not ask again for any write below this.
    pub floor: RequestId,
    /// The latest that the client had from the tablet when it first sent the write.
    pub stamp: Stamp,
}

impl Origin {
    /// A *persistent client* is a flow's task. A tablet remembers it for as long as the cluster's
    /// state does, so it needs no stamp, and any successor can go on in its name.
    pub fn persistent(client: ClientId, request: RequestId, floor: RequestId) -> Self {
        Self { client, request, floor, stamp: Stamp::MAX }
    }

    /// Of a write in a transaction, or with the id 0 of an expiry. No client asks for it again.
    pub fn of_intent(id: EntryId) -> Self {
        Self { request: RequestId(id.0), ..Self::default() }
    }

    #[inline]
    pub fn intent(&self) -> Option<EntryId> {
        (self.stamp == Stamp(0)).then_some(EntryId(self.request.0))
    }

    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.stamp == Stamp::MAX
    }
}

/// How a write ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DedupRecord {
    pub origin: Origin,
    /// Zero, or a [`Refusal`](tailrace_wire::Refusal).
    pub code: u64,
    /// The write's, or else the one that the row had.
    pub version: RowVersion,
}

/// What a tablet needs to find a transaction's outcome by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IntentHead {
    /// Also that of its new index entries.
    pub id: EntryId,
    pub transaction: TransactionId,
    /// Of the tablet that has prepared it.
    pub epoch: Epoch,
    /// Its decision can be only in this stream, from this offset on.
    pub decisions: StreamId,
    pub from: Offset,
    /// Its client's. The tablet closes no writer for it that another token has opened.
    pub token: TokenNumber,
    pub zero: u32,
}

const _: () = assert!(size_of::<IntentHead>() == 64);
const _: () = assert!(size_of::<Origin>() == 32 && size_of::<DedupRecord>() == 48);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note<'a> {
    Put(Origin, &'a [u8]),
    Delete(Origin),
    Copy(RowVersion, &'a [u8]),
    DedupRecords(Stamp, &'a [u8]),
    End(Offset),
    Insert(&'a [u8]),
    Remove(&'a [u8]),
    Intent(IntentHead, Effect<&'a [u8]>),
    IntentCopy(IntentHead, Effect<&'a [u8]>),
    Finished(EntryId),
    Decision(TransactionId),
}

impl<'a> Note<'a> {
    #[inline]
    pub fn decode(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        Ok(match take::<[u8; 2]>(&mut bytes)? {
            [FORMAT, 1] => Self::Put(take(&mut bytes)?, bytes),
            [FORMAT, 2] => Self::Delete(take(&mut bytes)?),
            [FORMAT, 3] => Self::Copy(take(&mut bytes)?, bytes),
            [FORMAT, 4] => Self::DedupRecords(take(&mut bytes)?, bytes),
            [FORMAT, 5] => Self::End(take(&mut bytes)?),
            [FORMAT, 6] => Self::Insert(bytes),
            [FORMAT, 7] => Self::Remove(bytes),
            [FORMAT, 8] => {
                Self::Intent(take(&mut bytes)?, Effect::decode(take(&mut bytes)?, bytes)?)
            }
            [FORMAT, 9] => {
                Self::IntentCopy(take(&mut bytes)?, Effect::decode(take(&mut bytes)?, bytes)?)
            }
            [FORMAT, 10] => Self::Finished(take(&mut bytes)?),
            [FORMAT, 11] => Self::Decision(take(&mut bytes)?),
            _ => return Err(Malformed("a table's record in a format that this version lacks")),
        })
    }

    #[inline]
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        let (kind, head, rest): (_, &[u8], &[u8]) = match self {
            Self::Put(origin, body) => (1, origin.as_bytes(), body),
            Self::Delete(origin) => (2, origin.as_bytes(), &[]),
            Self::Copy(version, body) => (3, version.as_bytes(), body),
            Self::DedupRecords(horizon, dedup_records) => (4, horizon.as_bytes(), dedup_records),
            Self::End(start) => (5, start.as_bytes(), &[]),
            Self::Insert(entries) => (6, &[], entries),
            Self::Remove(entries) => (7, &[], entries),
            Self::Intent(head, effect) => (8, head.as_bytes(), effect.put().unwrap_or_default()),
            Self::IntentCopy(head, effect) => {
                (9, head.as_bytes(), effect.put().unwrap_or_default())
            }
            Self::Finished(id) => (10, id.as_bytes(), &[]),
            Self::Decision(id) => (11, id.as_bytes(), &[]),
        };
        buffer.extend_from_slice(&[FORMAT, kind]);
        buffer.extend_from_slice(head);
        if let Self::Intent(_, effect) | Self::IntentCopy(_, effect) = self {
            buffer.push(effect.code());
        }
        buffer.extend_from_slice(rest);
    }
}

/// A secondary key of a row, with the id of its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeldKey<'a> {
    pub index: IndexId,
    pub id: EntryId,
    pub key: &'a [u8],
}

impl<'a> HeldKey<'a> {
    #[inline]
    pub fn put(&self, buffer: &mut Vec<u8>) {
        buffer.extend_from_slice(self.index.as_bytes());
        buffer.extend_from_slice(self.id.as_bytes());
        put_piece(buffer, self.key);
    }

    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        Ok(Self { index: take(bytes)?, id: take(bytes)?, key: take_piece(bytes)? })
    }

    pub fn of_time(written: Timestamp) -> Self {
        Self { index: IndexId(0), id: EntryId(written.0), key: &[] }
    }

    #[inline]
    pub fn find(keys: &'a [u8], index: IndexId) -> Option<Self> {
        each(keys, Self::take).flatten().find(|held| held.index == index)
    }
}

/// All of a row but its primary key and version.
#[derive(Clone, Copy, Debug)]
pub struct Body<'a> {
    /// The table's when the row was written. Its keys in later indexes follow from its value, and
    /// their entries have the id 0.
    pub last_index: IndexId,
    pub keys: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Body<'a> {
    #[inline]
    pub fn decode(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        Ok(Self { last_index: take(&mut bytes)?, keys: take_piece(&mut bytes)?, value: bytes })
    }

    /// Only a row that expires has that time.
    pub fn written(&self) -> Option<Timestamp> {
        HeldKey::find(self.keys, IndexId(0)).map(|held| Timestamp(held.id.0))
    }

    #[inline]
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        buffer.extend_from_slice(self.last_index.as_bytes());
        put_piece(buffer, self.keys);
        buffer.extend_from_slice(self.value);
    }
}
