//! The roles of one core, without its I/O: which of them each link belongs to, whom they call,
//! and what they report to the control plane.

mod calls;
mod guard;
mod role;
mod role_set;
mod scope;
mod tables;
mod throttle;

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tailrace_dataplane_machines::metrics::Metrics;
use tailrace_dataplane_machines::{Machine, Peer, Relay, Setup};
use tailrace_ssd::{Done, Request, StorageError, Volume};
use tailrace_tables::{TableHost, TableHostSetup};
use tailrace_wire::access::{Pass, Rights};
use tailrace_wire::control::{Directive, RolesReport};
use tailrace_wire::message::{AppendRefused, Refused};
use tailrace_wire::meter::Meter;
use tailrace_wire::{
    Assignment, ClusterState, Frame, Handled, KINDS_END, LinkId, Malformed, Message, Monotonic,
    NodeId, Now, Outbox, Refusal, Service, ShardId, TokenNumber, take,
};

pub use self::calls::Call;
use self::calls::Calls;
use self::guard::Guard;
use self::role::Role;
pub use self::role_set::RoleIndex;
use self::role_set::RoleSet;
use self::scope::Scopes;
use self::tables::TablesRole;
use self::throttle::{FOLLOWER_LEAD_NS, Throttle};
use crate::NodeMetrics;

/// News of a view takes far less than this to reach a node that is not cut off.
const EARLY_TICKS: u64 = 4;

/// The roles of a new cluster. Every node has every role, and the cluster's state says which of them are at work.
pub fn founding_roles(setup: &Setup, cores: usize) -> impl Iterator<Item = Service> + use<> {
    let shards = setup.map.state.layout.shard_ids().map(Service::Shard);
    let others = [Service::Sequencer, Service::Agent, Service::StateWatch];
    others.into_iter().chain(shards).chain((0..cores as u16).map(Service::Core))
}

/// Makes a role, from its files if it keeps any.
pub fn open_role(
    setup: &Setup,
    tuning: tailrace_tables::Tuning,
    service: Service,
    volume: Option<&mut dyn Volume>,
) -> Result<Box<dyn Machine>, StorageError> {
    let Service::Core(core) = service else {
        return tailrace_dataplane_machines::open_role(setup, service, volume);
    };
    let Setup { node, boot, map, services, memory, .. } = setup.clone();
    let (assignment, state) = (Assignment { node, core }, map.state);
    let setup = TableHostSetup { assignment, boot, state, services, tuning, memory };
    Ok(Box::new(TablesRole(TableHost::new(setup))))
}

#[derive(Clone, Copy)]
struct Owner {
    role: RoleIndex,
    peer: Peer,
    rights: Rights,
    token: TokenNumber,
}

pub struct Host {
    node: NodeId,
    roles: RoleSet,
    /// By the slot of the link.
    owners: Vec<Option<Owner>>,
    guard: Guard,
    scopes: Scopes,
    throttle: Throttle,
    calls: Calls,
    dials: VecDeque<Call>,
    state: Arc<ClusterState>,
    /// The state's shards that it has no role for.
    lacking: Vec<ShardId>,
    has_jetstream: bool,
    /// Links that wait with a frame of a view that this node has not heard of, and since when.
    early: BTreeMap<LinkId, u64>,
    ticks: u64,
    report_due: bool,
}

impl Host {
    /// Every host has a relay.
    pub const RELAY: RoleIndex = RoleIndex(0);

    pub fn new(
        setup: &Setup,
        machines: impl IntoIterator<Item = (Service, Box<dyn Machine>)>,
    ) -> Self {
        let mut roles = RoleSet::default();
        roles.add(Role::new(None, Box::new(Relay::default())));
        for (service, machine) in machines {
            roles.add(Role::new(Some(service), machine));
        }
        let (owners, guard, calls, dials, lacking, early, ticks) = Default::default();
        let (state, has_jetstream) = (setup.map.state.clone(), setup.has_jetstream);
        Self {
            node: setup.node,
            roles,
            owners,
            guard,
            scopes: Scopes::default(),
            throttle: Throttle::default(),
            calls,
            dials,
            state,
            lacking,
            has_jetstream,
            early,
            ticks,
            report_due: true,
        }
    }

