//! A node: its disk, and the process that runs its roles and its monitor.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tailrace_control_machines::{Identity, Memo, Monitor, Output};
use tailrace_dataplane::{Host, founding_roles, open_role};
use tailrace_dataplane_machines::{Setup, keeps_files, open_external_shard};
use tailrace_ssd::{MemoryDisk, StorageError, Volume};
use tailrace_wire::control::{ControlStatus, Directive};
use tailrace_wire::external_store::Request;
use tailrace_wire::memory::MemoryBudget;
use tailrace_wire::{
    AdminResponse, Boot, ClusterMap, ClusterState, Frame, Handled, Incarnation, LinkId, Malformed,
    Monotonic, Now, Service, ShardId, Timestamp,
};

use crate::dial::Caller;
use crate::disk::Disk;
use crate::external_store::Adapter;
use crate::faults::Crash;
use crate::mail::Mail;
use crate::net::{Port, Receiver};
use crate::raft::Ballot;
use crate::random::Random;
use crate::world::{MS, Party, TICK, US, World, node_of, party_of};

/// No clock that has not jumped is further ahead of the simulator's, even with its allowed skew.
pub(crate) const WALL_OFFSET_MAX: u64 = 1_006_000 * MS;
/// More than any run needs.
pub(crate) const MEMORY_BYTES: u64 = 1 << 30;

pub(crate) struct Process {
    pub setup: Setup,
    pub host: Host,
    /// By the index of the role, after the relay.
    services: Vec<Service>,
    /// The links that end at an adapter, and not at a role.
    pub adapters: BTreeMap<LinkId, ShardId>,
    pub monitor: Monitor,
    pub control_status: ControlStatus,
    /// On the last admin request that it took.
    pub admin_response: Option<AdminResponse>,
    /// One queue for each node's link, then the monitor's own, then the core's.
    pub mail: Vec<VecDeque<(u64, Mail)>>,
    /// The process that it has a control link to on each node, and the ticks that it was cut.
    pub links: Vec<(Option<Boot>, u32)>,
    next_tick: u64,
    pub is_paused: bool,
    pub is_deaf: bool,
}

pub(crate) struct Node {
    pub incarnation: Incarnation,
    pub disk: Disk,
    pub ballot: Ballot,
    /// The state that its last process went by.
    pub saved_state: Option<Arc<ClusterState>>,
    pub memo: Memo,
    /// The last that was taken.
    pub copy: Option<Box<DirectoryCopy>>,
    /// The budget of its next process.
    pub memory_bytes: u64,
    pub process: Option<Process>,
    /// Nothing answers for it, not even its kernel.
    pub is_off: bool,
    /// It has heard of its removal, and ends for good.
    pub is_removed: bool,
    /// As its config was when it was first started. `None` for a host that is not yet in use.
    pub config: Option<ClusterMap>,
    pub wall_offset: u64,
    /// How far its wall clock has jumped from that.
    pub jump: i64,
}

/// All that a node's disk had at one moment.
pub(crate) struct DirectoryCopy {
    incarnation: Incarnation,
    volumes: BTreeMap<Service, MemoryDisk>,
    ballot: Ballot,
    saved_state: Option<Arc<ClusterState>>,
    memo: Memo,
}

impl Node {
    pub fn new(config: Option<ClusterMap>, random: &mut Random) -> Self {
        let (disk, ballot, saved_state, process, is_off, is_removed) = Default::default();
        let wall_offset = WALL_OFFSET_MAX - 6000 * MS + random.spread(1..5000 * MS);
        Self {
            incarnation: Incarnation(random.any()),
            disk,
            ballot,
            saved_state,
            memo: Memo::default(),
            copy: None,
            memory_bytes: MEMORY_BYTES,
            process,
            is_off,
            is_removed,
            config,
            wall_offset,
            jump: 0,
        }
    }

    pub fn copy_directory(&mut self) {
        self.copy = Some(Box::new(DirectoryCopy {
            incarnation: self.incarnation,
            volumes: self.disk.volumes.clone(),
            ballot: self.ballot.clone(),
            saved_state: self.saved_state.clone(),
            memo: self.memo,
        }));
    }

    pub fn put_copy_back(&mut self) {
        let DirectoryCopy { incarnation, volumes, ballot, saved_state, memo } =
            *self.copy.take().expect("one has been taken");
        (self.incarnation, self.disk.volumes, self.ballot) = (incarnation, volumes, ballot);
        (self.saved_state, self.memo) = (saved_state, memo);
    }

    pub fn boot(&self) -> Option<Boot> {
        self.process.as_ref().map(|process| process.setup.boot)
    }

    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|process| !process.is_paused)
    }

    pub fn can_write(&self) -> bool {
        self.is_running() && !self.disk.is_hung
    }

    pub fn identity(&self) -> Option<Identity> {
        Some(Identity { incarnation: self.incarnation, boot: self.boot()? })
    }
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

