//! What a service is given to place its work by.

use std::collections::BTreeMap;
use std::fmt::Debug;

use tailrace_wire::memory::Work;
use tailrace_wire::{ClusterState, NodeId, Opaque, Sections, StateVersion};

use super::evict::{Evictions, Health};
use crate::detector::LiveNodes;

/// A service's part of the controller. It alone edits the service's section of `next`, the state that is to come.
pub trait Placement: Debug + Sync {
    /// That of its section.
    fn name(&self) -> &'static str;

    /// Finds a node for all of its work that has lost one.
    fn place(&self, round: &mut Round, next: &mut ClusterState);

    /// Meets a client's request, or begins to, if it is open.
    fn grant(
        &self,
        request: &Opaque,
        round: &mut Round,
        next: &mut ClusterState,
    ) -> Result<(), String>;

    /// Moves one piece of work to a node that has less than its share. Returns whether it did.
    fn share(&self, node: NodeId, round: &mut Round, next: &mut ClusterState) -> bool;

    /// Moves work that does not fit its node's memory, if it is the service's. Returns whether it did.
    fn relieve(&self, unfit: Unfit, to: NodeId, round: &mut Round, next: &mut ClusterState)
    -> bool;

    /// Names such work for an operator, if it is the service's.
    fn describe(&self, unfit: Unfit, state: &ClusterState) -> Option<String>;

    /// Takes its section from a backup, and places all work anew.
    fn restore(
        &self,
        backup: &Sections,
        round: &mut Round,
        next: &mut ClusterState,
    ) -> Result<(), String>;

    /// Whether the state has had all that its section of the backup has.
    fn has_restored(&self, backup: &Sections, state: &ClusterState) -> bool;
}

#[derive(Clone, Copy, Debug)]
pub struct Unfit {
    pub work: Work,
    pub node: NodeId,
}

/// Sorts the best node for new work first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    is_cut_off: bool,
    disfavour: (Health, u32),
}

/// A node that is up, and can be given work.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub rank: Rank,
    pub cores: u16,
    is_draining: bool,
}

/// The nodes, as one decision of the controller finds them. There is at least one candidate.
pub struct Round<'a> {
    state: &'a ClusterState,
    live_nodes: &'a LiveNodes<'a>,
    candidates: BTreeMap<NodeId, Candidate>,
    lost: Vec<NodeId>,
    /// After a gap, nothing that is in memory counts.
    pub has_gap: bool,
    /// No process that has not heard of this version holds a lease.
    pub settled: StateVersion,
    /// For the operator's log.
    pub notes: Vec<String>,
}

impl<'a> Round<'a> {
    /// `next` has this decision's members and gaps already.
    pub(super) fn new(
        state: &'a ClusterState,
        next: &ClusterState,
        live_nodes: &'a LiveNodes<'a>,
        evictions: &Evictions,
    ) -> Option<Self> {
        let unreached = most_unreached(state, live_nodes);
        let able = live_nodes
            .up()
            .filter(|live| !next.is_down(live.node) && live.roles.services.cores > 0);
        let candidates = BTreeMap::from_iter(able.map(|live| {
            let is_cut_off = live.roles.services.is_cut_off || unreached == Some(live.node);
            let rank = Rank { is_cut_off, disfavour: evictions.disfavour(live.node) };
            let (cores, is_draining) = (live.roles.services.cores, next.is_draining(live.node));
            (live.node, Candidate { rank, cores, is_draining })
        }));
        candidates.first_key_value()?;
        let heard = |&node| live_nodes.get(node).map_or(StateVersion(0), |live| live.roles.version);
        let heard_by_all = next.members.keys().map(heard).min().unwrap_or_default();
        let waited_out = live_nodes.up().map(|live| live.roles.services.settled);
        let mut round = Self {
            state,
            live_nodes,
            candidates,
            lost: Vec::new(),
            has_gap: next.gaps.len() > state.gaps.len(),
            settled: waited_out.fold(heard_by_all, Ord::max),
            notes: Vec::new(),
        };
        let is_lost = |node: &NodeId| {
            next.is_down(*node)
                || state
                    .members
                    .get(node)
                    .is_none_or(|member| member.boot != next.members[node].boot)
                || round.is_cut_off(*node)
        };
        round.lost = next.members.keys().copied().filter(is_lost).collect();
        Some(round)
    }

    /// By id.
    pub fn candidates(&self) -> impl Iterator<Item = (NodeId, Candidate)> {
        self.candidates.iter().map(|(&node, &candidate)| (node, candidate))
    }

    /// Whether all of the node's work has to go.
    pub fn is_lost(&self, node: NodeId) -> bool {
        self.lost.contains(&node)
    }

    /// Whether the node is cut off from the leader or from other nodes' cores, and another is not.
    pub fn is_cut_off(&self, node: NodeId) -> bool {
        self.candidates.get(&node).is_some_and(|own| own.rank.is_cut_off)
            && self.candidates.values().any(|other| !other.rank.is_cut_off)
    }

    /// Whether the node is to be drained, and another is fit to take over.
    pub fn is_relieved(&self, node: NodeId) -> bool {
        let fit = Rank { is_cut_off: false, disfavour: (Health::Fit, 0) };
        self.candidates.get(&node).is_some_and(|own| own.is_draining)
            && self.candidates.values().any(|other| other.rank == fit)
    }

    /// Whether the node is up, with another process than the state knows.
    pub fn has_restarted(&self, node: NodeId) -> bool {
        self.live_nodes.get(node).is_some_and(|live| !self.state.knows(node, live.identity.boot))
    }

    /// The state that the node goes by, if it is up.
    pub fn version_of(&self, node: NodeId) -> Option<StateVersion> {
        self.live_nodes.get(node).map(|live| live.roles.version)
    }

    pub fn are_all_up(&self) -> bool {
        self.live_nodes.up().count() == self.state.members.len()
    }

    pub fn findings(&self) -> impl Iterator<Item = &'a Opaque> + use<'a> {
        self.live_nodes.up().flat_map(|live| &live.roles.services.findings)
    }
}

/// Of nodes that are up and whose cores do not reach each other, the one that most complain of.
fn most_unreached(state: &ClusterState, live_nodes: &LiveNodes) -> Option<NodeId> {
    let mut complaints = BTreeMap::<NodeId, usize>::new();
    let current = live_nodes.up().filter(|live| live.roles.version == state.version);
    let accused = current.flat_map(|live| &live.roles.services.unreached);
    for &node in accused.filter(|&&node| live_nodes.get(node).is_some()) {
        *complaints.entry(node).or_default() += 1;
    }
    complaints.into_iter().max_by_key(|&(_, count)| count).map(|(node, _)| node)
}

/// Takes work of one kind, each piece with its holder and, if `node` could have it, a name for it. Returns a
/// piece of the holder that has the most, if that has two more than `node`.
pub fn pick_share<T>(
    node: NodeId,
    all: impl Iterator<Item = (NodeId, Option<T>)>,
) -> Option<(NodeId, T)> {
    let mut holders = BTreeMap::<NodeId, (usize, Option<T>)>::new();
    for (holder, offer) in all {
        let (count, first) = holders.entry(holder).or_default();
        (*count, *first) = (*count + 1, first.take().or(offer));
    }
    let own = holders.get(&node).map_or(0, |&(count, _)| count);
    let offers =
        holders.into_iter().filter_map(|(node, (count, first))| Some((count, node, first?)));
    let (count, holder, offer) = offers.max_by_key(|&(count, ..)| count)?;
    (count >= own + 2).then_some((holder, offer))
}
