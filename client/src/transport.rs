//! The ways to a cluster, and what its acknowledgements mean.

use std::fmt;

/// How a client talks to the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// A ring if a node runs on this host and lets this user in. Otherwise RDMA to each node that it
    /// works to, and TCP to the others until it does.
    #[default]
    Auto,
    /// Shared memory to a node on this host, which passes requests on. Never falls back, but
    /// moves to another such node if that one fails.
    Ring,
    /// TCP, straight to each node.
    Tcp,
    /// RDMA, straight to each node. Never falls back. Needs the crate's `rdma` feature.
    Rdma,
}

impl fmt::Display for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Auto => "auto",
            Self::Ring => "ring",
            Self::Tcp => "tcp",
            Self::Rdma => "rdma",
        })
    }
}

/// What the cluster's acknowledgements mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// The entry is on the disk of every sequencer.
    Disk,
    /// The entry is in the memory of every sequencer.
    Memory,
}

impl fmt::Display for Durability {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Disk => "disk",
            Self::Memory => "memory",
        })
    }
}
