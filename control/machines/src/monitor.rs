//! A node's part in the control plane.

use std::collections::VecDeque;
use std::sync::Arc;

use tailrace_wire::access::TokenLease;
use tailrace_wire::control::{Collect, ControlStatus, Directive, RolesReport, STUCK_TICKS, Task};
use tailrace_wire::time::AgreedTime;
use tailrace_wire::{
    AdminRequest, AdminResponse, ClusterMap, ClusterState, Durability, Gap, Level, Malformed,
    NodeId, Now, Outdated, Position, ViewNumber,
};
use tracing::debug;

use crate::clocks::Clocks;
use crate::controller::{Controller, Policy};
use crate::cores::Cores;
use crate::detector::Detector;
use crate::election::{self, Election};
use crate::heartbeat::{Beats, ElectionState, Heartbeat, Identity, Orders, Report};
use crate::lease::Lease;
use crate::memo::{Memo, Saving};
use crate::pace::{self, Pace};
use crate::raft::{RaftRequest, RaftStatus, Term};
use crate::{Output, changes};

struct Proposal {
    state: Arc<ClusterState>,
    waited_ticks: u32,
    /// They are true only if it is committed.
    notes: Vec<String>,
}

pub struct Monitor {
    node: NodeId,
    level_max: Level,
    durability: Durability,
    policy: Policy,
    state: Arc<ClusterState>,
    raft: RaftStatus,
    detector: Detector,
    cores: Cores,
    election: Election,
    clocks: Clocks,
    lease: Lease,
    /// What the cores were last told of those two.
    told_time: Option<AgreedTime>,
    told_lease: TokenLease,
    /// See [`Memo::stored`].
    stored: Position,
    saving: Saving,
    controller: Option<Controller>,
    /// At most one is out, and it is of the present term.
    proposal: Option<Proposal>,
    pace: Pace,
    task: Option<Task>,
    collect: Option<Collect>,
    control_status: ControlStatus,
    has_news: bool,
    has_ticked: bool,
    outputs: VecDeque<Output>,
}

impl Monitor {
    pub fn new(
        node: NodeId,
        identity: Identity,
        map: &ClusterMap,
        cores: usize,
        policy: Policy,
        raft: RaftStatus,
        memo: Memo,
    ) -> Self {
        let mut detector = Detector::new(&map.state);
        detector.handle_link(node, Some(identity));
        Self {
            node,
            level_max: identity.level_max,
            durability: map.durability,
            policy,
            state: map.state.clone(),
            raft,
            detector,
            cores: Cores::new(cores),
            election: Election::new(identity.boot),
            clocks: Clocks::new(policy.lease_ns, memo.steady),
            lease: Lease::new(policy.lease_ns),
            told_time: None,
            told_lease: TokenLease::default(),
            stored: memo.stored,
            saving: Saving::new(memo),
            controller: None,
            proposal: None,
            pace: Pace::default(),
            task: None,
            collect: None,
            control_status: ControlStatus::default(),
            has_news: true,
            has_ticked: false,
            outputs: VecDeque::new(),
        }
    }

    pub fn state(&self) -> &Arc<ClusterState> {
        &self.state
    }

    pub fn has_controller(&self) -> bool {
        self.control_status.controller.is_some()
    }

    pub fn handle_tick(&mut self) {
        self.detector.handle_tick();
        if let Some(core) = self.cores.handle_tick() {
            self.outputs.push_back(Output::Note(format!("core {core} has stalled, and is silent")));
        }
        self.election.handle_tick();
        self.saving.handle_tick();
        self.controller.iter_mut().for_each(Controller::handle_tick);
        if let Some(Proposal { waited_ticks, .. }) = &mut self.proposal {
            *waited_ticks = waited_ticks.saturating_add(1);
        }
        // A core's mailbox drops what does not fit, so whatever matters is said again.
        if self.cores.report(self.stored).is_some_and(|own| own.roles.version < self.state.version)
        {
            self.outputs.push_back(Output::Direct(Directive::State(self.state.clone())));
        }
        self.outputs.push_back(Output::Direct(Directive::Tick));
        self.pace.handle_tick();
        self.collect.take_if(|collect| !collect.queried_shards.is_empty());
        (self.task, self.has_news, self.has_ticked) = (None, true, true);
    }

    pub fn handle_report(&mut self, core: usize, report: RolesReport) {
        self.has_news |= self.cores.handle_report(core, report);
    }

