//! Making a client's connections.

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tailrace_client_machines::{Dial, Paths};
use tailrace_nic::rdma::Pools;
use tailrace_nic::{Connection, Network, dial};
use tailrace_wire::handshake::{Denial, Hello};
use tailrace_wire::{ClusterMap, ClusterState, NodeId, Service};

use crate::{Error, ErrorKind};

const SEARCH_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Dialler {
    /// Its state is the one at connecting. The session has the latest.
    pub map: ClusterMap,
    pub paths: Paths,
    /// Why `auto` first did without a ring.
    pub no_ring: OnceLock<String>,
    pub network: Arc<Network>,
    pub pools: Pools,
    pub timeout: Duration,
    /// The addresses that it was given.
    pub seeds: String,
    pub last_search: Mutex<Instant>,
}

impl Dialler {
    fn ring(&self, local: NodeId, hello: &Hello) -> Result<Connection, Denial> {
        let (map, credentials) = (self.network.map(), &self.network.credentials);
        let local =
            map.node(local).ok_or(Denial::Absent(format!("node {local} has been removed")))?;
        // Another cluster's node may have come to use that directory.
        if credentials.has_token()
            && dial::local_status(&local.dir, self.timeout)?.map.cluster != map.cluster
        {
            return Err(Denial::Absent("another cluster's node answers there".into()));
        }
        dial::ring(&local.dir, hello, credentials, self.timeout).map_err(|error| {
            match error.into() {
                // A node's own client has no token, and still has its certificate for the network.
                Denial::Forbidden(cause) if credentials.node().is_some() => Denial::Absent(cause),
                denial => denial,
            }
        })
    }

    /// Asks its first addresses for the state again, now and then. A client that has been idle may
    /// know only nodes that are gone, and the names may since lead to their successors.
    pub fn search(&self) -> Option<Arc<ClusterState>> {
        let mut last =
            self.last_search.try_lock().ok().filter(|last| last.elapsed() > SEARCH_PAUSE)?;
        let found = dial::any_status(&self.seeds, &self.network.credentials, self.timeout);
        *last = Instant::now();
        found
            .ok()
            .filter(|status| status.map.cluster == self.map.cluster)
            .map(|status| status.map.state)
    }

    pub fn dial(&self, Dial { to, via, writes, .. }: Dial) -> Result<Connection, Denial> {
        let hello = self.network.hello(to, None).writing_if(writes);
        match via.map(|local| self.ring(local, &hello)) {
            Some(Err(Denial::Limit(cause))) if self.paths.direct => _ = self.no_ring.set(cause),
            Some(ring) => return ring,
            None if self.paths.locals.is_empty() || to.service == Service::StateWatch => {}
            None => _ = self.no_ring.set("no node on this host is up".into()),
        }
        // The local node, if there is one, is not to blame for what the network meets.
        self.network.dial(hello, &self.pools).map_err(|denial| match denial {
            Denial::Absent(cause) => Denial::Other(cause),
            denial => denial,
        })
    }
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<Thread, Error> {
    match thread::Builder::new().name(name.into()).spawn(body) {
        Ok(detached) => Ok(detached.thread().clone()),
        Err(error) => Err(Error::new(ErrorKind::Other, format!("cannot start a thread: {error}"))),
    }
}

/// From the kernel, so that two children of one process draw different numbers.
pub(crate) fn random() -> Result<u64, Error> {
    getrandom::u64().map_err(|error| {
        Error::new(ErrorKind::Other, format!("cannot draw a random number: {error}"))
    })
}
