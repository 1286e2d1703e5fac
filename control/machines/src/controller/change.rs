//! The controller's side of a view change.
//!
//! | Step        | Ends when                                                                 |
//! |-------------|---------------------------------------------------------------------------|
//! | `Numbering` | Raft has committed the new view's number. To hear of it is to be sealed   |
//! | `Sealing`   | A sealed node has the last view's state, or a gap has been committed      |
//! | `Installing`| Every new member has that state in place of its own                       |
//! | `Committing`| Raft has committed the view. To hear of it is to start                    |
//!
//! Only the controller that took a number gives orders for it. Whatever goes wrong, the next
//! attempt takes a new one.

use tailrace_wire::control::{ChangeTimes, Phase, STUCK_TICKS, Shortage, Task};
use tailrace_wire::{Boot, ClusterState, Durability, Gap, Monotonic, NodeId, Now, View};
use tracing::debug;

use super::evict::Health;
use super::source::are_all_sealed;
use super::{Controller, Trouble, gap, members};
use crate::detector::{LiveNode, LiveNodes, name_nodes};

/// An install gets twice the time after each that ran out, this many times.
const DOUBLINGS_MAX: u32 = 5;

struct Install {
    source: (NodeId, Boot),
    /// The leader first.
    members: Vec<(NodeId, Boot)>,
    gap: Option<Gap>,
}

enum Step {
    Numbering,
    Sealing,
    Installing(Install),
    Committing,
}

pub(super) struct Change {
    step: Step,
    step_began: Monotonic,
    step_ticks: u32,
    times: ChangeTimes,
    /// Payloads are lost, so the last view's order cannot be kept.
    needs_gap: bool,
}

impl Change {
    pub fn handle_tick(&mut self) {
        self.step_ticks = self.step_ticks.saturating_add(1);
    }

    pub fn task(&self, node: NodeId) -> Option<Task> {
        let view = self.times.view;
        match &self.step {
            &Step::Installing(Install { source: (source, source_boot), ref members, gap }) => {
                let &(_, boot) = members.iter().find(|&&(member, _)| member == node)?;
                Some(Task::Install { view, boot, source, source_boot, gap })
            }
            _ => None,
        }
    }

    /// Returns the microseconds since the last call.
    fn advance(&mut self, step: Step, now: Now) -> u64 {
        (self.step, self.step_ticks) = (step, 0);
        now.monotonic.since(std::mem::replace(&mut self.step_began, now.monotonic)) / 1000
    }
}

impl Controller {
    pub fn handle_proposed(&mut self, committed: bool, now: Now) {
        self.is_current |= committed;
        self.settle_admin_request(committed);
        let Some(mut change) = self.change.take().filter(|_| committed) else { return };
        match change.step {
            Step::Numbering => change.step = Step::Sealing,
            Step::Committing => {
                let commit_us = change.advance(Step::Committing, now);
                self.last_change = Some(ChangeTimes { commit_us, ..change.times });
                self.timeouts = 0;
                return;
            }
            Step::Sealing | Step::Installing(_) => {}
        }
        self.change = Some(change);
    }

    /// Takes the view change a step further, or begins one if it is needed.
    pub(super) fn tend_view(
        &mut self,
        state: &ClusterState,
        next: &mut ClusterState,
        live_nodes: &LiveNodes,
        now: Now,
    ) -> Result<(), Trouble> {
        if let Some(mut change) = self.change.take().filter(|own| own.times.view == state.attempt) {
            let result = self.go_on(&mut change, state, next, live_nodes, now);
            if !matches!(result, Ok(false)) {
                self.change = Some(change);
                return result.map(drop);
            }
            debug!(name: "AttemptAbandoned", view = %state.attempt, "gave up an attempt at a view");
        }
        let reason = self.reason_to_change(state, live_nodes);
        let needs_gap = reason.is_none() && self.are_payloads_lost(state, live_nodes)?;
        let Some(reason) = reason.or(needs_gap.then(|| "payloads are lost".to_owned())) else {
            return Ok(());
        };
        self.choose_members(state, live_nodes)?;
        next.attempt = state.attempt.next();
        self.notes.push(format!("beginning view {}: {reason}", next.attempt));
        let times =
            ChangeTimes { view: next.attempt, detected: now.wall, ..ChangeTimes::default() };
        self.change = Some(Change {
            step: Step::Numbering,
            step_began: now.monotonic,
            step_ticks: 0,
            times,
            needs_gap,
        });
        Ok(())
    }

