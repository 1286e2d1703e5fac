//! When a monitor founds the cluster, or stands for election.
//!
//! It stands only when a majority says that it has no controller. So a node that is cut off never
//! unseats one, and a controller that dies is replaced without waiting for a timer.

use std::cmp::Reverse;

use tailrace_wire::control::SILENCE_TICKS;
use tailrace_wire::{Boot, ClusterState, NodeId};

use crate::detector::{Detector, name_nodes};
use crate::heartbeat::{ElectionState, Heartbeat};
use crate::raft::{RaftRequest, RaftStatus};

/// An election gets from one to two times this to end. After each that failed it gets twice as
/// long, since a vote waits for two disks.
const ROUND_TICKS: u32 = 4;
const DOUBLINGS_MAX: u32 = 4;

/// Sorts the best controller first: one that can win, stays, and does not die with a sequencer.
pub(crate) fn rank(
    node: NodeId,
    election_state: &ElectionState,
    state: &ClusterState,
) -> impl Ord + use<> {
    let is_sequencer = state.view.sequencers.contains(&node);
    (Reverse(election_state.log), state.is_draining(node), is_sequencer, Reverse(node))
}

pub(crate) struct Election {
    /// Sets this node's waits apart from others', or two that split a vote would do so for ever.
    jitter: u64,
    /// Terms since there was a controller.
    rounds: u32,
    /// For how long a majority has been without a controller.
    vacant_ticks: u32,
    rest_ticks: u32,
}

impl Election {
    pub fn new(boot: Boot) -> Self {
        Self { jitter: boot.0, rounds: 0, vacant_ticks: 0, rest_ticks: 0 }
    }

    pub fn handle_tick(&mut self) {
        self.vacant_ticks = self.vacant_ticks.saturating_add(1);
        self.rest_ticks = self.rest_ticks.saturating_sub(1);
    }

    /// The node has voted, or otherwise met an election. That one gets time to end.
    pub fn handle_new_term(&mut self) {
        self.rest();
        self.rounds += 1;
    }

    fn rest(&mut self) {
        let least = ROUND_TICKS << self.rounds.min(DOUBLINGS_MAX);
        self.jitter = self.jitter.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        self.rest_ticks = least + (self.jitter >> 32) as u32 % least;
    }

    pub fn poll(
        &mut self,
        own: NodeId,
        raft: &RaftStatus,
        detector: &Detector,
        state: &ClusterState,
    ) -> Option<RaftRequest> {
        let heartbeat = detector.heartbeat(own)?;
        let request = match heartbeat.election_state.follows {
            None if !heartbeat.election_state.founded => {
                founding(own, detector).filter(|_| state.version.0 == 0)
            }
            None => self.is_own_turn(own, raft, detector, state).then_some(RaftRequest::Elect),
            Some(controller) => {
                self.vacant_ticks = 0;
                let Heartbeat { election_state, orders, .. } = detector.heartbeat(controller)?;
                let is_heir = orders.as_ref().is_some_and(|orders| orders.succeed);
                if !is_heir && election_state.term >= raft.term {
                    (self.rounds, self.rest_ticks) = (0, 0);
                }
                is_heir.then_some(RaftRequest::Elect)
            }
        };
        request.filter(|_| self.rest_ticks == 0).inspect(|_| self.rest())
    }

    /// The others wait a little longer each, in case the best is cut off from some voters.
    fn is_own_turn(
        &mut self,
        own: NodeId,
        raft: &RaftStatus,
        detector: &Detector,
        state: &ClusterState,
    ) -> bool {
        let is_free = |node, incarnation| {
            detector.election_state(node, incarnation).filter(|said| said.follows.is_none())
        };
        // The first to start may have an old copy of its directory, and the last the only whole log.
        if detector.awaits_first_contact()
            || !raft.is_quorum(|node, incarnation| is_free(node, incarnation).is_some())
        {
            self.vacant_ticks = 0;
            return false;
        }
        let voters = detector
            .all_heard()
            .filter(|(node, identity, _)| raft.may_vote(*node, identity.incarnation));
        let mut free =
            Vec::from_iter(voters.filter_map(|(node, identity, _)| {
                Some((node, is_free(node, identity.incarnation)?))
            }));
        free.sort_by_key(|(node, election_state)| rank(*node, election_state, state));
        // One that cannot win would only keep raising the term ahead of one that can.
        let can_win = raft.is_quorum(|node, incarnation| {
            is_free(node, incarnation).is_some_and(|said| said.log <= raft.log)
        });
        let turn =
            free.iter().position(|&(node, _)| node == own).filter(|_| can_win && !raft.leads);
        turn.is_some_and(|turn| self.vacant_ticks >= turn as u32 * SILENCE_TICKS)
    }
}

/// The last node founds, since it is the least likely to be a sequencer.
fn founding(own: NodeId, detector: &Detector) -> Option<RaftRequest> {
    let may_found = detector.unheard().next().is_none()
        && detector
            .all_heard()
            .all(|(.., Heartbeat { election_state, .. })| !election_state.founded)
        && detector.heard().all(|(node, ..)| node <= own)
        && dissenter(detector).is_none();
    let voters = detector.heard().map(|(node, identity, _)| (node, identity.incarnation));
    may_found.then(|| RaftRequest::Found(voters.collect()))
}

/// A node that has other members. Founders must agree on those.
fn dissenter(detector: &Detector) -> Option<NodeId> {
    detector
        .heard()
        .find(|(.., heartbeat)| heartbeat.election_state.members_hash != detector.members_hash)
        .map(|(node, ..)| node)
}

/// Why there is no controller.
pub(crate) fn trouble(detector: &Detector) -> String {
    let absent: Vec<_> = detector.unheard().collect();
    let members =
        detector.heard().filter(|(.., heartbeat)| heartbeat.election_state.founded).count();
    if let Some(node) = dissenter(detector).filter(|_| members == 0) {
        return format!("node {node}'s config lists other nodes. Give every node the same config");
    }
    match (members, absent.is_empty()) {
        (0, true) => "the cluster is being founded".to_owned(),
        (0, false) => {
            format!("a cluster is founded only with all its nodes: start {}", name_nodes(absent))
        }
        _ if members >= detector.majority() => "a controller is being elected".to_owned(),
        (_, true) => "too few nodes still have their data to elect a controller".to_owned(),
        (_, false) => format!(
            "a controller needs {} nodes that have their data: start or reconnect {}",
            detector.majority(),
            name_nodes(absent)
        ),
    }
}
