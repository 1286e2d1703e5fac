//! Finding a node with room for work that does not fit its own.

use tailrace_wire::memory::may_fit;
use tailrace_wire::{ClusterState, NodeId};

use super::evict::{Evictions, Health};
use super::round::Unfit;
use crate::detector::{LiveNode, LiveNodes};

/// The node with the most room, and all that may fit there. Its free memory must be known, and not still shrinking.
pub(super) fn find_room(
    state: &ClusterState,
    live_nodes: &LiveNodes,
    evictions: &Evictions,
) -> Option<(NodeId, Vec<Unfit>)> {
    let is_able = |live: &LiveNode| {
        (live.roles.version == state.version && !live.roles.services.is_loading)
            && (!state.is_down(live.node) && evictions.health(live.node) == Health::Fit)
    };
    let roomiest =
        live_nodes.up().filter(is_able).max_by_key(|live| live.roles.memory.free_bytes())?;
    let free_bytes = roomiest.roles.memory.free_bytes();
    let hopeful = live_nodes.up().flat_map(|LiveNode { node, roles, .. }| {
        let unfit = roles.memory.unfit.iter();
        let hopeful = unfit.filter(move |&&(_, reached_bytes)| may_fit(reached_bytes, free_bytes));
        hopeful.map(move |&(work, _)| Unfit { work, node })
    });
    Some((roomiest.node, hopeful.collect()))
}
