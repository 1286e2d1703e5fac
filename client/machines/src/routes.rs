//! The links that a client may need. Each is dialled when it is first used.
//!
//! A link's id is its slot and a count, and is never used twice. So whatever still arrives for a
//! link that has been given up finds no route.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tailrace_wire::handshake::Denial;
use tailrace_wire::limits::SEQUENCERS_MAX;
use tailrace_wire::{
    Assignment, ClusterState, Endpoint, LinkId, Member, NodeId, Outbox, Service, ShardId,
};
use tracing::debug;

use crate::Failure;

/// To the leader, apart from appends so that calls never wait behind them.
const CALLS: usize = 0;
const APPENDS: usize = 1;
/// To f + 1 state watches, so that one is alive. They are dialled at the first sign of trouble, or
/// once the client keeps appending.
const STATE_WATCHES: usize = APPENDS + SEQUENCERS_MAX;
/// The routes to shards and cores follow, as they become known.
const FIXED_SLOTS: usize = STATE_WATCHES + SEQUENCERS_MAX;

/// The ways that a client has into the cluster.
#[derive(Clone, Debug, Default)]
pub struct Paths {
    /// The nodes on its own host, which it can have rings to.
    pub locals: Vec<NodeId>,
    /// Whether it may go straight to each node if none of those is up.
    pub direct: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Dial {
    pub link: LinkId,
    pub to: Endpoint,
    /// The local node to ask for a ring, or `None` for the network.
    pub via: Option<NodeId>,
    /// Whether it may have one of the connections that a node keeps for writers.
    pub writes: bool,
}

/// What a link is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Calls,
    /// To this target of the fan-out.
    Appends(usize),
    StateWatch,
    Reads,
    /// To this replica of the shard.
    Payloads(ShardId, usize),
    /// To a core, for an extension.
    Core,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Down,
    Dialling,
    Up,
    /// It failed, and is not dialled again before the next tick or the next state.
    Resting,
}

struct Route {
    link: LinkId,
    purpose: Purpose,
    to: Option<Endpoint>,
    state: State,
    trouble: Option<Denial>,
}

pub struct Routes {
    pub cluster: Arc<ClusterState>,
    paths: Paths,
    /// That of the local nodes. A node that is added there becomes one of them.
    host: Option<String>,
    /// The node that rings go to.
    pub(crate) local: Option<NodeId>,
    /// Local nodes that have not answered since the state last changed.
    absent: Vec<NodeId>,
    routes: Vec<Route>,
    /// From this slot a shard has a route to each replica for reads, and then each for payloads.
    shard_slots: Vec<usize>,
    core_slots: BTreeMap<Assignment, usize>,
    targets: usize,
    links_made: u64,
    state_watches_tried: usize,
    watching: bool,
    to_dial: VecDeque<usize>,
    to_close: Vec<LinkId>,
    /// The ticks that anything may go without progress.
    pub(crate) patience: u32,
    /// To wait for the token's rate counts as progress.
    pub(crate) ticks_since_slowed: u32,
    /// Whether the client has written, or is about to.
    pub writes: bool,
}

impl Routes {
    pub(crate) fn new(cluster: Arc<ClusterState>, paths: Paths, patience: u32) -> Self {
        let local = paths.locals.iter().find_map(|node| cluster.members.get(node));
        let mut routes = Self {
            host: local.map(|member| member.info.host().into()),
            cluster,
            paths,
            local: None,
            absent: Vec::new(),
            routes: Vec::new(),
            shard_slots: Vec::new(),
            core_slots: BTreeMap::new(),
            targets: 0,
            links_made: 0,
            state_watches_tried: 0,
            watching: false,
            to_dial: VecDeque::new(),
            to_close: Vec::new(),
            patience,
            ticks_since_slowed: u32::MAX,
            writes: false,
        };
        routes.add(Purpose::Calls);
        (0..STATE_WATCHES - APPENDS).for_each(|target| _ = routes.add(Purpose::Appends(target)));
        (STATE_WATCHES..FIXED_SLOTS).for_each(|_| _ = routes.add(Purpose::StateWatch));
        routes.lay(true);
        (STATE_WATCHES..STATE_WATCHES + routes.copies())
            .for_each(|slot| routes.move_state_watch(slot));
        routes
    }

