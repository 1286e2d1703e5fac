//! Giving a node that has arrived its share of the replicas, parts and tasks.
//!
//! It takes one at a time, from the node that has the most of that kind, for as long as that has two
//! more than it has itself. Nothing is moved while anything else is still moving.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tailrace_wire::probe::{Rare, reached};
use tailrace_wire::tables::Table;
use tailrace_wire::{ClusterState, Duty, Epoch, IndexId, NodeId, TableId};

use super::evict::{Evictions, Repute};
use super::placement;
use crate::roll::{Census, Witness};

pub(super) enum Share {
    Tablet(TableId, usize),
    /// The one that starts at this key.
    Indexlet(TableId, IndexId, Vec<u8>),
    /// The indexlet with this epoch, which has none of its entries.
    Rebuild(TableId, IndexId, Epoch),
    /// Its flow's place in the state, and its number there.
    Task((usize, usize)),
}

/// Moves a replica itself. What needs an epoch is returned, with the node that is to have it.
pub(super) fn tend(
    next: &mut ClusterState,
    census: &Census,
    evictions: &Evictions,
    notes: &mut Vec<String>,
) -> Option<(NodeId, Share)> {
    let is_arriving = |its: &Witness| {
        next.members[&its.node].duty == Duty::Arriving
            && !next.is_down(its.node)
            && evictions.repute(its.node) == Repute::Fit
    };
    let arrival = census.up().find(is_arriving).filter(|_| next.unrest().is_none())?;
    let (node, layout) = (arrival.node, &next.layout);

    // It has the least to copy of a shard that it has had before.
    let mut shards = Vec::from_iter(layout.shard_ids());
    shards.sort_by_key(|&id| Reverse(arrival.replica(id).map(|kept| kept.end)));
    let replicas = shards.into_iter().flat_map(|id| {
        let is_spare = placement::spares(next, id, census).any(|its| its.node == node);
        let offer = (is_spare && !arrival.is_full()).then_some(id);
        layout.replicas(id).iter().map(move |its| (its.node, offer))
    });
    if let Some((old, shard)) = pick(node, replicas) {
        reached(Rare::ReplicaMovedForShare);
        placement::replace(next, shard, old, node, notes);
        return None;
    }
    let share = share_of_work(next, node).map(|share| (node, share));
    if share.is_none() {
        notes.push(format!("node {node} has its share"));
        next.members.entry(node).and_modify(|its| its.duty = Duty::Serving);
    }
    share
}

fn share_of_work(state: &ClusterState, node: NodeId) -> Option<Share> {
    let tables = || state.tables.all.iter();
    let tablets = |table: &Table| {
        let all = table.tablets.iter().enumerate();
        pick(node, all.map(|(at, its)| (its.seat.node, Some(Share::Tablet(table.id, at)))))
    };
    let indexlets = tables().flat_map(|table| {
        table.indexlets().map(|(index, its)| {
            let share = Share::Indexlet(table.id, index.id, its.range.from.clone());
            (its.seat.node, Some(share).filter(|_| state.tables.has_room_for(1)))
        })
    });
    let tasks = state.flows.all.iter().enumerate().flat_map(|(at, flow)| {
        let all = flow.tasks.iter().enumerate();
        all.filter_map(move |(number, its)| Some((its.node?, Some(Share::Task((at, number))))))
    });
    let all_tablets = tables().flat_map(|table| {
        let all = table.tablets.iter().enumerate();
        all.map(|(at, its)| (its.seat.node, Some(Share::Tablet(table.id, at))))
    });
    // Each table is spread first, and then those that have too few tablets for that.
    (tables().find_map(|table| tablets(table)))
        .or_else(|| pick(node, all_tablets))
        .or_else(|| pick(node, indexlets))
        .or_else(|| pick(node, tasks))
        .map(|(_, share)| share)
}

/// Takes things of one kind, each with its holder and, if `node` could have it, a name for it.
fn pick<T>(node: NodeId, all: impl Iterator<Item = (NodeId, Option<T>)>) -> Option<(NodeId, T)> {
    let mut holders = BTreeMap::<NodeId, (usize, Option<T>)>::new();
    for (holder, offer) in all {
        let (count, first) = holders.entry(holder).or_default();
        (*count, *first) = (*count + 1, first.take().or(offer));
    }
    let own = holders.get(&node).map_or(0, |&(count, _)| count);
    let offers = holders.into_iter().filter_map(|(its, (count, first))| Some((count, its, first?)));
    let (count, holder, offer) = offers.max_by_key(|&(count, ..)| count)?;
    (count >= own + 2).then_some((holder, offer))
}
