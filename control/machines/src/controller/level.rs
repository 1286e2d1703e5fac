//! Raising the cluster's level. Like a change of shards it happens between two views, so that all sequencers of a view
//! admit the same.

use tailrace_wire::{ClusterState, Level};

use crate::detector::{LiveNodes, name_nodes};

/// The highest that every member can run. One that is down may have gone back to an earlier release.
pub(super) fn highest_in_common(
    state: &ClusterState,
    live_nodes: &LiveNodes,
) -> Result<Level, String> {
    let down = live_nodes.down_among(state.members.keys().copied());
    let lowest = live_nodes.up().map(|live| live.identity.level_max).min();
    lowest.filter(|_| down.is_empty()).ok_or_else(|| {
        format!(
            "every node has to say which level it can run: start or remove {}",
            name_nodes(down)
        )
    })
}

pub(super) fn check(
    wanted: Level,
    state: &ClusterState,
    live_nodes: &LiveNodes,
) -> Result<(), String> {
    if wanted <= highest_in_common(state, live_nodes)? {
        return Ok(());
    }
    let behind = live_nodes.up().filter(|live| live.identity.level_max < wanted);
    Err(format!(
        "{} cannot run level {wanted}. Upgrade that first",
        name_nodes(behind.map(|live| live.node))
    ))
}
