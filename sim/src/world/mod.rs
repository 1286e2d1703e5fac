//! Holds the parts of the simulation, lets time pass, and carries what one part asks of another.
//!
//! Trials, the nemesis and tests work through the methods in `access` and `faults`.

mod access;
mod faults;

use std::cell::RefCell;
use std::rc::Rc;

use tailrace_control_machines::Output;
use tailrace_ssd::StorageError;
use tailrace_wire::control::Directive;
use tailrace_wire::{AdminRequest, Boot, ClusterId, ClusterMap, Endpoint, Level};

use crate::agenda::Agenda;
use crate::client::Clients;
use crate::cluster::Cluster;
use crate::dial::{Caller, Dial};
use crate::environment::Environment;
use crate::external_store::{self, Adapter, ExternalStores};
use crate::fault::{Crash, Fault};
use crate::flows;
use crate::net::Net;
use crate::node::Node;
use crate::observer::{Moment, Observer};
use crate::party::{Party, info_of, node_of, party_of};
use crate::process::{Mail, Pass};
use crate::raft::{self, Raft};
use crate::random::Random;
use crate::shape::Shape;
use crate::time::MS;

/// Whoever chooses faults while a world runs.
pub(crate) trait Adversary {
    /// The time of a turn that it has planned has come.
    fn handle_turn(&mut self, world: &mut World, turn: Turn);

    /// A view change has just passed `moment` on `node`.
    fn handle_moment(&mut self, world: &mut World, moment: Moment, node: Party);

    /// How many faults it has inflicted.
    fn faults(&self) -> usize;
}

/// What an adversary can plan to do later.
pub(crate) enum Turn {
    Strike,
    /// An operator changes the members.
    Operate,
    /// The next step in putting an old copy of a directory back.
    GoBack,
    ResetTime,
    Upgrade,
}

enum Event {
    Dial(Dial),
    Raft(raft::Step),
    ExternalStore(external_store::Step),
    Heal(Fault),
    Adversary(Turn),
}

type Trap = Box<dyn FnOnce(Party) -> Fault>;

pub struct World {
    shape: Shape,
    env: Environment,
    agenda: Agenda<Event>,
    nodes: Cluster,
    clients: Clients,
    raft: Raft,
    external_stores: ExternalStores,
    flows: Option<flows::Run>,
    adversary: Option<Rc<RefCell<dyn Adversary>>>,
    trap: Option<(Moment, Trap)>,
}

impl World {
    /// Starts the nodes of an empty cluster, on a network and disks without faults.
    pub fn new(shape: Shape, seed: u64) -> Self {
        crate::rare::subscribe(false);
        let (infos, hosts) =
            ((0..shape.nodes).map(info_of).collect(), shape.nodes + shape.spare_hosts);
        let map =
            ClusterMap::founding(ClusterId(1), shape.durability, infos, shape.faults, shape.shards);
        let mut random = Random::new(seed);
        let config = |host| (host < shape.nodes).then(|| map.clone());
        let nodes =
            (0..hosts).map(|host| Node::new(config(host), shape.level_max, &mut random)).collect();
        let mut world = Self {
            shape,
            env: Environment {
                now: 1,
                random,
                net: Net::new(hosts),
                observer: Observer::default(),
                wires: Rc::default(),
            },
            agenda: Agenda::new(),
            nodes: Cluster::new(nodes),
            clients: Clients::new(hosts),
            raft: Raft::new(hosts, map.state.clone()),
            external_stores: ExternalStores::default(),
            flows: None,
            adversary: None,
            trap: None,
        };
        (0..shape.nodes).for_each(|node| world.start(node));
        world
    }

    /// Starts a node on the next spare host, with a config that lists the members and itself. Returns what
    /// would make it one of them.
    pub fn start_newcomer(&mut self) -> Option<AdminRequest> {
        let host = self.nodes.iter().position(|node| !node.is_configured())?;
        let nodes = self.state().members.keys().map(|&id| party_of(id)).chain([host]).map(info_of);
        let Shape { durability, faults, shards, .. } = self.shape;
        let config =
            ClusterMap::founding(ClusterId(1), durability, nodes.collect(), faults, shards);
        self.nodes[host].configure(config);
        self.start(host);
        Some(AdminRequest::AddNode(info_of(host)))
    }

