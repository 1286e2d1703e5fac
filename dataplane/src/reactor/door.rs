//! Answers handshakes, and passes each connection to the core that serves it.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use tailrace_nic::{Caller, Connection, Entrance};
use tailrace_wire::handshake::{Denial, Endpoint, Hello, Service, VERSION};

use super::budget::{Permit, Use};
use super::switchboard::{Carrier, Delivery, Switchboard};
use super::{dial, spawn};
use crate::Peer;

enum Verdict {
    Directory(String),
    Serve { service: Service, core: usize, permit: Permit },
    Relay { to: Endpoint, permit: Permit },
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
            if let Ok(carrier) = caller.accept(service).map(Carrier::Connection) {
                switchboard
                    .deliver(core, Delivery::Link { service, peer, carrier, permit: Some(permit) });
            }
        }
        Ok(Verdict::Control) => {
            let from = caller.hello.from();
            if let Ok(Connection::Tcp(stream)) = caller.accept(Service::Control) {
                switchboard.control.connect(from, stream);
            }
        }
        Ok(Verdict::Relay { to, permit }) => {
            let switchboard = switchboard.clone();
            if let Err(error) =
                spawn("relay".into(), move || relay(&switchboard, caller, to, permit))
            {
                tracing::warn!("turned a ring away: {error}");
            }
        }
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
    let directory = switchboard.directory();
    if service == Service::Directory {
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
    let wanted = if ring { Use::Ring } else { hello.from().map_or(Use::Tcp, |_| Use::Node) };
    match switchboard.core_of(to) {
        None if service == Service::Control && to.node == node && !ring => Ok(Verdict::Control),
        Some(core) => Ok(Verdict::Serve { service, core, permit: budget.permit(wanted)? }),
        None if ring && to.node != node && map.node(to.node).is_some() => {
            Ok(Verdict::Relay { to, permit: budget.permit(Use::Relay)? })
        }
        None => deny(format!("this is node {node}, which does not run {to}")),
    }
}

fn relay(switchboard: &Switchboard, caller: Caller, to: Endpoint, permit: Permit) {
    match dial::connect(switchboard, to, None) {
        Err(error) => caller.answer(Err(&error.into())),
        Ok(onward) => {
            if let Ok(ring) = caller.accept(to.service) {
                let core = switchboard.core_of_own(Service::Agent);
                switchboard.deliver(core, Delivery::Relay { ring, onward, permit });
            }
        }
    }
}
