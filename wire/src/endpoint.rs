//! The far end of a connection.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{NodeId, ShardId};

/// What a connection is for. Each ends on the core that runs its service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Service {
    /// Answers with a [`NodeStatus`](crate::NodeStatus), and closes.
    NodeStatus,
    Sequencer,
    Shard(ShardId),
    Agent,
    /// Sends the cluster's state, and then each new one.
    StateWatch,
    /// Answers with the node's metrics, and closes.
    Metrics,
    /// Ends on the control plane's thread.
    Control,
    /// Echoes one frame, to show that RDMA works.
    Probe,
    /// The adapter to a shard's external store. Only its own node can call it.
    ExternalStore(ShardId),
    /// What the services on the log run on this core, whose number is sent in place of a shard's.
    Core(u16),
}

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeStatus => formatter.write_str("status"),
            Self::Metrics => formatter.write_str("metrics"),
            Self::Sequencer => formatter.write_str("sequencer"),
            Self::Shard(shard) => write!(formatter, "shard {shard}"),
            Self::Agent => formatter.write_str("agent"),
            Self::StateWatch => formatter.write_str("state watch"),
            Self::Control => formatter.write_str("control plane"),
            Self::Probe => formatter.write_str("probe"),
            Self::ExternalStore(shard) => write!(formatter, "adapter for shard {shard}"),
            Self::Core(core) => write!(formatter, "core {core}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub node: NodeId,
    pub service: Service,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "node {}'s {}", self.node, self.service)
    }
}

/// One core of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Assignment {
    pub node: NodeId,
    pub core: u16,
}

impl Assignment {
    pub fn endpoint(self) -> Endpoint {
        Endpoint { node: self.node, service: Service::Core(self.core) }
    }
}
