//! The cluster's state: who plays each role. Raft replicates it, and everyone else holds a copy
//! that may be old.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use crate::access::{Digest, Pass, Rights, Token};
use crate::limits::{NODES_MAX, SEQUENCERS_MAX, SHARDS_MAX, TIME_RESETS_MAX, TOKENS_MAX};
use crate::scope::Scope;
use crate::time::TimeReset;
use crate::{
    Boot, Duty, Endpoint, Layout, Level, Malformed, Member, NodeId, NodeInfo, Position, Replica,
    Sections, Service, Shard, StateVersion, StreamId, Timestamp, TokenNumber, ViewNumber, WriterId,
};

/// A backup that is on its way into the log. Meanwhile the log takes nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restoring {
    /// Its tail.
    pub until: Position,
    /// Tells it from other backups.
    pub checksum: u32,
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

/// Positions that hold no record, because every sequencer lost its state at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// The view whose state was lost.
    pub view: ViewNumber,
    pub from: Position,
    /// Also the next offset of every stream through `streams`. None was higher, since no offset
    /// exceeds the position of its record.
    pub until: Position,
    pub streams: StreamId,
    /// Every writer through this one is closed.
    pub writers: WriterId,
    /// No record before the gap has a later one.
    pub timestamp: Timestamp,
}