    /// The shards that it has no role for, and whether each would keep files.
    #[inline]
    pub fn lacking(&self) -> impl Iterator<Item = (ShardId, bool)> {
        self.lacking.iter().map(|&id| (id, self.state.layout.shard(id).external_store.is_none()))
    }

    /// Takes the role for a shard that it lacks. Its index is the next.
    pub fn add_shard(
        &mut self,
        shard: ShardId,
        mut machine: Box<dyn Machine>,
        now: Now,
        outbox: &mut dyn Outbox,
    ) {
        self.lacking.retain(|&other| other != shard);
        machine.handle_directive(&Directive::State(self.state.clone()), now, outbox);
        let index = self.roles.add(Role::new(Some(Service::Shard(shard)), machine));
        self.calls.set(index, self.roles[index].machine(), outbox);
        self.report_due = true;
    }

    fn role_of(&self, service: Service) -> Option<RoleIndex> {
        self.roles.iter().position(|role| role.service == Some(service)).map(RoleIndex)
    }

    /// The name of the role that an open link belongs to.
    pub fn owner(&self, link: LinkId) -> Option<Service> {
        self.owners[link.slot()].and_then(|owner| self.roles[owner.role].service)
    }

    pub fn handle_open(&mut self, link: LinkId, role: RoleIndex, peer: Peer) {
        self.owners.resize(self.owners.len().max(link.slot() + 1), None);
        self.owners[link.slot()] =
            Some(Owner { role, peer, rights: Rights::Node, token: TokenNumber::NONE });
        self.roles.stir(role).handle_open(link, peer);
    }

    /// Holds a link that has just opened to its pass. A client's has a meter.
    pub fn handle_pass(
        &mut self,
        link: LinkId,
        pass: Pass,
        meter: Option<Arc<Meter>>,
        outbox: &mut dyn Outbox,
    ) {
        let owner = self.owners[link.slot()].as_mut().expect("it has just opened");
        owner.rights = pass.rights();
        if let Pass::Token(digest, _) = pass {
            // A token that this core does not know is about to lose its link, and gets a number that none has.
            owner.token = self.state.token(digest).map_or(TokenNumber::MAX, |token| token.number());
            self.roles.stir(owner.role).handle_token(link, owner.token);
        }
        meter.into_iter().for_each(|meter| self.throttle.handle_open(link, meter));
        // A state watch tells only the cluster's state, which a client needs to find the nodes that do serve it.
        let is_leased = self.owner(link) != Some(Service::StateWatch);
        self.guard.admit(link, (pass, is_leased), &self.state, outbox);
    }

    /// Takes a link that another has made. A caller may hear of a new shard before this core has
    /// the role, and will call again.
    pub fn handle_answered(
        &mut self,
        link: LinkId,
        service: Service,
        peer: Peer,
        outbox: &mut dyn Outbox,
    ) {
        match self.role_of(service) {
            Some(role) => self.handle_open(link, role, peer),
            None => self.turn_away(link, outbox),
        }
    }

    fn turn_away(&mut self, link: LinkId, outbox: &mut dyn Outbox) {
        self.handle_open(link, Self::RELAY, Peer::Client);
        outbox.close(link);
    }

    /// Takes the end of a dial: a link, or none.
    pub fn handle_dialled(
        &mut self,
        call: Call,
        link: Option<LinkId>,
        now: Now,
        outbox: &mut dyn Outbox,
    ) {
        match (link, call.ticket) {
            (None, Some(ticket)) => self.roles.stir(call.from).handle_undialled(ticket),
            (Some(link), Some(ticket)) => self.handle_open(link, call.from, Peer::Dialled(ticket)),
            (None, None) => self.calls.handle_down(call, None, now.monotonic),
            (Some(link), None) if self.calls.handle_up(call, link, now.monotonic) => {
                self.handle_open(link, call.from, Peer::Called(call.to));
            }
            (Some(link), None) => self.turn_away(link, outbox),
        }
    }