    fn reason_to_change(&self, state: &ClusterState, live_nodes: &LiveNodes) -> Option<String> {
        let View { number, sequencers } = &state.view;
        if !state.has_view() {
            return Some("no view is running".to_owned());
        }
        let spares = live_nodes.up().filter(|live| !sequencers.contains(&live.node));
        let best_spare = spares.map(|live| self.evictions.health(live.node)).min();
        let is_bettered = |node| best_spare.is_some_and(|best| best < self.evictions.health(node));
        let fault = sequencers.iter().find_map(|&node| {
            let fault = match live_nodes.get(node).map(|live_node| live_node.sequencer) {
                None => "is down",
                Some(sequencer)
                    if sequencer.phase == Phase::Sealed || sequencer.view != *number =>
                {
                    "has restarted"
                }
                Some(_) if self.evictions.is_suspect(node) && best_spare == Some(Health::Fit) => {
                    "keeps appends waiting"
                }
                Some(_) if !is_bettered(node) => return None,
                Some(_) if self.evictions.is_shunned(node) => "is evicted",
                Some(_) => "is drained",
            };
            Some(format!("node {node} {fault}"))
        });
        // An emptied payload buffer casts doubt on every split entry of the view that it was emptied in.
        // The doubt after a mere restart is not worth a pause while nobody splits.
        let has_splits = live_nodes.up().any(|live| live.sequencer.oldest_ticket.is_some());
        let emptied = state
            .members
            .iter()
            .find(|(_, member)| member.born > *number || has_splits && member.torn > *number);
        let emptied =
            emptied.map(|(node, _)| format!("node {node} has restarted, and may lack payloads"));
        let reshaping = || self.reason_to_reshape(state, live_nodes);
        let asked = || {
            self.reason_to_reset_time()
                .or_else(|| members::reason_to_change(state, self.policy.services))
        };
        let raised =
            || self.wanted_level().map(|level| format!("the cluster is to be at level {level}"));
        fault.or(emptied).or_else(reshaping).or_else(asked).or_else(raised)
    }

    /// Whether the leader lacks a payload that more than f nodes have failed with.
    fn are_payloads_lost(
        &self,
        state: &ClusterState,
        live_nodes: &LiveNodes,
    ) -> Result<bool, Trouble> {
        let leader = live_nodes.get(state.view.leader()).map(|live| live.sequencer);
        let down = live_nodes.down_among(state.members.keys().copied());
        let text = match leader.and_then(|sequencer| sequencer.shortage) {
            None => return Ok(false),
            Some(Shortage::Unheard) if down.is_empty() => return Ok(false),
            Some(_) if self.accepted == Some(state.view.number) => return Ok(true),
            Some(Shortage::Lost) if self.durability == Durability::Memory => return Ok(true),
            Some(Shortage::Lost) => {
                "every copy of a split entry's payload is lost or damaged:".into()
            }
            Some(Shortage::Unheard) => {
                format!(
                    "only {} may have a split entry's payload: start that, or",
                    name_nodes(down)
                )
            }
        };
        Err(Trouble { text: format!("{text} {}", super::LOSS_REMEDY), is_loss: true })
    }

    /// Sequencers stay if they can, in their order. The controller's node comes last.
    fn choose_members(
        &self,
        state: &ClusterState,
        live_nodes: &LiveNodes,
    ) -> Result<Vec<(NodeId, Boot)>, Trouble> {
        let old = &state.view.sequencers;
        let mut nodes: Vec<_> =
            live_nodes.up().map(|live| (live.node, live.identity.boot)).collect();
        if nodes.len() < old.len() {
            let down = name_nodes(live_nodes.down_among(state.members.keys().copied()));
            let text = format!("a view needs {} sequencers: start or reconnect {down}", old.len());
            return Err(Trouble { text, is_loss: false });
        }
        nodes.sort_by_key(|&(node, _)| {
            let rank = old.iter().position(|&sequencer| sequencer == node).unwrap_or(old.len());
            (
                self.evictions.disfavour(node),
                self.evictions.is_suspect(node),
                rank,
                node == self.node,
            )
        });
        nodes.truncate(old.len());
        Ok(nodes)
    }

