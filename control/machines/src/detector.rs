//! Failure detection: which nodes a monitor hears, and what each last said.
//!
//! A node that is linked and no member is a *guest*: it waits to be added, or this monitor has yet to
//! hear that it has been. It is told the state, and it may be a voter already, but it has no roles.

use std::collections::BTreeMap;

use tailrace_wire::control::{
    ReplicaReport, RolesReport, SILENCE_TICKS, SequencerReport, next_lag,
};
use tailrace_wire::{ClusterState, Duty, Incarnation, NodeId, Position, ShardId};

use crate::heartbeat::{Beats, ElectionState, Heartbeat, Identity};
use crate::pace::SKIPS_MAX;

/// Nodes that start together get this long to find each other.
const FIRST_CONTACT_TICKS: u32 = 4 * SILENCE_TICKS;
/// Ticks do not line up, so even the quickest echo may be one behind.
const LATE_ECHO_TICKS: u64 = 3;

#[derive(Default)]
struct Peer {
    is_member: bool,
    /// While there is a connection.
    identity: Option<Identity>,
    /// While it is heard.
    heartbeat: Option<Heartbeat>,
    /// The ticks of silence that it has left.
    patience_ticks: u32,
    /// Whether this process has never had a heartbeat from it.
    is_unmet: bool,
    /// For how long it has been heard without a report.
    aloof_ticks: u32,
    beats: Beats,
    /// Of its echoes.
    lag: u32,
}

/// Every node, the monitor's own too.
pub(crate) struct Detector {
    peers: BTreeMap<NodeId, Peer>,
    ticks: u64,
    /// See [`ElectionState::members_hash`].
    pub members_hash: u64,
}

impl Detector {
    pub fn new(state: &ClusterState) -> Self {
        let mut detector = Self { peers: BTreeMap::new(), ticks: 0, members_hash: 0 };
        detector.handle_state(state);
        detector
    }

    pub fn handle_state(&mut self, state: &ClusterState) {
        state.members.keys().for_each(|&node| _ = self.peer(node));
        self.peers.retain(|node, peer| {
            peer.is_member = state.members.contains_key(node);
            peer.is_member || peer.identity.is_some()
        });
        let ids = Vec::from_iter(state.members.keys().flat_map(|node| node.0.to_le_bytes()));
        self.members_hash = xxhash_rust::xxh3::xxh3_64(&ids);
    }

    fn peer(&mut self, node: NodeId) -> &mut Peer {
        let new = Peer { patience_ticks: FIRST_CONTACT_TICKS, is_unmet: true, ..Peer::default() };
        self.peers.entry(node).or_insert(new)
    }

    fn members(&self) -> impl Iterator<Item = (NodeId, &Peer)> {
        self.peers.iter().filter(|(_, peer)| peer.is_member).map(|(&node, peer)| (node, peer))
    }

    /// A connection has been made or, with `None`, has broken. That is a failure at once.
    pub fn handle_link(&mut self, node: NodeId, identity: Option<Identity>) {
        let peer = self.peer(node);
        if peer.identity.is_some() {
            peer.patience_ticks = 0;
        }
        (peer.identity, peer.heartbeat) = (identity, None);
        if identity.is_none() && !peer.is_member {
            self.peers.remove(&node);
        }
    }

    /// Returns whether the heartbeat is news.
    pub fn handle_heartbeat(&mut self, node: NodeId, mut heartbeat: Heartbeat) -> bool {
        let Some(peer) = self.peers.get_mut(&node).filter(|peer| peer.identity.is_some()) else {
            return false;
        };
        peer.beats = std::mem::take(&mut heartbeat.beats);
        let is_news = peer.heartbeat.as_ref() != Some(&heartbeat);
        if heartbeat.report.is_some() {
            peer.aloof_ticks = 0;
        }
        (peer.heartbeat, peer.patience_ticks, peer.is_unmet) =
            (Some(heartbeat), SILENCE_TICKS + 2 * peer.beats.skips.min(SKIPS_MAX), false);
        is_news
    }

    pub fn handle_tick(&mut self) {
        for peer in self.peers.values_mut() {
            peer.patience_ticks = peer.patience_ticks.saturating_sub(1);
            peer.heartbeat.take_if(|_| peer.patience_ticks == 0);
            peer.aloof_ticks = peer.aloof_ticks.saturating_add(peer.heartbeat.is_some().into());
            let is_late = self.ticks.saturating_sub(peer.beats.echo) >= LATE_ECHO_TICKS;
            peer.lag =
                next_lag(peer.lag, is_late && peer.heartbeat.is_some() && peer.beats.skips == 0);
        }
        self.ticks += 1;
    }

    /// For a heartbeat to `node`.
    pub fn beats(&self, node: NodeId) -> Beats {
        Beats { own: self.ticks, echo: self.peers[&node].beats.own, skips: 0 }
    }

    /// Gives everyone time to notice a new controller.
    pub fn expect_reports(&mut self) {
        self.peers.values_mut().for_each(|peer| peer.aloof_ticks = 0);
    }

    pub fn connected(&self) -> impl Iterator<Item = NodeId> {
        self.peers.iter().filter(|(_, peer)| peer.identity.is_some()).map(|(&node, _)| node)
    }

