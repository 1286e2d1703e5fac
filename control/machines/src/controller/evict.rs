//! Nodes that are up, and yet to be avoided: those that are drained, and the *shunned* ones that
//! hold the log back. A node loses its roles wherever one of a better [`Health`] can take them.
//! A *suspect* is one that a sequencer has briefly waited for. It loses only its sequencer.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_wire::control::{SILENCE_TICKS, STUCK_TICKS};
use tailrace_wire::{ClusterState, NodeId};
use tracing::debug;

use crate::detector::{LiveNode, LiveNodes};

/// A leader that is stuck on one node after another is more likely at fault itself.
const ACCUSATIONS_MAX: usize = 2;

/// By then a suspect has either answered, or is down.
const SUSPECT_TICKS: u32 = 2 * SILENCE_TICKS;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Fit,
    Draining,
    Shunned,
}

struct Shunned {
    ticks_left: u32,
    accuser: Option<NodeId>,
}

pub(super) struct Evictions {
    shun_ticks: u32,
    shunned: BTreeMap<NodeId, Shunned>,
    draining: BTreeSet<NodeId>,
    /// With the ticks for which it stays one.
    suspect: Option<(NodeId, u32)>,
}

impl Evictions {
    pub fn new(shun_ticks: u32) -> Self {
        Self { shun_ticks, shunned: BTreeMap::new(), draining: BTreeSet::new(), suspect: None }
    }

    pub fn handle_tick(&mut self) {
        self.suspect = self.suspect.and_then(|(node, ticks)| Some((node, ticks.checked_sub(1)?)));
        self.shunned.retain(|_, shunned| {
            shunned.ticks_left -= 1;
            shunned.ticks_left > 0
        });
    }

    pub fn is_shunned(&self, node: NodeId) -> bool {
        self.shunned.contains_key(&node)
    }

    pub fn is_suspect(&self, node: NodeId) -> bool {
        self.suspect.is_some_and(|(suspect, _)| suspect == node)
    }

    pub fn health(&self, node: NodeId) -> Health {
        match self.draining.contains(&node) {
            _ if self.is_shunned(node) => Health::Shunned,
            true => Health::Draining,
            false => Health::Fit,
        }
    }

    /// Sorts the best node first. One that was shunned more lately is worse, so choices go round.
    pub fn disfavour(&self, node: NodeId) -> (Health, u32) {
        (self.health(node), self.shunned.get(&node).map_or(0, |shunned| shunned.ticks_left))
    }

    pub fn shun(&mut self, node: NodeId, accuser: Option<NodeId>) {
        self.shunned.insert(node, Shunned { ticks_left: self.shun_ticks, accuser });
    }

    /// Slowness counts only beside another node that is quick. Nodes that share a busy disk are all
    /// slow, and so are all links of a slow controller.
    pub fn review(
        &mut self,
        controller: NodeId,
        state: &ClusterState,
        live_nodes: &LiveNodes,
        notes: &mut Vec<String>,
    ) {
        self.draining =
            state.members.keys().copied().filter(|&node| state.is_draining(node)).collect();
        let has_quick_disk =
            |live: LiveNode| live.disk_lag() < SILENCE_TICKS && is_at_work(state, live.node);
        let has_quick_link =
            |live: LiveNode| live.link_lag < SILENCE_TICKS && live.node != controller;
        for live in live_nodes.up() {
            let fault = match self.is_shunned(live.node) {
                false if live.disk_lag() >= STUCK_TICKS && live_nodes.up().any(has_quick_disk) => {
                    "its disk is slow"
                }
                false if live.link_lag >= STUCK_TICKS && live_nodes.up().any(has_quick_link) => {
                    "it is slow to answer"
                }
                _ => continue,
            };
            debug!(name: "EvictedAsSlow", node = %live.node, fault, "evicting a slow node");
            notes.push(format!("evicting node {}: {fault}", live.node));
            self.shun(live.node, None);
        }
        self.hear_suspicions(state, live_nodes);
        let leader = live_nodes.get(state.view.leader());
        if let Some(leader) =
            leader.filter(|live| state.has_view() && live.roles.version == state.version)
        {
            let accused =
                leader.sequencer.stuck_on.iter().filter(|&&node| live_nodes.get(node).is_some());
            accused.for_each(|&node| self.hear_accusation(leader.node, node, notes));
        }
    }

    /// There is one suspect at a time, so two sequencers that cannot hear each other do not both go.
    fn hear_suspicions(&mut self, state: &ClusterState, live_nodes: &LiveNodes) {
        self.suspect.take_if(|(node, _)| live_nodes.get(*node).is_none());
        let sequencers = state.view.sequencers.iter().filter_map(|&node| live_nodes.get(node));
        let running =
            sequencers.filter(|live| state.has_view() && live.sequencer.view == state.view.number);
        let mut suspects = running.filter_map(|live| live.sequencer.suspect);
        let suspect = suspects.find(|&node| live_nodes.get(node).is_some());
        self.suspect = self.suspect.or(suspect.map(|node| (node, SUSPECT_TICKS)));
    }

    fn hear_accusation(&mut self, leader: NodeId, accused: NodeId, notes: &mut Vec<String>) {
        if self.is_shunned(accused) || self.is_shunned(leader) {
            return;
        }
        let earlier = self.shunned.values().filter(|shunned| shunned.accuser == Some(leader));
        if earlier.count() + 1 < ACCUSATIONS_MAX || accused == leader {
            debug!(name: "EvictedAsStuck", %accused, %leader, "evicting a node that the leader waits for");
            notes.push(format!("evicting node {accused}: the leader waits for it in vain"));
            self.shun(accused, Some(leader));
        } else {
            debug!(name: "AccuserEvicted", %leader, "evicting a leader that waits for too many");
            notes.push(format!("evicting node {leader}: as leader it reaches too few others"));
            self.shunned.retain(|_, shunned| shunned.accuser != Some(leader));
            self.shun(leader, None);
        }
    }
}

/// Whether the node has writes to do. An idle disk says nothing about a busy one.
fn is_at_work(state: &ClusterState, node: NodeId) -> bool {
    let writing = state.layout.shards.iter().filter(|shard| !shard.is_retired());
    let mut replicas =
        writing.filter(|shard| shard.external_store.is_none()).flat_map(|shard| &shard.replicas);
    replicas.any(|replica| replica.node == node)
}
