//! Choosing the sequencer whose state a new view starts from.
//!
//! A sequencer that has run since the last view has all that was acknowledged. One that has restarted has
//! what its disk had, and that may be an old copy, as after a virtual machine's snapshot is put back. It
//! cannot tell by itself. So its state is held against what the replicas and the other nodes know, and
//! against the other sequencers' states.

use std::cmp::Reverse;

use tailrace_wire::control::Holding;
use tailrace_wire::{ClusterState, Position, ViewNumber};
use tracing::debug;

use super::{Controller, Trouble, replicas};
use crate::detector::{LiveNode, LiveNodes, name_nodes};

impl Controller {
    /// Any sealed node with the last view's whole state will do, even one that got it in a failed
    /// attempt. Whatever is less certain waits until all that are up have answered.
    pub(super) fn choose_source<'a>(
        &self,
        state: &ClusterState,
        live_nodes: &LiveNodes<'a>,
    ) -> Result<Option<LiveNode<'a>>, Trouble> {
        let (last, are_all_sealed) = (state.view.number, are_all_sealed(state, live_nodes));
        let sealed = live_nodes.up().filter(|live| live.sequencer.promised == state.attempt);
        if last == ViewNumber(0) {
            let is_fit = |live: &LiveNode| {
                last == ViewNumber(0) || state.view.sequencers.contains(&live.node)
            };
            return Ok(sealed
                .filter(is_fit)
                .min_by_key(|live| self.evictions.disfavour(live.node)));
        }
        let down = live_nodes.down_among(state.view.sequencers.iter().copied());
        let may_wait = !down.is_empty() && self.accepted != Some(last);
        if state.pending_gap().is_some() {
            let best = best_names(state, live_nodes).filter(|_| are_all_sealed);
            if may_wait && best.is_some_and(|live| live.sequencer.view < last) {
                let (nodes, remedy) = (name_nodes(down), super::LOSS_REMEDY);
                let text = format!(
                    "only {nodes} may have the latest names, trims and cursors: start that, or {remedy}"
                );
                return Err(Trouble { text, is_loss: true });
            }
            return Ok(best);
        }
        let (ordered, leader) = (surely_ordered(live_nodes), live_nodes.get(state.view.leader()));
        let best = sealed
            .filter(|live| live.sequencer.view >= last && live.sequencer.holding > Holding::Names)
            .filter(|live| live.sequencer.position >= ordered)
            .min_by_key(|live| {
                (Reverse(credit(live, leader)), self.evictions.disfavour(live.node))
            });
        let Some(source) = best else { return Ok(None) };
        if (source.sequencer.has_restarted || self.evictions.is_shunned(source.node))
            && !are_all_sealed
        {
            return Ok(None);
        }
        if source.sequencer.has_restarted && source.election_state.is_new && !down.is_empty() {
            let text = format!("the controller gives {} a moment to start", name_nodes(down));
            return Err(Trouble { text, is_loss: false });
        }
        // Damage to a journal's last write looks like a tear, so another's word comes first.
        let has_whole = |live: LiveNode| {
            live.sequencer.view >= last && live.sequencer.holding == Holding::Whole
        };
        if !live_nodes.up().any(has_whole) && may_wait {
            let text = format!(
                "the last write of node {}'s journal is unreadable, and only {} can tell whether \
                 it was acknowledged: start that, or run `tailrace cluster accept-loss`",
                source.node,
                name_nodes(down)
            );
            return Err(Trouble { text, is_loss: true });
        }
        if source.sequencer.view > last {
            debug!(name: "SourceFromFailedAttempt", source = %source.node, "the next view starts from a failed attempt's state");
        }
        if source.node != state.view.leader() {
            debug!(name: "SourceIsFollower", source = %source.node, "the next view starts from a follower's state");
        }
        Ok(Some(source))
    }

    /// Whatever else such a node has kept is in doubt too, so it counts as emptied.
    pub(super) fn demote_old_copies(&mut self, next: &mut ClusterState, live_nodes: &LiveNodes) {
        for node in Vec::from_iter(old_copies(next, live_nodes).map(|live| live.node)) {
            debug!(name: "OldCopyFoundOut", %node, "found an old copy of a directory");
            self.notes.push(format!(
                "node {node} has an old copy of its directory, and rejoins as if that were empty"
            ));
            next.members
                .entry(node)
                .and_modify(|member| member.born = member.born.max(next.attempt));
            replicas::doubt_replicas(next, node);
        }
    }
}

pub(super) fn are_all_sealed(state: &ClusterState, live_nodes: &LiveNodes) -> bool {
    live_nodes.up().all(|live| live.sequencer.promised == state.attempt)
}

/// The sealed sequencers of the last view that lack some of what every one of them has had.
pub(super) fn old_copies<'a>(
    state: &ClusterState,
    live_nodes: &LiveNodes<'a>,
) -> impl Iterator<Item = LiveNode<'a>> {
    let (ordered, has_gap) = (surely_ordered(live_nodes), state.pending_gap().is_some());
    live_nodes.up().filter(move |LiveNode { node, sequencer, .. }| {
        (state.view.sequencers.contains(node) && sequencer.promised == state.attempt && !has_gap)
            && sequencer.holding > Holding::Names
            && (sequencer.view < state.view.number || sequencer.position < ordered)
    })
}

/// A position reaches a replica only once every sequencer has it.
fn surely_ordered(live_nodes: &LiveNodes) -> Position {
    let replicas = live_nodes.up().flat_map(|live| &live.roles.replicas);
    replicas.map(|replica| replica.end).fold(live_nodes.stored(), Ord::max)
}

/// Sorts the likeliest to have everything last. Of two that are intact either will do, so it costs nothing
/// to prefer the one that has got further. A follower may hold a dead writer's entries that the leader
/// never had, so more pending entries count only beside all of the leader's.
fn credit(live: &LiveNode, leader: Option<LiveNode>) -> impl Ord + use<> {
    let own = live.sequencer;
    let has = |(writer, last)| own.pending.get(writer) >= Some(last);
    let has_leaders = leader.is_none_or(|leader| leader.sequencer.pending.iter().all(has));
    let pending = own.pending.values().fold(0, |sum: u64, last| sum.saturating_add(last.0));
    let progress = (own.batch, own.holding, has_leaders, pending);
    (!own.has_restarted, Some(progress).filter(|_| own.has_restarted), own.holding)
}

/// The node that knows the most of the streams. One from an older view may know of changes that
/// never became final, so it comes second.
pub(super) fn best_names<'a>(
    state: &ClusterState,
    live_nodes: &LiveNodes<'a>,
) -> Option<LiveNode<'a>> {
    live_nodes
        .up()
        .max_by_key(|live| (live.sequencer.view.min(state.view.number), live.sequencer.catalog))
}