    /// Returns its slot.
    fn add(&mut self, purpose: Purpose) -> usize {
        let link = LinkId::new(0, self.routes.len());
        self.routes.push(Route { link, purpose, to: None, state: State::Down, trouble: None });
        link.slot()
    }

    #[inline]
    pub fn has_rings(&self) -> bool {
        self.local.is_some()
    }

    /// f + 1.
    pub(crate) fn copies(&self) -> usize {
        self.cluster.view.sequencers.len()
    }

    /// By preference the node in use, or a sequencer.
    fn choose_local(&self) -> Option<NodeId> {
        let is_usable = |node: &NodeId| !self.absent.contains(node) && !self.cluster.is_down(*node);
        let rank = |node: &NodeId| {
            (
                !is_usable(node),
                !self.cluster.members.contains_key(node),
                self.cluster.is_draining(*node),
                !self.cluster.view.sequencers.contains(node),
                Some(*node) != self.local,
            )
        };
        self.paths
            .locals
            .iter()
            .copied()
            .min_by_key(rank)
            .filter(|node| is_usable(node) || !self.paths.direct)
    }

    /// Points every route where the state and the path say. Returns whether those to the
    /// sequencers start afresh.
    fn lay(&mut self, is_new_view: bool) -> bool {
        let (local, cluster) = (self.choose_local(), self.cluster.clone());
        for shard in cluster.layout.shard_ids().skip(self.shard_slots.len()) {
            self.shard_slots.push(self.routes.len());
            (0..self.copies()).for_each(|_| _ = self.add(Purpose::Reads));
            (0..self.copies()).for_each(|replica| _ = self.add(Purpose::Payloads(shard, replica)));
        }
        if self.local.is_some_and(|old| Some(old) != local) {
            debug!(name: "AgentLeft", ?local, "leaving the local agent");
        }
        let moved = std::mem::replace(&mut self.local, local) != local;
        if is_new_view || moved {
            let agent = local.map(|node| Endpoint { node, service: Service::Agent });
            let mut targets =
                agent.into_iter().chain(cluster.sequencers().filter(|_| local.is_none()));
            self.targets = if local.is_some() { 1 } else { self.copies() };
            self.reset(CALLS, cluster.sequencers().next());
            (APPENDS..STATE_WATCHES).for_each(|slot| self.reset(slot, targets.next()));
        }
        for shard in cluster.layout.shard_ids() {
            for (slot, replica) in (self.first_slot(shard)..).zip(cluster.layout.replicas(shard)) {
                let to = Some(Endpoint { node: replica.node, service: Service::Shard(shard) });
                if moved || self.routes[slot].to != to || cluster.is_down(replica.node) {
                    self.reset(slot, to);
                    self.reset(slot + self.copies(), to);
                }
            }
        }
        for (assignment, slot) in self.core_slots.clone() {
            if moved || cluster.is_down(assignment.node) {
                self.reset(slot, Some(assignment.endpoint()));
            }
        }
        is_new_view || moved
    }

    fn first_slot(&self, shard: ShardId) -> usize {
        self.shard_slots[usize::from(shard.0)]
    }

    fn reset(&mut self, slot: usize, to: Option<Endpoint>) {
        self.links_made += 1;
        let route = Route {
            link: LinkId::new(self.links_made, slot),
            purpose: self.routes[slot].purpose,
            to,
            state: State::Down,
            trouble: None,
        };
        let old = std::mem::replace(&mut self.routes[slot], route);
        self.to_close.extend((old.state == State::Up).then_some(old.link));
        self.to_dial.retain(|&other| other != slot);
    }

    /// Points a state watch's route at the next node that no other is at.
    fn move_state_watch(&mut self, slot: usize) {
        let nodes: Vec<_> = self.cluster.members.keys().rev().copied().collect();
        let is_taken = |node| {
            (STATE_WATCHES..FIXED_SLOTS).any(|other| {
                other != slot && self.routes[other].to.is_some_and(|to| to.node == node)
            })
        };
        let turns = (self.state_watches_tried..self.state_watches_tried + nodes.len())
            .filter(|turn| !is_taken(nodes[turn % nodes.len()]));
        let turn = turns.min().unwrap_or(self.state_watches_tried);
        self.state_watches_tried = turn + 1;
        self.reset(
            slot,
            Some(Endpoint { node: nodes[turn % nodes.len()], service: Service::StateWatch }),
        );
    }

