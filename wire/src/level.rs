//! Levels: one number for the protocol and the formats that a release can run.
//!
//! | Level | Adds                                                                  |
//! |-------|-----------------------------------------------------------------------|
//! | 1     | Release 0.1.0. It cannot share a cluster with any other               |
//! | 2     | Levels themselves, relayed admin requests, and resets of the time     |
//! | 3     | Records' headers, null values and writers' timestamps                 |
//! | 4     | Finality that clients and shards see for themselves, quick suspicion, |
//! |       | paced heartbeats, forwarded lookups, worker groups, one reader for a  |
//! |       | cursor, Kafka's brokers, sources that read a prefix, transactions,    |
//! |       | rows that expire, composite and unique indexes, reverse lookups,      |
//! |       | sessions, rankings, outer joins and state that expires, tokens        |
//! |       | with a scope or a quota                                               |
//!
//! The cluster's state has a level, which only rises. What a level adds is used only once the cluster is at it, so
//! until then any node can go back to its earlier release. A level only adds: it never changes what a lower one has.

use std::fmt;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    FromBytes,
    IntoBytes,
    Immutable,
    Serialize,
    Deserialize,
)]
#[repr(transparent)]
pub struct Level(pub u16);

impl Level {
    /// What this release can run.
    pub const LOWEST: Self = Self(2);
    pub const HIGHEST: Self = Self(4);

    pub const RECORD_EXTRAS: Self = Self(3);
    pub const DIRECT_FINALITY: Self = Self(4);
    pub const QUICK_SUSPICION: Self = Self(4);
    pub const PACED_HEARTBEATS: Self = Self(4);
    pub const FORWARDED_LOOKUPS: Self = Self(4);
    pub const WORKER_GROUPS: Self = Self(4);
    pub const CURSOR_CLAIMS: Self = Self(4);
    pub const KAFKA: Self = Self(4);
    pub const PREFIX_SOURCES: Self = Self(4);
    /// Sessions, `top`, `distinct`, outer and interval joins, `ttl`, and the functions of aggregates beyond the first five.
    pub const ANALYTICS: Self = Self(4);
    /// Tokens with a scope or a quota.
    pub const TEAMS: Self = Self(4);
    pub const TRANSACTIONS: Self = Self(4);
    pub const EXPIRY: Self = Self(4);
    /// Composite and unique ones, and lookups in reverse.
    pub const RICH_INDEXES: Self = Self(4);
}

/// That of a cluster which has never raised it, or which release 0.1.0 has founded.
impl Default for Level {
    fn default() -> Self {
        Self::LOWEST
    }
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A node cannot run its cluster's level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the cluster is at level {cluster}, and this node runs level {node} at most. Give it a later release, or \
     raise `level_max` in its config"
)]
pub struct Outdated {
    pub cluster: Level,
    pub node: Level,
}
