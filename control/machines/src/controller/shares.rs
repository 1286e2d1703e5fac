//! Giving a node that has arrived its share of the replicas, and of each service's work.
//!
//! It takes one at a time, from the node that has the most of that kind, for as long as that has two
//! more than it has itself. Nothing is moved while anything else is still moving.

use std::cmp::Reverse;

use tailrace_wire::{ClusterState, Duty};
use tracing::debug;

use super::evict::{Evictions, Health};
use super::round::{Round, pick_share};
use super::{Policy, replicas};
use crate::detector::{LiveNode, LiveNodes};

pub(super) fn tend(
    next: &mut ClusterState,
    live_nodes: &LiveNodes,
    evictions: &Evictions,
    policy: &Policy,
    round: &mut Round,
) {
    let is_arriving = |live: &LiveNode| {
        next.members[&live.node].duty == Duty::Arriving
            && !next.is_down(live.node)
            && evictions.health(live.node) == Health::Fit
    };
    let arrival =
        live_nodes.up().find(is_arriving).filter(|_| policy.services.unrest(next).is_none());
    let Some(arrival) = arrival else { return };
    let (node, layout) = (arrival.node, &next.layout);

    // It has the least to copy of a shard that it has had before.
    let mut shards = Vec::from_iter(layout.shard_ids());
    shards.sort_by_key(|&id| Reverse(arrival.replica(id).map(|kept| kept.end)));
    let replicas = shards.into_iter().flat_map(|id| {
        let is_spare = replicas::spares(next, id, live_nodes).any(|live| live.node == node);
        let offer = (is_spare && !arrival.is_full()).then_some(id);
        layout.replicas(id).iter().map(move |replica| (replica.node, offer))
    });
    if let Some((old, shard)) = pick_share(node, replicas) {
        debug!(name: "ReplicaMovedForShare", %shard, from = %old, to = %node, "moving a replica to a node that has arrived");
        return replicas::replace(next, shard, old, node, &mut round.notes);
    }
    // A node that is lost would lose its share again at once, and be given another.
    if !round.is_lost(node)
        && !policy.placements.iter().any(|placement| placement.share(node, round, next))
    {
        round.notes.push(format!("node {node} has its share"));
        next.members.entry(node).and_modify(|member| member.duty = Duty::Serving);
    }
}
