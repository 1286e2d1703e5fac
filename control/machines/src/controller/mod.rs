//! The controller: it looks at what the nodes say, and works out the cluster's next state.
//!
//! | File        | Decides                                                    |
//! |-------------|------------------------------------------------------------|
//! | `evict`     | Which nodes to avoid, though they are up                   |
//! | `admin_requests` | What becomes of an operator's request                      |
//! | `members`   | Whether a node may be added, drained or removed            |
//! | `replicas` | Which members are up, and who holds each shard             |
//! | `shares`    | What a node that has arrived takes over                    |
//! | `memory`    | Where work goes that does not fit its node                 |
//! | `change`    | The steps of a view change                                 |
//! | `source`    | Whose state a new view starts from                         |
//! | `reshape`   | Where a shard's positions begin and end                    |
//! | `gap`       | What is lost, once no sequencer has the last view's state  |
//! | `collect`   | When garbage is collected                                  |
//! | `round`     | What each service is given to place its work by            |
//! | `restore`   | How a backup's gaps and services come back                 |
//! | `time`      | Where a reset of the log's time takes effect               |
//! | `level`     | Whether the cluster's level may rise                       |
//! | `warnings`  | What works for now, and needs an operator                  |
//!
//! It stores nothing outside the state. Its successor starts whatever was unfinished again.

mod admin_requests;
mod change;
mod collect;
mod evict;
mod gap;
mod level;
mod members;
mod memory;
mod replicas;
mod reshape;
mod restore;
mod round;
mod shares;
mod source;
mod time;
mod warnings;

use tailrace_wire::control::{ChangeTimes, Collect, SILENCE_TICKS};
use tailrace_wire::time::AgreedTime;
use tailrace_wire::{
    AdminResponse, ClusterState, Durability, Duty, NodeId, Now, Position, Services, StateVersion,
    ViewNumber,
};
use tracing::debug;

use self::admin_requests::OpenRequest;
use self::change::Change;
use self::evict::{Evictions, Health};
pub use self::round::{Candidate, Placement, Rank, Round, Unfit, pick_share};
use crate::detector::{LiveNodes, name_nodes};
use crate::election;
use crate::heartbeat::Orders;
use crate::raft::{RaftStatus, Voters};

/// What a cluster runs, and its sizes and periods. The simulator shrinks those, to get to their edges in a short run.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub services: Services,
    /// One for each service.
    pub placements: &'static [&'static dyn Placement],
    /// Positions are reserved this many at a time, when half are left.
    pub ceiling_step: u64,
    /// For how long an evicted node is the last choice for any role.
    pub shun_ticks: u32,
    /// For how long a node goes by the time and the tokens that it last heard of.
    pub lease_ns: u64,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            services: Services::default(),
            placements: &[],
            ceiling_step: 100_000_000,
            shun_ticks: 600,
            lease_ns: 2_000_000_000,
        }
    }
}

