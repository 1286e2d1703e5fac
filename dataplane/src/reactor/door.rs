//! Answers handshakes, and passes each connection to the core that serves it.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use tailrace_nic::{Caller, Connection, Entrance, rdma};
use tailrace_wire::handshake::{Denial, Endpoint, Hello, RdmaStanding, Service, VERSION};

use super::budget::{Permit, Use};
use super::spawn;
use super::switchboard::{Carrier, Delivery, Switchboard};
use crate::Peer;

enum Verdict {
    Directory(String),
    Serve { service: Service, core: usize, permit: Permit },
    Relay { to: Endpoint, permit: Permit },
    Probe(Permit),
    Control,
}

pub(super) fn run(switchboard: &Arc<Switchboard>, mut entrance: Entrance) {
    loop {
        match entrance.wait(switchboard.door.as_fd()) {
            Ok(Some(callers)) => callers.into_iter().for_each(|caller| answer(switchboard, caller)),
            Ok(None) => return,
            Err(error) => return tracing::error!("no longer taking connections: {error}"),
        }
    }
}

fn answer(switchboard: &Arc<Switchboard>, caller: Caller) {
    match judge(switchboard, &caller.hello, caller.wants_ring()) {
        Err(reason) => caller.answer(Err(&reason)),
        Ok(Verdict::Directory(json)) => caller.answer(Ok(&json)),
        Ok(Verdict::Serve { service, core, permit }) => {
            let peer = caller.hello.from().map_or(Peer::Client, Peer::Node);
            let deliver = move |switchboard: &Switchboard, connection| {
                let (carrier, permit) = (Carrier::Connection(connection), Some(permit));
                switchboard.deliver(core, Delivery::Link { service, peer, carrier, permit });
            };
            if caller.hello.wants_rdma() {
                aside(switchboard, move |switchboard| {
                    let pools = &switchboard.mailboxes[core].pools;
                    if let Ok(connection) = switchboard.settings.network.answer(caller, pools) {
                        deliver(switchboard, connection);
                    }
                });
            } else if let Ok(connection) = caller.accept(service) {
                deliver(switchboard, connection);
            }
        }
        Ok(Verdict::Probe(permit)) => aside(switchboard, move |switchboard| {
            switchboard.settings.network.answer_probe(caller);
            drop(permit);
        }),
        Ok(Verdict::Control) => {
            let from = caller.hello.from();
            if let Ok(Connection::Tcp(stream)) = caller.accept(Service::Control) {
                switchboard.control.connect(from, stream);
            }
        }
        Ok(Verdict::Relay { to, permit }) => {
            aside(switchboard, move |switchboard| relay(switchboard, caller, to, permit));
        }
    }
}

/// For a handshake that waits for others. Its permit bounds how many there are.
fn aside(switchboard: &Arc<Switchboard>, body: impl FnOnce(&Switchboard) + Send + 'static) {
    let switchboard = switchboard.clone();
    if let Err(error) = spawn("handshake".into(), move || body(&switchboard)) {
        tracing::warn!("turned a connection away: {error}");
    }
}

fn judge(switchboard: &Switchboard, hello: &Hello, ring: bool) -> Result<Verdict, Denial> {
    let (node, map, budget) =
        (switchboard.settings.setup.node, &switchboard.settings.setup.map, &switchboard.budget);
    let deny = |reason: String| Err(Denial::Other(reason));
    if hello.version != VERSION {
        return deny(format!("the node speaks protocol version {VERSION}, not {}", hello.version));
    }
    let Some(service) = hello.service() else { return deny("the node has no such service".into()) };
    let is_rdma = hello.wants_rdma();
    let may_be_rdma = !ring && !matches!(service, Service::Directory | Service::Control);
    if is_rdma && !may_be_rdma || !is_rdma && service == Service::Probe {
        return deny(format!("the {service} is not served by that transport"));
    }
    let mut directory = switchboard.directory();
    if service == Service::Directory {
        let network = &switchboard.settings.network;
        let fault = network.fault().map(|fault| fault.to_string());
        directory.rdma =
            RdmaStanding { is_used: network.uses_rdma(), fault, counts: rdma::counts() };
        return Ok(Verdict::Directory(
            serde_json::to_string(&*directory).map_err(io::Error::from)?,
        ));
    }
    if hello.cluster != map.cluster {
        return deny(format!("the node belongs to cluster {}, not {}", map.cluster, hello.cluster));
    }
    if !directory.serving {
        return deny(format!("node {node} is still starting"));
    }
    let to = Endpoint { node: hello.to, service };
    let wanted = match hello.from() {
        _ if ring => Use::Ring,
        Some(_) => Use::Node,
        None if is_rdma => Use::Rdma,
        None => Use::Tcp,
    };
    let shards = directory.map.state.layout.shards.len();
    let is_known = !matches!(service, Service::Shard(shard) if usize::from(shard.0) >= shards);
    match switchboard.core_of(to).filter(|_| is_known) {
        None if service == Service::Control && to.node == node && !ring => Ok(Verdict::Control),
        None if service == Service::Probe && to.node == node => {
            Ok(Verdict::Probe(budget.permit(wanted)?))
        }
        Some(core) => Ok(Verdict::Serve { service, core, permit: budget.permit(wanted)? }),
        None if ring && to.node != node && map.node(to.node).is_some() => {
            Ok(Verdict::Relay { to, permit: budget.permit(Use::Relay)? })
        }
        None => deny(format!("this is node {node}, which does not run {to}")),
    }
}

fn relay(switchboard: &Switchboard, caller: Caller, to: Endpoint, permit: Permit) {
    let core = switchboard.core_of_own(Service::Agent);
    match switchboard.settings.network.dial(to, None, &switchboard.mailboxes[core].pools) {
        Err(denial) => caller.answer(Err(&denial)),
        Ok(onward) => {
            if let Ok(ring) = caller.accept(to.service) {
                switchboard.deliver(core, Delivery::Relay { ring, onward, permit });
            }
        }
    }
}
