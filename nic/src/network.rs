//! The way to each node: RDMA where it works, and otherwise TCP.
//!
//! Before RDMA is trusted, a probe sends a message there and back. When set-up or a queue pair then
//! fails, that link closes as any link may, its users send again what is unacknowledged, and new
//! links to the node are made by TCP. Later probes find out when RDMA works again, and the TCP
//! links are then closed in their turn. So no link ever changes its transport.

use std::collections::BTreeMap;
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tailrace_wire::handshake::{Denial, Endpoint, Hello, Service};
use tailrace_wire::{ClusterId, ClusterMap, NodeId};

use crate::rdma::{self, Fault, Pools, meet, probe};
use crate::{Caller, Connection, dial};

/// Before a probe. It doubles with each failure, since going back to RDMA costs a resend.
const PAUSE_MIN: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(256);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Auto,
    Rdma,
    Tcp,
}

/// One spell of RDMA to a node: it works, until it fails, until a later one works. Links share it.
#[derive(Debug, Default)]
pub struct Path {
    failure: OnceLock<Fault>,
    is_superseded: AtomicBool,
}

impl Path {
    pub(crate) fn fail(&self, fault: Fault) {
        let _ = self.failure.set(fault);
    }

    fn works(&self) -> bool {
        self.failure.get().is_none()
    }

    pub(crate) fn is_superseded(&self) -> bool {
        self.is_superseded.load(Ordering::Relaxed)
    }
}

#[derive(Debug)]
struct Peer {
    address: String,
    /// Held for a whole probe, so that links that are dialled together share one.
    probing: Mutex<()>,
    state: Mutex<PeerState>,
}

#[derive(Debug)]
struct PeerState {
    /// `None` until the node has answered a probe, one way or the other.
    path: Option<Arc<Path>>,
    /// Once the path's failure has been noticed: why the latest try failed.
    fault: Option<Fault>,
    next_probe: Option<Instant>,
    last_probe: Instant,
    pause: Duration,
}