impl World {
    pub(crate) fn clock(&self, node: Party) -> Now {
        let Node { wall_offset, jump, .. } = self.nodes[node];
        let wall = Timestamp((self.now + wall_offset).saturating_add_signed(jump));
        Now { monotonic: Monotonic(self.now), wall }
    }

    /// Starts the node's process from what its disk has, unless it runs.
    pub fn start(&mut self, party: Party) {
        let (node, nodes, boot) = (node_of(party), self.nodes.len(), Boot(self.random.any()));
        let Node {
            incarnation,
            disk,
            ballot,
            memo,
            memory_bytes,
            process: process @ None,
            is_off,
            is_removed: false,
            config: Some(map),
            ..
        } = &mut self.nodes[party]
        else {
            return;
        };
        let setup = Setup {
            node,
            incarnation: *incarnation,
            boot,
            map: map.clone(),
            services: self.shape.policy.services,
            tuning: self.shape.tuning,
            memory: MemoryBudget::new(*memory_bytes),
            has_jetstream: true,
        };
        let mut services: Vec<_> = founding_roles(&setup, 1).collect();
        services.extend(Vec::from_iter(
            disk.volumes.keys().filter(|service| !services.contains(service)),
        ));
        let open = |&service: &Service| {
            let volume = keeps_files(service)
                .then(|| disk.volumes.entry(service).or_default() as &mut dyn Volume);
            let machine = open_role(&setup, self.shape.tables, service, volume);
            (service, machine.unwrap_or_else(|error| panic!("node {node} cannot start: {error}")))
        };
        let identity = Identity { incarnation: *incarnation, boot };
        ballot.restart();
        let monitor =
            Monitor::new(node, identity, map, 1, self.shape.policy, ballot.status(), *memo);
        *is_off = false;
        *process = Some(Process {
            host: Host::new(&setup, services.iter().map(open)),
            setup,
            services,
            adapters: BTreeMap::new(),
            monitor,
            control_status: ControlStatus::default(),
            admin_response: None,
            mail: (0..nodes + 2).map(|_| VecDeque::new()).collect(),
            links: vec![(None, 0); nodes],
            next_tick: self.now + self.random.spread(US..TICK),
            is_paused: false,
            is_deaf: false,
        });
        if let Some(state) = self.nodes[party].saved_state.clone() {
            self.mail(party, Mail::Committed(state));
        }
        self.net.wake(party, self.now);
    }

    /// Ends the node's process, unless it has none.
    pub(crate) fn end(&mut self, party: Party, mut crash: Crash) {
        let Some(mut process) = self.nodes[party].process.take() else { return };
        if crash == Crash::CleanStop && self.stop_cleanly(party, &mut process).is_none() {
            crash = Crash::Kill;
        }
        // Raft saves what it has applied only now and then.
        if self.random.one_in(2) && process.monitor.state().version <= self.state().version {
            self.nodes[party].saved_state = Some(process.monitor.state().clone());
        }
        self.worker_of(party).into_iter().for_each(|worker| self.replace_client(worker));
        self.observer.note_end(party, crash, self.now);
        self.nodes[party].disk.interrupt(crash, &mut self.random);
        self.nodes[party].is_off = crash == Crash::PowerLoss;
        let longest = if crash == Crash::PowerLoss { 3000 * MS } else { 100 * US };
        let noticed = self.now + self.random.spread(longest / 8..longest);
        self.net.unplug(party, noticed, &mut self.random);
        (0..self.nodes.len()).for_each(|other| self.tend_link(other, party, false));
    }

    fn stop_cleanly(&mut self, party: Party, process: &mut Process) -> Option<()> {
        process.host.stop();
        loop {
            let disk = &mut self.nodes[party].disk;
            process.submit_requests(disk, self.now, &mut self.random);
            if process.host.is_stopped() {
                return Some(());
            }
            let done = disk.poll_done(u64::MAX, &mut self.random);
            assert!(done.is_some() || disk.is_hung, "a clean stop waits for nothing");
            let (role, done) = done?;
            process.host.handle_done(role, done, Monotonic(self.now), &mut Port::default()).ok()?;
        }
    }

