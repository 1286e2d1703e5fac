//! The way to each node: RDMA where it works, and otherwise TCP.
//!
//! Before RDMA is trusted, a probe sends a message there and back. When set-up or a queue pair then
//! fails, that link closes as any link may, its users send again what is unacknowledged, and new
//! links to the node are made by TCP. Later probes find out when RDMA works again, and the TCP
//! links are then closed in their turn. So no link ever changes its transport.

mod verdict;

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde::{Deserialize, Serialize};
use tailrace_wire::handshake::{Denial, Hello};
use tailrace_wire::{ClusterMap, ClusterState, Endpoint, NodeId, Service};

pub use self::verdict::Path;
use self::verdict::{News, Verdict};
use crate::rdma::{self, Fault, Pools, meet, probe};
use crate::tls::{Credentials, Stream};
use crate::{Caller, Connection, dial};

const DEVICES: &str = "/sys/class/infiniband";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Auto,
    Rdma,
    Tcp,
}

#[derive(Debug)]
struct Peer {
    node: NodeId,
    address: String,
    /// Held for a whole probe, so that links that are dialled together share one.
    probing: Mutex<()>,
    verdict: Mutex<Verdict>,
}

#[derive(Debug)]
pub struct Network {
    transport: Transport,
    settings: rdma::Settings,
    pub credentials: Credentials,
    /// `None` for a client.
    own: Option<NodeId>,
    timeout: Duration,
    /// The latest map, and its members.
    peers: Mutex<(ClusterMap, BTreeMap<NodeId, Arc<Peer>>)>,
    /// One cause for many nodes is logged once.
    last_logged: Mutex<Option<Fault>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl Network {
    /// A node, which is `own`, probes all others ahead of need, so that a view change need not.
    pub fn new(
        transport: Transport,
        settings: rdma::Settings,
        credentials: Credentials,
        map: &ClusterMap,
        own: Option<NodeId>,
        timeout: Duration,
    ) -> Arc<Self> {
        let (peers, last_logged) = (Mutex::new((map.clone(), BTreeMap::new())), Mutex::new(None));
        let network = Self { transport, settings, credentials, own, timeout, peers, last_logged };
        network.handle_state(&map.state);
        Arc::new(network)
    }

    /// Learns of the nodes that have come and gone, if the state is not older than the last.
    pub fn handle_state(&self, state: &Arc<ClusterState>) {
        let (map, peers) = &mut *lock(&self.peers);
        if state.version < map.state.version {
            return;
        }
        map.state = state.clone();
        peers.retain(|&node, _| state.members.contains_key(&node));
        let is_eager = self.own.is_some() && self.transport != Transport::Tcp;
        for info in map.members() {
            peers.entry(info.id).or_insert_with(|| {
                let verdict = Mutex::new(Verdict::new(is_eager, Instant::now()));
                let (node, address, probing) = (info.id, info.address.clone(), Mutex::new(()));
                Arc::new(Peer { node, address, probing, verdict })
            });
        }
    }

    /// As of the latest state.
    pub fn map(&self) -> ClusterMap {
        lock(&self.peers).0.clone()
    }

    fn peer(&self, node: NodeId) -> Result<Arc<Peer>, Denial> {
        let peer = lock(&self.peers).1.get(&node).cloned();
        peer.ok_or_else(|| Denial::Absent(format!("the cluster has no node {node}")))
    }

    fn peers(&self) -> Vec<Arc<Peer>> {
        lock(&self.peers).1.values().cloned().collect()
    }

    /// `from` is `None` for a link that serves a client.
    pub fn hello(&self, to: Endpoint, from: Option<NodeId>) -> Hello {
        self.credentials.sign(Hello::new(lock(&self.peers).0.cluster, to, from))
    }

    /// Blocks. `pools` are those of the link's future owner.
    pub fn dial(&self, hello: Hello, pools: &Pools) -> Result<Connection, Denial> {
        let peer = self.peer(hello.to)?;
        let tcp = || dial::tcp(&peer.address, &hello, &self.credentials, self.timeout);
        // News of a failure should not depend on the device that may have failed.
        if self.transport == Transport::Tcp || hello.service() == Some(Service::StateWatch) {
            return Ok(Connection::Tcp(tcp()?));
        }
        let path = self.path(&peer)?;
        if path.failure().is_none() {
            let called = self
                .connect(&peer, &hello)
                .and_then(|stream| meet::call(stream, hello, &self.settings, pools, path.clone()));
            match self.blame(called)? {
                Ok(connection) => return Ok(connection),
                Err(fault) => path.fail(fault),
            }
        }
        drop(self.notice(&peer));
        match path.failure() {
            Some(fault) if self.transport == Transport::Rdma => Err(fault.clone().into()),
            _ => Ok(Connection::Fallback(tcp()?, path)),
        }
    }

    /// Blocks until it is known whether RDMA works to `node`. An error means that no link will.
    pub fn check(&self, node: NodeId) -> Result<(), Denial> {
        if self.transport == Transport::Tcp {
            return Ok(());
        }
        let fault = self.path(&*self.peer(node)?)?.failure().cloned();
        fault
            .filter(|_| self.transport == Transport::Rdma)
            .map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// A client leaves time for TCP. A node waits longer, since a view change may have it make
    /// hundreds of queue pairs at once.
    fn rdma_timeout(&self) -> Duration {
        if self.own.is_some() { 4 * self.timeout } else { self.timeout / 2 }
    }

    fn connect(&self, peer: &Peer, hello: &Hello) -> Result<Stream, Denial> {
        meet::connect(&peer.address, hello, &self.credentials, self.timeout, self.rdma_timeout())
    }

    /// Tells what is RDMA's fault from what TCP would meet as well.
    fn blame<T>(&self, result: Result<T, Denial>) -> Result<Result<T, Fault>, Denial> {
        match result {
            Err(Denial::NoRdma(cause)) => Ok(Err(Fault(cause))),
            Err(Denial::Limit(cause)) if self.transport == Transport::Auto => Ok(Err(Fault(cause))),
            other => other.map(Ok),
        }
    }

    fn path(&self, peer: &Peer) -> Result<Arc<Path>, Denial> {
        let (path, probes) = {
            let verdict = self.notice(peer);
            (verdict.path.clone(), verdict.probes)
        };
        // With nothing to fall back on, there is no point in a pause before the next probe.
        let is_of_use =
            |path: &Arc<Path>| self.transport == Transport::Auto || path.failure().is_none();
        path.filter(is_of_use).map_or_else(|| self.probe(peer, probes), Ok)
    }

    /// Takes another's result if there have been more than `probes` by the time it may begin.
    fn probe(&self, peer: &Peer, probes: u64) -> Result<Arc<Path>, Denial> {
        let &Peer { node, ref address, ref probing, ref verdict } = peer;
        let _probing = lock(probing);
        if lock(verdict).probes == probes {
            let hello = self.hello(Endpoint { node, service: Service::Probe }, self.own);
            let call = |stream| probe::call(stream, hello, &self.settings, self.rdma_timeout());
            let result = self.blame(match self.own == Some(node) {
                true => {
                    ip_of(address).and_then(|ip| Ok(meet::rehearse(&self.settings, ip, &hello)?))
                }
                false => self.connect(peer, &hello).and_then(call),
            });
            self.tell(node, lock(verdict).handle_probed(result, Instant::now()));
        }
        lock(verdict).outcome()
    }

    fn notice<'a>(&self, peer: &'a Peer) -> MutexGuard<'a, Verdict> {
        let mut verdict = lock(&peer.verdict);
        self.tell(peer.node, verdict.notice(Instant::now()));
        verdict
    }

