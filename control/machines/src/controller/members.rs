//! Adding, draining and removing nodes.
//!
//! The state says who the members are, and Raft's voters follow it. A removal has these steps:
//!
//! | Duty        | Ends when                                                                     |
//! |-------------|-------------------------------------------------------------------------------|
//! | `Leaving`   | It has no role, all that it had is whole elsewhere, and no verdict can need it |
//! | `Dismissed` | Raft has unseated it                                                          |
//!
//! So the log never has fewer copies for it, and nothing is lost if the node was only cut off.

use tailrace_wire::control::Phase;
use tailrace_wire::limits::NODES_MAX;
use tailrace_wire::{ClusterState, Duty, Member, NodeId, NodeInfo, Services};
use tracing::debug;

use crate::detector::{LiveNodes, name_nodes};

pub(super) fn add(next: &mut ClusterState, info: &NodeInfo) -> Result<(), String> {
    let NodeInfo { id, address, .. } = info;
    match next
        .members
        .values()
        .find(|member| member.info.id == *id || member.info.address == *address)
    {
        Some(old) if old.info.id == *id => return Ok(()),
        Some(old) => return Err(format!("node {} has the address {address}", old.info.id)),
        None => {}
    }
    if *id <= next.last_node {
        return Err(format!("a new node needs an id above {}: none is used twice", next.last_node));
    }
    if next.members.len() >= NODES_MAX {
        return Err(format!("the cluster has the limit of {NODES_MAX} nodes"));
    }
    debug!(name: "NodeAdded", node = %id, "adding a node");
    let member = Member { down: true, duty: Duty::Arriving, ..Member::new(info.clone()) };
    next.members.insert(*id, member);
    next.last_node = *id;
    Ok(())
}

/// Gives a member another duty, unless that is unsafe.
pub(super) fn assign(next: &mut ClusterState, node: NodeId, duty: Duty) -> Result<(), String> {
    let old = match next.members.get(&node) {
        None if duty == Duty::Leaving && next.has_removed(node) => return Ok(()),
        None => return Err(format!("the cluster has no node {node}")),
        Some(member) => member.duty,
    };
    match duty {
        Duty::Arriving if old == Duty::Dismissed => {
            return Err(format!("the removal of node {node} has gone too far to be called off"));
        }
        Duty::Arriving if old <= Duty::Serving => return Ok(()),
        Duty::Arriving => {}
        _ if old >= duty => return Ok(()),
        Duty::Leaving => check_removal(next, node)?,
        _ => check_rest(next, node, next.members.len())?,
    }
    let view = next.view.number;
    next.members.entry(node).and_modify(|member| (member.duty, member.notified) = (duty, view));
    Ok(())
}

fn check_removal(state: &ClusterState, node: NodeId) -> Result<(), String> {
    let staying =
        state.members.iter().filter(|&(&id, member)| id != node && member.duty < Duty::Leaving);
    let (count, needed) = (staying.clone().count(), 2 * state.view.sequencers.len() - 1);
    if count < needed {
        return Err(format!(
            "the cluster needs {needed} nodes, and would be left with {count}. First run `tailrace \
             cluster add-node`"
        ));
    }
    let down = Vec::from_iter(staying.filter(|(_, member)| member.down).map(|(&id, _)| id));
    if !down.is_empty() && !state.is_down(node) {
        return Err(format!(
            "the cluster needs node {node} while it lacks {}. Start, reconnect or remove that first",
            name_nodes(down)
        ));
    }
    check_rest(state, node, count)
}

/// Whether the nodes that stay at work can take every role, and are a majority of so many `voters`.
fn check_rest(state: &ClusterState, node: NodeId, voters: usize) -> Result<(), String> {
    let is_at_work = |&&id: &&NodeId| id != node && !state.is_down(id) && !state.is_draining(id);
    let count = state.members.keys().filter(is_at_work).count();
    let needed = state.view.sequencers.len().max(voters / 2 + 1);
    if count < needed {
        let remedy = match state.members.keys().find(|&&id| id != node && state.is_draining(id)) {
            Some(drained) => {
                format!("Run `tailrace cluster undrain {drained}`, or add a node first")
            }
            None => "Start or add another first".into(),
        };
        return Err(format!(
            "the cluster needs {needed} nodes at work, and would have {count} without node {node}. {remedy}"
        ));
    }
    Ok(())
}

/// A writer or a leader may count on a former replica's word for a payload, until it has met a later view.
pub(super) fn reason_to_change(state: &ClusterState, services: Services) -> Option<String> {
    let (node, _) = state.members.iter().find(|&(&node, member)| {
        member.duty == Duty::Leaving
            && member.last_counted() >= state.view.number
            && services.role_of(state, node).is_none()
    })?;
    Some(format!("node {node} is leaving"))
}

/// Takes each removal a step further, if it can be. `next` must not differ in anything else. `has_right_voters`
/// is whether Raft has just the voters that it should.
pub(super) fn tend_departures(
    next: &mut ClusterState,
    controller: NodeId,
    live_nodes: &LiveNodes,
    services: Services,
    has_right_voters: bool,
    notes: &mut Vec<String>,
) {
    for (node, duty) in
        Vec::from_iter(next.members.iter().map(|(&id, field_name)| (id, field_name.duty)))
    {
        let duty = match duty {
            // A controller never unseats itself. It hands over first.
            Duty::Dismissed if node == controller => Duty::Leaving,
            _ if !has_right_voters => duty,
            Duty::Dismissed => {
                debug!(name: "NodeRemoved", %node, "removing a node");
                notes.push(format!("node {node} is removed"));
                next.members.remove(&node);
                continue;
            }
            Duty::Leaving
                if node != controller && is_dispensable(next, node, live_nodes, services) =>
            {
                Duty::Dismissed
            }
            duty => duty,
        };
        next.members.entry(node).and_modify(|member| member.duty = duty);
    }
}

fn is_dispensable(
    state: &ClusterState,
    node: NodeId,
    live_nodes: &LiveNodes,
    services: Services,
) -> bool {
    let counted = state.members[&node].last_counted();
    // The verdict on a split entry counts the nodes that may have acknowledged its payload.
    let is_past_its_payloads = live_nodes.get(state.view.leader()).is_some_and(|leader| {
        (leader.sequencer.phase, leader.sequencer.view) == (Phase::Running, state.view.number)
            && state.view.number > counted
            && leader.sequencer.oldest_ticket.is_none_or(|view| view > counted)
    });
    is_past_its_payloads
        && services.role_of(state, node).or(services.unrest(state)).is_none()
        && state.replicas().all(|endpoint| !state.is_down(endpoint.node))
        && check_removal(state, node).is_ok()
}
