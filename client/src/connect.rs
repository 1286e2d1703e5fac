//! Finding the cluster, and choosing the way to it.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tailrace_client_machines::Paths;
use tailrace_nic::rdma::{self, Pools};
use tailrace_nic::tls::Credentials;
use tailrace_nic::{Network, dial};
use tailrace_wire::handshake::{Denial, Secret};
use tailrace_wire::{ClusterMap, NodeId, NodeInfo, NodeStatus};

use crate::dialler::{Dialler, spawn};
use crate::{Client, Error, ErrorKind, Transport};

/// A local node that takes longer than this to say who it is may be paused.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(1);
/// The settings of a [`Client`]. Made by [`Client::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) cluster: String,
    transport: Transport,
    pub(crate) timeout: Duration,
    rdma: rdma::Settings,
    /// Or what is wrong with the authority.
    credentials: Result<Credentials, String>,
    /// `Some(None)` is text that is no token.
    token: Option<Option<Secret>>,
}

impl Builder {
    pub(crate) fn new(cluster: &str) -> Self {
        Self {
            cluster: cluster.into(),
            transport: Transport::Auto,
            timeout: Duration::from_secs(10),
            rdma: rdma::Settings::default(),
            credentials: Ok(Credentials::default()),
            token: None,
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

    /// The certificate of the cluster's authority, in PEM: the `ca.pem` of `tailrace certs`. With it the
    /// client uses TLS, and talks only to nodes that the authority has certified.
    pub fn ca(self, pem: &[u8]) -> Self {
        Self { credentials: Credentials::new(pem, None).map_err(|why| why.to_string()), ..self }
    }

    /// Like [`ca`](Self::ca), and proves the client with a node's file from `tailrace certs` in place of a token.
    /// That gives every right.
    pub fn node_key(self, ca_pem: &[u8], key_pem: &[u8]) -> Self {
        let credentials = Credentials::new(ca_pem, Some(key_pem)).map_err(|why| why.to_string());
        Self { credentials, token: None, ..self }
    }

    /// What `tailrace token create` has printed. It needs [`ca`](Self::ca), so that it is shown to no
    /// stranger.
    pub fn token(self, token: &str) -> Self {
        Self { token: Some(Secret::parse(token)), ..self }
    }

    pub(crate) fn credentials(&self) -> Result<Credentials, Error> {
        let invalid = |cause: &str| Error::new(ErrorKind::Invalid, cause);
        let credentials = self.credentials.clone().map_err(|cause| invalid(&cause))?;
        match self.token {
            None => Ok(credentials),
            Some(_) if !credentials.has_tls() => {
                Err(invalid("a token is sent only over TLS, so it needs the cluster's ca.pem"))
            }
            Some(Some(token)) => Ok(credentials.with_token(token)),
            Some(None) => Err(Error::new(
                ErrorKind::Forbidden,
                "the token is wrong: it is not what `tailrace token create` prints",
            )),
        }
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

    /// Leaves RDMA links unencrypted in spite of TLS, to the nodes whose config asks for that too. Whoever
    /// can read or inject packets on that fabric can then read or forge records.
    pub fn rdma_plaintext(mut self, is_wanted: bool) -> Self {
        self.rdma.plaintext = Some(is_wanted);
        self
    }

    /// Asks the addresses in turn for the cluster's map, and tries RDMA if that is to be used.
    /// Other connections are made as needed.
    pub fn connect(self) -> Result<Client, Error> {
        self.rdma.check().map_err(|fault| Error::new(ErrorKind::Invalid, fault.to_string()))?;
        let unreachable = |cause: String| Error::new(ErrorKind::Unreachable, cause);
        let credentials = self.credentials()?;
        let NodeStatus { node, map, .. } = self.find_node(&credentials)?;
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
        let network = Network::new(transport, self.rdma, credentials, &map, None, self.timeout);
        // Anything else is that node's trouble, and the others may do without it.
        if locals.is_none()
            && let Err(Denial::NoRdma(cause) | Denial::Limit(cause)) = network.check(node)
        {
            return Err(Error::new(ErrorKind::NoRdma, format!("cannot use RDMA: {cause}")));
        }
        let (paths, pools) =
            (Paths { locals: locals.unwrap_or_default(), direct }, Pools::default());
        let (timeout, seeds, last_search) =
            (self.timeout, self.cluster, Mutex::new(Instant::now()));
        Client::new(Dialler { map, paths, no_ring, network, pools, timeout, seeds, last_search })
    }

    /// What the first node to answer says of itself and the cluster.
    pub(crate) fn find_node(&self, credentials: &Credentials) -> Result<NodeStatus, Error> {
        dial::any_status(&self.cluster, credentials, self.timeout).map_err(|denial| match denial {
            Denial::Forbidden(cause) => Error::new(ErrorKind::Forbidden, cause),
            denial => Error::new(ErrorKind::Unreachable, denial.to_string()),
        })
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
        let mut nodes: Vec<_> = map.members().collect();
        nodes.sort_by_key(|node| map.state.is_down(node.id));
        let (mut tried, mut cause) = (BTreeSet::new(), String::new());
        for dir in nodes.iter().map(|node| &node.dir).filter(|&dir| tried.insert(dir)) {
            match dial::local_status(dir, self.timeout.min(LOCAL_TIMEOUT)) {
                Ok(found) if found.map.cluster == map.cluster => {
                    let own = map.node(found.node).map(NodeInfo::host);
                    let near = map.members().filter(|node| Some(node.host()) == own);
                    match Vec::from_iter(near.map(|node| node.id)) {
                        near if near.is_empty() => {}
                        near => return Ok(near),
                    }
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

impl Client {
    /// Connects with the default settings. `cluster` is `HOST:PORT`, or several with commas.
    pub fn connect(cluster: &str) -> Result<Self, Error> {
        Self::builder(cluster).connect()
    }

    /// Like [`connect`](Self::connect), with a choice of settings.
    pub fn builder(cluster: &str) -> Builder {
        Builder::new(cluster)
    }
}