    /// Takes a newer state. Returns whether the links to the sequencers start afresh.
    pub(crate) fn handle_state(&mut self, cluster: Arc<ClusterState>) -> bool {
        let is_new_view = cluster.view.number != self.cluster.view.number;
        let newcomers = cluster.members.range(self.cluster.last_node.next()..);
        let is_near = |member: &&Member| self.host.as_deref() == Some(member.info.host());
        self.paths.locals.extend(
            newcomers.map(|(_, member)| member).filter(is_near).map(|member| member.info.id),
        );
        self.cluster = cluster;
        self.absent.clear();
        self.end_rests();
        self.lay(is_new_view)
    }

    /// Listens for new states from now on.
    pub fn watch(&mut self) {
        self.watching = true;
        (STATE_WATCHES..STATE_WATCHES + self.copies()).for_each(|slot| _ = self.want_slot(slot));
    }

    /// What `link` is for, unless it has been given up.
    #[inline]
    pub(crate) fn purpose(&self, link: LinkId) -> Option<Purpose> {
        self.routes.get(link.slot()).filter(|route| route.link == link).map(|route| route.purpose)
    }

    #[inline]
    pub fn core(&mut self, assignment: Assignment) -> LinkId {
        if let Some(&slot) = self.core_slots.get(&assignment) {
            return self.routes[slot].link;
        }
        let slot = self.add(Purpose::Core);
        self.core_slots.insert(assignment, slot);
        self.reset(slot, Some(assignment.endpoint()));
        self.routes[slot].link
    }

    pub fn leads_to(&self, link: LinkId, assignment: Assignment) -> bool {
        self.routes[link.slot()].to == Some(assignment.endpoint())
    }

    #[inline]
    pub(crate) fn calls(&self) -> LinkId {
        self.routes[CALLS].link
    }

    #[inline]
    pub(crate) fn appends(&self) -> impl ExactSizeIterator<Item = LinkId> + Clone {
        self.routes[APPENDS..][..self.targets].iter().map(|route| route.link)
    }

    /// To every replica of a native shard.
    pub(crate) fn payload_buffers(&self, shard: ShardId) -> impl Iterator<Item = LinkId> + Clone {
        self.routes[self.first_slot(shard) + self.copies()..][..self.copies()]
            .iter()
            .map(|route| route.link)
    }

    pub(crate) fn want_payload_buffers(&mut self, shard: ShardId) -> bool {
        let first = self.first_slot(shard) + self.copies();
        (first..first + self.copies()).filter(|&slot| !self.want_slot(slot)).count() == 0
    }

    /// The link to use for `shard` after `moves` failures.
    pub(crate) fn replica(&self, shard: ShardId, moves: usize) -> LinkId {
        let mut replicas: Vec<_> = self.cluster.layout.replicas(shard).iter().enumerate().collect();
        replicas.sort_by_key(|(_, replica)| {
            (
                self.cluster.is_down(replica.node),
                !replica.complete,
                Some(replica.node) != self.local,
            )
        });
        self.routes[self.first_slot(shard) + replicas[moves % replicas.len()].0].link
    }

    #[inline]
    pub fn is_up(&self, link: LinkId) -> bool {
        let route = &self.routes[link.slot()];
        route.link == link && route.state == State::Up
    }

    pub(crate) fn is_resting(&self, link: LinkId) -> bool {
        self.routes[link.slot()].state == State::Resting
    }

    /// Whether `link` is up. If not, has it dialled.
    #[inline]
    pub fn want(&mut self, link: LinkId) -> bool {
        self.want_slot(link.slot())
    }

    #[inline]
    fn want_slot(&mut self, slot: usize) -> bool {
        let route = &mut self.routes[slot];
        if route.state == State::Down {
            route.state = State::Dialling;
            self.to_dial.push_back(slot);
        }
        route.state == State::Up
    }

    #[inline]
    pub(crate) fn want_appends(&mut self) -> bool {
        (APPENDS..APPENDS + self.targets).filter(|&slot| !self.want_slot(slot)).count() == 0
    }

