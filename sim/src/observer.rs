//! What is known of a run from outside: the clients' history, and whether each gap was called for.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_control_machines::{Output, RaftRequest};
use tailrace_history::{Gap, History, groups, tables};
use tailrace_wire::control::{Directive, Phase, RolesReport, Task};
use tailrace_wire::{Boot, ClusterState, Durability, Position, View, ViewNumber};

use crate::fault::Crash;
use crate::party::{Party, node_of, party_of};
use crate::shape::Shape;

/// A point in a view change, for a fault to aim at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The controller proposes the view's number.
    Numbering,
    /// A node hears of that, and is about to be sealed.
    Sealing,
    /// A node is told to install.
    Installing,
    /// The controller proposes the view.
    Committing,
    /// The view has been committed.
    Starting,
}

#[derive(Default)]
pub(crate) struct Observer {
    pub history: History,
    pub tables: tables::History,
    pub groups: groups::History,
    pub kafka_acks: usize,
    pub commits: usize,
    /// Sums up every step, to show that a replay is exact.
    digest: u64,
    is_tracing: bool,
    /// The last of each node, for the trace.
    reports: BTreeMap<Party, RolesReport>,
    /// The moments that have passed in this step, and on which node.
    moments: Vec<(Moment, Party)>,
    /// When each node last lost its memory, and when each view's number was taken.
    crashed: BTreeMap<Party, u64>,
    numbered: BTreeMap<ViewNumber, u64>,
    /// The same, or when the controller learnt of it from the node's next process.
    forgot: BTreeMap<Party, u64>,
    unreturned: BTreeSet<Party>,
    /// The log was on all its replicas' disks as far as this.
    freed: Position,
    /// And so was all that had been acknowledged before this time.
    freed_at: u64,
    /// Whether any client splits, and when the view that last held nothing was numbered.
    has_splits: bool,
    drained: u64,
    /// The operator has accepted a loss, or stored records have been damaged.
    is_loss_accepted: bool,
    is_store_damaged: bool,
    have_all_clocks_jumped: bool,
    wrong_gap: Option<String>,
}

