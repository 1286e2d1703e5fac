//! The cluster map: what the config says of a cluster, beside its present state.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ClusterId, ClusterState, Malformed, NodeId, NodeInfo};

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
pub struct ClusterMap {
    pub cluster: ClusterId,
    pub durability: Durability,
    /// The nodes of the config. They need not be the members, once those have changed.
    pub configured: Arc<[NodeInfo]>,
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
        let state = Arc::new(ClusterState::founding(&nodes, faults, shards));
        Self { cluster, durability, configured: nodes.into(), state }
    }

    /// Checks a map from a peer, so that its users may index it freely.
    pub fn check(&self) -> Result<(), Malformed> {
        self.state.check(&self.state)
    }

    pub fn founding_config(&self) -> FoundingConfig {
        FoundingConfig {
            cluster: self.cluster,
            durability: self.durability,
            sequencers: self.state.view.sequencers.len(),
            shards: self.state.layout.founded,
        }
    }

    /// Where a node is: as the config says, or else as the state does.
    pub fn node(&self, id: NodeId) -> Option<&NodeInfo> {
        let member = || self.state.members.get(&id).map(|member| &*member.info);
        self.configured.iter().find(|node| node.id == id).or_else(member)
    }

    /// The same of every member, by id.
    pub fn members(&self) -> impl Iterator<Item = &NodeInfo> + Clone {
        self.state.members.keys().filter_map(|&id| self.node(id))
    }
}

/// What every node of a cluster must agree on, and none may change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FoundingConfig {
    pub cluster: ClusterId,
    pub durability: Durability,
    sequencers: usize,
    shards: usize,
}

impl FoundingConfig {
    /// The first thing in which `other` differs, said of `other`.
    pub fn difference(&self, other: &Self) -> Option<String> {
        if self.cluster != other.cluster {
            Some(format!("belongs to cluster {}, not {}", other.cluster, self.cluster))
        } else if self.durability != other.durability {
            Some(format!("has durability `{}`, not `{}`", other.durability, self.durability))
        } else if self.sequencers != other.sequencers {
            let faults = |founding_config: &Self| founding_config.sequencers.saturating_sub(1);
            Some(format!("has `faults = {}`, not {}", faults(other), faults(self)))
        } else {
            (self != other).then(|| format!("has `shards = {}`, not {}", other.shards, self.shards))
        }
    }
}