    /// Returns whether the attempt is still worth pursuing.
    fn go_on(
        &mut self,
        change: &mut Change,
        state: &ClusterState,
        next: &mut ClusterState,
        live_nodes: &LiveNodes,
        now: Now,
    ) -> Result<bool, Trouble> {
        match &mut change.step {
            // A peer's state claims to have this view already.
            _ if state.view.number >= state.attempt => Ok(false),
            Step::Sealing => {
                let members = self.choose_members(state, live_nodes)?;
                let lacks_gap = change.needs_gap && state.pending_gap().is_none();
                if !lacks_gap && let Some(source) = self.choose_source(state, live_nodes)? {
                    self.demote_old_copies(next, live_nodes);
                    let source = (source.node, source.identity.boot);
                    let install = Install { source, members, gap: state.pending_gap() };
                    change.times.seal_us = change.advance(Step::Installing(install), now);
                } else if are_all_sealed(state, live_nodes) {
                    let accepted = self.accepted == Some(state.view.number);
                    let found = gap::find(
                        state,
                        next,
                        live_nodes,
                        self.durability,
                        self.policy.services,
                        accepted,
                    )?;
                    if let Some(gap @ Gap { from, until, .. }) = found {
                        self.notes.push(format!("positions from {from} to below {until} are lost"));
                        if lacks_gap {
                            debug!(name: "PayloadLost", "a payload is lost, so the log needs a gap");
                        }
                        self.demote_old_copies(next, live_nodes);
                        let timestamp = gap.timestamp.min(self.latest_time(state));
                        next.gaps.push(Gap { timestamp, ..gap });
                    }
                }
                Ok(true)
            }
            Step::Installing(Install { source, members, .. }) => {
                let live_node =
                    |&(node, boot)| live_nodes.get(node).filter(|live| live.identity.boot == boot);
                let Some(installing) = members.iter().map(live_node).collect::<Option<Vec<_>>>()
                else {
                    return Ok(false);
                };
                let is_done = |live: &&LiveNode| {
                    (live.sequencer.phase, live.sequencer.view) == (Phase::Installed, state.attempt)
                };
                let late: Vec<_> =
                    installing.iter().filter(|live| !is_done(live)).map(|live| live.node).collect();
                if late.is_empty() {
                    let sequencers = members.iter().map(|&(node, _)| node).collect();
                    assert!(state.attempt > state.view.number);
                    assert_eq!(members.len(), state.view.sequencers.len());
                    next.view = View { number: state.attempt, sequencers };
                    self.notes.push(format!(
                        "view {} runs on {}",
                        state.attempt,
                        name_nodes(next.view.sequencers.clone())
                    ));
                    self.reshape(next, &installing, live_nodes);
                    self.raise_level(state, next, live_nodes);
                    self.reset_time(next, installing[0].sequencer.position);
                    change.times.install_us = change.advance(Step::Committing, now);
                    return Ok(true);
                }
                if change.step_ticks < (STUCK_TICKS / 2) << self.timeouts.min(DOUBLINGS_MAX) {
                    return Ok(live_node(source).is_some());
                }
                self.notes.push(format!(
                    "view {} was not installed by {}",
                    state.attempt,
                    name_nodes(late.clone())
                ));
                // Every other time, the fault is laid at the source's door too.
                self.timeouts += 1;
                let source = Some(source.0).filter(|_| self.timeouts.is_multiple_of(2));
                late.into_iter().chain(source).for_each(|node| self.evictions.shun(node, None));
                Ok(false)
            }
            // Nothing was proposed for it, since a peer's state claimed to have that step already.
            Step::Numbering | Step::Committing => Ok(false),
        }
    }
}
