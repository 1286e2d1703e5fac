//! Makes the links that roles call for, on threads that may block.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tailrace_nic::{Connection, Pipe, dial};
use tailrace_wire::NodeId;
use tailrace_wire::handshake::{Endpoint, Hello};

use super::spawn;
use super::switchboard::{Carrier, Delivery, Switchboard};
use crate::{Call, Peer};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn run(switchboard: &Arc<Switchboard>, calls: &mpsc::Receiver<(usize, Call)>) {
    for (core, call) in calls {
        let for_thread = switchboard.clone();
        if spawn("dial".into(), move || serve(&for_thread, core, call)).is_err() {
            switchboard.deliver(core, Delivery::Dialled { call, carrier: None });
        }
    }
}

/// Tries once. The host decides when to try again, and the control plane says who is down.
fn serve(switchboard: &Switchboard, core: usize, call: Call) {
    let node = switchboard.settings.setup.node;
    let carrier = match switchboard.core_of(call.to) {
        Some(other) => {
            let waker = |core: usize| switchboard.mailboxes[core].waker.clone();
            let (calling, answering) = Pipe::pair(waker(core), waker(other));
            let (service, peer, carrier) =
                (call.to.service, Peer::Node(node), Carrier::Pipe(answering));
            switchboard.deliver(other, Delivery::Link { service, peer, carrier, permit: None });
            Some(Carrier::Pipe(calling))
        }
        None => connect(switchboard, call.to, Some(node)).ok().map(Carrier::Connection),
    };
    switchboard.deliver(core, Delivery::Dialled { call, carrier });
}

/// `from` is `None` for a link that is made for a client.
pub(super) fn connect(
    switchboard: &Switchboard,
    to: Endpoint,
    from: Option<NodeId>,
) -> io::Result<Connection> {
    let map = &switchboard.settings.setup.map;
    let address = &map.node(to.node).expect("calls are to nodes of the map").address;
    dial::tcp(address, &Hello::new(map.cluster, to, from), HANDSHAKE_TIMEOUT)
}