    /// Starts the node's process from what its disk has, unless it runs.
    pub fn start(&mut self, party: Party) {
        let (node, boot) = (&mut self.nodes[party], Boot(self.env.random.any()));
        if !node.can_start() {
            return;
        }
        node.start(node_of(party), boot, &self.shape, self.raft.restart(party), &mut self.env);
        if let Some(state) = node.saved_state() {
            self.nodes.mail(party, Mail::Committed(state), &mut self.env);
        }
        self.env.wake(party);
    }

    /// Starts the node again with a release that runs `level_max` at most.
    pub fn roll(&mut self, party: Party, level_max: Level, crash: Crash) {
        self.trace(format_args!("node {} is given a release of level {level_max}", node_of(party)));
        self.end(party, crash);
        self.nodes[party].install(level_max);
        self.start(party);
    }

    /// Ends the node's process, unless it has none.
    fn end(&mut self, party: Party, crash: Crash) {
        let Some(crash) = self.nodes[party].end(crash, self.raft.state(), &mut self.env) else {
            return;
        };
        if let Some(worker) = self.worker_of(party) {
            self.clients.replace(worker, self.raft.state().clone(), &mut self.env);
        }
        self.nodes.settle(party, crash, &mut self.env);
    }

    pub fn run_for(&mut self, time: u64) {
        let limit = self.env.now + time;
        while self.step(limit) {}
    }

    /// Asks `is_done` every millisecond. Returns whether it said yes in time.
    #[must_use]
    pub fn run_until(&mut self, time: u64, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        let limit = self.env.now + time;
        while !is_done(self) {
            if !self.step(limit) {
                return false;
            }
            self.run_for(MS);
        }
        true
    }

    /// Plans each step after its delay.
    fn plan<T>(&mut self, steps: impl IntoIterator<Item = (u64, T)>, event: fn(T) -> Event) {
        for (delay, step) in steps {
            self.agenda.plan(self.env.now + delay, event(step));
        }
    }

