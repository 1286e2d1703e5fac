//! Making links, as a node's door and the diallers do.

use tailrace_client_machines::Dial as ClientDial;
use tailrace_dataplane::{Call, Host};
use tailrace_dataplane_machines::Peer;
use tailrace_wire::handshake::Denial;
use tailrace_wire::{Boot, Endpoint, LinkId, Outbox, Service};

use crate::world::{Event, MS, Party, World, node_of, party_of};

const TIMEOUT: u64 = 1000 * MS;
const RETRY: u64 = 100 * MS;

#[derive(Clone, Copy)]
pub(crate) enum Caller {
    Node(Boot, Call),
    /// With the count of the client's crashes.
    Client(u32, ClientDial),
}

pub(crate) struct Dial {
    from: Party,
    caller: Caller,
    to: Endpoint,
    deadline: u64,
}

impl World {
    pub(crate) fn dial(&mut self, from: Party, caller: Caller, to: Endpoint) {
        let delay = 2 * self.net.latency(from, party_of(to.node), &mut self.random);
        self.plan(delay, Event::Dial(Dial { from, caller, to, deadline: self.now + TIMEOUT }));
    }

    /// Whether `to` takes a connection, or `None` while there is no answer.
    fn answers(&self, from: Party, to: Party, is_local: bool) -> Option<bool> {
        let node = &self.nodes[to];
        let is_heard = is_local || self.net.reaches(from, to) && !node.is_off;
        (is_heard && (node.is_running() || node.process.is_none())).then_some(node.is_running())
    }

    pub(crate) fn finish_dial(&mut self, dial: Dial) {
        let (Dial { from, caller, to, deadline }, target) = (&dial, party_of(dial.to.node));
        let (from, via) = match *caller {
            Caller::Node(boot, _) if self.nodes[*from].boot() != Some(boot) => return,
            Caller::Node(..) if !self.nodes[*from].is_running() => {
                return self.plan(RETRY, Event::Dial(dial));
            }
            Caller::Client(life, _) if self.client(*from).life != life => return,
            Caller::Node(..) => (*from, None),
            Caller::Client(_, ClientDial { via, .. }) => (*from, via.map(party_of)),
        };
        let first = self.answers(from, via.unwrap_or(target), via.is_some());
        let relay = via.filter(|&via| via != target && first == Some(true));
        let answer = relay.map_or(first, |relay| self.answers(relay, target, false));
        if answer.is_none() && self.now < *deadline {
            return self.plan(RETRY, Event::Dial(dial));
        }
        self.net.wake(from, self.now);
        match (*caller, answer == Some(true)) {
            (Caller::Node(_, call), is_up) => {
                let link = is_up.then(|| self.net.new_link(from));
                link.inspect(|&link| {
                    self.open((from, link), *to, Peer::Node(node_of(from)), false)
                });
                let (now, process) = (self.clock(from), self.nodes[from].process.as_mut());
                process.expect("it runs").host.handle_dialled(
                    call,
                    link,
                    now,
                    &mut self.net.ports[from],
                );
            }
            (Caller::Client(_, ClientDial { link, .. }), true) => {
                match relay {
                    Some(relay) => self.open_relay((from, link), relay, *to),
                    None => self.open((from, link), *to, Peer::Client, via.is_some()),
                }
                if !self.session(from).handle_up(link) {
                    self.net.ports[from].close(link);
                }
            }
            (Caller::Client(_, ClientDial { link, .. }), false) => {
                let denial = if relay.is_some() { Denial::Other } else { Denial::Absent };
                self.session(from).handle_down(link, denial("no answer".into()));
                // It asks the names that it was given, which the operator has kept up to date.
                let (state, known) =
                    (self.raft.state.clone(), self.session(from).cluster().clone());
                if known.members.keys().all(|&node| state.has_removed(node)) {
                    self.session(from).adopt_state(state);
                }
            }
        }
    }

    fn host(&mut self, node: Party) -> &mut Host {
        self.net.wake(node, self.now);
        &mut self.nodes[node].process.as_mut().expect("it runs").host
    }

    pub(crate) fn open(&mut self, near: (Party, LinkId), to: Endpoint, peer: Peer, is_local: bool) {
        let far = self.net.connect(near, party_of(to.node), is_local, &mut self.random);
        let node = party_of(to.node);
        self.net.wake(node, self.now);
        let process = self.nodes[node].process.as_mut().expect("it runs");
        match to.service {
            Service::ExternalStore(shard) => _ = process.adapters.insert(far, shard),
            service => process.host.handle_answered(far, service, peer, &mut self.net.ports[node]),
        }
    }

    fn open_relay(&mut self, near: (Party, LinkId), relay: Party, to: Endpoint) {
        let ring = self.net.connect(near, relay, true, &mut self.random);
        let onward = self.net.new_link(relay);
        self.open((relay, onward), to, Peer::Client, false);
        self.host(relay).handle_open(ring, Host::RELAY, Peer::Joined(onward));
        self.host(relay).handle_open(onward, Host::RELAY, Peer::Joined(ring));
    }
}