impl Gap {
    pub fn is_sound(&self) -> bool {
        self.from < self.until
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterState {
    pub version: StateVersion,
    pub members: BTreeMap<NodeId, Member>,
    /// The highest id that a member has had. A new one's is higher, so none is used twice.
    pub last_node: NodeId,
    /// The last view number that was taken. It seals every lower view.
    pub attempt: ViewNumber,
    /// The last view that was committed.
    pub view: View,
    pub layout: Layout,
    /// No position at or past this has been given out.
    pub ceiling: Position,
    pub gaps: Vec<Gap>,
    pub tokens: Arc<[Token]>,
    /// Those that have used up their storage, as the leader has last said.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub full_tokens: BTreeSet<TokenNumber>,
    /// In a client's copy that has only the names of this scope.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown_scope: Option<Scope>,
    pub restoring: Option<Restoring>,
    #[serde(default)]
    pub time_resets: Arc<[TimeReset]>,
    /// It rises only in a state that commits a view, so all sequencers of a view go by the same.
    #[serde(default)]
    pub level: Level,
    /// Counts the admin requests that leaders have relayed, and the controller has dealt with.
    #[serde(default)]
    pub revision: u64,
    #[serde(flatten)]
    pub sections: Sections,
}

impl ClusterState {
    /// Version 0. Its view never runs, and only says who the first sequencers should be.
    ///
    /// Sequencers take the first nodes. Shards start at the last, so that the spare has work and
    /// the first shard has a replica beside the leader, which costs no network hop.
    pub fn founding(nodes: &[NodeInfo], faults: usize, shards: usize) -> Self {
        assert!(faults < nodes.len() && nodes.is_sorted_by_key(|node| node.id));
        let group = |first: usize| (first..=first + faults).map(|at| nodes[at % nodes.len()].id);
        let replica = |node| Replica { node, since: StateVersion(0), complete: true };
        let replicas = |shard| group(nodes.len() - 1 + shard).map(replica).collect();
        let all = (0..shards).map(|shard| Shard::new(replicas(shard), Position(0)));
        Self {
            version: StateVersion(0),
            members: nodes.iter().map(|node| (node.id, Member::new(node.clone()))).collect(),
            last_node: nodes[nodes.len() - 1].id,
            attempt: ViewNumber(0),
            view: View { number: ViewNumber(0), sequencers: group(0).collect() },
            layout: Layout { shards: all.collect(), founded: shards },
            ceiling: Position(0),
            gaps: Vec::new(),
            tokens: Arc::default(),
            full_tokens: BTreeSet::new(),
            shown_scope: None,
            restoring: None,
            time_resets: Arc::default(),
            level: Level::LOWEST,
            revision: 0,
            sections: Sections::default(),
        }
    }

    /// Checks a state from a peer against an `earlier` one, so that its users may index it freely. Each
    /// service checks its own section.
    pub fn check(&self, earlier: &Self) -> Result<(), Malformed> {
        let (copies, shards) = (earlier.view.sequencers.len(), &self.layout.shards);
        let is_group = |nodes: Vec<NodeId>, count: usize| {
            (nodes.len(), BTreeSet::from_iter(&nodes).len()) == (count, count)
                && nodes.iter().all(|node| self.members.contains_key(node))
        };
        let is_held = |shard: &Shard| {
            let count = if shard.external_store.is_some() { 1 } else { copies };
            is_group(shard.replicas.iter().map(|replica| replica.node).collect(), count)
        };
        let sound = (1..=SEQUENCERS_MAX).contains(&copies)
            && self.view.number <= self.attempt
            && (earlier.layout.shards.len()..=SHARDS_MAX).contains(&shards.len())
            && self.layout.founded == earlier.layout.founded
            && self.members.len() <= NODES_MAX
            && self
                .members
                .iter()
                .all(|(&id, member)| id == member.info.id && id <= self.last_node)
            && self.tokens.len() <= TOKENS_MAX
            && self.time_resets.len() <= TIME_RESETS_MAX
            && self.tokens.iter().all(|token| token.rights < Rights::Node)
            && is_group(self.view.sequencers.clone(), copies)
            && shards.iter().all(is_held)
            && self.layout.is_seamless()
            && (self.version < StateVersion::MAX && self.attempt < ViewNumber::MAX)
            && self.level >= Level::LOWEST
            && self.revision < u64::MAX
            && self.gaps.iter().all(Gap::is_sound)
            && self.gaps.is_sorted_by(|earlier, later| earlier.until <= later.from);
        sound.then_some(()).ok_or(Malformed("a cluster state that contradicts itself"))
    }

    /// Whether the two differ in nothing but their versions.
    pub fn is_like(&self, other: &Self) -> bool {
        *self == Self { version: self.version, ..other.clone() }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a state has no value that JSON lacks")
    }

    pub fn decode(bytes: &[u8], earlier: &Self) -> Result<Self, Malformed> {
        let state: Self =
            serde_json::from_slice(bytes).map_err(|_| Malformed("not a cluster state"))?;
        state.check(earlier).map(|()| state)
    }

    pub fn is_down(&self, node: NodeId) -> bool {
        self.members.get(&node).is_none_or(|member| member.down)
    }

    /// Whether this is the process that the services' work on the node is for.
    pub fn knows(&self, node: NodeId, boot: Boot) -> bool {
        self.members.get(&node).is_some_and(|member| member.boot == Some(boot))
    }

    /// Whether the node is no member, and can never become one.
    pub fn has_removed(&self, node: NodeId) -> bool {
        node <= self.last_node && !self.members.contains_key(&node)
    }

    pub fn is_draining(&self, node: NodeId) -> bool {
        self.members.get(&node).is_some_and(|member| member.duty >= Duty::Draining)
    }

    /// Whether the two let the same tokens and nodes in.
    pub fn admits_like(&self, other: &Self) -> bool {
        self.tokens == other.tokens && self.members.keys().eq(other.members.keys())
    }

    pub fn has_revoked(&self, pass: Pass) -> bool {
        match pass {
            Pass::Free => false,
            Pass::Token(digest, _) => self.token(digest).is_none(),
            Pass::Node(node) => self.has_removed(node),
        }
    }

    pub fn token(&self, digest: Digest) -> Option<&Token> {
        self.tokens.iter().find(|token| token.digest == digest)
    }

    #[inline]
    pub fn numbered_token(&self, number: TokenNumber) -> Option<&Token> {
        (number != TokenNumber::NONE)
            .then(|| self.tokens.iter().find(|token| token.number() == number))?
    }

    /// `None` is the whole cluster. A token that has been revoked covers nothing.
    #[inline]
    pub fn scope_of(&self, number: TokenNumber) -> Option<&Scope> {
        static NOTHING: LazyLock<Scope> = LazyLock::new(Scope::default);
        match self.numbered_token(number) {
            Some(token) => token.scope.as_ref(),
            None => (number != TokenNumber::NONE).then(|| &*NOTHING),
        }
    }

    /// Whether the committed view is the one to use: it exists, and no later attempt has begun.
    pub fn has_view(&self) -> bool {
        self.view.number == self.attempt && self.attempt > ViewNumber(0)
    }

    /// The gap that the next view has to start behind.
    pub fn pending_gap(&self) -> Option<Gap> {
        self.gaps.last().filter(|gap| gap.view == self.view.number).copied()
    }

    /// The sequencers, leader first.
    pub fn sequencers(&self) -> impl Iterator<Item = Endpoint> {
        self.view.sequencers.iter().map(|&node| Endpoint { node, service: Service::Sequencer })
    }

    /// Every replica of every shard.
    pub fn replicas(&self) -> impl Iterator<Item = Endpoint> {
        self.layout.shard_ids().flat_map(|shard| {
            let endpoint = move |replica: &Replica| Endpoint {
                node: replica.node,
                service: Service::Shard(shard),
            };
            self.layout.replicas(shard).iter().map(endpoint)
        })
    }
}
