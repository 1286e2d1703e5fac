//! Answers handshakes, and passes each connection to the core that serves it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;
use tailrace_dataplane_machines::Peer;
use tailrace_nic::{Caller, Clock, Connection, Entrance, Visitor};
use tailrace_wire::access::{Pass, Rights};
use tailrace_wire::handshake::{Denial, VERSION};
use tailrace_wire::{Endpoint, NodeStatus, Refusal, Service};

use super::budget::{Permit, Use};
use super::passes::{self, Claim};
use super::switchboard::{Admission, Carrier, Delivery, Switchboard};
use super::{spawn, web};

enum Verdict {
    NodeStatus,
    Vitals(Permit),
    Serve { service: Service, core: usize, admission: Admission },
    Relay { to: Endpoint, admission: Admission },
    Probe(Permit),
    Control,
}

pub(super) fn run(switchboard: &Arc<Switchboard>, mut entrance: Entrance) {
    loop {
        match entrance.wait(switchboard.door.as_fd()) {
            Ok(Some(visitors)) => visitors.into_iter().for_each(|visitor| match visitor {
                Visitor::Caller(caller) => answer(switchboard, caller),
                Visitor::Web(call) => web::answer(switchboard, call),
            }),
            Ok(None) => return,
            Err(error) => return tracing::error!("no longer taking connections: {error}"),
        }
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it has no value that JSON lacks")
}

fn answer(switchboard: &Arc<Switchboard>, caller: Caller) {
    match judge(switchboard, &caller) {
        Err(reason) => caller.answer(Err(&reason)),
        Ok(Verdict::NodeStatus) => match json(&switchboard.describe()) {
            text if text.len() < Caller::BRIEF_BYTES / 2 => caller.answer(Ok(&text)),
            text => match switchboard.budget.permit(Use::Survey) {
                Ok(permit) => aside(switchboard, move |_| {
                    caller.answer(Ok(&text));
                    drop(permit);
                }),
                Err(denial) => caller.answer(Err(&denial)),
            },
        },
        Ok(Verdict::Vitals(permit)) => aside(switchboard, move |switchboard| {
            caller.answer(Ok(&json(&switchboard.vitals())));
            drop(permit);
        }),
        Ok(Verdict::Serve { service, core, admission }) => {
            let peer = caller.hello.from().map_or(Peer::Client, Peer::Node);
            let deliver = move |switchboard: &Switchboard, connection| {
                let (carrier, admission) = (Carrier::Connection(connection), Some(admission));
                switchboard.deliver(core, Delivery::Link { service, peer, carrier, admission });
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
        Ok(Verdict::Relay { to, admission }) => {
            aside(switchboard, move |switchboard| relay(switchboard, caller, to, admission));
        }
    }
}

/// For a handshake that waits for others. Its permit bounds how many there are.
pub(super) fn aside(
    switchboard: &Arc<Switchboard>,
    body: impl FnOnce(&Switchboard) + Send + 'static,
) {
    let switchboard = switchboard.clone();
    if let Err(error) = spawn("handshake".into(), move || body(&switchboard)) {
        tracing::warn!("turned a connection away: {error}");
    }
}

pub(super) fn admit(switchboard: &Switchboard, claim: &Claim) -> Result<Pass, Denial> {
    let granted = passes::grant(claim, &switchboard.directory(), switchboard.is_guarded());
    granted.inspect_err(|_| _ = switchboard.forbidden.fetch_add(1, Ordering::Relaxed))
}

fn judge(switchboard: &Switchboard, caller: &Caller) -> Result<Verdict, Denial> {
    let (hello, ring) = (&caller.hello, caller.wants_ring());
    let (node, budget) = (switchboard.settings.setup.node, &switchboard.budget);
    let deny = |reason: String| Err(Denial::Other(reason));
    if hello.version != VERSION {
        return deny(format!("the node speaks protocol version {VERSION}, not {}", hello.version));
    }
    let Some(service) = hello.service() else { return deny("the node has no such service".into()) };
    let is_rdma = hello.wants_rdma();
    let is_of_frames = !matches!(service, Service::NodeStatus | Service::Vitals | Service::Control);
    if is_rdma && (ring || !is_of_frames) || !is_rdma && service == Service::Probe {
        return deny(format!("the {service} is not served by that transport"));
    }
    // A client learns from this whether the node is one that it may show its token to.
    if ring && service == Service::NodeStatus {
        return Ok(Verdict::NodeStatus);
    }
    // This comes first, so that no other cluster's node is told that it has been removed.
    let cluster = switchboard.settings.setup.map.cluster;
    if hello.cluster != cluster && (service != Service::NodeStatus || hello.from().is_some()) {
        return deny(format!("the node belongs to cluster {cluster}, not {}", hello.cluster));
    }
    let pass = admit(
        switchboard,
        &Claim { proof: caller.proof(), from: hello.from(), token: hello.token },
    )?;
    if service == Service::NodeStatus {
        return Ok(Verdict::NodeStatus);
    }
    if service == Service::Control && pass.rights() < Rights::Admin {
        return Err(Denial::Forbidden(Refusal::NeedsAdmin.to_string()));
    }
    let NodeStatus { map, serving, .. } = &*switchboard.directory();
    if !serving {
        return deny(format!("node {node} is still starting"));
    }
    let has_lease =
        Clock::of_node().now().monotonic.0 < switchboard.lease_until.load(Ordering::Relaxed);
    let is_leased = is_of_frames && service != Service::Herald || service == Service::Control;
    if matches!(pass, Pass::Token(..)) && is_leased && !has_lease {
        return deny(format!(
            "node {node} hears too few others to know that the token is still good"
        ));
    }
    let to = Endpoint { node: hello.to, service };
    let wanted = match hello.from() {
        _ if ring => Use::Ring,
        Some(_) => Use::Node,
        None if is_rdma => Use::Rdma,
        None => Use::Tcp,
    };
    let may_write = (hello.writes() || service == Service::Agent) && pass.rights() >= Rights::Write;
    let admission =
        |wanted| budget.permit_link(wanted, may_write).map(|permit| Admission { pass, permit });
    let shards = map.state.layout.shards.len();
    let is_known = !matches!(service, Service::Shard(shard) if usize::from(shard.0) >= shards);
    match (switchboard.core_of(to).filter(|_| is_known), service) {
        (Some(core), _) => Ok(Verdict::Serve { service, core, admission: admission(wanted)? }),
        (_, Service::Control) if to.node == node && !ring => Ok(Verdict::Control),
        (_, Service::Vitals) if to.node == node => Ok(Verdict::Vitals(budget.permit(Use::Survey)?)),
        (_, Service::Probe) if to.node == node => Ok(Verdict::Probe(budget.permit(wanted)?)),
        _ if ring && is_of_frames && to.node != node && map.node(to.node).is_some() => {
            Ok(Verdict::Relay { to, admission: admission(Use::Relay)? })
        }
        _ => deny(format!("this is node {node}, which does not run {to}")),
    }
}

/// The other node takes the link for this node's own, so this one's core holds it to its pass.
fn relay(switchboard: &Switchboard, caller: Caller, to: Endpoint, admission: Admission) {
    let core = switchboard.core_of_own(Service::Agent);
    let network = &switchboard.settings.network;
    let hello = network.hello(to, None).writing_if(caller.hello.writes());
    match network.dial(hello, &switchboard.mailboxes[core].pools) {
        // That is said of this node, and not of its client.
        Err(Denial::Forbidden(why) | Denial::Removed(why)) => {
            caller.answer(Err(&Denial::Other(why)))
        }
        Err(denial) => caller.answer(Err(&denial)),
        Ok(onward) => {
            if let Ok(ring) = caller.accept(to.service) {
                switchboard.deliver(core, Delivery::Relay { ring, onward, admission });
            }
        }
    }
}