    #[inline]
    pub fn handle_frame(
        &mut self,
        link: LinkId,
        mut frame: Frame,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let Owner { role, rights, token, .. } =
            self.owners[link.slot()].expect("every link has an owner");
        if frame.kind >= KINDS_END && role != Self::RELAY {
            let refused =
                Refused { request: take(&mut frame.body())?, code: Refusal::Unknown.code() };
            outbox.send(link, frame.view, &refused, &[]);
            return Ok(Handled::Done);
        }
        if rights < Rights::Node {
            if !self.guard.has_lease(now) {
                outbox.close(link);
                return Ok(Handled::Done);
            }
            if rights < guard::rights_for(frame) {
                return self.guard.refuse(link, frame, outbox);
            }
            frame.is_restricted |= rights < Rights::Admin;
            frame.token = token;
        }
        // The node behind a relay has been shown the token, and holds the link to it.
        let service = self.roles[role].service;
        if rights < Rights::Node && role != Self::RELAY {
            let is_follower =
                service == Some(Service::Sequencer) && self.state.view.leader() != self.node;
            if self.throttle.holds_back(
                link,
                frame,
                if is_follower { FOLLOWER_LEAD_NS } else { 0 },
                now.monotonic,
            ) {
                return Ok(Handled::Later);
            }
        }
        let is_admitted = frame.token == TokenNumber::NONE
            || role == Self::RELAY
            || frame.kind == AppendRefused::KIND
            || self.scopes.admit((link, frame), service, &self.state, outbox)?;
        let handled = match is_admitted {
            true => self.roles.stir(role).handle_frame(link, frame, now, outbox),
            false => Ok(Handled::Done),
        };
        if handled == Ok(Handled::Done) {
            self.throttle.handle_taken(link, frame, now.monotonic);
        }
        if handled == Ok(Handled::Later) && frame.view > self.state.attempt {
            self.early.entry(link).or_insert(self.ticks);
        }
        handled
    }

    pub fn handle_close(&mut self, link: LinkId, now: Now, outbox: &mut dyn Outbox) {
        let Owner { role: from, peer, .. } =
            self.owners[link.slot()].take().expect("every link has an owner");
        self.early.remove(&link);
        self.guard.handle_close(link);
        self.throttle.handle_close(link);
        self.roles.stir(from).handle_close(link, outbox);
        if let Peer::Called(to) = peer {
            self.calls.handle_down(Call { from, to, ticket: None }, Some(link), now.monotonic);
        }
    }

    pub fn handle_directive(&mut self, directive: &Directive, now: Now, outbox: &mut dyn Outbox) {
        match directive {
            Directive::State(state) if state.version <= self.state.version => return,
            Directive::State(state) => {
                let is_lacking = |&id: &ShardId| self.role_of(Service::Shard(id)).is_none();
                self.lacking = state.layout.shard_ids().filter(is_lacking).collect();
                self.guard.handle_state(&self.state, state, outbox);
                (self.state, self.scopes) = (state.clone(), Scopes::default());
                self.early.clear();
                self.calls.hurry();
            }
            &Directive::Lease(lease) => return self.guard.handle_lease(lease, &self.state),
            Directive::Time(_) => {
                for index in self.roles.indices() {
                    if matches!(
                        self.roles[index].service,
                        Some(Service::Sequencer | Service::Core(_))
                    ) {
                        self.roles.stir(index).handle_directive(directive, now, outbox);
                    }
                }
                return;
            }
            Directive::Tick => {
                self.ticks += 1;
                self.throttle.handle_tick(outbox);
                // A link that waits is not read, so not even its end would be noticed.
                let overdue =
                    self.early.extract_if(.., |_, since| self.ticks - *since > EARLY_TICKS);
                overdue.for_each(|(link, _)| outbox.close(link));
            }
            Directive::Task(_) | Directive::Collect(_) => {}
        }
        for index in self.roles.indices() {
            let role = self.roles.wake(index);
            // A node that starts may have a shard's files, and at first a state from before it.
            if let Some(Service::Shard(shard)) = role.service
                && usize::from(shard.0) >= self.state.layout.shards.len()
            {
                continue;
            }
            if matches!(directive, Directive::Tick) {
                role.handle_tick(self.ticks);
            }
            role.stir().handle_directive(directive, now, outbox);
            self.calls.set(index, role.machine(), outbox);
        }
        self.report_due |= matches!(directive, Directive::State(_) | Directive::Tick);
    }

