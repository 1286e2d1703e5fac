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

use super::shared::{BlockingJob, Carrier, Delivery, Shared};
use super::spawn;
use crate::Call;

const NETWORK_TICK: Duration = Duration::from_millis(500);

pub(super) fn run(shared: &Arc<Shared>, blocking_jobs: &mpsc::Receiver<(usize, BlockingJob)>) {
    while !shared.is_stopping() {
        shared.settings.network.tick();
        let (core, blocking_job) = match blocking_jobs.recv_timeout(NETWORK_TICK) {
            Ok(blocking_job) => blocking_job,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let for_thread = shared.clone();
        let body = move || match blocking_job {
            BlockingJob::Dial(call) => match call.to.service {
                Service::ExternalStore(shard) => adapt(&for_thread, core, call, shard),
                _ => serve(&for_thread, core, call),
            },
            BlockingJob::MakeDirectory(shard) => {
                let made = Directory::open(&for_thread.path_of(Service::Shard(shard)));
                for_thread.deliver(core, Delivery::Directory(shard, made));
            }
        };
        if let Err(error) = spawn("dial".into(), body) {
            let failure = match blocking_job {
                BlockingJob::Dial(call) => Delivery::Dialled { call, carrier: None },
                BlockingJob::MakeDirectory(id) => {
                    Delivery::Directory(id, Err(io::Error::other(error)))
                }
            };
            shared.deliver(core, failure);
        }
    }
}

/// Gives the core one end of a socket pair, and goes on as the adapter at the other.
fn adapt(shared: &Shared, core: usize, call: Call, shard: ShardId) {
    let state = shared.node_status().map.state.clone();
    let external_store = state
        .layout
        .shards
        .get(usize::from(shard.0))
        .and_then(|shard| shard.external_store.as_ref());
    let external_store = external_store.filter(|_| shared.settings.setup.has_jetstream);
    let (Some(external_store), Ok((near, far))) = (external_store, UnixStream::pair()) else {
        return shared.deliver(core, Delivery::Dialled { call, carrier: None });
    };
    // A core treats every stream socket alike.
    let carrier =
        Some(Carrier::Connection(Connection::Tcp(Stream::new(OwnedFd::from(near).into(), None))));
    shared.deliver(core, Delivery::Dialled { call, carrier });
    shared.settings.adapter.serve(external_store, far);
}

/// Tries once. The host decides when to try again, and the control plane says who is down.
fn serve(shared: &Shared, core: usize, call: Call) {
    let node = shared.settings.setup.node;
    let carrier = match shared.core_of(call.to) {
        Some(other) => {
            let waker = |core: usize| shared.mailboxes[core].waker.clone();
            let (calling, answering) = Pipe::pair(waker(core), waker(other));
            let (service, peer, carrier) =
                (call.to.service, Peer::Node(node), Carrier::Pipe(answering));
            shared.deliver(other, Delivery::Link { service, peer, carrier, admission: None });
            Some(Carrier::Pipe(calling))
        }
        None => {
            let (network, pools) = (&shared.settings.network, &shared.mailboxes[core].pools);
            network.dial(network.hello(call.to, Some(node)), pools).ok().map(Carrier::Connection)
        }
    };
    shared.deliver(core, Delivery::Dialled { call, carrier });
}
