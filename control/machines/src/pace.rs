//! When a heartbeat is due.
//!
//! Between the controller and each other monitor one goes on every tick, and whenever there is news. So it does between
//! any two while either lacks a controller, since an election needs that. Otherwise two monitors need each other only
//! for the time and the tokens' lease, which hold for forty ticks. In a large cluster they therefore skip ticks.

use std::collections::BTreeMap;

use tailrace_wire::limits::NODES_MAX;
use tailrace_wire::{ClusterState, Level, NodeId};

use crate::heartbeat::{ElectionState, Heartbeat};

/// How many others a monitor sends to on a tick, beside the controller.
const PEERS_PER_TICK: usize = 6;
pub(crate) const SKIPS_MAX: u32 = skips_among(NODES_MAX);

const fn skips_among(members: usize) -> u32 {
    (members.saturating_sub(2) / PEERS_PER_TICK) as u32
}

/// The ticks that may be skipped after `heartbeat`. Its receiver has last `said` this.
pub(crate) fn skips(
    state: &ClusterState,
    heartbeat: &Heartbeat,
    said: Option<ElectionState>,
) -> u32 {
    let own = heartbeat.election_state;
    let is_routine = state.level >= Level::PACED_HEARTBEATS
        && (heartbeat.orders.is_none() && heartbeat.report.is_none() && own.follows.is_some())
        && said.is_some_and(|said| {
            (said.follows, said.members_hash) == (own.follows, own.members_hash)
        });
    if is_routine { skips_among(state.members.len()) } else { 0 }
}

struct Sent {
    tick: u64,
    skips: u32,
    heartbeat: Heartbeat,
}

#[derive(Default)]
pub(crate) struct Pace {
    ticks: u64,
    sent: BTreeMap<NodeId, Sent>,
}

impl Pace {
    pub fn handle_tick(&mut self) {
        self.ticks += 1;
    }

    pub fn handle_link(&mut self, node: NodeId) {
        self.sent.remove(&node);
    }

    pub fn is_due(&self, to: NodeId, heartbeat: &Heartbeat, skips: u32) -> bool {
        self.sent.get(&to).is_none_or(|sent| match skips {
            _ if sent.skips != skips => true,
            0 => sent.tick < self.ticks || sent.heartbeat != *heartbeat,
            // The peers take turns, so that every tick has as many.
            _ => {
                let turn = |tick: u64| (tick + u64::from(to.0)) / u64::from(skips + 1);
                turn(sent.tick) < turn(self.ticks)
            }
        })
    }

    pub fn handle_sent(&mut self, to: NodeId, heartbeat: Heartbeat, skips: u32) {
        self.sent.insert(to, Sent { tick: self.ticks, skips, heartbeat });
    }
}
