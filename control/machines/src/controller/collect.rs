//! Directing garbage collection: when retention is applied, and what the shards are to act on.

use tailrace_wire::ClusterState;
use tailrace_wire::control::{Collect, Phase, SILENCE_TICKS};

use crate::roll::Census;

const ROUND_TICKS: u64 = SILENCE_TICKS as u64 / 2;

pub(super) fn direct(state: &ClusterState, census: &Census, ticks: u64) -> Option<Collect> {
    let leader = census.get(state.view.leader())?.sequencer;
    let is_running = (leader.phase, leader.view) == (Phase::Running, state.attempt);
    is_running.then(|| Collect {
        round: ticks / ROUND_TICKS,
        trims: leader.trims,
        summons: leader.summons.clone(),
        is_pressed: census.up().flat_map(|its| &its.roles.replicas).any(|replica| replica.full),
    })
}
