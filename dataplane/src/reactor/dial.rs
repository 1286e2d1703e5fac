//! Makes the links that roles call for, on threads that may block.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tailrace_nic::Pipe;

use super::spawn;
use super::switchboard::{Carrier, Delivery, Switchboard};
use crate::{Call, Peer};

const NETWORK_TICK: Duration = Duration::from_millis(500);

pub(super) fn run(switchboard: &Arc<Switchboard>, calls: &mpsc::Receiver<(usize, Call)>) {
    loop {
        switchboard.settings.network.tick();
        let (core, call) = match calls.recv_timeout(NETWORK_TICK) {
            Ok(call) => call,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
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
        None => {
            let pools = &switchboard.mailboxes[core].pools;
            switchboard
                .settings
                .network
                .dial(call.to, Some(node), pools)
                .ok()
                .map(Carrier::Connection)
        }
    };
    switchboard.deliver(core, Delivery::Dialled { call, carrier });
}
