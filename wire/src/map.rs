//! The cluster map: what the config says of a cluster, beside its present state.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ClusterId, ClusterState, Malformed, NodeId};

/// What an acknowledgement means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    /// The entry is in the journal of every sequencer.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    pub id: NodeId,
    pub address: String,
    /// The data directory, which also holds the socket that rings are handed over.
    pub dir: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterMap {
    pub cluster: ClusterId,
    pub durability: Durability,
    /// By id.
    pub nodes: Vec<NodeInfo>,
    pub state: Arc<ClusterState>,
}

impl ClusterMap {
    /// The map of a cluster that is yet to be founded, and is to survive `faults` lost nodes.
    pub fn founding(
        cluster: ClusterId,
        durability: Durability,
        mut nodes: Vec<NodeInfo>,
        faults: usize,
        shards: usize,
    ) -> Self {
        nodes.sort_by_key(|node| node.id);
        let ids: Vec<_> = nodes.iter().map(|node| node.id).collect();
        let state = Arc::new(ClusterState::founding(&ids, faults, shards));
        Self { cluster, durability, nodes, state }
    }

    /// Checks a map from a peer, so that its users may index it freely.
    pub fn check(&self) -> Result<(), Malformed> {
        self.state.check(&self.state)?;
        (self.state.members.keys().eq(self.nodes.iter().map(|node| &node.id)).then_some(()))
            .ok_or(Malformed("a cluster map that contradicts itself"))
    }

    pub fn charter(&self) -> Charter {
        Charter {
            cluster: self.cluster,
            durability: self.durability,
            nodes: self.nodes.iter().map(|node| node.id).collect(),
            sequencers: self.state.view.sequencers.len(),
            shards: self.state.layout.founded,
        }
    }

    pub fn node(&self, id: NodeId) -> Option<&NodeInfo> {
        self.nodes.iter().find(|node| node.id == id)
    }
}

/// What every node of a cluster must agree on, and none may change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    pub cluster: ClusterId,
    durability: Durability,
    nodes: Vec<NodeId>,
    sequencers: usize,
    shards: usize,
}

impl Charter {
    /// The first thing in which `other` differs, said of `other`.
    pub fn difference(&self, other: &Self) -> Option<String> {
        if self.cluster != other.cluster {
            Some(format!("belongs to cluster {}, not {}", other.cluster, self.cluster))
        } else if self.durability != other.durability {
            Some(format!("has durability `{}`, not `{}`", other.durability, self.durability))
        } else {
            (self != other).then(|| "has other `faults`, `shards` or nodes".into())
        }
    }
}
