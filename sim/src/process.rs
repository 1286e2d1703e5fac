//! A node's process: its roles, its monitor, and the messages on their way to those.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tailrace_control_machines::{Heartbeat, Identity, Memo, Monitor, Output, RaftStatus, Term};
use tailrace_dataplane::{Call, Host, founding_roles, open_role};
use tailrace_dataplane_machines::{Peer, Setup, keeps_files, open_external_shard};
use tailrace_ssd::{StorageError, Volume};
use tailrace_wire::control::{ControlStatus, Directive};
use tailrace_wire::external_store::Request;
use tailrace_wire::{
    AdminRequest, AdminResponse, Boot, ClusterState, Frame, Handled, Level, LinkId, Malformed,
    Monotonic, Now, Service, ShardId,
};

use crate::disk::Disk;
use crate::environment::Environment;
use crate::net::{Port, Receiver};
use crate::party::{Party, node_of, party_of};
use crate::random::Random;
use crate::shape::Shape;
use crate::time::{TICK, US};

/// A control link that is cut for this long breaks.
const LINK_TICKS: u32 = 20;

/// What reaches a process, apart from frames and its disk.
pub(crate) enum Mail {
    Link(Party, Option<Identity>),
    Heartbeat(Party, Boot, Box<Heartbeat>),
    Raft(RaftStatus),
    Committed(Arc<ClusterState>),
    Proposed(Term, bool),
    Direct(Directive),
}

/// What came of one pass of a node's core.
pub(crate) struct Pass {
    pub has_worked: bool,
    pub calls: Vec<Call>,
    /// What has reached the adapters of external stores.
    pub requests: Vec<(LinkId, ShardId, Request)>,
}

/// One end of a link between two monitors.
#[derive(Clone, Copy, Default)]
pub(crate) struct ControlLink {
    /// The process at the other end, while the link is up.
    peer: Option<Boot>,
    silent_ticks: u32,
}

impl ControlLink {
    pub fn peer(&self) -> Option<Boot> {
        self.peer
    }

    pub fn set_peer(&mut self, peer: Option<Boot>) {
        *self = Self { peer, silent_ticks: 0 };
    }

    /// Returns whether it has been silent for long enough to break.
    pub fn note_silence(&mut self, is_silent: bool, is_tick: bool) -> bool {
        self.silent_ticks = if is_silent { self.silent_ticks + u32::from(is_tick) } else { 0 };
        self.silent_ticks > LINK_TICKS
    }
}

pub(crate) struct Process {
    setup: Setup,
    host: Host,
    /// By the index of the role, after the relay.
    services: Vec<Service>,
    /// The links that end at an adapter, and not at a role.
    adapters: BTreeMap<LinkId, ShardId>,
    monitor: Monitor,
    control_status: ControlStatus,
    /// The response to the last admin request that it took.
    admin_response: Option<AdminResponse>,
    /// One queue for each node's link, then the monitor's own, then the core's.
    mail: Vec<VecDeque<(u64, Mail)>>,
    /// One for each host.
    links: Vec<ControlLink>,
    next_tick: u64,
    is_paused: bool,
    is_deaf: bool,
}

struct Roles<'a> {
    process: &'a mut Process,
    now: Now,
    /// What has reached the adapters.
    requests: Vec<(LinkId, ShardId, Request)>,
}

impl Receiver for Roles<'_> {
    fn frame(&mut self, link: LinkId, frame: Frame, port: &mut Port) -> Result<Handled, Malformed> {
        let Some(&shard) = self.process.adapters.get(&link) else {
            return self.process.host.handle_frame(link, frame, self.now, port);
        };
        self.requests.push((link, shard, Request::decode(frame)?));
        Ok(Handled::Done)
    }

    fn closed(&mut self, link: LinkId, port: &mut Port) {
        if self.process.adapters.remove(&link).is_none() {
            self.process.host.handle_close(link, self.now, port);
        }
    }
}

