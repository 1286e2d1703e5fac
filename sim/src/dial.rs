//! One attempt to make a link to a node.

use std::sync::Arc;

use tailrace_client_machines::Dial as ClientDial;
use tailrace_dataplane::Call;
use tailrace_dataplane_machines::Peer;
use tailrace_wire::handshake::Denial;
use tailrace_wire::{Boot, ClusterState, Endpoint, Outbox};

use crate::client::Clients;
use crate::cluster::Cluster;
use crate::environment::Environment;
use crate::party::{Party, node_of, party_of};
use crate::time::MS;

const TIMEOUT: u64 = 1000 * MS;
const RETRY: u64 = 100 * MS;

#[derive(Clone, Copy)]
pub(crate) enum Caller {
    Node(Boot, Call),
    /// With the count of the client's crashes.
    Client(u32, ClientDial),
}

#[derive(Clone, Copy)]
pub(crate) struct Dial {
    from: Party,
    caller: Caller,
    to: Endpoint,
    deadline: u64,
}

impl Dial {
    /// Returns it with the delay after which to [`finish`](Self::finish) it.
    pub fn begin(from: Party, caller: Caller, to: Endpoint, env: &mut Environment) -> (u64, Self) {
        let delay = 2 * env.latency(from, party_of(to.node));
        (delay, Self { from, caller, to, deadline: env.now + TIMEOUT })
    }

    /// Tells the caller how it went. While there is no answer, it returns itself with a delay.
    pub fn finish(
        self,
        nodes: &mut Cluster,
        clients: &mut Clients,
        committed: &Arc<ClusterState>,
        env: &mut Environment,
    ) -> Option<(u64, Self)> {
        let (Self { from, caller, to, deadline }, target) = (self, party_of(self.to.node));
        let via = match caller {
            Caller::Node(boot, _) if nodes[from].boot() != Some(boot) => return None,
            Caller::Node(..) if !nodes[from].is_running() => return Some((RETRY, self)),
            Caller::Client(life, _) if clients.wake(from, env).life() != life => return None,
            Caller::Node(..) => None,
            Caller::Client(_, ClientDial { via, .. }) => via.map(party_of),
        };
        // Whether `to` takes a connection, or `None` while there is no answer.
        let answers = |from, to: Party, is_local| {
            let node = &nodes[to];
            let is_heard = is_local || env.net.reaches(from, to) && !node.is_off();
            (is_heard && !node.is_paused()).then_some(node.is_running())
        };
        let first = answers(from, via.unwrap_or(target), via.is_some());
        let relay = via.filter(|&via| via != target && first == Some(true));
        let answer = relay.map_or(first, |relay| answers(relay, target, false));
        if answer.is_none() && env.now < deadline {
            return Some((RETRY, self));
        }
        env.wake(from);
        match (caller, answer == Some(true)) {
            (Caller::Node(_, call), is_up) => {
                let link = is_up.then(|| env.net.new_link(from));
                if let Some(link) = link {
                    nodes.open((from, link), to, Peer::Node(node_of(from)), false, env);
                }
                let now = nodes[from].clock(env.now);
                let process = nodes[from].process_mut().expect("it runs");
                process.handle_dialled(call, link, now, env.net.port(from));
            }
            (Caller::Client(_, ClientDial { link, .. }), true) => {
                match relay {
                    Some(relay) => nodes.open_relay((from, link), relay, to, env),
                    None => nodes.open((from, link), to, Peer::Client, via.is_some(), env),
                }
                if !clients.get(from).session().handle_up(link) {
                    env.net.port(from).close(link);
                }
            }
            (Caller::Client(_, ClientDial { link, .. }), false) => {
                let denial = if relay.is_some() { Denial::Other } else { Denial::Absent };
                let session = clients.get(from).session();
                session.handle_down(link, denial("no answer".into()));
                // It asks the names that it was given, which the operator has kept up to date.
                if session.cluster().members.keys().all(|&node| committed.has_removed(node)) {
                    session.adopt_state(committed.clone());
                }
            }
        }
        None
    }
}