    pub(crate) fn node_turn(&mut self, party: Party) {
        let Some(process) = self.nodes[party].process.as_mut().filter(|own| !own.is_paused) else {
            return;
        };
        if process.next_tick <= self.now {
            process.next_tick = self.now + TICK;
            process.monitor.handle_tick();
            (0..self.nodes.len()).for_each(|other| self.tend_link(party, other, true));
            self.replicate(party, false);
        }
        for passes in 0.. {
            assert!(passes < 100_000, "node {} spins", node_of(party));
            match self.pass(party) {
                Ok(_) if self.nodes[party].is_removed => return self.end(party, Crash::CleanStop),
                Ok(worked) if self.carry_out(party) || worked => {}
                Ok(_) => break,
                Err(error) => return self.retire(party, &error),
            }
        }
        self.net.flush(party, self.now, &mut self.random);
        let Node { disk, process: Some(process), .. } = &self.nodes[party] else { unreachable!() };
        let mail = process.mail.iter().filter_map(|queue| Some(queue.front()?.0));
        let deadline = process.host.deadline().map(|time| time.0.max(self.now + US));
        self.net.wake(
            party,
            mail.chain(disk.next_due()).chain(deadline).fold(process.next_tick, u64::min),
        );
    }

    /// One turn of the node's core. Returns whether anything happened.
    fn pass(&mut self, party: Party) -> Result<bool, StorageError> {
        let (clock, now, random) = (self.clock(party), self.now, &mut self.random);
        let Node { disk, process: Some(process), .. } = &mut self.nodes[party] else {
            unreachable!()
        };
        let mut worked = process.take_mail(clock, &mut self.net.ports[party]);
        process.add_shards(disk, clock, &mut self.net.ports[party], random);
        while let Some((role, done)) = disk.poll_done(now, random) {
            process.host.handle_done(role, done, clock.monotonic, &mut self.net.ports[party])?;
            worked = true;
        }
        let mut roles = Roles { process, now: clock, requests: Vec::new() };
        worked |= self.net.deliver(party, now, random, &mut roles);
        let requests = roles.requests;
        process.submit_requests(disk, now, random);
        worked |= process.host.poll(clock, &mut self.net.ports[party], |_, _| {});
        process.submit_requests(disk, now, random);
        if let Some(report) = process.host.poll_report() {
            self.observer.note_report(party, &report, process.host.held_bytes(), now);
            process.monitor.handle_report(0, report);
        }
        let boot = process.setup.boot;
        for call in Vec::from_iter(std::iter::from_fn(|| process.host.poll_call(clock))) {
            self.dial(party, Caller::Node(boot, call), call.to);
        }
        for (link, shard, request) in requests {
            self.ask_external_store(Adapter { node: party, boot, link, shard }, request);
        }
        Ok(worked)
    }

    /// Does what the monitor asks. Returns whether it asked anything.
    fn carry_out(&mut self, party: Party) -> bool {
        let (clock, mut any) = (self.clock(party), false);
        while let Some(process) = &mut self.nodes[party].process
            && let Some(output) = process.monitor.poll(clock)
        {
            any = true;
            self.observer.note_output(party, &output, process.monitor.state(), self.now);
            let is_lost = self.net.is_rough && self.random.one_in(100);
            if let Output::Direct(Directive::State(state)) = &output {
                self.tell_worker(party, state);
            }
            let process = self.nodes[party].process.as_mut().expect("it runs");
            match output {
                Output::Send(to, _) if is_lost || self.net.is_cut(party, party_of(to)) => {}
                Output::Send(to, heartbeat) => {
                    let boot = process.setup.boot;
                    if self.net.is_rough && self.random.one_in(50) {
                        self.mail(party_of(to), Mail::Heartbeat(party, boot, heartbeat.clone()));
                    }
                    self.mail(party_of(to), Mail::Heartbeat(party, boot, heartbeat));
                }
                Output::Direct(_) if is_lost || process.is_deaf => {}
                Output::Direct(directive) => self.mail(party, Mail::Direct(directive)),
                Output::Raft(request) => self.ask_raft(party, request),
                Output::Publish(control_status) => process.control_status = control_status,
                Output::AdminResponse(outcome) => process.admin_response = Some(outcome),
                Output::Removed => self.nodes[party].is_removed = true,
                Output::Remember(memo) => self.nodes[party].memo = memo,
                Output::Note(_) | Output::Warn(_) => {}
            }
        }
        any
    }

    /// A node that takes itself for the controller.
    pub fn controller(&self) -> Option<Party> {
        (0..self.nodes.len()).find(|&node| {
            self.control_status(node)
                .is_some_and(|control_status| control_status.controller == Some(node_of(node)))
        })
    }

    pub fn control_status(&self, node: Party) -> Option<&ControlStatus> {
        self.nodes[node].process.as_ref().map(|process| &process.control_status)
    }

    pub fn boot(&self, node: Party) -> Option<Boot> {
        self.nodes[node].boot()
    }

    /// The memory that entries take on a node.
    pub fn held_bytes(&self, node: Party) -> usize {
        self.nodes[node].process.as_ref().map_or(0, |process| process.host.held_bytes())
    }
}

impl Process {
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
