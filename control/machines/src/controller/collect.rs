//! Directing garbage collection: when retention is applied, and what the shards are to act on.

use tailrace_wire::ClusterState;
use tailrace_wire::control::{Collect, Phase, SILENCE_TICKS};

use crate::detector::LiveNodes;

const ROUND_TICKS: u64 = SILENCE_TICKS as u64 / 2;

pub(super) fn direct(
    state: &ClusterState,
    live_nodes: &LiveNodes,
    ticks: u64,
    last: Option<&Collect>,
) -> Option<Collect> {
    let leader = live_nodes.get(state.view.leader())?.sequencer;
    let is_running = (leader.phase, leader.view) == (Phase::Running, state.attempt);
    let round = ticks / ROUND_TICKS;
    is_running.then(|| Collect {
        round,
        streams: leader.streams,
        catalog: last
            .filter(|last| last.round == round)
            .map_or(leader.catalog, |last| last.catalog),
        trims: leader.trims,
        queried_shards: leader.queried_shards.clone(),
        is_log_full: leader.is_log_full,
        is_pressed: live_nodes.up().any(|live| live.is_full()),
    })
}
