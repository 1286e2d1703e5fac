//! Finding what is lost, when no node that is up has the last view's state.
//!
//! The log is kept as far as the shards have whole entries without a break. The gap runs from
//! there to the ceiling, so no position that was given out is used again.

use tailrace_wire::control::STUCK_TICKS;
use tailrace_wire::{
    ClusterState, Durability, Gap, Position, Replica, Services, ShardId, WriterId,
};
use tracing::debug;

use super::{LOSS_REMEDY, Trouble, source};
use crate::detector::{LiveNodes, name_nodes};

/// Writer ids go on from a multiple of this after each gap. No view opens as many.
const WRITERS_PER_GAP: u64 = 1 << 40;
/// Returns the gap once it is known. Every node that is up must have been sealed.
pub(super) fn find(
    state: &ClusterState,
    next: &ClusterState,
    live_nodes: &LiveNodes,
    durability: Durability,
    services: Services,
    accepted: bool,
) -> Result<Option<Gap>, Trouble> {
    if let Some(text) = objection(next, live_nodes, durability).filter(|_| !accepted) {
        return Err(Trouble { text, is_loss: true });
    }
    if !are_gateways_ready(next, live_nodes)? {
        return Ok(None);
    }
    let replicas = || live_nodes.up().flat_map(|live| &live.roles.replicas);
    // What a shard says counts once its core has heard of the seal, and its disk is at rest.
    let is_unsettled = live_nodes.up().any(|live| live.roles.version < state.version)
        || replicas().any(|replica| replica.writing && replica.disk_lag < STUCK_TICKS);
    if is_unsettled {
        return Ok(None);
    }
    let earlier = state.gaps.last();
    let floor = earlier.map_or(Position(0), |gap| gap.until);
    let reach = |id| {
        let positions = &state.layout.shard(id).positions;
        let ends = replicas().filter(|replica| replica.shard == id).map(|replica| replica.end);
        Some(ends.fold(floor.max(positions.start), Position::max))
            .filter(|&end| end < positions.end)
    };
    let from = state.layout.shard_ids().filter_map(reach).min().unwrap_or(floor);
    let down = live_nodes.down_among(state.members.keys().copied());
    if from < live_nodes.stored() && !down.is_empty() && !accepted {
        let nodes = name_nodes(down);
        let text = format!(
            "only {nodes} may have the records from position {from} on: start that, or {LOSS_REMEDY}"
        );
        return Err(Trouble { text, is_loss: true });
    }
    let timestamps = replicas().map(|replica| replica.timestamp);
    let timestamp = timestamps.chain(earlier.map(|gap| gap.timestamp)).max().unwrap_or_default();
    debug!(name: "GapRecorded", %from, "found where the gap begins");
    let named = source::best_names(state, live_nodes).map(|live| live.sequencer.streams);
    let streams = replicas().map(|replica| replica.highest_stream).chain(named);
    let streams = streams.chain([services.last_stream(state)]);
    Ok(Some(Gap {
        view: state.view.number,
        from,
        until: state.ceiling.max(from.next()),
        streams: streams.chain(earlier.map(|gap| gap.streams)).max().unwrap_or_default(),
        writers: WriterId((state.gaps.len() as u64 + 1) * WRITERS_PER_GAP),
        timestamp,
    }))
}

/// A replica that says nothing has nothing, since a node opens all its files before it reports.
/// A gateway has to hear from its external store first.
fn are_gateways_ready(next: &ClusterState, live_nodes: &LiveNodes) -> Result<bool, Trouble> {
    for shard in
        next.layout.shard_ids().filter(|&id| next.layout.shard(id).external_store.is_some())
    {
        let Replica { node, since, .. } = next.layout.replicas(shard)[0];
        let gateway = live_nodes.get(node).filter(|live| live.roles.version >= since);
        if gateway.is_some_and(|live| live.unreached_ticks(shard).is_some()) {
            let text =
                format!("node {node} cannot reach the servers of shard {shard}: start those");
            return Err(Trouble { text, is_loss: false });
        }
        if gateway.and_then(|live| live.replica(shard)).is_none_or(|report| report.writing) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Why a gap needs the operator's word: it may give up more than `memory` mode allows.
fn objection(
    state: &ClusterState,
    live_nodes: &LiveNodes,
    durability: Durability,
) -> Option<String> {
    let view = state.view.number;
    let sequencers = live_nodes.down_among(state.view.sequencers.iter().copied());
    if !sequencers.is_empty() {
        let nodes = name_nodes(sequencers);
        let old = Vec::from_iter(source::old_copies(state, live_nodes).map(|live| live.node));
        let old = (!old.is_empty())
            .then(|| format!("the directory of {} is an old copy, and ", name_nodes(old)));
        let old = old.unwrap_or_default();
        return Some(format!(
            "{old}only {nodes} may still have the state of view {view}: start that, or {LOSS_REMEDY}"
        ));
    }
    if durability == Durability::Disk {
        return Some(format!(
            "every journal of view {view} is lost, damaged or an old copy: restore one, or {LOSS_REMEDY}"
        ));
    }
    let down = live_nodes.down_among(state.members.keys().copied());
    let is_in_doubt = |&shard: &ShardId| {
        let mut replicas = state.layout.replicas(shard).iter();
        state.layout.shard(shard).external_store.is_none()
            && !replicas.any(|replica| replica.complete && live_nodes.get(replica.node).is_some())
    };
    let shard = state.layout.shard_ids().find(is_in_doubt).filter(|_| !down.is_empty())?;
    Some(format!(
        "only {} may have all of shard {shard}: start that, or {LOSS_REMEDY}",
        name_nodes(down)
    ))
}