    /// Does the next thing, unless that lies past `limit`.
    fn step(&mut self, limit: u64) -> bool {
        let (wake, party) = self.env.net.next_wake();
        let planned = self.agenda.next_time().unwrap_or(u64::MAX);
        self.env.now = self.env.now.max(wake.min(planned).min(limit));
        if wake.min(planned) > limit {
            return false;
        }
        self.env.observer.note_step(self.env.now, party);
        if wake < planned {
            self.env.net.clear_wake(party);
            if party < self.nodes.len() { self.node_turn(party) } else { self.client_turn(party) }
        } else {
            let event = self.agenda.pop().expect("it is planned");
            self.handle_event(event);
        }
        while let Some((moment, node)) = self.env.observer.pop_moment() {
            if let Some((_, fault)) = self.trap.take_if(|(awaited, _)| *awaited == moment) {
                self.inflict(&fault(node));
            }
            if let Some(adversary) = self.adversary.clone() {
                adversary.borrow_mut().handle_moment(self, moment, node);
            }
        }
        true
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Dial(dial) => {
                let retry = dial.finish(
                    &mut self.nodes,
                    &mut self.clients,
                    self.raft.state(),
                    &mut self.env,
                );
                self.plan(retry, Event::Dial);
            }
            Event::Raft(step) => self.with_raft(|raft, context| raft.step(context, step)),
            Event::ExternalStore(step) => {
                let next = self.external_stores.step(step, &self.nodes, &mut self.env);
                self.plan(next, Event::ExternalStore);
            }
            Event::Heal(fault) => self.heal(fault),
            Event::Adversary(turn) => {
                let adversary = self.adversary.clone().expect("it has planned this turn");
                adversary.borrow_mut().handle_turn(self, turn);
            }
        }
    }

    fn with_raft(&mut self, call: impl FnOnce(&mut Raft, &mut raft::Context)) {
        let Self { shape, nodes, env, raft, .. } = self;
        call(raft, &mut raft::Context { shape, nodes, env });
        let steps = raft.take_planned();
        self.plan(steps, Event::Raft);
    }

    fn dial(&mut self, from: Party, caller: Caller, to: Endpoint) {
        let dial = Dial::begin(from, caller, to, &mut self.env);
        self.plan([dial], Event::Dial);
    }

    fn client_turn(&mut self, party: Party) {
        let client = self.clients.get(party);
        let Some(dials) = client.turn(&self.nodes, &mut self.env) else { return };
        let life = client.life();
        dials.into_iter().for_each(|dial| self.dial(party, Caller::Client(life, dial), dial.to));
        self.env.net.flush(party, self.env.now, &mut self.env.random);
    }

    fn node_turn(&mut self, party: Party) {
        let process = self.nodes[party].process_mut();
        let Some(process) = process.filter(|process| !process.is_paused()) else { return };
        if process.tick(self.env.now) {
            self.nodes.tick_links(party, &mut self.env);
            self.with_raft(|raft, context| raft.replicate(context, party, false));
        }
        for passes in 0.. {
            assert!(passes < 100_000, "node {} spins", node_of(party));
            match self.pass(party) {
                Ok(_) if self.nodes[party].is_removed() => {
                    return self.end(party, Crash::CleanStop);
                }
                Ok(_) if self.nodes[party].is_outdated() => {
                    return self.roll(party, Level::HIGHEST, Crash::Kill);
                }
                Ok(worked) if self.carry_out(party) || worked => {}
                Ok(_) => break,
                Err(error) => return self.retire(party, &error),
            }
        }
        self.env.net.flush(party, self.env.now, &mut self.env.random);
        self.env.net.wake(party, self.nodes[party].next_due(self.env.now));
    }

    /// One turn of the node's core. Returns whether anything happened.
    fn pass(&mut self, node: Party) -> Result<bool, StorageError> {
        let Pass { has_worked, calls, requests } = self.nodes[node].pass(&mut self.env)?;
        let boot = self.boot(node).expect("it runs");
        calls.into_iter().for_each(|call| self.dial(node, Caller::Node(boot, call), call.to));
        for (link, shard, request) in requests {
            let adapter = Adapter { node, boot, link, shard };
            let steps = self.external_stores.ask(adapter, request, &mut self.env);
            self.plan(steps, Event::ExternalStore);
        }
        Ok(has_worked)
    }

    /// Does what the monitor asks. Returns whether it asked anything.
    fn carry_out(&mut self, party: Party) -> bool {
        let (clock, mut has_asked) = (self.nodes[party].clock(self.env.now), false);
        while let Some(process) = self.nodes[party].process_mut()
            && let Some(output) = process.poll_output(clock, &mut self.env)
        {
            has_asked = true;
            let is_lost = self.env.is_unlucky(100);
            if let Output::Direct(Directive::State(state)) = &output {
                self.clients.tell_worker(party, state, &mut self.env);
            }
            match output {
                Output::Raft(request) => {
                    self.with_raft(|raft, context| raft.ask(context, party, request))
                }
                output => self.nodes.carry_out(party, output, is_lost, &mut self.env),
            }
        }
        has_asked
    }

    /// A node ends when its disk fails. Under an adversary, an operator starts it again.
    fn retire(&mut self, node: Party, error: &StorageError) {
        self.trace(format_args!("node {} retires: {error}", node_of(node)));
        let is_injected = matches!(error, StorageError::Write(_, cause) if cause.to_string() == "the disk failed");
        assert!(is_injected, "node {} retires: {error}", node_of(node));
        self.end(node, Crash::Kill);
        if self.adversary.is_some() {
            let delay = self.env.random.spread(MS..1000 * MS);
            self.plan_healing(delay, Fault::Crash(vec![node], Crash::Kill));
        }
    }
}
