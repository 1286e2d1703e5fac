//! Makes the links that roles call for, and the directories of new shards, on threads that may block.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tailrace_dataplane_machines::Peer;
use tailrace_nic::tls::Stream;
use tailrace_nic::{Connection, Pipe};
use tailrace_ssd::Directory;
use tailrace_wire::{Service, ShardId};

use super::spawn;
use super::switchboard::{Carrier, Delivery, Errand, Switchboard};
use crate::Call;

const NETWORK_TICK: Duration = Duration::from_millis(500);

pub(super) fn run(switchboard: &Arc<Switchboard>, errands: &mpsc::Receiver<(usize, Errand)>) {
    while !switchboard.is_stopping() {
        switchboard.settings.network.tick();
        let (core, errand) = match errands.recv_timeout(NETWORK_TICK) {
            Ok(errand) => errand,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let for_thread = switchboard.clone();
        let body = move || match errand {
            Errand::Dial(call) => match call.to.service {
                Service::BlackBox(shard) => adapt(&for_thread, core, call, shard),
                _ => serve(&for_thread, core, call),
            },
            Errand::MakeDirectory(shard) => {
                let made = Directory::open(&for_thread.path_of(Service::Shard(shard)));
                for_thread.deliver(core, Delivery::Directory(shard, made));
            }
        };
        if let Err(error) = spawn("dial".into(), body) {
            let failure = match errand {
                Errand::Dial(call) => Delivery::Dialled { call, carrier: None },
                Errand::MakeDirectory(id) => Delivery::Directory(id, Err(io::Error::other(error))),
            };
            switchboard.deliver(core, failure);
        }
    }
}

/// Gives the core one end of a socket pair, and goes on as the adapter at the other.
fn adapt(switchboard: &Switchboard, core: usize, call: Call, shard: ShardId) {
    let state = switchboard.directory().map.state.clone();
    let black_box =
        state.layout.shards.get(usize::from(shard.0)).and_then(|its| its.black_box.as_ref());
    let black_box = black_box.filter(|_| switchboard.settings.setup.has_jetstream);
    let (Some(black_box), Ok((near, far))) = (black_box, UnixStream::pair()) else {
        return switchboard.deliver(core, Delivery::Dialled { call, carrier: None });
    };
    // A core treats every stream socket alike.
    let carrier =
        Some(Carrier::Connection(Connection::Tcp(Stream::new(OwnedFd::from(near).into(), None))));
    switchboard.deliver(core, Delivery::Dialled { call, carrier });
    switchboard.settings.adapter.serve(black_box, far);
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
            switchboard.deliver(other, Delivery::Link { service, peer, carrier, admission: None });
            Some(Carrier::Pipe(calling))
        }
        None => {
            let (network, pools) =
                (&switchboard.settings.network, &switchboard.mailboxes[core].pools);
            network.dial(network.hello(call.to, Some(node)), pools).ok().map(Carrier::Connection)
        }
    };
    switchboard.deliver(core, Delivery::Dialled { call, carrier });
}
