//! Who is a member, and who holds each shard. Both functions edit the state that is to come.

use std::cmp::Reverse;

use tailrace_wire::control::STUCK_TICKS;
use tailrace_wire::{ClusterState, NodeId, Replica, ShardId, ViewNumber};
use tracing::debug;

use super::evict::{Evictions, Health};
use crate::detector::{LiveNode, LiveNodes};
use crate::raft::RaftStatus;

/// A gateway moves on when it has waited this long. An external store may need some seconds to get over
/// a failure of its own, and no other node would do better then.
const UNREACHED_TICKS_MAX: u32 = 5 * STUCK_TICKS;

/// A node with a new directory is a new member. It counts as down until it can vote.
pub(super) fn tend_members(
    next: &mut ClusterState,
    live_nodes: &LiveNodes,
    raft: &RaftStatus,
    notes: &mut Vec<String>,
) {
    let mut emptied = Vec::new();
    for (&node, member) in &mut next.members {
        let seen = live_nodes.get(node).map(|live_node| live_node.identity.incarnation);
        if let Some(live) =
            live_nodes.get(node).filter(|live| member.boot != Some(live.identity.boot))
        {
            if member.boot.is_some() {
                member.torn = next.attempt.next();
            }
            let is_heir =
                |boot| live.roles.recovery_status.covers(boot) && seen == member.incarnation;
            // A node's first process has nothing to lose.
            if !member.boot.is_none_or(is_heir) {
                member.born = next.attempt.next();
            }
            member.boot = Some(live.identity.boot);
        }
        if seen.is_some() && seen != member.incarnation {
            if member.incarnation.is_some() {
                debug!(name: "NodeWiped", %node, "a node has a new directory");
                notes.push(format!("node {node} has a new directory, and joins as a new member"));
            }
            member.incarnation = seen;
            emptied.push(node);
        }
        let down = seen.is_none() || seen != raft.voter_of(node);
        if std::mem::replace(&mut member.down, down) != down {
            notes.push(format!("node {node} is {}", if down { "down" } else { "up" }));
        }
    }
    emptied.into_iter().for_each(|node| doubt_replicas(next, node));
}

/// Each has to show again that it has all of its shard.
pub(super) fn doubt_replicas(next: &mut ClusterState, node: NodeId) {
    let (since, complete) = (next.version, next.view.number == ViewNumber(0));
    let replicas = next.layout.shards.iter_mut().flat_map(|shard| &mut shard.replicas);
    replicas
        .filter(|replica| replica.node == node)
        .for_each(|replica| *replica = Replica { node, since, complete });
}

pub(super) fn tend_replicas(
    next: &mut ClusterState,
    live_nodes: &LiveNodes,
    evictions: &Evictions,
    notes: &mut Vec<String>,
) {
    let since = next.version;
    for shard in next.layout.shard_ids() {
        for index in 0..next.layout.replicas(shard).len() {
            let Replica { node, since: old, complete } = next.layout.replicas(shard)[index];
            let live_node = live_nodes.get(node);
            let wants_out = match evictions.health(node) {
                _ if live_node.is_none() => true,
                Health::Fit => false,
                Health::Draining => can_do_without(next, shard, node),
                Health::Shunned => true,
            };
            let is_better = |&spare: &_| evictions.health(spare) < evictions.health(node);
            let spare =
                wants_out.then(|| choose_spare(next, shard, live_nodes, evictions)).flatten();
            let spare = spare.filter(|spare| live_node.is_none() || is_better(spare));
            if let Some(spare) =
                spare.or_else(|| relieve_gateway(next, shard, live_node?, live_nodes))
            {
                debug!(name: "ReplicaReplaced", %shard, %node, %spare, "replacing a replica");
                replace(next, shard, node, spare, notes);
                continue;
            }
            // Only a replica that knows every gap can tell a hole from one.
            let live_node =
                live_node.filter(|live| live.roles.version.next() == since && old < since);
            let replica = &mut next.layout.shards[usize::from(shard.0)].replicas[index];
            match live_node.and_then(|live_node| live_node.replica(shard)) {
                Some(report) if report.has_holes => {
                    if complete {
                        debug!(name: "ReplicaFoundShort", %shard, %node, "a complete replica has holes");
                    }
                    *replica = Replica {
                        node,
                        since: if complete { since } else { old },
                        complete: false,
                    };
                }
                // A leader that feeds it frees nothing without it.
                Some(report) if !complete && report.fed >= old => {
                    notes.push(format!("node {node} has caught up on shard {shard}"));
                    replica.complete = true;
                }
                _ => {}
            }
        }
    }
}

/// Whether readers will find all of the shard on its other replicas.
fn can_do_without(state: &ClusterState, shard: ShardId, node: NodeId) -> bool {
    let mut others = state.layout.replicas(shard).iter().filter(|replica| replica.node != node);
    others.all(|replica| replica.complete && !state.is_down(replica.node))
}

pub(super) fn replace(
    next: &mut ClusterState,
    shard: ShardId,
    old: NodeId,
    new: NodeId,
    notes: &mut Vec<String>,
) {
    notes.push(format!("node {new} takes shard {shard} over from node {old}"));
    let replicas = &mut next.layout.shards[usize::from(shard.0)].replicas;
    for replica in replicas.iter_mut().filter(|replica| replica.node == old) {
        *replica = Replica { node: new, since: next.version, complete: false };
    }
    next.members.entry(old).and_modify(|member| member.served = next.view.number);
}

/// The best has the least to copy, and then the least to do.
fn choose_spare(
    state: &ClusterState,
    shard: ShardId,
    live_nodes: &LiveNodes,
    evictions: &Evictions,
) -> Option<NodeId> {
    let cost = |live: &LiveNode| {
        (
            evictions.disfavour(live.node),
            live.is_full(),
            Reverse(live.replica(shard).map(|kept| kept.end)),
            load(state, live),
        )
    };
    spares(state, shard, live_nodes).min_by_key(cost).map(|live| live.node)
}

pub(super) fn spares<'a>(
    state: &ClusterState,
    shard: ShardId,
    live_nodes: &LiveNodes<'a>,
) -> impl Iterator<Item = LiveNode<'a>> {
    let is_native = state.layout.shard(shard).external_store.is_none();
    let able = live_nodes.up().filter(move |live| is_native || live.roles.has_jetstream);
    able.filter(move |live| state.layout.replica(shard, live.node).is_none())
}

/// The nodes take turns at an external store that its gateway does not reach.
fn relieve_gateway(
    state: &ClusterState,
    shard: ShardId,
    gateway: LiveNode,
    live_nodes: &LiveNodes,
) -> Option<NodeId> {
    state.layout.shard(shard).external_store.as_ref()?;
    let is_cut_off = gateway.roles.version.next() == state.version
        && gateway.unreached_ticks(shard) >= Some(UNREACHED_TICKS_MAX);
    let others = spares(state, shard, live_nodes).map(|live| live.node);
    let next = others.min_by_key(|&node| (node < gateway.node, node));
    next.filter(|_| is_cut_off || !gateway.roles.has_jetstream)
}

/// How much a node has to do, for comparison with others.
pub(super) fn load(state: &ClusterState, live: &LiveNode) -> impl Ord + use<> {
    let held =
        || state.layout.shard_ids().filter(|&id| state.layout.replica(id, live.node).is_some());
    let busy = held().filter(|&id| !state.layout.shard(id).is_retired());
    (busy.count(), held().count(), state.view.sequencers.contains(&live.node))
}