    fn tell(&self, node: NodeId, news: Option<News>) {
        let to = || if self.own == Some(node) { String::new() } else { format!(" to node {node}") };
        match news {
            Some(News::Failed(fault))
                if lock(&self.last_logged).replace(fault.clone()).as_ref() != Some(&fault) =>
            {
                let instead =
                    if self.transport == Transport::Auto { ", so TCP is used" } else { "" };
                match self.is_rdma_wanted() {
                    true => tracing::warn!("RDMA{} does not work{instead}: {fault}", to()),
                    false => tracing::debug!("RDMA{} is not used: {fault}", to()),
                }
            }
            Some(News::Recovered) => {
                *lock(&self.last_logged) = None;
                tracing::info!("RDMA{} works again", to());
            }
            _ => {}
        }
    }

    /// Starts the probes that are due, on threads of their own. Call it every second or sooner.
    pub fn tick(self: &Arc<Self>) {
        for peer in self.peers() {
            let (mut verdict, now) = (self.notice(&peer), Instant::now());
            if verdict.poll_probe(now) {
                let (network, peer, probes) = (self.clone(), peer.clone(), verdict.probes);
                let thread = thread::Builder::new().name("tailrace-probe".into());
                if let Err(error) = thread.spawn(move || drop(network.probe(&peer, probes))) {
                    verdict.handle_probed(Err(error.into()), now);
                }
            }
        }
    }

    /// Whether anyone has asked for RDMA, by a setting or by giving the host a device. If not, its absence is no news.
    pub fn is_rdma_wanted(&self) -> bool {
        let has_device = || fs::read_dir(DEVICES).is_ok_and(|mut devices| devices.next().is_some());
        let is_set = rdma::Settings { plaintext: None, ..self.settings.clone() }
            != rdma::Settings::default();
        self.transport == Transport::Rdma
            || self.transport == Transport::Auto && (is_set || has_device())
    }

    /// Why RDMA does not work now, to some node that it was tried to.
    pub fn fault(&self) -> Option<Fault> {
        self.peers().iter().find_map(|peer| self.notice(peer).fault().cloned())
    }

    /// Whether all links that are made now are by RDMA, as far as is known.
    pub fn uses_rdma(&self) -> bool {
        let is_tried = || self.peers().iter().any(|peer| lock(&peer.verdict).path.is_some());
        match self.transport {
            Transport::Auto => self.fault().is_none() && is_tried(),
            transport => transport == Transport::Rdma,
        }
    }

    /// Blocks. Takes a caller that has asked for RDMA, into one of its future owner's `pools`.
    pub fn answer(&self, caller: Caller, pools: &Pools) -> Result<Connection, Denial> {
        let settings = (self.transport != Transport::Tcp).then_some(&self.settings);
        let settings = settings.ok_or(Fault("the config has `transport = \"tcp\"`".into()));
        let hello = caller.hello;
        meet::answer(caller.into_stream()?, &hello, settings, pools)
    }

    /// Blocks until the caller has finished. It is the one to draw conclusions.
    pub fn answer_probe(&self, caller: Caller) {
        self.answer(caller, &Pools::for_one_link()).into_iter().for_each(probe::answer);
    }
}

/// The first that a `HOST:PORT` stands for.
fn ip_of(address: &str) -> Result<IpAddr, Denial> {
    let first = address.to_socket_addrs()?.next();
    first.map(|address| address.ip()).ok_or(Denial::Absent("the name has no address".into()))
}
