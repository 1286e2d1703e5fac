//! The controller: it looks at what the nodes say, and works out the cluster's next state.
//!
//! | File        | Decides                                                    |
//! |-------------|------------------------------------------------------------|
//! | `evict`     | Which nodes to avoid, though they are up                   |
//! | `placement` | Who is a member, and who holds each shard                  |
//! | `change`    | The steps of a view change                                 |
//! | `reshape`   | Where a shard's positions begin and end                    |
//! | `gap`       | What is lost, once no sequencer has the last view's state  |
//! | `collect`   | When garbage is collected                                  |
//! | `tables`    | Which tables there are, and where their parts are seated   |
//! | `flows`     | Which flows there are, and who runs their tasks            |
//!
//! It stores nothing outside the state. Its successor starts whatever was unfinished again.

mod change;
mod collect;
mod evict;
mod flows;
mod gap;
mod placement;
mod reshape;
mod seats;
mod tables;

use tailrace_wire::control::{ChangeTimes, Collect, Reshaped, SILENCE_TICKS};
use tailrace_wire::probe::{Rare, reached, reached_if};
use tailrace_wire::{ClusterState, Durability, NodeId, Now, Position, StateVersion, ViewNumber};

use self::change::Change;
use self::evict::Evictions;
use self::reshape::Request;
use crate::election;
use crate::pulse::Orders;
use crate::raft::{RaftStatus, Voters};
use crate::roll::{Census, name_nodes};

/// Sizes and periods. The simulator shrinks them, to get to their edges in a short run.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Positions are reserved this many at a time, when half are left.
    pub ceiling_step: u64,
    /// For how long an evicted node is the last choice for any role.
    pub shun_ticks: u32,
}

impl Default for Policy {
    fn default() -> Self {
        Self { ceiling_step: 100_000_000, shun_ticks: 600 }
    }
}

/// Why there is no view.
struct Trouble {
    text: String,
    /// Whether `accept-loss` would end it.
    is_loss: bool,
}

pub(crate) struct Controller {
    node: NodeId,
    durability: Durability,
    policy: Policy,
    evictions: Evictions,
    change: Option<Change>,
    /// Attempts that have run out of time since the last view.
    timeouts: u32,
    /// The view whose loss the operator has accepted.
    accepted: Option<ViewNumber>,
    request: Option<Request>,
    /// The outcome of the last request, until it is taken.
    reshaped: Option<Reshaped>,
    trouble: Option<Trouble>,
    last_change: Option<ChangeTimes>,
    collect: Option<Collect>,
    ticks: u64,
    /// Since Raft was last used.
    quiet_ticks: u32,
    successor: Option<NodeId>,
    seated_at: StateVersion,
    notes: Vec<String>,
}

impl Controller {
    pub fn new(
        node: NodeId,
        durability: Durability,
        policy: Policy,
        last_change: Option<ChangeTimes>,
    ) -> Self {
        Self {
            node,
            durability,
            policy,
            evictions: Evictions::new(policy.shun_ticks),
            change: None,
            timeouts: 0,
            accepted: None,
            request: None,
            reshaped: None,
            trouble: None,
            last_change,
            collect: None,
            ticks: 0,
            quiet_ticks: 0,
            successor: None,
            seated_at: StateVersion(0),
            notes: Vec::new(),
        }
    }

    pub fn handle_tick(&mut self) {
        self.ticks += 1;
        self.evictions.handle_tick();
        self.change.iter_mut().for_each(Change::handle_tick);
        self.age_request();
        self.quiet_ticks = self.quiet_ticks.saturating_add(1);
    }

    /// There is no census while `nodes` may be starting, and so no view change.
    pub fn wait_for(&mut self, nodes: impl Iterator<Item = NodeId>) {
        let mut nodes = nodes.peekable();
        if nodes.peek().is_some() {
            let text = format!("the controller gives {} a moment to start", name_nodes(nodes));
            self.trouble = Some(Trouble { text, is_loss: false });
        }
    }