    pub fn heartbeat(&self, node: NodeId) -> Option<&Heartbeat> {
        self.peers.get(&node)?.heartbeat.as_ref()
    }

    /// With the guests.
    pub fn all_heard(&self) -> impl Iterator<Item = (NodeId, Identity, &Heartbeat)> {
        self.peers
            .iter()
            .filter_map(|(&node, peer)| Some((node, peer.identity?, peer.heartbeat.as_ref()?)))
    }

    pub fn heard(&self) -> impl Iterator<Item = (NodeId, Identity, &Heartbeat)> {
        self.all_heard().filter(|(node, ..)| self.peers[node].is_member)
    }

    pub fn unheard(&self) -> impl Iterator<Item = NodeId> {
        self.members().filter(|(_, peer)| peer.heartbeat.is_none()).map(|(node, _)| node)
    }

    pub fn is_new(&self) -> bool {
        self.ticks < FIRST_CONTACT_TICKS.into()
    }

    /// Whether a member may still be starting. That the state has it down says nothing, as that may be old.
    pub fn awaits_first_contact(&self) -> bool {
        self.members().any(|(_, peer)| peer.is_unmet && peer.patience_ticks > 0)
    }

    /// What this incarnation of the node says, if it is heard.
    pub fn election_state(&self, node: NodeId, incarnation: Incarnation) -> Option<&ElectionState> {
        let peer = self.peers.get(&node)?;
        peer.identity.filter(|identity| identity.incarnation == incarnation)?;
        peer.heartbeat.as_ref().map(|heartbeat| &heartbeat.election_state)
    }

    pub fn majority(&self) -> usize {
        self.members().count() / 2 + 1
    }

    /// The controller's view of the failure detector. It is `None` while a node may yet be up or down.
    pub fn live_nodes<'a>(&'a self, state: &ClusterState) -> Option<LiveNodes<'a>> {
        let mut up = Vec::with_capacity(self.peers.len());
        let counts = |(node, _): &(NodeId, _)| state.members[node].duty != Duty::Dismissed;
        for (node, peer) in self.members().filter(counts) {
            let said = peer.identity.zip(peer.heartbeat.as_ref());
            match said.and_then(|(identity, heartbeat)| {
                Some((identity, heartbeat, heartbeat.report.as_ref()?))
            }) {
                Some((identity, Heartbeat { election_state, .. }, report)) => {
                    let roles = &report.roles;
                    let sequencer = roles.sequencer.as_ref().filter(|_| !report.stalled);
                    let live_node = |sequencer: &'a SequencerReport| LiveNode {
                        node,
                        identity,
                        election_state,
                        roles,
                        sequencer,
                        link_lag: peer.lag,
                        stored: report.stored.max(sequencer.stored),
                    };
                    up.extend(sequencer.map(live_node));
                }
                None if peer.patience_ticks == 0 || peer.aloof_ticks >= SILENCE_TICKS => {}
                None if state.is_down(node) => {}
                None => return None,
            }
        }
        Some(LiveNodes(up))
    }
}

/// A node that is up, and what it says.
#[derive(Clone, Copy)]
pub(crate) struct LiveNode<'a> {
    pub node: NodeId,
    pub identity: Identity,
    pub election_state: &'a ElectionState,
    pub roles: &'a RolesReport,
    pub sequencer: &'a SequencerReport,
    pub link_lag: u32,
    /// It knows every replica to have had the log on disk as far as this.
    pub stored: Position,
}

impl<'a> LiveNode<'a> {
    pub fn replica(&self, shard: ShardId) -> Option<&'a ReplicaReport> {
        self.roles.replicas.iter().find(|replica| replica.shard == shard)
    }

    pub fn is_full(&self) -> bool {
        self.roles.is_disk_full()
    }

    /// For how long it has waited in vain for the shard's external store.
    pub fn unreached_ticks(&self, shard: ShardId) -> Option<u32> {
        self.roles.unreached.iter().find(|&&(other, _)| other == shard).map(|&(_, ticks)| ticks)
    }

    /// The worst of its roles'.
    pub fn disk_lag(&self) -> u32 {
        self.roles.replicas.iter().fold(self.sequencer.disk_lag, |lag, of| lag.max(of.disk_lag))
    }
}

/// The nodes that are up, by id. All others are down.
pub(crate) struct LiveNodes<'a>(Vec<LiveNode<'a>>);

impl<'a> LiveNodes<'a> {
    pub fn up(&self) -> impl Iterator<Item = LiveNode<'a>> + Clone {
        self.0.iter().copied()
    }

    pub fn get(&self, node: NodeId) -> Option<LiveNode<'a>> {
        self.up().find(|live_node| live_node.node == node)
    }

    /// Every replica has had the log on disk as far as this.
    pub fn stored(&self) -> Position {
        self.up().map(|live_node| live_node.stored).max().unwrap_or_default()
    }

    pub fn down_among(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        nodes.into_iter().filter(|&node| self.get(node).is_none()).collect()
    }
}

/// "node 1", or "nodes 1, 2".
pub(crate) fn name_nodes(nodes: impl IntoIterator<Item = NodeId>) -> String {
    let ids: Vec<_> = nodes.into_iter().map(|node| node.to_string()).collect();
    format!("node{} {}", if ids.len() == 1 { "" } else { "s" }, ids.join(", "))
}