impl Observer {
    pub fn note_step(&mut self, now: u64, party: Party) {
        self.digest =
            (self.digest.rotate_left(5) ^ now ^ party as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    pub fn trace(&self, now: u64, text: std::fmt::Arguments) {
        if self.is_tracing {
            eprintln!("{:>6}.{:03} ms  {text}", now / 1_000_000, now / 1000 % 1000);
        }
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub fn set_tracing(&mut self, is_tracing: bool) {
        self.is_tracing = is_tracing;
    }

    pub fn trace_reports(&self, now: u64) {
        for (node, report) in &self.reports {
            self.trace(now, format_args!("node {}: {report:?}", node_of(*node)));
        }
    }

    pub fn pop_moment(&mut self) -> Option<(Moment, Party)> {
        self.moments.pop()
    }

    /// Describes a gap that the faults do not account for, if there was one.
    pub fn take_wrong_gap(&mut self) -> Option<String> {
        self.wrong_gap.take()
    }

    pub fn note_splits(&mut self, has_splits: bool) {
        self.has_splits = has_splits;
    }

    pub fn note_store_damaged(&mut self) {
        self.is_store_damaged = true;
    }

    pub fn note_loss_accepted(&mut self) {
        self.is_loss_accepted = true;
    }

    pub fn is_loss_accepted(&self) -> bool {
        self.is_loss_accepted
    }

    pub fn note_all_clocks_jumped(&mut self) {
        self.have_all_clocks_jumped = true;
    }

    pub fn have_all_clocks_jumped(&self) -> bool {
        self.have_all_clocks_jumped
    }

    pub fn note_end(&mut self, node: Party, crash: Crash, now: u64) {
        if crash != Crash::CleanStop {
            self.crashed.insert(node, now);
            self.forgot.insert(node, now);
            self.unreturned.insert(node);
        }
    }

    /// Whether a gap may have taken records that were on the shards' disks.
    pub fn may_have_lost_stored(&self) -> bool {
        self.is_store_damaged || self.is_loss_accepted
    }

    pub fn have_all_crashed(&self, view: &View) -> bool {
        let numbered = self.numbered.get(&view.number);
        view.sequencers.iter().all(|&node| self.crashed.get(&party_of(node)) >= numbered)
    }

    /// Whether more than f nodes have lost their memory since all that the log then had was freed.
    fn may_have_lost_payloads(&self, faults: usize) -> bool {
        self.has_splits
            && self.forgot.values().filter(|&&time| time >= self.drained).count() > faults
    }

    pub fn note_report(&mut self, node: Party, report: &RolesReport, held_bytes: usize, now: u64) {
        if self.is_tracing {
            self.reports.insert(node, report.clone());
        }
        let running = report
            .sequencer
            .iter()
            .filter(|sequencer| sequencer.phase == Phase::Running && held_bytes == 0);
        let numbered =
            running.clone().filter_map(|sequencer| self.numbered.get(&sequencer.view).copied());
        self.drained = numbered.fold(self.drained, u64::max);
        if running.clone().any(|sequencer| self.numbered.keys().last() == Some(&sequencer.view)) {
            self.freed_at = now;
        }
        self.freed = running.map(|sequencer| sequencer.position).fold(self.freed, Position::max);
    }

    pub fn note_output(&mut self, node: Party, output: &Output, known: &ClusterState, now: u64) {
        let moment = match output {
            Output::Raft(RaftRequest::Propose(_, next)) if next.attempt > known.attempt => {
                Moment::Numbering
            }
            Output::Raft(RaftRequest::Propose(_, next)) if brings_view(next, known) => {
                Moment::Committing
            }
            Output::Direct(Directive::State(state)) if !state.has_view() => Moment::Sealing,
            Output::Direct(Directive::Task(Task::Install { .. })) => Moment::Installing,
            Output::Note(text) | Output::Warn(text) => {
                return self.trace(now, format_args!("node {}: {text}", node_of(node)));
            }
            Output::Publish(status) => {
                let (node, controller, trouble) =
                    (node_of(node), status.controller, &status.trouble);
                return self
                    .trace(now, format_args!("node {node}: follows {controller:?}; {trouble:?}"));
            }
            _ => return,
        };
        self.moments.push((moment, node));
    }

    /// `next` is about to replace `state` as the committed one.
    pub fn note_commit(
        &mut self,
        state: &ClusterState,
        next: &ClusterState,
        shape: &Shape,
        boot_of: impl Fn(Party) -> Option<Boot>,
        now: u64,
    ) {
        self.numbered.entry(next.attempt).or_insert(now);
        for (node, member) in &next.members {
            let party = party_of(*node);
            if member.boot == boot_of(party) && self.unreturned.remove(&party) {
                self.forgot.insert(party, now);
            }
        }
        if next.view != state.view {
            self.trace(now, format_args!("committed {:?}", next.view));
            self.moments.push((Moment::Starting, party_of(next.view.leader())));
        }
        let Some(gap) = next.gaps.get(state.gaps.len()) else { return };
        self.history.gaps.push(Gap { positions: gap.from.0..gap.until.0, recorded: now });
        let safe = if self.may_have_lost_stored() { 0 } else { self.freed_at };
        self.tables.rollbacks.push(tables::Rollback { safe, recorded: now });
        let is_called_for = shape.durability == Durability::Memory
            && (self.have_all_crashed(&state.view) || self.may_have_lost_payloads(shape.faults))
            && (gap.from >= self.freed || self.is_store_damaged);
        if !is_called_for && !self.is_loss_accepted {
            self.wrong_gap = Some(format!("{gap:?}, with the log freed to {}", self.freed));
        }
    }
}

/// A monitor that starts before the commit already knows its own proposal.
fn brings_view(next: &ClusterState, known: &ClusterState) -> bool {
    next.view != known.view || next.version == known.version
}
