//! One type for each id and counter, so that none can stand in for another.

use std::fmt;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Declares ids and counters. The caller needs `serde` and `zerocopy`.
#[macro_export]
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($int:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[repr(transparent)]
        pub struct $name(pub $int);

        impl $name {
            pub const MAX: Self = Self(<$int>::MAX);

            /// Saturates, so that a number from a peer cannot overflow.
            #[must_use]
            pub const fn plus(self, count: $int) -> Self {
                Self(self.0.saturating_add(count))
            }

            #[must_use]
            pub const fn next(self) -> Self {
                self.plus(1)
            }

            /// How far this lies past `earlier`, or 0 if it does not.
            pub const fn since(self, earlier: Self) -> $int {
                self.0.saturating_sub(earlier.0)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.0, formatter)
            }
        }
    )*};
}

ids! {
    /// A node, as numbered in the config. From 1.
    NodeId(u32);
    /// Stands for a token with a scope or a limit of storage, in 15 bits. 0 is "none".
    TokenNumber(u32);
    /// A shard. From 0.
    ShardId(u16);
    /// One life of a node's data directory. Random, and new whenever the directory is.
    Incarnation(u64);
    /// One run of a node's process. Random.
    Boot(u64);
    /// One membership of the sequencers. From 1; 0 is "none yet".
    ViewNumber(u64);
    /// The changes that the cluster's state has had.
    StateVersion(u64);
    /// The changes that the catalog of streams has had.
    CatalogVersion(u64);
    /// A record's place in the whole log. From 0.
    Position(u64);
    /// A record's place in its stream. From 0.
    Offset(u64);
    /// A stream. From 1, and never reused.
    StreamId(u64);
    /// A writer. From 1, and never reused.
    WriterId(u64);
    /// A client's hold on a stream, through all the writers that it has for that. Random.
    Claim(u64);
    /// An entry's place among its writer's. From 1, without gaps; 0 is "none yet".
    EntryNumber(u64);
    /// One pass of a writer over its incomplete entries. From 1, and higher after each broken link.
    Attempt(u64);
    /// An ordering message's place among all. From 1, without gaps; 0 is "none yet".
    BatchNumber(u64);
    /// One exchange by which a leader learns that it still leads.
    Round(u64);
    /// A call or a subscription, as numbered by its client.
    RequestId(u64);
    /// One stay of some of a service's work at one place. From 1, and higher for each later one.
    Epoch(u64);
    /// Nanoseconds since 1970.
    Timestamp(u64);
    /// Nanoseconds on a clock that never steps. Its zero is arbitrary.
    Monotonic(u64);
}

impl StreamId {
    /// Names the whole log where a stream is expected. Its offsets are positions.
    pub const LOG: Self = Self(0);
    /// Names the spans of positions that a shard holds. Its offsets are positions too.
    pub const MAP: Self = Self::MAX;
    /// In a read of the whole log, that of a record which is outside the reader's scope.
    pub const HIDDEN: Self = Self::MAX;
}

/// The time, as an input to a protocol machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub monotonic: Monotonic,
    pub wall: Timestamp,
}

/// The random id that tells one cluster from another. Written as 16 hexadecimal digits.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    FromBytes,
    IntoBytes,
    Immutable,
    Serialize,
    Deserialize,
)]
#[serde(try_from = "String", into = "String")]
#[repr(transparent)]
pub struct ClusterId(pub u64);

impl fmt::Display for ClusterId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl From<ClusterId> for String {
    fn from(id: ClusterId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ClusterId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match u64::from_str_radix(&text, 16) {
            Ok(id) if text.len() == 16 => Ok(Self(id)),
            _ => Err("a cluster id is 16 hexadecimal digits"),
        }
    }
}
