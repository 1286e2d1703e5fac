//! All nodes, and the links and messages between their monitors.

use std::ops::{Deref, DerefMut};

use tailrace_control_machines::{Identity, Output};
use tailrace_dataplane_machines::Peer;
use tailrace_wire::{Endpoint, LinkId};

use crate::environment::Environment;
use crate::fault::Crash;
use crate::node::Node;
use crate::party::{Party, node_of, party_of};
use crate::process::Mail;
use crate::time::{MS, US};

/// One node for each host, spare ones included, by party.
pub(crate) struct Cluster(Vec<Node>);

impl Deref for Cluster {
    type Target = [Node];

    fn deref(&self) -> &[Node] {
        &self.0
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut [Node] {
        &mut self.0
    }
}

impl Cluster {
    pub fn new(nodes: Vec<Node>) -> Self {
        Self(nodes)
    }

    pub fn mail(&mut self, to: Party, mail: Mail, env: &mut Environment) {
        let from = match mail {
            Mail::Link(from, _) | Mail::Heartbeat(from, ..) => from,
            _ => to,
        };
        let is_late = env.net.are_cores_late() && matches!(mail, Mail::Direct(_));
        let lag = if is_late { env.random.spread(US..20 * MS) } else { 0 };
        let time = env.now + lag + env.latency(from, to);
        let Some(process) = self[to].process_mut() else { return };
        process.post(time, mail);
        env.net.wake(to, time);
    }

    /// Does what a node's monitor asks. The requests for Raft are the caller's to pass on.
    pub fn carry_out(
        &mut self,
        party: Party,
        output: Output,
        is_lost: bool,
        env: &mut Environment,
    ) {
        let process = self[party].process_mut().expect("it runs");
        match output {
            Output::Send(to, _) if is_lost || env.net.is_cut(party, party_of(to)) => {}
            Output::Send(to, heartbeat) => {
                let boot = process.setup().boot;
                env.net.traffic.heartbeats += 1;
                if env.is_unlucky(50) {
                    self.mail(party_of(to), Mail::Heartbeat(party, boot, heartbeat.clone()), env);
                }
                self.mail(party_of(to), Mail::Heartbeat(party, boot, heartbeat), env);
            }
            Output::Direct(_) if is_lost || process.is_deaf() => {}
            Output::Direct(directive) => self.mail(party, Mail::Direct(directive), env),
            Output::Publish(status) => process.set_control_status(status),
            Output::AdminResponse(response) => process.set_admin_response(response),
            Output::Removed => self[party].note_removal(),
            Output::Outdated(_) => self[party].note_outdated(),
            Output::Remember(memo) => self[party].remember(memo),
            Output::Raft(_) | Output::Note(_) | Output::Warn(_) => {}
        }
    }

    /// Settles the disk and the links of a node whose process has just ended.
    pub fn settle(&mut self, party: Party, crash: Crash, env: &mut Environment) {
        env.observer.note_end(party, crash, env.now);
        self[party].disk_mut().interrupt(crash, &mut env.random);
        let longest = if crash == Crash::PowerLoss { 3000 * MS } else { 100 * US };
        let noticed = env.now + env.random.spread(longest / 8..longest);
        env.net.unplug(party, noticed, &mut env.random);
        (0..self.len()).for_each(|other| self.tend_link(other, party, false, env));
    }

    /// Connects `near` to a role of a running node.
    pub fn open(
        &mut self,
        near: (Party, LinkId),
        to: Endpoint,
        peer: Peer,
        is_local: bool,
        env: &mut Environment,
    ) {
        let node = party_of(to.node);
        let far = env.net.connect(near, node, is_local, &mut env.random);
        env.wake(node);
        let process = self[node].process_mut().expect("it runs");
        process.handle_answered(far, to.service, peer, env.net.port(node));
    }

    /// Connects a client to `to` by way of the node on its own host.
    pub fn open_relay(
        &mut self,
        near: (Party, LinkId),
        relay: Party,
        to: Endpoint,
        env: &mut Environment,
    ) {
        let ring = env.net.connect(near, relay, true, &mut env.random);
        let onward = env.net.new_link(relay);
        self.open((relay, onward), to, Peer::Client, false, env);
        env.wake(relay);
        self[relay].process_mut().expect("it runs").relay(ring, onward);
    }

    pub fn tick_links(&mut self, party: Party, env: &mut Environment) {
        (0..self.len()).for_each(|other| self.tend_link(party, other, true, env));
    }

    pub fn break_link(&mut self, party: Party, other: Party, env: &mut Environment) {
        self.set_link(party, other, None, env);
        self.set_link(other, party, None, env);
    }

    /// Makes or breaks `party`'s control link to `other`, as TCP and the dialler would. The higher id dials,
    /// if it knows of the lower.
    fn tend_link(&mut self, party: Party, other: Party, is_tick: bool, env: &mut Environment) {
        let (identity, can_dial) = (self[other].identity(), self[other].is_running());
        let is_silent = !env.net.reaches(party, other) || self[other].is_off();
        let own = self[party].identity();
        let may_link = self[party.max(other)]
            .known_state()
            .is_some_and(|state| state.members.contains_key(&node_of(party.min(other))));
        let has_removed = [(party, other), (other, party)].into_iter().any(|(one, other)| {
            self[one].known_state().is_some_and(|state| state.has_removed(node_of(other)))
        });
        // A member that it asks tells a node of its removal.
        let is_asked = self[party]
            .known_state()
            .is_some_and(|state| state.members.contains_key(&node_of(other)));
        let is_told = self[other]
            .known_state()
            .is_some_and(|state| state.version.0 > 0 && state.has_removed(node_of(party)));
        if is_tick && is_asked && is_told && can_dial && !is_silent {
            self[party].note_removal();
        }
        let Some(process) = self[party].process_mut().filter(|_| party != other) else { return };
        let link = process.control_link(other);
        let (has_timed_out, peer) = (link.note_silence(is_silent, is_tick), link.peer());
        let is_replaced = !is_silent && peer != identity.map(|identity| identity.boot);
        if peer.is_some() && (has_timed_out || is_replaced || has_removed && is_tick) {
            self.set_link(party, other, None, env);
        } else if peer.is_none() && !is_silent && can_dial && is_tick && may_link && !has_removed {
            self.set_link(party, other, identity, env);
            self.set_link(other, party, own, env);
        }
    }

    fn set_link(
        &mut self,
        party: Party,
        other: Party,
        to: Option<Identity>,
        env: &mut Environment,
    ) {
        if let Some(process) = self[party].process_mut() {
            process.control_link(other).set_peer(to.map(|to| to.boot));
            self.mail(party, Mail::Link(other, to), env);
        }
    }
}
