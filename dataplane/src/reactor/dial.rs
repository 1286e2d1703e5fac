//! Makes the links that roles call for, on threads that may block.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use tailrace_nic::{Connection, Pipe, dial};
use tailrace_wire::NodeId;
use tailrace_wire::handshake::{Endpoint, Hello};

use super::spawn;
use super::switchboard::{Call, Carrier, Delivery, Switchboard};
use crate::Peer;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(200);
/// Nodes do not start or stop at the same instant, so a short absence is not worth a warning.
const QUIET: Duration = Duration::from_secs(3);

pub(super) fn run(switchboard: &Arc<Switchboard>, calls: &mpsc::Receiver<Call>) {
    for call in calls {
        let for_thread = switchboard.clone();
        if spawn("dial".into(), move || serve(&for_thread, call)).is_err() {
            thread::sleep(PAUSE_MAX);
            switchboard.calls.send(call).expect("this thread is the receiver");
        }
    }
}

fn serve(switchboard: &Switchboard, Call { from, to, again }: Call) {
    if again {
        // Keeps a link that is refused as soon as it is used from being made in a tight loop.
        thread::sleep(PAUSE_MAX);
    }
    let (node, core) = (switchboard.settings.node, switchboard.core_of_own(from));
    let carrier = match switchboard.core_of(to) {
        Some(other) => {
            let waker = |core: usize| switchboard.mailboxes[core].waker.clone();
            let (calling, answering) = Pipe::pair(waker(core), waker(other));
            let (service, peer, carrier) = (to.service, Peer::Node(node), Carrier::Pipe(answering));
            switchboard.deliver(other, Delivery::Link { service, peer, carrier, permit: None });
            Carrier::Pipe(calling)
        }
        None => match connect_patiently(switchboard, to) {
            Some(connection) => Carrier::Connection(connection),
            None => return,
        },
    };
    switchboard.deliver(
        core,
        Delivery::Link { service: from, peer: Peer::Called(to), carrier, permit: None },
    );
}

/// Tries until it succeeds, or the node stops.
fn connect_patiently(switchboard: &Switchboard, to: Endpoint) -> Option<Connection> {
    let (start, mut pause, mut warned) = (Instant::now(), PAUSE_MIN, false);
    while !switchboard.is_stopping() {
        match connect(switchboard, to, Some(switchboard.settings.node)) {
            Ok(connection) => {
                if warned {
                    tracing::info!("reached {to}");
                }
                return Some(connection);
            }
            Err(error) if !warned && start.elapsed() > QUIET => {
                tracing::warn!("cannot reach {to}, and will keep trying: {error}");
                warned = true;
            }
            Err(_) => {}
        }
        thread::sleep(pause);
        pause = PAUSE_MAX.min(pause * 2);
    }
    None
}

/// `from` is `None` for a link that is made for a client.
pub(super) fn connect(
    switchboard: &Switchboard,
    to: Endpoint,
    from: Option<NodeId>,
) -> io::Result<Connection> {
    let map = &switchboard.settings.map;
    let address = &map.node(to.node).expect("calls are to nodes of the map").address;
    dial::tcp(address, &Hello::new(map.cluster, to, from), HANDSHAKE_TIMEOUT)
}