impl Process {
    /// Opens the roles from what the disk has.
    pub fn start(
        setup: Setup,
        level_max: Level,
        shape: &Shape,
        disk: &mut Disk,
        raft: RaftStatus,
        memo: Memo,
        env: &mut Environment,
    ) -> Self {
        let (node, hosts) = (setup.node, shape.nodes + shape.spare_hosts);
        let mut services: Vec<_> = founding_roles(&setup, 1).collect();
        services.extend(Vec::from_iter(
            disk.volumes.keys().filter(|service| !services.contains(service)),
        ));
        let open = |&service: &Service| {
            let volume = keeps_files(service)
                .then(|| disk.volumes.entry(service).or_default() as &mut dyn Volume);
            let machine = open_role(&setup, shape.tables, service, volume);
            (service, machine.unwrap_or_else(|error| panic!("node {node} cannot start: {error}")))
        };
        let identity = Identity { incarnation: setup.incarnation, boot: setup.boot, level_max };
        let monitor = Monitor::new(node, identity, &setup.map, 1, shape.policy, raft, memo);
        Self {
            host: Host::new(&setup, services.iter().map(open)),
            setup,
            services,
            adapters: BTreeMap::new(),
            monitor,
            control_status: ControlStatus::default(),
            admin_response: None,
            mail: (0..hosts + 2).map(|_| VecDeque::new()).collect(),
            links: vec![ControlLink::default(); hosts],
            next_tick: env.now + env.random.spread(US..TICK),
            is_paused: false,
            is_deaf: false,
        }
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// The last committed state that its monitor has heard of.
    pub fn state(&self) -> &Arc<ClusterState> {
        self.monitor.state()
    }

    pub fn control_status(&self) -> &ControlStatus {
        &self.control_status
    }

    pub fn set_control_status(&mut self, status: ControlStatus) {
        self.control_status = status;
    }

    pub fn held_bytes(&self) -> usize {
        self.host.held_bytes()
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// True while its core hears nothing from its monitor.
    pub fn is_deaf(&self) -> bool {
        self.is_deaf
    }

    pub fn set_deaf(&mut self, is_deaf: bool) {
        self.is_deaf = is_deaf;
    }

    pub fn control_link(&mut self, to: Party) -> &mut ControlLink {
        &mut self.links[to]
    }

    pub fn accept_loss(&mut self) -> bool {
        self.monitor.accept_loss().is_ok()
    }

    pub fn admin_request(&mut self, request: AdminRequest) -> Result<(), AdminResponse> {
        self.monitor.admin_request(request).map(|()| self.admin_response = None)
    }

    pub fn admin_response(&self) -> Option<&AdminResponse> {
        self.admin_response.as_ref()
    }

    pub fn set_admin_response(&mut self, response: AdminResponse) {
        self.admin_response = Some(response);
    }

    pub fn handle_dialled(&mut self, call: Call, link: Option<LinkId>, now: Now, port: &mut Port) {
        self.host.handle_dialled(call, link, now, port);
    }

    pub fn handle_answered(&mut self, link: LinkId, service: Service, peer: Peer, port: &mut Port) {
        match service {
            Service::ExternalStore(shard) => _ = self.adapters.insert(link, shard),
            service => self.host.handle_answered(link, service, peer, port),
        }
    }

    /// Joins a local client's ring to a link to another node.
    pub fn relay(&mut self, ring: LinkId, onward: LinkId) {
        self.host.handle_open(ring, Host::RELAY, Peer::Joined(onward));
        self.host.handle_open(onward, Host::RELAY, Peer::Joined(ring));
    }

    /// Queues mail that arrives at `time`.
    pub fn post(&mut self, time: u64, mail: Mail) {
        let queue = match mail {
            Mail::Link(from, _) | Mail::Heartbeat(from, ..) => from,
            Mail::Direct(_) => self.links.len() + 1,
            _ => self.links.len(),
        };
        self.mail[queue].push_back((time, mail));
    }

    /// Gives the monitor a tick if one is due, and returns whether one was.
    pub fn tick(&mut self, now: u64) -> bool {
        let is_due = self.next_tick <= now;
        if is_due {
            self.next_tick = now + TICK;
            self.monitor.handle_tick();
        }
        is_due
    }

    /// When it next has something to do, apart from frames and its disk.
    pub fn next_due(&self, now: u64) -> u64 {
        let mail = self.mail.iter().filter_map(|queue| Some(queue.front()?.0));
        let deadline = self.host.deadline().map(|time| time.0.max(now + US));
        mail.chain(deadline).fold(self.next_tick, u64::min)
    }

    pub fn poll_output(&mut self, clock: Now, env: &mut Environment) -> Option<Output> {
        let output = self.monitor.poll(clock)?;
        env.observer.note_output(party_of(self.setup.node), &output, self.state(), env.now);
        Some(output)
    }

    /// One turn of the core's loop.
    pub fn pass(
        &mut self,
        disk: &mut Disk,
        clock: Now,
        env: &mut Environment,
    ) -> Result<Pass, StorageError> {
        let (party, now, random) = (party_of(self.setup.node), env.now, &mut env.random);
        let mut has_worked = self.take_mail(clock, env.net.port(party));
        self.add_shards(disk, clock, env.net.port(party), random);
        while let Some((role, done)) = disk.poll_done(now, random) {
            self.host.handle_done(role, done, clock.monotonic, env.net.port(party))?;
            has_worked = true;
        }
        let mut roles = Roles { process: self, now: clock, requests: Vec::new() };
        has_worked |= env.net.deliver(party, now, random, &mut roles);
        let requests = roles.requests;
        self.submit_requests(disk, now, random);
        has_worked |= self.host.poll(clock, env.net.port(party), |_, _| {});
        self.submit_requests(disk, now, random);
        if let Some(report) = self.host.poll_report() {
            env.observer.note_report(party, &report, self.host.held_bytes(), now);
            self.monitor.handle_report(0, report);
        }
        let calls = Vec::from_iter(std::iter::from_fn(|| self.host.poll_call(clock)));
        Ok(Pass { has_worked, calls, requests })
    }

    /// Returns `None` if the disk hangs or fails before the roles have stopped.
    pub fn stop_cleanly(&mut self, disk: &mut Disk, env: &mut Environment) -> Option<()> {
        self.host.stop();
        loop {
            self.submit_requests(disk, env.now, &mut env.random);
            if self.host.is_stopped() {
                return Some(());
            }
            let done = disk.poll_done(u64::MAX, &mut env.random);
            assert!(done.is_some() || disk.is_hung, "a clean stop waits for nothing");
            let (role, done) = done?;
            self.host.handle_done(role, done, Monotonic(env.now), &mut Port::default()).ok()?;
        }
    }

    fn take_mail(&mut self, now: Now, port: &mut Port) -> bool {
        let (monitor, mut any) = (&mut self.monitor, false);
        for queue in &mut self.mail {
            while let Some((_, mail)) = queue.pop_front_if(|(time, _)| *time <= now.monotonic.0) {
                any = true;
                match mail {
                    Mail::Link(from, identity) => monitor.handle_link(node_of(from), identity),
                    Mail::Heartbeat(from, boot, _) if self.links[from].peer != Some(boot) => {}
                    Mail::Heartbeat(from, _, heartbeat) => monitor
                        .handle_heartbeat(node_of(from), *heartbeat, now)
                        .expect("it is sound"),
                    Mail::Raft(status) => monitor.handle_raft(status),
                    Mail::Committed(state) => monitor.handle_committed(state).expect("it is sound"),
                    Mail::Proposed(term, committed) => {
                        monitor.handle_proposed(term, committed, now)
                    }
                    Mail::Direct(directive) => self.host.handle_directive(&directive, now, port),
                }
            }
        }
        any
    }

    /// A directory takes a while to make, and needs a disk that works.
    fn add_shards(&mut self, disk: &mut Disk, now: Now, port: &mut Port, random: &mut Random) {
        for (shard, is_native) in Vec::from_iter(self.host.lacking()) {
            let service = Service::Shard(shard);
            let machine = if !is_native {
                open_external_shard(&self.setup, shard)
            } else if disk.is_full || disk.is_hung || disk.is_rough && !random.one_in(8) {
                continue;
            } else {
                let volume = disk.volumes.entry(service).or_default();
                tailrace_dataplane_machines::open_role(&self.setup, service, Some(volume))
                    .expect("its directory is empty")
            };
            self.host.add_shard(shard, machine, now, port);
            self.services.push(service);
        }
    }

    fn submit_requests(&mut self, disk: &mut Disk, now: u64, random: &mut Random) {
        self.host.drain_requests(Monotonic(now), |role, request| {
            disk.submit(role, self.services[role.0 - 1], request, now, random)
        });
    }
}