impl PeerState {
    fn plan_probe(&mut self) {
        self.next_probe = Some(Instant::now() + self.pause);
        self.pause = (2 * self.pause).min(PAUSE_MAX);
    }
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
        let now = Instant::now();
        let next_probe = (own.is_some() && transport != Transport::Tcp).then_some(now);
        let peers = map.nodes.iter().map(|node| {
            let state = PeerState {
                path: None,
                fault: None,
                next_probe,
                last_probe: now,
                pause: PAUSE_MIN,
            };
            (
                node.id,
                Peer {
                    address: node.address.clone(),
                    probing: Mutex::new(()),
                    state: state.into(),
                },
            )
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
        if path.works() {
            let called = self
                .connect(address)
                .and_then(|stream| meet::call(stream, hello, &self.settings, pools, path.clone()));
            match self.blame(called)? {
                Ok(connection) => return Ok(connection),
                Err(fault) => path.fail(fault),
            }
        }
        drop(self.notice(to.node));
        match path.failure.get() {
            Some(fault) if self.transport == Transport::Rdma => Err(fault.clone().into()),
            _ => Ok(Connection::Fallback(dial::tcp(address, &hello, self.timeout)?, path)),
        }
    }

    /// Blocks until it is known whether RDMA works to `node`. An error means that no link will.
    pub fn check(&self, node: NodeId) -> Result<(), Denial> {
        if self.transport == Transport::Tcp {
            return Ok(());
        }
        let fault = self.path(node)?.failure.get().cloned();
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
        let peer = &self.peers[&node];
        // With nothing to fall back on, there is no point in a pause before the next probe.
        let is_of_use = |path: &Arc<Path>| self.transport == Transport::Auto || path.works();
        let known = || lock(&peer.state).path.clone().filter(is_of_use);
        if let Some(path) = known() {
            return Ok(path);
        }
        let _probing = lock(&peer.probing);
        known().map_or_else(|| self.probe(node), Ok)
    }

    /// The caller holds the peer's `probing`.
    fn probe(&self, node: NodeId) -> Result<Arc<Path>, Denial> {
        let peer = &self.peers[&node];
        let hello = Hello::new(self.cluster, Endpoint { node, service: Service::Probe }, self.own);
        let probed = self.blame(match self.own == Some(node) {
            true => {
                ip_of(&peer.address).and_then(|ip| Ok(meet::rehearse(&self.settings, ip, &hello)?))
            }
            false => self
                .connect(&peer.address)
                .and_then(|stream| probe::call(stream, hello, &self.settings, self.rdma_timeout())),
        });

        let mut state = lock(&peer.state);
        (state.next_probe, state.last_probe) = (None, Instant::now());
        if let Ok(Err(fault)) = probed {
            let path = state.path.get_or_insert_default().clone();
            path.fail(fault.clone());
            self.note(node, &mut state, fault);
            return Ok(path);
        }
        // Nor does a failure outlive its node. Whatever answers there next gets a new probe.
        state.path.take().inspect(|old| old.is_superseded.store(true, Ordering::Relaxed));
        let had_failed = state.fault.take().is_some();
        if probed.is_err() && self.own.is_some() {
            state.plan_probe();
        }
        probed.map(drop)?;
        if had_failed {
            tracing::info!("RDMA to node {node} works again");
            *lock(&self.last_logged) = None;
        }
        Ok(state.path.insert(Arc::default()).clone())
    }

    /// Takes note of a failure that a link has left on the node's path.
    fn notice(&self, node: NodeId) -> MutexGuard<'_, PeerState> {
        let mut state = lock(&self.peers[&node].state);
        let fault = state.path.as_ref().and_then(|path| path.failure.get().cloned());
        if let Some(fault) = fault.filter(|_| state.fault.is_none()) {
            if state.last_probe.elapsed() > PAUSE_MAX {
                state.pause = PAUSE_MIN;
            }
            self.note(node, &mut state, fault);
        }
        state
    }

    fn note(&self, node: NodeId, state: &mut PeerState, fault: Fault) {
        if state.fault.as_ref() != Some(&fault)
            && lock(&self.last_logged).replace(fault.clone()).as_ref() != Some(&fault)
        {
            let action = if self.transport == Transport::Auto { "using TCP" } else { "no link" };
            let to =
                if self.own == Some(node) { String::new() } else { format!(" to node {node}") };
            tracing::warn!("{action}{to}: {fault}");
        }
        state.fault = Some(fault);
        state.plan_probe();
    }

    /// Starts the probes that are due, on threads of their own. Call it every second or sooner.
    pub fn tick(self: &Arc<Self>) {
        for &node in self.peers.keys() {
            let mut state = self.notice(node);
            if state.next_probe.take_if(|due| *due <= Instant::now()).is_none() {
                continue;
            }
            let network = self.clone();
            let spawned = thread::Builder::new().name("tailrace-probe".into()).spawn(move || {
                let peer = &network.peers[&node];
                let _probing = lock(&peer.probing);
                // A dial may have got there first.
                if !lock(&peer.state).path.as_deref().is_some_and(Path::works) {
                    let _ = network.probe(node);
                }
            });
            if spawned.is_err() {
                state.plan_probe();
            }
        }
    }

    /// Why RDMA does not work now, to some node that it was tried to.
    pub fn fault(&self) -> Option<Fault> {
        self.peers.keys().find_map(|&node| self.notice(node).fault.clone())
    }

    /// Whether all links that are made now are by RDMA, as far as is known.
    pub fn uses_rdma(&self) -> bool {
        let is_tried = || self.peers.values().any(|peer| lock(&peer.state).path.is_some());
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
pub fn ip_of(address: &str) -> Result<IpAddr, Denial> {
    let first = address.to_socket_addrs()?.next();
    first.map(|address| address.ip()).ok_or(Denial::Absent("the name has no address".into()))
}
