//! When a warden founds the cluster, or stands for election.
//!
//! It stands only when a majority says that it has no controller. So a node that is cut off never
//! unseats one, and a controller that dies is replaced without waiting for a timer.

use std::cmp::Reverse;

use tailrace_wire::control::SILENCE_TICKS;
use tailrace_wire::{Boot, ClusterState, NodeId};

use crate::pulse::{Pulse, Stance};
use crate::raft::{RaftRequest, RaftStatus};
use crate::roll::{Roll, name_nodes};

/// An election gets from one to two times this to end. After each that failed it gets twice as
/// long, since a vote waits for two disks.
const ROUND_TICKS: u32 = 4;
const DOUBLINGS_MAX: u32 = 4;

/// Sorts the best controller first: one that can win, stays, and does not die with a sequencer.
pub(crate) fn rank(node: NodeId, stance: &Stance, state: &ClusterState) -> impl Ord + use<> {
    let is_sequencer = state.view.sequencers.contains(&node);
    (Reverse(stance.log), state.is_draining(node), is_sequencer, Reverse(node))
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
        roll: &Roll,
        state: &ClusterState,
    ) -> Option<RaftRequest> {
        let pulse = roll.pulse(own)?;
        let request = match pulse.stance.follows {
            None if !pulse.stance.founded => founding(own, roll).filter(|_| state.version.0 == 0),
            None => self.is_own_turn(own, raft, roll, state).then_some(RaftRequest::Elect),
            Some(controller) => {
                self.vacant_ticks = 0;
                let Pulse { stance, orders, .. } = roll.pulse(controller)?;
                let is_heir = orders.as_ref().is_some_and(|orders| orders.succeed);
                if !is_heir && stance.term >= raft.term {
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
        roll: &Roll,
        state: &ClusterState,
    ) -> bool {
        let is_free = |node, incarnation| {
            roll.stance(node, incarnation).filter(|said| said.follows.is_none())
        };
        // The first to start may have an old copy of its directory, and the last the only whole log.
        if roll.awaits_first_contact() || !raft.is_quorum(|node, its| is_free(node, its).is_some())
        {
            self.vacant_ticks = 0;
            return false;
        }
        let voters =
            roll.all_heard().filter(|(node, its, _)| raft.may_vote(*node, its.incarnation));
        let mut free = Vec::from_iter(
            voters.filter_map(|(node, its, _)| Some((node, is_free(node, its.incarnation)?))),
        );
        free.sort_by_key(|(node, stance)| rank(*node, stance, state));
        // One that cannot win would only keep raising the term ahead of one that can.
        let can_win =
            raft.is_quorum(|node, its| is_free(node, its).is_some_and(|said| said.log <= raft.log));
        let turn =
            free.iter().position(|&(node, _)| node == own).filter(|_| can_win && !raft.leads);
        turn.is_some_and(|turn| self.vacant_ticks >= turn as u32 * SILENCE_TICKS)
    }
}

/// The last node founds, since it is the least likely to be a sequencer.
fn founding(own: NodeId, roll: &Roll) -> Option<RaftRequest> {
    let may_found = roll.unheard().next().is_none()
        && roll.all_heard().all(|(.., Pulse { stance, .. })| !stance.founded)
        && roll.heard().all(|(node, ..)| node <= own)
        && dissenter(roll).is_none();
    let voters = roll.heard().map(|(node, identity, _)| (node, identity.incarnation));
    may_found.then(|| RaftRequest::Found(voters.collect()))
}

/// A node that has other members. Founders must agree on those.
fn dissenter(roll: &Roll) -> Option<NodeId> {
    roll.heard().find(|(.., pulse)| pulse.stance.roster != roll.roster).map(|(node, ..)| node)
}

/// Why there is no controller.
pub(crate) fn trouble(roll: &Roll) -> String {
    let absent: Vec<_> = roll.unheard().collect();
    let members = roll.heard().filter(|(.., pulse)| pulse.stance.founded).count();
    if let Some(node) = dissenter(roll).filter(|_| members == 0) {
        return format!("node {node}'s config lists other nodes. Give every node the same config");
    }
    match (members, absent.is_empty()) {
        (0, true) => "the cluster is being founded".to_owned(),
        (0, false) => {
            format!("a cluster is founded only with all its nodes: start {}", name_nodes(absent))
        }
        _ if members >= roll.majority() => "a controller is being elected".to_owned(),
        (_, true) => "too few nodes still have their data to elect a controller".to_owned(),
        (_, false) => format!(
            "a controller needs {} nodes that have their data: start or reconnect {}",
            roll.majority(),
            name_nodes(absent)
        ),
    }
}
