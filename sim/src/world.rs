//! Everything that exists, and the passing of time.

use std::collections::BTreeMap;

use tailrace_control_machines::{Placement, Policy};
use tailrace_dataplane_machines::Tuning;
use tailrace_flow::{FlowPlacement, FlowService};
use tailrace_tables::TablePlacement;
use tailrace_tables_session::TableService;
use tailrace_wire::{
    AdminRequest, ClusterId, ClusterMap, ClusterState, Durability, NodeId, NodeInfo, Services,
};

use crate::client::Client;
use crate::dial::Dial;
use crate::external_store::{self, ExternalStores};
use crate::faults::Fault;
use crate::nemesis::Nemesis;
use crate::net::Net;
use crate::node::Node;
use crate::observer::{Moment, Observer};
use crate::random::Random;
use crate::{flows, raft};

/// Time is in nanoseconds.
pub const US: u64 = 1000;
pub const SERVICES: Services = Services(&[&TableService, &FlowService]);
const PLACEMENTS: &[&dyn Placement] = &[&TablePlacement, &FlowPlacement];

pub const MS: u64 = 1000 * US;
pub(crate) const TICK: u64 = 50 * MS;

/// A node or a client. Nodes come first, in the order of their ids.
pub type Party = usize;

pub(crate) fn party_of(node: NodeId) -> Party {
    node.0 as usize - 1
}

pub(crate) fn node_of(party: Party) -> NodeId {
    NodeId(party as u32 + 1)
}

pub(crate) fn info_of(party: Party) -> NodeInfo {
    NodeInfo { id: node_of(party), address: format!("host-{party}:1"), dir: "".into() }
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub nodes: usize,
    /// The hosts that more nodes can be added on.
    pub spare_hosts: usize,
    pub faults: usize,
    pub shards: usize,
    pub durability: Durability,
    pub tuning: Tuning,
    pub tables: tailrace_tables::Tuning,
    pub policy: Policy,
}

impl Shape {
    /// The real settings, but for smaller files.
    pub fn new(durability: Durability, faults: usize) -> Self {
        let tuning =
            Tuning { journal_bytes: 8 << 20, segment_bytes: 2 << 20, ..Tuning::new(durability) };
        Self {
            nodes: 2 * faults + 1,
            spare_hosts: 0,
            faults,
            shards: 1,
            durability,
            tuning,
            tables: tailrace_tables::Tuning::new(tuning.segment_bytes),
            policy: Policy { services: SERVICES, placements: PLACEMENTS, ..Policy::default() },
        }
    }
}

pub(crate) enum Event {
    Dial(Dial),
    Raft(raft::Step),
    ExternalStore(external_store::Step),
    Heal(Fault),
    /// The nemesis has a turn.
    Strike,
    /// So has an operator who changes the members.
    Operate,
    /// The next step in putting an old copy of a directory back.
    GoBack,
    ResetTime,
}

type Trap = Box<dyn FnOnce(Party) -> Fault>;

pub struct World {
    pub(crate) shape: Shape,
    pub(crate) now: u64,
    pub(crate) random: Random,
    pub(crate) net: Net,
    pub(crate) nodes: Vec<Node>,
    pub(crate) clients: Vec<Client>,
    pub(crate) raft: raft::Register,
    pub(crate) external_stores: ExternalStores,
    pub(crate) observer: Observer,
    pub(crate) nemesis: Option<Nemesis>,
    pub(crate) flows: Option<flows::Run>,
    pub(crate) trap: Option<(Moment, Trap)>,
    /// By time, then by the order in which they were planned.
    agenda: BTreeMap<(u64, u64), Event>,
    events_planned: u64,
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
        let mut world = Self {
            shape,
            now: 1,
            net: Net::new(hosts),
            nodes: (0..hosts)
                .map(|host| Node::new((host < shape.nodes).then(|| map.clone()), &mut random))
                .collect(),
            clients: Vec::new(),
            raft: raft::Register::new(map.state.clone()),
            external_stores: ExternalStores::default(),
            observer: Observer::default(),
            nemesis: None,
            flows: None,
            trap: None,
            agenda: BTreeMap::new(),
            events_planned: 0,
            random,
        };
        (0..shape.nodes).for_each(|node| world.start(node));
        world
    }

    /// Starts a node on the next spare host, with a config that lists the members and itself. Returns what
    /// would make it one of them.
    pub fn start_newcomer(&mut self) -> Option<AdminRequest> {
        let host = self.nodes.iter().position(|node| node.config.is_none())?;
        let nodes = self.state().members.keys().map(|&id| party_of(id)).chain([host]).map(info_of);
        let Shape { durability, faults, shards, .. } = self.shape;
        self.nodes[host].config =
            Some(ClusterMap::founding(ClusterId(1), durability, nodes.collect(), faults, shards));
        self.start(host);
        Some(AdminRequest::AddNode(info_of(host)))
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    /// How many nodes and clients there are.
    pub fn parties(&self) -> usize {
        self.net.ports.len()
    }

    /// What Raft has committed.
    pub fn state(&self) -> &ClusterState {
        &self.raft.state
    }

    pub fn sequencers(&self) -> Vec<Party> {
        self.state().view.sequencers.iter().copied().map(party_of).collect()
    }

    pub(crate) fn plan(&mut self, delay: u64, event: Event) {
        self.events_planned += 1;
        self.agenda.insert((self.now + delay, self.events_planned), event);
    }

    /// Does the next thing, unless that lies past `limit`.
    fn step(&mut self, limit: u64) -> bool {
        let (wake, party) = self.net.next_wake();
        let planned = self.agenda.first_key_value().map_or(u64::MAX, |(&(time, _), _)| time);
        self.now = self.now.max(wake.min(planned).min(limit));
        if wake.min(planned) > limit {
            return false;
        }
        self.observer.note_step(self.now, party);
        if wake < planned {
            self.net.clear_wake(party);
            if party < self.nodes.len() { self.node_turn(party) } else { self.client_turn(party) }
        } else {
            match self.agenda.pop_first().expect("it is planned").1 {
                Event::Dial(dial) => self.finish_dial(dial),
                Event::Raft(step) => self.raft_step(step),
                Event::ExternalStore(step) => self.external_store_step(step),
                Event::Heal(fault) => self.heal(fault),
                Event::Strike => self.strike(),
                Event::Operate => self.operate(),
                Event::GoBack => self.go_back(),
                Event::ResetTime => {
                    _ = self
                        .controller()
                        .map(|node| self.admin_request(node, AdminRequest::ResetTime))
                }
            }
        }
        self.spring_ambush();
        true
    }

    pub fn run_for(&mut self, time: u64) {
        let limit = self.now + time;
        while self.step(limit) {}
    }

    /// Asks `is_done` every millisecond. Returns whether it said yes in time.
    #[must_use]
    pub fn run_until(&mut self, time: u64, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        let limit = self.now + time;
        while !is_done(self) {
            if !self.step(limit) {
                return false;
            }
            self.run_for(MS);
        }
        true
    }
}