    pub fn accept_loss(&mut self, state: &ClusterState) -> Result<(), &'static str> {
        if !self.trouble.as_ref().ok_or("there is no loss to accept")?.is_loss {
            return Err("the cluster waits for something else, which `tailrace status` names");
        }
        reached(Rare::LossAccepted);
        self.accepted = Some(state.view.number);
        Ok(())
    }

    /// Returns the state that should follow `state`, if that is another. It is not called again
    /// before `handle_proposed`.
    pub fn decide(
        &mut self,
        state: &ClusterState,
        census: &Census,
        raft: &RaftStatus,
        now: Now,
    ) -> Option<ClusterState> {
        let mut next = ClusterState { version: state.version.next(), ..state.clone() };
        self.evictions.review(self.node, state, census, &mut self.notes);
        placement::tend_members(&mut next, census, &raft.voters, &mut self.notes);
        placement::tend_replicas(&mut next, census, &self.evictions, &mut self.notes);
        self.tend_request(&mut next, census);
        let tended = self.tend_view(state, &mut next, census, now);
        self.trouble = tended.err().inspect(|trouble| self.refuse(&trouble.text));
        self.tend_ceiling(&mut next, census);
        tables::tend(state, &mut next, census, &self.evictions, &mut self.notes);
        self.collect = collect::direct(state, census, self.ticks);

        let version = std::mem::replace(&mut next.version, state.version);
        if next != *state {
            (self.quiet_ticks, self.successor) = (0, None);
            return Some(ClusterState { version, ..next });
        }
        let successor = self.choose_successor(state, census);
        reached_if(successor.is_some() && self.successor.is_none(), Rare::ControllerHandedOver);
        self.successor = successor;
        None
    }

    fn tend_ceiling(&self, next: &mut ClusterState, census: &Census) {
        let step = self.policy.ceiling_step;
        let positions = census.up().map(|witness| witness.sequencer.position);
        let used = positions.chain(next.gaps.last().map(|gap| gap.until)).max().unwrap_or_default();
        next.ceiling = next.ceiling.max(Position(used.plus(step / 2).0 / step * step).plus(step));
    }

    /// A controller beside a sequencer would add an election to that sequencer's failure. The
    /// handover waits for quiet, so that it cuts nothing short.
    fn choose_successor(&self, state: &ClusterState, census: &Census) -> Option<NodeId> {
        let is_sequencer = |node| state.view.sequencers.contains(&node);
        if !state.has_view() || !is_sequencer(self.node) || self.quiet_ticks < SILENCE_TICKS {
            return None;
        }
        let own = census.get(self.node)?.stance;
        census
            .up()
            .filter(|its| !is_sequencer(its.node) && !state.is_down(its.node))
            .filter(|its| its.stance.log == own.log && its.stance.hears >= own.hears)
            .filter(|its| {
                its.disk_lag().max(its.link_lag) == 0 && !self.evictions.is_shunned(its.node)
            })
            .min_by_key(|its| election::rank(its.node, its.stance, state))
            .map(|its| its.node)
    }

    /// The voters that Raft should have, if it has others. They are named once for each state, and
    /// again whenever asked to `repeat`.
    pub fn seating(
        &mut self,
        state: &ClusterState,
        raft: &RaftStatus,
        repeat: bool,
    ) -> Option<Voters> {
        if std::mem::replace(&mut self.seated_at, state.version) == state.version && !repeat {
            return None;
        }
        let voters: Option<Voters> = (state.members.iter())
            .map(|(&node, member)| {
                Some((node, member.incarnation.or(raft.voters.get(&node).copied())?))
            })
            .collect();
        voters.filter(|voters| *voters != raft.voters)
    }

    pub fn orders(&self, node: NodeId) -> Orders {
        Orders {
            task: self.change.as_ref().and_then(|change| change.task(node)),
            collect: self.collect.clone(),
            succeed: self.successor == Some(node),
            trouble: self.trouble.as_ref().map(|trouble| trouble.text.clone()),
            last_change: self.last_change,
        }
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}