    /// A connection to another monitor has been made or, with `None`, has broken.
    pub fn handle_link(&mut self, node: NodeId, identity: Option<Identity>) {
        assert_ne!(node, self.node);
        debug!(%node, is_up = identity.is_some(), "a link between monitors has changed");
        self.detector.handle_link(node, identity);
        self.lease.handle_link(node);
        self.pace.handle_link(node);
        self.has_news = true;
    }

    pub fn handle_heartbeat(
        &mut self,
        node: NodeId,
        mut heartbeat: Heartbeat,
        now: Now,
    ) -> Result<(), Malformed> {
        if let Some(Orders { task: Some(Task::Install { source, gap, .. }), .. }) =
            &heartbeat.orders
        {
            if !gap.iter().all(Gap::is_sound) {
                return Err(Malformed("an install that cannot be done"));
            }
            // These are a former controller's, which has yet to hear of that.
            if self.state.has_removed(*source) {
                heartbeat.orders = None;
            }
        }
        heartbeat.state.take().map_or(Ok(()), |state| self.handle_committed(state))?;
        self.clocks.handle_readings(node, std::mem::take(&mut heartbeat.readings), now);
        self.lease.handle_voucher(
            node,
            heartbeat.election_state.version,
            std::mem::take(&mut heartbeat.voucher),
        );
        self.has_news |= self.detector.handle_heartbeat(node, heartbeat) || self.lacks_lease(now);
        Ok(())
    }

    pub fn handle_raft(&mut self, status: RaftStatus) {
        if !status.leads || status.term != self.raft.term {
            self.proposal = None;
            self.resign();
        }
        if status.term > self.raft.term {
            self.election.handle_new_term();
        }
        self.has_news |= self.raft != status;
        self.raft = status;
    }

    pub fn handle_committed(&mut self, state: Arc<ClusterState>) -> Result<(), Malformed> {
        if state.level > self.level_max {
            let outdated = Outdated { cluster: state.level, node: self.level_max };
            self.outputs.push_back(Output::Outdated(outdated));
        } else if state.version > self.state.version {
            debug!(version = %state.version, view = %state.view.number, attempt = %state.attempt, "took a new state");
            self.policy.services.check(&state, &self.state)?;
            self.detector.handle_state(&state);
            self.outputs.push_back(match state.has_removed(self.node) {
                true => Output::Removed,
                false => Output::Direct(Directive::State(state.clone())),
            });
            (self.state, self.has_news) = (state, true);
        }
        Ok(())
    }

    /// Takes the answer to [`RaftRequest::Propose`]. `false` may also mean that it is unknown.
    pub fn handle_proposed(&mut self, term: Term, committed: bool, now: Now) {
        let Some(Proposal { state, notes, .. }) = self.proposal.take_if(|_| term == self.raft.term)
        else {
            return;
        };
        if committed {
            self.handle_committed(state).expect("the controller makes sound states");
            self.outputs.extend(notes.into_iter().map(Output::Note));
        }
        self.controller.iter_mut().for_each(|own| own.handle_proposed(committed, now));
        self.has_news |= committed;
    }