    /// Hands over every disk request that the roles have.
    #[inline]
    pub fn drain_requests(&mut self, now: Monotonic, mut submit: impl FnMut(RoleIndex, Request)) {
        self.roles.visit(|index, role| {
            role.drain_requests((self.ticks, now), |request| submit(index, request))
        });
    }

    /// An error means that the disk is retired, and the node with it.
    pub fn handle_done(
        &mut self,
        role: RoleIndex,
        done: Done,
        now: Monotonic,
        outbox: &mut dyn Outbox,
    ) -> Result<(), StorageError> {
        self.roles.wake(role).handle_done(done, now, outbox)
    }

    /// Gives each role a slice of background work. Returns whether any had some.
    #[inline]
    pub fn poll(
        &mut self,
        now: Now,
        outbox: &mut dyn Outbox,
        mut on_damage: impl FnMut(RoleIndex, StorageError),
    ) -> bool {
        let mut any = self.throttle.poll(now.monotonic);
        self.guard.poll(now, outbox);
        self.roles.visit(|index, role| {
            if !role.poll(now, outbox) {
                return;
            }
            any = true;
            let machine = role.stir();
            while let Some((to, ticket)) = machine.poll_dial() {
                self.dials.push_back(Call { from: index, to, ticket: Some(ticket) });
            }
            if machine.poll_news() {
                self.report_due = true;
                self.calls.set(index, machine, outbox);
                machine.poll_damage().into_iter().for_each(|damage| on_damage(index, damage));
            }
        });
        any
    }

    /// A link to dial. Its fate comes back through `handle_dialled`.
    #[inline]
    pub fn poll_call(&mut self, now: Now) -> Option<Call> {
        self.dials.pop_front().or_else(|| self.calls.poll(now.monotonic))
    }

    #[inline]
    pub fn poll_report(&mut self) -> Option<RolesReport> {
        std::mem::take(&mut self.report_due).then(|| {
            let (version, has_jetstream) = (self.state.version, self.has_jetstream);
            let mut report = RolesReport { version, has_jetstream, ..RolesReport::default() };
            self.roles.iter().for_each(|role| role.report(&mut report));
            report
        })
    }

    pub fn metrics(&self) -> NodeMetrics {
        let mut log = Metrics { forbidden: self.guard.forbidden, ..Metrics::default() };
        self.roles.iter().for_each(|role| role.measure(&mut log));
        let tables = self.roles.iter().find_map(|role| (role.machine() as &dyn Any).downcast_ref());
        NodeMetrics {
            log,
            tables: tables.map(|TablesRole(own)| own.metrics()).unwrap_or_default(),
            ..NodeMetrics::default()
        }
    }

    pub fn deadline(&self) -> Option<Monotonic> {
        self.roles
            .awake()
            .filter_map(|role| role.deadline)
            .chain(self.calls.deadline())
            .chain(self.throttle.deadline())
            .min()
    }

    pub fn held_bytes(&self) -> usize {
        self.roles.iter().map(|role| role.machine().held_bytes()).sum()
    }

    /// Begins a clean stop. From here on only disk requests pass.
    pub fn stop(&mut self) {
        self.roles.indices().for_each(|index| self.roles.wake(index).stop());
    }

    pub fn is_stopped(&self) -> bool {
        self.roles.iter().all(|role| role.machine().is_stopped())
    }
}