    #[inline]
    pub(crate) fn close_old(&mut self, outbox: &mut dyn Outbox) {
        while let Some(link) = self.to_close.pop() {
            outbox.close(link);
        }
    }

    #[inline]
    pub(crate) fn poll_dial(&mut self) -> Option<Dial> {
        let route = &self.routes[self.to_dial.pop_front()?];
        let to = route.to.expect("only a route that leads somewhere is wanted");
        let writes = self.writes && route.purpose != Purpose::Reads;
        Some(Dial { link: route.link, to, via: self.via(to), writes })
    }

    /// A core on this host is spared the relay through another node.
    fn via(&self, Endpoint { node, service }: Endpoint) -> Option<NodeId> {
        let is_near = self.paths.locals.contains(&node) && !self.absent.contains(&node);
        match service {
            Service::StateWatch => None,
            Service::Core(_) if is_near => self.local.and(Some(node)),
            _ => self.local,
        }
    }

    pub(crate) fn handle_up(&mut self, link: LinkId) {
        let route = &mut self.routes[link.slot()];
        (route.state, route.trouble) = (State::Up, None);
    }

    /// Returns whether the client has changed its path for it.
    pub(crate) fn handle_down(&mut self, link: LinkId, cause: Denial) -> bool {
        let (slot, is_absent) = (link.slot(), matches!(cause, Denial::Absent(_)));
        debug!(to = ?self.routes[slot].to, %cause, "a link is down");
        self.routes[slot].state = State::Down;
        let via = self.routes[slot].to.and_then(|to| self.via(to));
        if self.purpose(link) == Some(Purpose::StateWatch) {
            self.move_state_watch(slot)
        } else {
            self.reset(slot, self.routes[slot].to)
        }
        (self.routes[slot].state, self.routes[slot].trouble) = (State::Resting, Some(cause));
        self.watch();
        let Some(local) = via.filter(|_| is_absent) else { return false };
        if !self.absent.contains(&local) {
            self.absent.push(local);
        }
        self.lay(false)
    }

    /// `waited_ticks` is the longest that anything has gone without progress. Returns whether the
    /// client has changed its path.
    pub(crate) fn handle_tick(&mut self, waited_ticks: u32) -> bool {
        const STATE_WATCH_TICKS: u32 = 10;
        self.end_rests();
        if waited_ticks > 0 && waited_ticks.is_multiple_of(STATE_WATCH_TICKS) {
            // Those that it listens to may be cut off, without their links having broken.
            self.move_state_watch(
                STATE_WATCHES + (waited_ticks / STATE_WATCH_TICKS) as usize % self.copies(),
            );
        }
        if self.watching || waited_ticks > 1 {
            self.watch();
        }
        let are_all_absent = !self.paths.direct && self.absent.len() >= self.paths.locals.len();
        if are_all_absent {
            self.absent.drain(..self.absent.len().min(1));
        }
        are_all_absent && self.lay(false)
    }

    fn end_rests(&mut self) {
        let resting = self.routes.iter_mut().filter(|route| route.state == State::Resting);
        resting.for_each(|route| route.state = State::Down);
    }

    /// Whether something that has waited for `links` for `ticks` should now give up, and why.
    pub fn failure(
        &self,
        links: impl Iterator<Item = LinkId> + Clone,
        ticks: u32,
    ) -> Option<Failure> {
        let routes = links.map(|link| &self.routes[link.slot()]);
        let mut troubles = routes.filter(|route| route.trouble.is_some());
        let is_shut = |route: &&Route| {
            route.state == State::Resting
                && matches!(route.trouble, Some(Denial::Limit(_) | Denial::Forbidden(_)))
        };
        let shut = troubles.clone().find(is_shut).filter(|_| ticks > 0);
        (shut.is_some() || ticks.min(self.ticks_since_slowed) > self.patience).then(|| {
            match shut.or(troubles.next()).and_then(|route| route.to.zip(route.trouble.clone())) {
                _ if shut.is_none() && self.watching && !self.cluster.has_view() => Failure::NoView,
                Some((to, why)) => Failure::Unreachable(to, why),
                None => Failure::TimedOut,
            }
        })
    }
}