    /// The operator gives up what only nodes that are down may have.
    pub fn accept_loss(&mut self) -> Result<(), &'static str> {
        self.has_news = true;
        self.controller.as_mut().ok_or("this node is not the controller")?.accept_loss(&self.state)
    }

    /// Takes an operator's request, or turns it down at once. It has one at a time.
    pub fn admin_request(&mut self, admin_request: AdminRequest) -> Result<(), AdminResponse> {
        self.has_news = true;
        self.controller
            .as_mut()
            .ok_or(AdminResponse::Elsewhere)?
            .take_request(&self.state, admin_request)
    }

    pub fn poll(&mut self, now: Now) -> Option<Output> {
        if self.outputs.is_empty() && std::mem::take(&mut self.has_news) {
            self.think(now);
        }
        let admin_response =
            || self.controller.as_mut()?.take_admin_response().map(Output::AdminResponse);
        self.outputs.pop_front().or_else(admin_response)
    }

    fn resign(&mut self) {
        let outcome = self.controller.take().and_then(Controller::resign);
        self.outputs.extend(outcome.map(Output::AdminResponse));
    }

    fn think(&mut self, now: Now) {
        // Until the cores have spoken, it cannot say whether the node is empty.
        let Some(report) = self.cores.report(self.stored) else { return };
        let has_ticked = std::mem::take(&mut self.has_ticked);
        self.keep_time(now, has_ticked);
        let election_state = self.take_election_state(&report, has_ticked);
        let ticks = self.detector.beats(self.node).own;
        let beats = Beats { own: ticks, echo: ticks, skips: 0 };
        let own = Heartbeat {
            election_state,
            report: Some(report.clone()),
            beats,
            ..Heartbeat::default()
        };
        self.detector.handle_heartbeat(self.node, own);
        let request = self.election.poll(self.node, &self.raft, &self.detector, &self.state);
        if let Some(request) = &request {
            debug!(?request, term = self.raft.term.0, "seeking a controller");
        }
        self.outputs.extend(request.map(Output::Raft));
        self.control(now, has_ticked);
        self.speak(election_state, &report, now);
        let orders = match &self.controller {
            Some(controller) => Some(controller.orders(self.node)),
            None => election_state
                .follows
                .and_then(|node| self.detector.heartbeat(node)?.orders.clone()),
        };
        self.obey(orders, election_state, &report.roles, now);
        self.remember();
    }

    fn lacks_lease(&self, now: Now) -> bool {
        !self.state.tokens.is_empty() && self.told_lease.until <= now.monotonic
    }

    /// The cores hear of the time and the lease on every tick, and at once if they have none.
    fn keep_time(&mut self, now: Now, has_ticked: bool) {
        self.clocks.update(self.node, &self.state, now);
        let is_due = has_ticked || !self.told_time.is_some_and(|told| told.is_valid(now));
        if let Some(agreed) = self.clocks.agreed(now).filter(|_| is_due) {
            self.told_time = Some(agreed);
            self.outputs.push_back(Output::Direct(Directive::Time(agreed)));
        }
        let lease = self.lease.renew(&self.state, now.monotonic);
        let is_due = has_ticked && !self.state.tokens.is_empty() || self.lacks_lease(now);
        if is_due && lease.until > now.monotonic {
            self.told_lease = lease;
            self.outputs.push_back(Output::Direct(Directive::Lease(lease)));
        }
    }

    fn remember(&mut self) {
        let (state, node) = (&self.state, self.node);
        let has_journal =
            self.durability == Durability::Disk && state.view.sequencers.contains(&node);
        let mut shards = state
            .layout
            .shards
            .iter()
            .filter(|shard| shard.is_lasting() && shard.external_store.is_none());
        let has_replica =
            shards.any(|shard| shard.replicas.iter().any(|replica| replica.node == node));
        let memo = Memo { stored: self.stored, steady: self.clocks.steady() };
        self.outputs
            .extend(self.saving.poll(memo, has_journal || has_replica).map(Output::Remember));
    }

    /// Takes the controller's office up, or lays it down.
    fn take_election_state(&mut self, report: &Report, has_ticked: bool) -> ElectionState {
        let (node, raft) = (self.node, &self.raft);
        let others = || self.detector.heard().filter(|&(other, ..)| other != node);
        let is_outranked =
            others().any(|(.., heartbeat)| heartbeat.election_state.term > raft.term);
        let is_able = raft.is_quorum(|voter, incarnation| {
            voter == node || self.detector.election_state(voter, incarnation).is_some()
        }) && self.proposal.as_ref().is_none_or(|out| out.waited_ticks < STUCK_TICKS);
        let leads = raft.leads && is_able && !is_outranked;
        let rivals = others().filter(|(.., heartbeat)| heartbeat.orders.is_some());
        let rival = rivals
            .max_by_key(|(.., heartbeat)| heartbeat.election_state.term)
            .map(|(node, ..)| node);
        let has_had_view = report.roles.sequencer.iter().any(|own| own.view > ViewNumber(0));
        let election_state = ElectionState {
            term: raft.term,
            log: raft.log,
            founded: raft.log.entries > 0 || has_had_view,
            is_new: self.detector.is_new(),
            follows: if leads { Some(node) } else { rival },
            hears: 1 + others().count(),
            version: self.state.version,
            members_hash: self.detector.members_hash,
        };
        if raft.leads && is_outranked && has_ticked {
            self.outputs.push_back(Output::Raft(RaftRequest::Heartbeat));
        }
        if !leads {
            if self.controller.is_some() && !is_able {
                debug!(name: "ControllerAbdicated", "no longer the controller: a majority is out of reach");
            }
            self.resign();
        } else if self.controller.is_none() {
            self.detector.expect_reports();
            let last_change = self.control_status.last_change;
            self.controller =
                Some(Controller::new(node, self.durability, self.policy, last_change));
        }
        election_state
    }

    fn control(&mut self, now: Now, has_ticked: bool) {
        let Some(controller) = &mut self.controller else { return };
        if self.proposal.is_some() {
            return;
        }
        let Some(live_nodes) = self.detector.live_nodes(&self.state) else {
            return controller
                .wait_for(self.detector.unheard().filter(|&node| !self.state.is_down(node)));
        };
        controller.handle_time(self.clocks.agreed(now));
        let next = controller.decide(&self.state, &live_nodes, &self.raft, now).map(Arc::new);
        let notes = controller.take_notes();
        let voters = controller.voter_change(&self.state, &self.raft, has_ticked);
        self.outputs.extend(voters.map(|voters| Output::Raft(RaftRequest::SetVoters(voters))));
        if next.as_ref().is_some_and(|next| self.policy.services.check(next, &self.state).is_err())
        {
            // Some node has reported nonsense.
            controller.handle_proposed(false, now);
        } else if let Some(state) = next {
            self.outputs
                .push_back(Output::Raft(RaftRequest::Propose(self.raft.term, state.clone())));
            self.proposal = Some(Proposal { state, waited_ticks: 0, notes });
        } else {
            self.outputs.extend(notes.into_iter().map(Output::Note));
        }
    }

    fn speak(&mut self, election_state: ElectionState, report: &Report, now: Now) {
        for node in self.detector.connected().filter(|&node| node != self.node) {
            let orders = self.controller.as_ref().map(|controller| controller.orders(node));
            let report = (election_state.follows == Some(node)).then(|| report.clone());
            let heartbeat = Heartbeat { election_state, report, orders, ..Heartbeat::default() };
            let said = self.detector.heartbeat(node).map(|heartbeat| heartbeat.election_state);
            let skips = pace::skips(&self.state, &heartbeat, said);
            if self.pace.is_due(node, &heartbeat, skips) {
                let is_behind = said.is_none_or(|other| other.version < election_state.version);
                // A controller that has restarted may have forgotten what it committed, and a node
                // that knows other members may have no link to the controller.
                let must_know = (heartbeat.orders.is_some() || heartbeat.report.is_some())
                    || said.is_some_and(|other| other.members_hash != election_state.members_hash);
                let state = (is_behind && must_know).then(|| self.state.clone());
                let (beats, readings) =
                    (Beats { skips, ..self.detector.beats(node) }, self.clocks.readings(now));
                let voucher = self.lease.voucher(node, now.monotonic);
                let whole = Heartbeat { state, beats, readings, voucher, ..heartbeat.clone() };
                self.outputs.push_back(Output::Send(node, Box::new(whole)));
                self.pace.handle_sent(node, heartbeat, skips);
            }
        }
    }

    fn obey(
        &mut self,
        orders: Option<Orders>,
        election_state: ElectionState,
        roles: &RolesReport,
        now: Now,
    ) {
        let Orders { task, collect, trouble, warnings, stored, last_change, .. } = orders
            .unwrap_or_else(|| Orders {
                trouble: Some(election::trouble(&self.detector)),
                ..Orders::default()
            });
        self.stored = self.stored.max(stored);
        if self.task != task {
            self.outputs.extend(task.clone().map(|task| Output::Direct(Directive::Task(task))));
            self.task = task;
        }
        if self.collect != collect {
            self.outputs.extend(collect.clone().map(Directive::Collect).map(Output::Direct));
            self.collect = collect;
        }
        let is_guest = !self.state.members.contains_key(&self.node);
        let as_guest = || format!("node {} waits for `tailrace cluster add-node`", self.node);
        let control_status = ControlStatus {
            founded: election_state.founded,
            controller: election_state.follows,
            trouble: is_guest.then(as_guest).or(trouble),
            last_change: last_change.or(self.control_status.last_change),
            warnings,
            clock_skew_ms: self.clocks.agreed(now).map(|agreed| skew_ms(agreed, now)),
            token_lease_ms: self.policy.lease_ns / 1_000_000,
            memory: roles.memory.clone(),
            disk_full: roles.is_disk_full(),
            damaged: roles.replicas.iter().map(|replica| replica.damaged).sum(),
            unreached: roles.unreached.iter().map(|&(shard, _)| shard).collect(),
        };
        if self.control_status != control_status {
            self.outputs.extend(changes::tell(&self.control_status, &control_status));
            self.outputs.push_back(Output::Publish(control_status.clone()));
            self.control_status = control_status;
        }
    }
}

fn skew_ms(agreed: AgreedTime, now: Now) -> i64 {
    ((i128::from(now.wall.0) - i128::from(agreed.time.0)) / 1_000_000) as i64
}
