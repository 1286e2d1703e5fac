//! Finding a node with room for a tablet, an indexlet or a task that does not fit its own.

use tailrace_wire::memory::{Work, may_fit};
use tailrace_wire::{ClusterState, NodeId};

use super::evict::{Evictions, Repute};
use super::shares::Share;
use crate::roll::{Census, Witness};

/// One at a time, and only to a node whose free memory is known and is not still shrinking.
pub(super) fn relieve(
    state: &ClusterState,
    census: &Census,
    evictions: &Evictions,
) -> Option<(NodeId, Share)> {
    let is_able = |its: &Witness| {
        (its.roles.version == state.version && !its.roles.stewards.is_loading)
            && (!state.is_down(its.node) && evictions.repute(its.node) == Repute::Fit)
    };
    let roomiest = census.up().filter(is_able).max_by_key(|its| its.roles.memory.free_bytes())?;
    let free_bytes = roomiest.roles.memory.free_bytes();
    let share = census.up().find_map(|holder| {
        let unfit = holder.roles.memory.unfit.iter();
        let mut hopeful = unfit.filter(|&&(_, reached_bytes)| may_fit(reached_bytes, free_bytes));
        // A task tries its own node again by itself.
        hopeful.find_map(|&(work, _)| {
            locate(state, holder.node, work)
                .filter(|_| matches!(work, Work::Part(_)) || holder.node != roomiest.node)
        })
    });
    share.map(|share| (roomiest.node, share))
}

/// `None` if the state no longer has it on that node, or it is only a standby.
pub(super) fn locate(state: &ClusterState, node: NodeId, work: Work) -> Option<Share> {
    match work {
        Work::Part(epoch) => state.tables.all.iter().find_map(|table| {
            let tablet = table.tablets.iter().position(|its| its.epoch == epoch);
            let indexlet =
                table.indexlets().find(|(_, its)| its.epoch == epoch && !its.is_leaving());
            let indexlet = indexlet.map(|(index, _)| Share::Rebuild(table.id, index.id, epoch));
            tablet.map(|number| Share::Tablet(table.id, number)).or(indexlet)
        }),
        Work::Task(id) => state.flows.all.iter().enumerate().find_map(|(at, flow)| {
            let number =
                flow.tasks.iter().position(|its| (its.id, its.node) == (id, Some(node)))?;
            Some(Share::Task((at, number)))
        }),
    }
}
