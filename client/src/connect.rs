//! Finding the cluster, and choosing the way to it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{fmt, io, thread};

use tailrace_client_machines::{Dial, Paths};
use tailrace_nic::rdma::{self, Pools};
use tailrace_nic::{Connection, Network, dial};
use tailrace_wire::handshake::{Denial, Directory, Hello, Service};
use tailrace_wire::{ClusterMap, NodeId, NodeInfo};

use crate::{Client, Error, ErrorKind};

/// A local node that takes longer than this to say who it is may be paused.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(1);

/// How a client talks to the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// A ring if a node runs on this host and lets this user in. Otherwise RDMA to each node that it
    /// works to, and TCP to the others until it does.
    #[default]
    Auto,
    /// Shared memory to a node on this host, which passes requests on. Never falls back, but
    /// moves to another such node if that one fails.
    Ring,
    /// TCP, straight to each node.
    Tcp,
    /// RDMA, straight to each node. Never falls back. Needs the crate's `rdma` feature.
    Rdma,
}

impl fmt::Display for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Auto => "auto",
            Self::Ring => "ring",
            Self::Tcp => "tcp",
            Self::Rdma => "rdma",
        })
    }
}

/// What the cluster's acknowledgements mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// The entry is on the disk of every sequencer.
    Disk,
    /// The entry is in the memory of every sequencer.
    Memory,
}

impl fmt::Display for Durability {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Disk => "disk",
            Self::Memory => "memory",
        })
    }
}

/// The settings of a [`Client`]. Made by [`Client::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    cluster: String,
    transport: Transport,
    timeout: Duration,
    rdma: rdma::Settings,
}

impl Builder {
    pub(crate) fn new(cluster: &str) -> Self {
        Self {
            cluster: cluster.into(),
            transport: Transport::Auto,
            timeout: Duration::from_secs(10),
            rdma: rdma::Settings::default(),
        }
    }

    /// The default is [`Transport::Auto`].
    pub fn transport(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    /// How long a call goes on without progress before it fails. The default is 10 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.max(Duration::from_millis(1)), ..self }
    }

    /// The RDMA device, such as `mlx5_0`. The default is the one with this host's address.
    pub fn rdma_device(mut self, name: &str) -> Self {
        self.rdma.device = Some(name.into());
        self
    }

    /// The RDMA device's port, from 1. The default is one that is up.
    pub fn rdma_port(mut self, port: u8) -> Self {
        self.rdma.port = Some(port);
        self
    }

    /// The RDMA port's GID. The default is RoCE v2 with this host's address, or InfiniBand's first.
    pub fn rdma_gid_index(mut self, index: u8) -> Self {
        self.rdma.gid_index = Some(index);
        self
    }

    /// The most bytes in an RDMA packet: a power of two from 256 to 4096. The default is the port's.
    pub fn rdma_mtu(mut self, bytes: u32) -> Self {
        self.rdma.mtu = Some(bytes);
        self
    }

    /// The traffic class of RDMA packets. The default is that of the node at the other end.
    pub fn rdma_traffic_class(mut self, class: u8) -> Self {
        self.rdma.traffic_class = Some(class);
        self
    }

    /// Asks the addresses in turn for the cluster's map, and tries RDMA if that is to be used.
    /// Other connections are made as needed.
    pub fn connect(self) -> Result<Client, Error> {
        self.rdma.check().map_err(|fault| Error::new(ErrorKind::Invalid, fault.to_string()))?;
        let unreachable = |cause: String| Error::new(ErrorKind::Unreachable, cause);
        let directory = dial::any_directory(&self.cluster, self.timeout);
        let Directory { node, map, .. } =
            directory.map_err(|error| unreachable(error.to_string()))?;
        let (direct, no_ring) = (self.transport != Transport::Ring, OnceLock::new());
        let wants_ring = matches!(self.transport, Transport::Auto | Transport::Ring);
        let locals = match wants_ring.then(|| self.find_locals(&map)) {
            Some(Err(cause)) if !direct => return Err(unreachable(cause)),
            found => found.and_then(|found| found.map_err(|cause| no_ring.set(cause)).ok()),
        };
        let transport = match self.transport {
            Transport::Auto => tailrace_nic::Transport::Auto,
            Transport::Rdma => tailrace_nic::Transport::Rdma,
            Transport::Ring | Transport::Tcp => tailrace_nic::Transport::Tcp,
        };
        let network = Network::new(transport, self.rdma, &map, None, self.timeout);
        // Anything else is that node's trouble, and the others may do without it.
        if locals.is_none()
            && map.node(node).is_some()
            && let Err(Denial::NoRdma(cause) | Denial::Limit(cause)) = network.check(node)
        {
            return Err(Error::new(ErrorKind::NoRdma, format!("cannot use RDMA: {cause}")));
        }
        let (paths, pools) =
            (Paths { locals: locals.unwrap_or_default(), direct }, Pools::default());
        Client::new(Dialler { map, paths, no_ring, network, pools, timeout: self.timeout })
    }

