//! The ids and counters of tables.

use tailrace_wire::{RequestId, WriterId};
use zerocopy::{FromBytes, Immutable, IntoBytes};

tailrace_wire::ids! {
    /// A table. From 1, and never reused.
    TableId(u64);
    /// An index, among those of its table. From 1, and never reused; 0 is "none".
    IndexId(u32);
    /// One write to a row. Higher for each later one; 0 is "no row".
    RowVersion(u64);
    /// One attempt to give a row a secondary key: its tablet's generation, and a count.
    EntryId(u64);
    /// A client, as tablets know it. Random.
    ClientId(u64);
    /// What a table host knows a client's link by, for answers to requests that come another way. Random, and secret.
    ReturnAddress(u64);
    /// A tablet's word for how far it has got. It tells whether a write is too old to recognise.
    Stamp(u64);
}

/// One attempt to commit a transaction.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
)]
#[repr(C)]
pub struct TransactionId {
    /// The only one that may append its decision. It is 0 if a single tablet decides.
    pub writer: WriterId,
    pub client: ClientId,
    pub attempt: RequestId,
}

impl TransactionId {
    #[inline]
    pub fn needs_decision(&self) -> bool {
        self.writer != WriterId(0)
    }
}
