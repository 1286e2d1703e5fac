//! Finding a node with room for work that does not fit its own.

use tailrace_wire::memory::may_fit;
use tailrace_wire::{ClusterState, NodeId};

use super::evict::{Evictions, Repute};
use super::round::Unfit;
use crate::roll::{Census, Witness};

/// The node with the most room, and all that may fit there. Its free memory must be known, and not still shrinking.
pub(super) fn find_room(
    state: &ClusterState,
    census: &Census,
    evictions: &Evictions,
) -> Option<(NodeId, Vec<Unfit>)> {
    let is_able = |its: &Witness| {
        (its.roles.version == state.version && !its.roles.services.is_loading)
            && (!state.is_down(its.node) && evictions.repute(its.node) == Repute::Fit)
    };
    let roomiest = census.up().filter(is_able).max_by_key(|its| its.roles.memory.free_bytes())?;
    let free_bytes = roomiest.roles.memory.free_bytes();
    let hopeful = census.up().flat_map(|Witness { node, roles, .. }| {
        let unfit = roles.memory.unfit.iter();
        let hopeful = unfit.filter(move |&&(_, reached_bytes)| may_fit(reached_bytes, free_bytes));
        hopeful.map(move |&(work, _)| Unfit { work, node })
    });
    Some((roomiest.node, hopeful.collect()))
}
