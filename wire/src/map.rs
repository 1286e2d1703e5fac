//! The cluster map: which nodes there are, and which of them play each role.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::handshake::{Endpoint, Service};
use crate::limits::{SEQUENCERS_MAX, SHARDS_MAX};
use crate::{ClusterId, Malformed, NodeId, Position, ShardId, StreamId, ViewNumber, WriterId};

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
pub struct View {
    pub number: ViewNumber,
    /// The leader, then its followers.
    pub sequencers: Vec<NodeId>,
}

impl View {
    pub fn leader(&self) -> NodeId {
        self.sequencers[0]
    }
}

/// How far a leader may number things. Offsets need no ceiling of their own: none exceeds the
/// position of its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ceilings {
    pub position: Position,
    pub writer: WriterId,
    pub stream: StreamId,
}

impl Ceilings {
    pub const NONE: Self =
        Self { position: Position::MAX, writer: WriterId::MAX, stream: StreamId::MAX };
}

/// Inline placement: positions go to the shards in turn, a stripe at a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The replicas of each shard.
    pub shards: Vec<Vec<NodeId>>,
}

impl Layout {
    /// Long enough to copy in bulk, and short enough to spread a batch over the shards.
    pub const STRIPE_RECORDS: u64 = 64;

    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.shards.len() as u16).map(ShardId)
    }

    pub fn replicas(&self, shard: ShardId) -> &[NodeId] {
        &self.shards[usize::from(shard.0)]
    }

    #[inline]
    pub fn shard_of(&self, position: Position) -> ShardId {
        ShardId((position.0 / Self::STRIPE_RECORDS % self.shards.len() as u64) as u16)
    }

    /// The position just past the last one that `shard` has below `position`, or 0 if it has none.
    pub fn end_below(&self, shard: ShardId, position: Position) -> Position {
        let cycle = Self::STRIPE_RECORDS * self.shards.len() as u64;
        let first = Self::STRIPE_RECORDS * u64::from(shard.0);
        let Some(past_first) = position.0.checked_sub(first + 1) else { return Position(0) };
        Position(first + past_first / cycle * cycle).plus(Self::STRIPE_RECORDS).min(position)
    }

    pub fn has_any(&self, shard: ShardId, positions: Range<Position>) -> bool {
        self.end_below(shard, positions.end) > positions.start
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
    pub nodes: Vec<NodeInfo>,
    pub view: View,
    pub layout: Layout,
}

impl ClusterMap {
    /// The first view and layout of a cluster that is to survive `faults` lost nodes.
    ///
    /// Sequencers take the first nodes. Shards start at the last, so that the spare has work and
    /// the first shard has a replica beside the leader, which costs no network hop.
    pub fn founding(
        cluster: ClusterId,
        durability: Durability,
        mut nodes: Vec<NodeInfo>,
        faults: usize,
        shards: usize,
    ) -> Self {
        assert!(faults < nodes.len());
        nodes.sort_by_key(|node| node.id);
        let group =
            |first: usize| (first..=first + faults).map(|at| nodes[at % nodes.len()].id).collect();
        let view = View { number: ViewNumber(1), sequencers: group(0) };
        let shards = (0..shards).map(|shard| group(nodes.len() - 1 + shard)).collect();
        Self { cluster, durability, nodes, view, layout: Layout { shards } }
    }

    /// Checks a map from a peer, so that its users may index it freely.
    pub fn check(&self) -> Result<(), Malformed> {
        let is_group = |group: &Vec<NodeId>| {
            (1..=SEQUENCERS_MAX).contains(&group.len())
                && group.iter().all(|&id| self.node(id).is_some())
        };
        let shards = &self.layout.shards;
        let sound = is_group(&self.view.sequencers)
            && (1..=SHARDS_MAX).contains(&shards.len())
            && shards.iter().all(is_group);
        sound.then_some(()).ok_or(Malformed("a cluster map that contradicts itself"))
    }

    pub fn node(&self, id: NodeId) -> Option<&NodeInfo> {
        self.nodes.iter().find(|node| node.id == id)
    }

    /// The sequencers, leader first.
    pub fn sequencers(&self) -> impl Iterator<Item = Endpoint> {
        self.view.sequencers.iter().map(|&node| Endpoint { node, service: Service::Sequencer })
    }

    /// Every replica of every shard.
    pub fn replicas(&self) -> impl Iterator<Item = Endpoint> {
        self.layout.shard_ids().flat_map(|shard| {
            let replica = move |&node| Endpoint { node, service: Service::Shard(shard) };
            self.layout.replicas(shard).iter().map(replica)
        })
    }
}
