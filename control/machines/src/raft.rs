//! What a monitor asks of Raft, and hears from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_wire::{ClusterState, Incarnation, NodeId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term(pub u64);

/// The last entry of a node's Raft log. A node wins no vote from one whose log ends later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    pub term: Term,
    pub entries: u64,
}

/// Raft knows a node by its incarnation, so one that has lost its votes cannot cast them again.
pub type Voters = BTreeMap<NodeId, Incarnation>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RaftStatus {
    pub term: Term,
    pub leads: bool,
    pub log: LogEnd,
    /// The last that its log names. There are two while the voters change, and both must agree.
    pub electorates: Vec<Voters>,
}

impl RaftStatus {
    /// The incarnation that votes for a node, unless that is being changed.
    pub fn voter_of(&self, node: NodeId) -> Option<Incarnation> {
        let mut seats = self.electorates.iter().map(|voters| voters.get(&node).copied());
        let first = seats.next()?;
        first.filter(|_| seats.all(|seat| seat == first))
    }

    pub fn may_vote(&self, node: NodeId, incarnation: Incarnation) -> bool {
        self.electorates.iter().any(|voters| voters.get(&node) == Some(&incarnation))
    }

    /// Whether those for whom `agrees` holds can elect and commit.
    pub fn is_quorum(&self, agrees: impl Fn(NodeId, Incarnation) -> bool) -> bool {
        let is_won = |voters: &Voters| {
            voters.iter().filter(|&(&node, &incarnation)| agrees(node, incarnation)).count()
                > voters.len() / 2
        };
        !self.electorates.is_empty() && self.electorates.iter().all(is_won)
    }
}

/// Raft keeps no timers of its own: the monitors know sooner, and better, who has failed.
#[derive(Clone, Debug)]
pub enum RaftRequest {
    /// Begin the log, and stand for election.
    Found(Voters),
    Elect,
    /// Contact the followers, so as to learn of a later term.
    Heartbeat,
    /// Make this the state, if its version is the next. The term comes back with the answer.
    Propose(Term, Arc<ClusterState>),
    /// Make these the voters. It is asked again until they are.
    SetVoters(Voters),
}