    /// Like [`connect`](Self::connect).
    pub async fn connect_async(self) -> Result<Client, Error> {
        type Slot = (Option<Result<Client, Error>>, Option<Waker>);
        let slot = Arc::new(Mutex::new(Slot::default()));
        let filled = slot.clone();
        spawn("tailrace-connect", move || {
            let client = self.connect();
            let mut slot = filled.lock().expect("no holder panics");
            slot.0 = Some(client);
            slot.1.take().into_iter().for_each(Waker::wake);
        })?;
        std::future::poll_fn(|context| {
            let mut slot = slot.lock().expect("no holder panics");
            slot.1 = Some(context.waker().clone());
            slot.0.take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The nodes on this host. Hosts may use the same path for their data, so it is the node that
    /// answers there that says who it is.
    fn find_locals(&self, map: &ClusterMap) -> Result<Vec<NodeId>, String> {
        let mut nodes: Vec<_> = map.nodes.iter().collect();
        nodes.sort_by_key(|node| map.state.is_down(node.id));
        let host = |node: &NodeInfo| node.address.rsplit_once(':').map(|(host, _)| host.to_owned());
        let (mut tried, mut cause) = (BTreeSet::new(), String::new());
        for dir in nodes.iter().map(|node| &node.dir).filter(|&dir| tried.insert(dir)) {
            match dial::local_directory(dir, self.timeout.min(LOCAL_TIMEOUT)) {
                Ok(found) if found.map.cluster == map.cluster => {
                    let own = map.node(found.node).and_then(host);
                    return Ok(map
                        .nodes
                        .iter()
                        .filter(|node| host(node) == own)
                        .map(|node| node.id)
                        .collect());
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound && cause.is_empty() => {
                    cause = format!(" ({}: {error})", dir.display());
                }
                _ => {}
            }
        }
        Err(format!("no node of the cluster offers a ring on this host{cause}"))
    }
}

/// Makes a client's connections.
#[derive(Debug)]
pub(crate) struct Dialler {
    /// Its state is the one at connecting. The session has the latest.
    pub map: ClusterMap,
    pub paths: Paths,
    /// Why `auto` first did without a ring.
    pub no_ring: OnceLock<String>,
    pub network: Arc<Network>,
    pools: Pools,
    pub timeout: Duration,
}

impl Dialler {
    pub fn dial(&self, Dial { to, via, .. }: Dial) -> Result<Connection, Denial> {
        let hello = Hello::new(self.map.cluster, to, None);
        let node = |id| self.map.node(id).expect("the map was checked");
        match via
            .map(|local| dial::ring(&node(local).dir, &hello, self.timeout).map_err(Denial::from))
        {
            Some(Err(Denial::Limit(cause))) if self.paths.direct => _ = self.no_ring.set(cause),
            Some(ring) => return ring,
            None if self.paths.locals.is_empty() || to.service == Service::Herald => {}
            None => _ = self.no_ring.set("no node on this host is up".into()),
        }
        // The local node, if there is one, is not to blame for what the network meets.
        self.network.dial(to, None, &self.pools).map_err(|denial| match denial {
            Denial::Absent(cause) => Denial::Other(cause),
            denial => denial,
        })
    }
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    match thread::Builder::new().name(name.into()).spawn(body) {
        Ok(_detached) => Ok(()),
        Err(error) => Err(Error::new(ErrorKind::Other, format!("cannot start a thread: {error}"))),
    }
}