const LOSS_REMEDY: &str = "run `tailrace cluster accept-loss` to go on behind a gap";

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
    open_request: Option<OpenRequest>,
    /// On the last admin request, until it is taken.
    admin_response: Option<AdminResponse>,
    trouble: Option<Trouble>,
    last_change: Option<ChangeTimes>,
    collect: Option<Collect>,
    time: Option<AgreedTime>,
    warnings: Vec<String>,
    stored: Position,
    ticks: u64,
    /// Since Raft was last used.
    quiet_ticks: u32,
    successor: Option<NodeId>,
    /// Whether one of its proposals has been committed. Until then its state may be an old one.
    is_current: bool,
    voters_named_at: StateVersion,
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
            open_request: None,
            admin_response: None,
            trouble: None,
            last_change,
            collect: None,
            time: None,
            warnings: Vec::new(),
            stored: Position(0),
            ticks: 0,
            quiet_ticks: 0,
            successor: None,
            is_current: false,
            voters_named_at: StateVersion(0),
            notes: Vec::new(),
        }
    }

    pub fn handle_tick(&mut self) {
        self.ticks += 1;
        self.evictions.handle_tick();
        self.change.iter_mut().for_each(Change::handle_tick);
        self.age_admin_request();
        self.quiet_ticks = self.quiet_ticks.saturating_add(1);
    }

    pub fn handle_time(&mut self, time: Option<AgreedTime>) {
        self.time = time;
    }

    /// There is no live nodes while `nodes` may be starting, and so no view change.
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
        debug!(name: "LossAccepted", view = %state.view.number, "the operator has accepted a loss");
        self.accepted = Some(state.view.number);
        Ok(())
    }

    /// Returns the state that should follow `state`, if that is another. It is not called again
    /// before `handle_proposed`.
    pub fn decide(
        &mut self,
        state: &ClusterState,
        live_nodes: &LiveNodes,
        raft: &RaftStatus,
        now: Now,
    ) -> Option<ClusterState> {
        let mut next = ClusterState { version: state.version.next(), ..state.clone() };
        let services = self.policy.services;
        self.evictions.review(self.node, state, live_nodes, &mut self.notes);
        replicas::tend_members(&mut next, live_nodes, raft, &mut self.notes);
        replicas::tend_replicas(&mut next, live_nodes, &self.evictions, &mut self.notes);
        self.tend_shards(&mut next, live_nodes);
        self.vet_level(state, live_nodes);
        let tended = self.tend_view(state, &mut next, live_nodes, now);
        self.trouble = tended.err();
        match Round::new(state, &next, live_nodes, &self.evictions) {
            Some(round) => self.tend_services(state, &mut next, live_nodes, round),
            // A node's new process must not be recorded without its work being placed anew.
            None if state.members.keys().any(|&node| services.work_of(state, node).is_some()) => {
                next = ClusterState { version: next.version, ..state.clone() };
            }
            None => {}
        }
        if let Some(text) = self.trouble.as_ref().map(|trouble| trouble.text.clone()) {
            self.refuse(&text);
        }
        // While the voters are being changed, one that is not seated may be about to be.
        let has_right_voters = self.other_voters(state, raft).is_none();
        if next.is_like(state) {
            members::tend_departures(
                &mut next,
                self.node,
                live_nodes,
                services,
                has_right_voters,
                &mut self.notes,
            );
        }
        self.tend_ceiling(&mut next, live_nodes);
        self.collect = collect::direct(state, live_nodes, self.ticks, self.collect.as_ref());
        (self.warnings, self.stored) = (
            warnings::list(state, live_nodes, self.time, self.policy.placements),
            live_nodes.stored(),
        );

        // Seating is no compare-and-swap, so a proposal that changes nothing first proves the state.
        if !next.is_like(state) || !(self.is_current || has_right_voters) {
            (self.quiet_ticks, self.successor) = (0, None);
            return Some(next);
        }
        let successor = self.choose_successor(state, live_nodes);
        if successor.is_some() && self.successor.is_none() {
            debug!(name: "ControllerHandedOver", ?successor, "handing the controller's role over");
        }
        self.successor = successor;
        None
    }

    fn tend_services(
        &mut self,
        state: &ClusterState,
        next: &mut ClusterState,
        live_nodes: &LiveNodes,
        mut round: Round,
    ) {
        if next.is_like(state) {
            shares::tend(next, live_nodes, &self.evictions, &self.policy, &mut round);
        }
        // It waits for quiet, since a node takes a moment to tell that it has begun to load the last.
        if next.is_like(state) && state.has_view() && self.quiet_ticks >= SILENCE_TICKS / 2 {
            self.relieve_memory(state, next, live_nodes, &mut round);
        }
        self.policy.placements.iter().for_each(|placement| placement.place(&mut round, next));
        // Failures come first. What can wait is decided from a state that tells of them all.
        if next.is_like(state) {
            self.decide_request(state, next, live_nodes, &mut round);
        }
        self.notes.append(&mut round.notes);
    }

    /// Moves one piece of work at most.
    fn relieve_memory(
        &self,
        state: &ClusterState,
        next: &mut ClusterState,
        live_nodes: &LiveNodes,
        round: &mut Round,
    ) {
        let room = memory::find_room(state, live_nodes, &self.evictions);
        let Some((node, hopeful)) = room.filter(|(node, _)| !round.is_lost(*node)) else { return };
        let mut relieve = |unfit| {
            self.policy
                .placements
                .iter()
                .any(|placement| placement.relieve(unfit, node, round, next))
        };
        if hopeful.into_iter().any(&mut relieve) {
            debug!(name: "PartMovedForMemory", to = %node, "moving work to a node with room");
        }
    }

    fn tend_ceiling(&self, next: &mut ClusterState, live_nodes: &LiveNodes) {
        let step = self.policy.ceiling_step;
        let positions = live_nodes.up().map(|live_node| live_node.sequencer.position);
        let ends = [
            next.gaps.last().map(|gap| gap.until),
            next.restoring.map(|restoring| restoring.until),
        ];
        let used = positions.chain(ends.into_iter().flatten()).max().unwrap_or_default();
        next.ceiling = next.ceiling.max(Position(used.plus(step / 2).0 / step * step).plus(step));
    }

    /// A controller beside a sequencer would add an election to that sequencer's failure, and
    /// so would one that is drained to its own stop. The handover waits for quiet, so that it cuts nothing short.
    fn choose_successor(&self, state: &ClusterState, live_nodes: &LiveNodes) -> Option<NodeId> {
        let is_sequencer = |node| state.view.sequencers.contains(&node);
        let is_draining = state.is_draining(self.node);
        let is_amiss = is_draining || is_sequencer(self.node);
        if !state.has_view() || !is_amiss || self.quiet_ticks < SILENCE_TICKS {
            return None;
        }
        let own = live_nodes.get(self.node)?.election_state;
        live_nodes
            .up()
            .filter(|live| (is_draining || !is_sequencer(live.node)) && !state.is_down(live.node))
            .filter(|live| {
                live.election_state.log == own.log && live.election_state.hears >= own.hears
            })
            .filter(|live| live.disk_lag().max(live.link_lag) == 0)
            .filter(|live| self.evictions.health(live.node) == Health::Fit)
            .min_by_key(|live| election::rank(live.node, live.election_state, state))
            .map(|live| live.node)
    }

    /// The voters that Raft should have, if it has others. They are named once for each state, and
    /// again whenever asked to `repeat`.
    pub fn voter_change(
        &mut self,
        state: &ClusterState,
        raft: &RaftStatus,
        repeat: bool,
    ) -> Option<Voters> {
        let is_news = std::mem::replace(&mut self.voters_named_at, state.version) != state.version;
        (self.is_current && (is_news || repeat)).then(|| self.other_voters(state, raft))?
    }

    fn other_voters(&self, state: &ClusterState, raft: &RaftStatus) -> Option<Voters> {
        let voters: Voters = (state.members.iter())
            .filter(|&(&node, member)| member.duty != Duty::Dismissed || node == self.node)
            .filter_map(|(&node, member)| Some((node, member.incarnation.or(raft.voter_of(node))?)))
            .collect();
        (raft.electorates != std::slice::from_ref(&voters)).then_some(voters)
    }

    pub fn orders(&self, node: NodeId) -> Orders {
        Orders {
            task: self.change.as_ref().and_then(|change| change.task(node)),
            collect: self.collect.clone(),
            succeed: self.successor == Some(node),
            trouble: self.trouble.as_ref().map(|trouble| trouble.text.clone()),
            warnings: self.warnings.clone(),
            stored: self.stored,
            last_change: self.last_change,
        }
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}
