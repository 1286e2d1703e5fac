//! Answers handshakes, and passes each connection to the core that serves it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;
use tailrace_dataplane_machines::Peer;
use tailrace_nic::{Caller, Clock, Connection, Entrance, Visitor};
use tailrace_wire::access::{Pass, Rights, Token};
use tailrace_wire::handshake::Denial;
use tailrace_wire::{Endpoint, NodeStatus, Refusal, Service};

use super::WebVisit;
use super::budget::{Permit, Use};
use super::passes::Claim;
use super::shared::{Admission, Carrier, Delivery, Shared};

enum Verdict {
    NodeStatus(Box<NodeStatus>),
    Metrics(Pass, Permit),
    Serve { service: Service, core: usize, admission: Admission },
    Relay { to: Endpoint, admission: Admission },
    Probe(Permit),
    Control,
}

pub(super) fn run(shared: &Arc<Shared>, mut entrance: Entrance) {
    loop {
        match entrance.wait(shared.acceptor.as_fd()) {
            Ok(Some(visitors)) => visitors.into_iter().for_each(|visitor| match visitor {
                Visitor::Caller(caller) => answer(shared, caller),
                Visitor::Web(call) => (shared.web)(WebVisit {
                    call,
                    permit: shared.budget.permit_link(Use::Tcp, false).ok(),
                }),
            }),
            Ok(None) => return,
            Err(error) => return tracing::error!("no longer taking connections: {error}"),
        }
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it has no value that JSON lacks")
}

fn answer(shared: &Arc<Shared>, caller: Caller) {
    match judge(shared, &caller) {
        Err(reason) => caller.answer(Err(&reason)),
        Ok(Verdict::NodeStatus(status)) => match json(&status) {
            text if text.len() < Caller::BRIEF_BYTES / 2 => caller.answer(Ok(&text)),
            text => match shared.budget.permit(Use::Survey) {
                Ok(permit) => shared.aside(move |_| {
                    caller.answer(Ok(&text));
                    drop(permit);
                }),
                Err(denial) => caller.answer(Err(&denial)),
            },
        },
        Ok(Verdict::Metrics(pass, permit)) => shared.aside(move |shared| {
            caller.answer(Ok(&json(&shared.metrics(pass))));
            drop(permit);
        }),
        Ok(Verdict::Serve { service, core, admission }) => {
            let peer = caller.hello.from().map_or(Peer::Client, Peer::Node);
            let deliver = move |shared: &Shared, connection| {
                let (carrier, admission) = (Carrier::Connection(connection), Some(admission));
                shared.deliver(core, Delivery::Link { service, peer, carrier, admission });
            };
            if caller.hello.wants_rdma() {
                shared.aside(move |shared| {
                    let pools = &shared.mailboxes[core].pools;
                    if let Ok(connection) = shared.settings.network.answer(caller, pools) {
                        deliver(shared, connection);
                    }
                });
            } else if let Ok(connection) = caller.accept(service) {
                deliver(shared, connection);
            }
        }
        Ok(Verdict::Probe(permit)) => shared.aside(move |shared| {
            shared.settings.network.answer_probe(caller);
            drop(permit);
        }),
        Ok(Verdict::Control) => {
            let from = caller.hello.from();
            if let Ok(Connection::Tcp(stream)) = caller.accept(Service::Control) {
                shared.control.connect(from, stream);
            }
        }
        Ok(Verdict::Relay { to, admission }) => {
            shared.aside(move |shared| relay(shared, caller, to, admission));
        }
    }
}

fn judge(shared: &Shared, caller: &Caller) -> Result<Verdict, Denial> {
    let (hello, ring) = (&caller.hello, caller.wants_ring());
    let (node, budget) = (shared.settings.setup.node, &shared.budget);
    let deny = |reason: String| Err(Denial::Other(reason));
    hello.common_level()?;
    let Some(service) = hello.service() else { return deny("the node has no such service".into()) };
    let is_rdma = hello.wants_rdma();
    let is_of_frames =
        !matches!(service, Service::NodeStatus | Service::Metrics | Service::Control);
    if is_rdma && (ring || !is_of_frames) || !is_rdma && service == Service::Probe {
        return deny(format!("the {service} is not served by that transport"));
    }
    // A client learns from this whether the node is one that it may show its token to.
    if ring && service == Service::NodeStatus {
        let status = shared.describe();
        let shown = if shared.is_guarded() {
            status.shown_to(None, shared.settings.setup.services)
        } else {
            status
        };
        return Ok(Verdict::NodeStatus(shown.into()));
    }
    // This comes first, so that no other cluster's node is told that it has been removed.
    let cluster = shared.settings.setup.map.cluster;
    if hello.cluster != cluster && (service != Service::NodeStatus || hello.from().is_some()) {
        return deny(format!("the node belongs to cluster {cluster}, not {}", hello.cluster));
    }
    let pass =
        shared.admit(&Claim { proof: caller.proof(), from: hello.from(), token: hello.token })?;
    if service == Service::NodeStatus {
        return Ok(Verdict::NodeStatus(shared.describe_to(pass).into()));
    }
    if service == Service::Control && pass.rights() < Rights::Admin {
        return Err(Denial::Forbidden(Refusal::NeedsAdmin.to_string()));
    }
    let token = shared.token_of(pass);
    match (pass, &token) {
        (Pass::Token(..), None) => return deny("the token has just been revoked".into()),
        (_, Some(Token { scope: Some(_), .. })) if service == Service::Control => {
            return Err(Denial::Forbidden(
                "a token with prefixes cannot change the cluster or its tokens".into(),
            ));
        }
        _ => {}
    }
    let NodeStatus { map, serving, .. } = &*shared.node_status();
    if !serving {
        return deny(format!("node {node} is still starting"));
    }
    let has_lease = Clock::of_node().now().monotonic.0 < shared.lease_until.load(Ordering::Relaxed);
    let is_leased = is_of_frames && service != Service::StateWatch || service == Service::Control;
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
    let transport = if ring {
        "ring"
    } else if is_rdma {
        "rdma"
    } else {
        "tcp"
    };
    let meter = || {
        shared.settings.meters.open(
            token.as_ref(),
            caller.address(),
            transport,
            Clock::of_node().now().monotonic,
        )
    };
    let admission = |wanted| {
        let permit = budget.permit_link(wanted, may_write)?;
        Ok::<_, Denial>(Admission { pass, permit, meter: (wanted != Use::Node).then(meter) })
    };
    let shards = map.state.layout.shards.len();
    let is_known = !matches!(service, Service::Shard(shard) if usize::from(shard.0) >= shards);
    match (shared.core_of(to).filter(|_| is_known), service) {
        (Some(core), _) => Ok(Verdict::Serve { service, core, admission: admission(wanted)? }),
        (_, Service::Control) if to.node == node && !ring => Ok(Verdict::Control),
        (_, Service::Metrics) if to.node == node => {
            Ok(Verdict::Metrics(pass, budget.permit(Use::Survey)?))
        }
        (_, Service::Probe) if to.node == node => Ok(Verdict::Probe(budget.permit(wanted)?)),
        _ if ring && is_of_frames && to.node != node && map.node(to.node).is_some() => {
            Ok(Verdict::Relay { to, admission: admission(Use::Relay)? })
        }
        _ => deny(format!("this is node {node}, which does not run {to}")),
    }
}

/// The other node takes the link for this node's own, so this one's core holds it to its pass. Only a token with a scope or a quota is shown there too.
fn relay(shared: &Shared, caller: Caller, to: Endpoint, admission: Admission) {
    let core = shared.core_of_own(Service::Agent);
    let network = &shared.settings.network;
    let mut hello = network.hello(to, None).writing_if(caller.hello.writes());
    if matches!(admission.pass, Pass::Token(..))
        && shared.token_of(admission.pass).is_none_or(|token| token.is_limited())
    {
        hello.token = caller.hello.token;
    }
    match network.dial(hello, &shared.mailboxes[core].pools) {
        // That is said of this node, and not of its client.
        Err(Denial::Forbidden(why) | Denial::Removed(why)) => {
            caller.answer(Err(&Denial::Other(why)))
        }
        Err(denial) => caller.answer(Err(&denial)),
        Ok(onward) => {
            if let Ok(ring) = caller.accept(to.service) {
                shared.deliver(core, Delivery::Relay { ring, onward, admission });
            }
        }
    }
}
