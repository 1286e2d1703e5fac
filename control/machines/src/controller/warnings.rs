//! What works for now, and needs an operator. `tailrace status` shows these.

use std::time::Duration;

use tailrace_wire::limits::MIB;
use tailrace_wire::time::AgreedTime;
use tailrace_wire::{ClusterState, NodeId};

use super::level;
use super::round::{Placement, Unfit};
use crate::detector::{LiveNode, LiveNodes};

/// Smaller differences pass by themselves.
const AHEAD_NS_MAX: u64 = 60_000_000_000;
const BEHIND_NS_MAX: u64 = 60 * AHEAD_NS_MAX;
const UNFIT_NAMED_MAX: usize = 16;
const MEMORY_REMEDY: &str = "Raise `memory`, add a node, or delete what is no longer needed";
const CLOCKS_DISAGREE: &str = "no majority of the nodes' clocks agree, so the log goes by a time between them. Check every node's clock";

pub(super) fn list(
    state: &ClusterState,
    live_nodes: &LiveNodes,
    time: Option<AgreedTime>,
    placements: &[&dyn Placement],
) -> Vec<String> {
    let of_time = time
        .filter(|time| time.is_sure)
        .into_iter()
        .flat_map(|time| of_time(state, live_nodes, time));
    let of_time = of_time.chain(time.filter(|time| !time.is_sure).map(|_| CLOCKS_DISAGREE.into()));
    let unfit =
        live_nodes.up().flat_map(|live| of_unfit(state, live, placements)).take(UNFIT_NAMED_MAX);
    let of_budgets = live_nodes.up().filter_map(|live| of_budget(state, live_nodes, live));
    let higher =
        level::highest_in_common(state, live_nodes).ok().filter(|&level| level > state.level);
    let of_level = higher.filter(|_| state.has_view()).map(|level| {
        format!(
            "every node can run level {level}, and the cluster is at level {}. Once no node needs to go back, run \
             `tailrace cluster upgrade`",
            state.level
        )
    });
    of_time.chain(unfit).chain(of_budgets).chain(of_level).collect()
}

/// To the minute, so that the text stays the same from one tick to the next.
fn span(ns: u64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(ns / AHEAD_NS_MAX * 60))
}

fn of_time(
    state: &ClusterState,
    live_nodes: &LiveNodes,
    agreed: AgreedTime,
) -> impl Iterator<Item = String> + use<> {
    let leader = live_nodes.get(state.view.leader()).filter(|_| state.has_view());
    let ahead_ns = leader.map_or(0, |live| live.sequencer.timestamp.since(agreed.time));
    let ahead = (ahead_ns > AHEAD_NS_MAX).then(|| {
        format!(
            "the log's time is {} ahead of the nodes' clocks, and stands still until they get there. \
             If they are right, run `tailrace cluster reset-time`",
            span(ahead_ns)
        )
    });
    let behind_ns = agreed.time.since(agreed.steady);
    let behind = (behind_ns > BEHIND_NS_MAX).then(|| {
        format!(
            "the clocks have leapt ahead, or the cluster was stopped, so retention by age is {} behind \
             and catches up slowly. If they are right, `tailrace cluster reset-time` ends that",
            span(behind_ns)
        )
    });
    ahead.into_iter().chain(behind)
}

fn of_unfit(state: &ClusterState, live: LiveNode, placements: &[&dyn Placement]) -> Vec<String> {
    let warn = |&(work, reached_bytes): &(_, u64)| {
        let unfit = Unfit { work, node: live.node };
        let what = placements.iter().find_map(|placement| placement.describe(unfit, state))?;
        Some(format!(
            "{what} is unavailable: it needs over {} MiB, and does not fit the memory of node {}. {MEMORY_REMEDY}",
            reached_bytes / MIB as u64,
            live.node
        ))
    };
    live.roles.memory.unfit.iter().filter_map(warn).collect()
}

fn of_budget(state: &ClusterState, live_nodes: &LiveNodes, live: LiveNode) -> Option<String> {
    let (node, memory) = (live.node, &live.roles.memory);
    let survives_a_loss =
        state.view.sequencers.len() > 1 && live_nodes.up().count() - 1 > state.members.len() / 2;
    if !memory.has_room() && memory.used_bytes > 0 {
        Some(format!(
            "node {node} has used up its memory budget, and takes no more data. {MEMORY_REMEDY}"
        ))
    } else if survives_a_loss && !can_absorb(live_nodes, node) {
        Some(format!(
            "the loss of node {node} could not be absorbed: its work would not fit the memory \
             of the others. {MEMORY_REMEDY}"
        ))
    } else {
        None
    }
}

/// Places the node's largest charges one by one, each where there is the most room. The rest are small.
fn can_absorb(live_nodes: &LiveNodes, node: NodeId) -> bool {
    let Some(lost) = live_nodes.get(node).map(|live| &live.roles.memory) else { return true };
    let others = live_nodes.up().filter(|live| live.node != node);
    let mut free = Vec::from_iter(others.map(|live| live.roles.memory.free_bytes()));
    let all_free = free.iter().fold(0, |sum: u64, &bytes| sum.saturating_add(bytes));
    let mut place = |bytes: u64| {
        let most = free.iter_mut().max()?;
        most.checked_sub(bytes).map(|left| *most = left)
    };
    lost.used_bytes <= all_free && lost.largest.iter().all(|&bytes| place(bytes).is_some())
}
