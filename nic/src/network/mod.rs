//! The way to each node: RDMA where it works, and otherwise TCP.
//!
//! Before RDMA is trusted, a probe sends a message there and back. When set-up or a queue pair then
//! fails, that link closes as any link may, its users send again what is unacknowledged, and new
//! links to the node are made by TCP. Later probes find out when RDMA works again, and the TCP
//! links are then closed in their turn. So no link ever changes its transport.

mod verdict;

use std::collections::BTreeMap;
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tailrace_wire::handshake::{Denial, Endpoint, Hello, Service};
use tailrace_wire::{ClusterId, ClusterMap, NodeId};

pub use self::verdict::Path;
use self::verdict::{News, Verdict};
use crate::rdma::{self, Fault, Pools, meet, probe};
use crate::{Caller, Connection, dial};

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
    address: String,
    /// Held for a whole probe, so that links that are dialled together share one.
    probing: Mutex<()>,
    verdict: Mutex<Verdict>,
}

#[derive(Debug)]
pub struct Network {
    transport: Transport,
    settings: rdma::Settings,
    cluster: ClusterId,
    /// `None` for a client.
    own: Option<NodeId>,
    timeout: Duration,
    peers: BTreeMap<NodeId, Peer>,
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
        map: &ClusterMap,
        own: Option<NodeId>,
        timeout: Duration,
    ) -> Arc<Self> {
        let is_eager = own.is_some() && transport != Transport::Tcp;
        let peers = map.nodes.iter().map(|node| {
            let (address, verdict) =
                (node.address.clone(), Verdict::new(is_eager, Instant::now()).into());
            (node.id, Peer { address, probing: Mutex::new(()), verdict })
        });
        let (cluster, peers, last_logged) = (map.cluster, peers.collect(), Mutex::new(None));
        Arc::new(Self { transport, settings, cluster, own, timeout, peers, last_logged })
    }

    /// Blocks. `from` is `None` for a link that serves a client, and `pools` are its future owner's.
    pub fn dial(
        &self,
        to: Endpoint,
        from: Option<NodeId>,
        pools: &Pools,
    ) -> Result<Connection, Denial> {
        let (address, hello) = (&self.peers[&to.node].address, Hello::new(self.cluster, to, from));
        // News of a failure should not depend on the device that may have failed.
        if self.transport == Transport::Tcp || to.service == Service::Herald {
            return Ok(Connection::Tcp(dial::tcp(address, &hello, self.timeout)?));
        }
        let path = self.path(to.node)?;
        if path.failure().is_none() {
            let called = self
                .connect(address)
                .and_then(|stream| meet::call(stream, hello, &self.settings, pools, path.clone()));
            match self.blame(called)? {
                Ok(connection) => return Ok(connection),
                Err(fault) => path.fail(fault),
            }
        }
        drop(self.notice(to.node));
        match path.failure() {
            Some(fault) if self.transport == Transport::Rdma => Err(fault.clone().into()),
            _ => Ok(Connection::Fallback(dial::tcp(address, &hello, self.timeout)?, path)),
        }
    }

    /// Blocks until it is known whether RDMA works to `node`. An error means that no link will.
    pub fn check(&self, node: NodeId) -> Result<(), Denial> {
        if self.transport == Transport::Tcp {
            return Ok(());
        }
        let fault = self.path(node)?.failure().cloned();
        fault
            .filter(|_| self.transport == Transport::Rdma)
            .map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// A client leaves time for TCP. A node waits longer, since a view change may have it make
    /// hundreds of queue pairs at once.
    fn rdma_timeout(&self) -> Duration {
        if self.own.is_some() { 4 * self.timeout } else { self.timeout / 2 }
    }

    fn connect(&self, address: &str) -> Result<TcpStream, Denial> {
        meet::connect(address, self.timeout, self.rdma_timeout())
    }

    /// Tells what is RDMA's fault from what TCP would meet as well.
    fn blame<T>(&self, result: Result<T, Denial>) -> Result<Result<T, Fault>, Denial> {
        match result {
            Err(Denial::NoRdma(cause)) => Ok(Err(Fault(cause))),
            Err(Denial::Limit(cause)) if self.transport == Transport::Auto => Ok(Err(Fault(cause))),
            other => other.map(Ok),
        }
    }

    fn path(&self, node: NodeId) -> Result<Arc<Path>, Denial> {
        let (path, probes) = {
            let verdict = self.notice(node);
            (verdict.path.clone(), verdict.probes)
        };
        // With nothing to fall back on, there is no point in a pause before the next probe.
        let is_of_use =
            |path: &Arc<Path>| self.transport == Transport::Auto || path.failure().is_none();
        path.filter(is_of_use).map_or_else(|| self.probe(node, probes), Ok)
    }

    /// Takes another's result if there have been more than `probes` by the time it may begin.
    fn probe(&self, node: NodeId, probes: u64) -> Result<Arc<Path>, Denial> {
        let Peer { address, probing, verdict } = &self.peers[&node];
        let _probing = lock(probing);
        if lock(verdict).probes == probes {
            let hello =
                Hello::new(self.cluster, Endpoint { node, service: Service::Probe }, self.own);
            let call = |stream| probe::call(stream, hello, &self.settings, self.rdma_timeout());
            let result = self.blame(match self.own == Some(node) {
                true => {
                    ip_of(address).and_then(|ip| Ok(meet::rehearse(&self.settings, ip, &hello)?))
                }
                false => self.connect(address).and_then(call),
            });
            self.tell(node, lock(verdict).handle_probed(result, Instant::now()));
        }
        lock(verdict).outcome()
    }

    fn notice(&self, node: NodeId) -> MutexGuard<'_, Verdict> {
        let mut verdict = lock(&self.peers[&node].verdict);
        self.tell(node, verdict.notice(Instant::now()));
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
                tracing::warn!("RDMA{} does not work{instead}: {fault}", to());
            }
            Some(News::Mended) => {
                *lock(&self.last_logged) = None;
                tracing::info!("RDMA{} works again", to());
            }
            _ => {}
        }
    }

    /// Starts the probes that are due, on threads of their own. Call it every second or sooner.
    pub fn tick(self: &Arc<Self>) {
        for &node in self.peers.keys() {
            let (mut verdict, now) = (self.notice(node), Instant::now());
            if verdict.poll_probe(now) {
                let (network, probes) = (self.clone(), verdict.probes);
                let thread = thread::Builder::new().name("tailrace-probe".into());
                if let Err(error) = thread.spawn(move || drop(network.probe(node, probes))) {
                    verdict.handle_probed(Err(error.into()), now);
                }
            }
        }
    }

    /// Why RDMA does not work now, to some node that it was tried to.
    pub fn fault(&self) -> Option<Fault> {
        self.peers.keys().find_map(|&node| self.notice(node).fault().cloned())
    }

    /// Whether all links that are made now are by RDMA, as far as is known.
    pub fn uses_rdma(&self) -> bool {
        let is_tried = || self.peers.values().any(|peer| lock(&peer.verdict).path.is_some());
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
