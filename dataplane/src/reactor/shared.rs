//! All that a node's threads share: who runs what, and a mailbox for each core.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_queue::ArrayQueue;
use tailrace_dataplane_machines::metrics::Metrics;
use tailrace_dataplane_machines::{Peer, role_path};
use tailrace_nic::rdma::{self, Pools};
use tailrace_nic::{Clock, Connection, Pipe, Waker};
use tailrace_wire::access::{Pass, Token};
use tailrace_wire::control::Directive;
use tailrace_wire::meter::Meter;
use tailrace_wire::{Endpoint, NodeStatus, RdmaStatus, Service, ShardId};

use super::budget::{Budget, Permit};
use super::passes::{self, Claim};
use super::{ControlPort, Settings, WebPort};
use crate::{Call, NodeMetrics};
use tailrace_wire::handshake::Denial;

const MAILBOX_LINKS: usize = 256;
const MAILBOX_DIRECTIVES: usize = 48;
/// A core that takes longer to tell of its metrics is left out.
const MEASURE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) enum Carrier {
    Connection(Connection),
    Pipe(Pipe),
}

/// What the acceptor has granted a connection.
pub(super) struct Admission {
    pub pass: Pass,
    pub permit: Permit,
    /// A client has one.
    pub meter: Option<Arc<Meter>>,
}

/// What a core has another thread do, since it may block.
#[derive(Clone, Copy)]
pub(super) enum BlockingJob {
    Dial(Call),
    MakeDirectory(ShardId),
}

/// Something for a core to adopt.
pub(super) enum Delivery {
    Link {
        service: Service,
        peer: Peer,
        carrier: Carrier,
        admission: Option<Admission>,
    },
    /// The end of a dial.
    Dialled {
        call: Call,
        carrier: Option<Carrier>,
    },
    Relay {
        ring: Connection,
        onward: Connection,
        admission: Admission,
    },
    Measure(mpsc::SyncSender<NodeMetrics>),
    Directory(ShardId, io::Result<tailrace_ssd::Directory>),
}

pub(super) struct Mailbox {
    deliveries: ArrayQueue<Delivery>,
    directives: ArrayQueue<Directive>,
    pub waker: Arc<Waker>,
    /// Where the core's RDMA links are seated.
    pub pools: Pools,
}

/// A look costs less than a failed `pop`, which has a fence in it.
impl Mailbox {
    #[inline]
    pub fn pop_delivery(&self) -> Option<Delivery> {
        (!self.deliveries.is_empty()).then(|| self.deliveries.pop())?
    }

    #[inline]
    pub fn pop_directive(&self) -> Option<Directive> {
        (!self.directives.is_empty()).then(|| self.directives.pop())?
    }
}

pub(super) struct Shared {
    pub settings: Settings,
    pub mailboxes: Vec<Mailbox>,
    pub budget: Arc<Budget>,
    /// To the thread that dials, with the asking core. It holds one at most for each call or shard.
    blocking_jobs: mpsc::Sender<(usize, BlockingJob)>,
    pub control: Box<dyn ControlPort>,
    pub web: WebPort,
    /// Ends the acceptor's wait.
    pub acceptor: Waker,
    /// The handshakes that have lacked the rights.
    pub forbidden: AtomicU64,
    /// The end of the [`TokenLease`](tailrace_wire::access::TokenLease).
    pub lease_until: AtomicU64,
    node_status: Mutex<NodeStatus>,
    stopping: AtomicBool,
}

impl Shared {
    /// For a handshake that waits for others. Its permit bounds how many there are.
    pub fn aside(self: &Arc<Self>, body: impl FnOnce(&Self) + Send + 'static) {
        let shared = self.clone();
        if let Err(error) =
            thread::Builder::new().name("handshake".into()).spawn(move || body(&shared))
        {
            tracing::warn!("turned a connection away: {error}");
        }
    }

    pub fn admit(&self, claim: &Claim) -> Result<Pass, Denial> {
        let granted = passes::grant(claim, &self.node_status(), self.is_guarded());
        granted.inspect_err(|denial| {
            tracing::debug!("refused a connection: {denial}");
            self.forbidden.fetch_add(1, Ordering::Relaxed);
        })
    }

    pub fn new(
        settings: Settings,
        node_status: NodeStatus,
        blocking_jobs: mpsc::Sender<(usize, BlockingJob)>,
        (control, web): (Box<dyn ControlPort>, WebPort),
    ) -> io::Result<Self> {
        let mailbox = |_| {
            let (deliveries, waker) = (ArrayQueue::new(MAILBOX_LINKS), Arc::new(Waker::new()?));
            let directives = ArrayQueue::new(MAILBOX_DIRECTIVES);
            Ok(Mailbox { deliveries, directives, waker, pools: Pools::default() })
        };
        let acceptor = Waker::new()?;
        acceptor.arm();
        Ok(Self {
            budget: Budget::new(&settings)?,
            mailboxes: settings.cpus.iter().map(mailbox).collect::<io::Result<_>>()?,
            settings,
            blocking_jobs,
            control,
            web,
            acceptor,
            forbidden: AtomicU64::new(0),
            lease_until: AtomicU64::new(0),
            node_status: Mutex::new(node_status),
            stopping: AtomicBool::new(false),
        })
    }

    /// Not for cores, which take no lock.
    pub fn node_status(&self) -> MutexGuard<'_, NodeStatus> {
        self.node_status.lock().expect("a panic ends the process")
    }

    /// The status, brought up to date.
    pub fn describe(&self) -> NodeStatus {
        let network = &self.settings.network;
        let fault = network.fault().map(|fault| fault.to_string());
        let rdma = RdmaStatus {
            is_used: network.uses_rdma(),
            is_wanted: network.is_rdma_wanted(),
            fault,
            counts: rdma::counts(),
        };
        NodeStatus { rdma, ..self.node_status().clone() }
    }

    pub fn token_of(&self, pass: Pass) -> Option<Token> {
        let Pass::Token(digest, _) = pass else { return None };
        self.node_status().map.state.token(digest).cloned()
    }

    /// As much of the status as the pass may see.
    pub fn describe_to(&self, pass: Pass) -> NodeStatus {
        match pass {
            Pass::Token(..) => {
                self.describe().shown_to(self.token_of(pass).as_ref(), self.settings.setup.services)
            }
            _ => self.describe(),
        }
    }

    pub fn is_guarded(&self) -> bool {
        self.settings.network.credentials.has_tls()
    }

    /// The core of this node that runs `endpoint`, or will once the log has that shard.
    ///
    /// The sequencer and the agent share the first core, which saves a ring append two hops. Shards
    /// are dealt over the other cores, so that their work never delays an acknowledgement.
    pub fn core_of(&self, endpoint: Endpoint) -> Option<usize> {
        let last = self.settings.cpus.len() - 1;
        match endpoint.service {
            _ if endpoint.node != self.settings.setup.node => None,
            Service::Sequencer | Service::Agent | Service::StateWatch => Some(0),
            Service::Shard(shard) => Some(last - usize::from(shard.0) % last.max(1)),
            Service::Core(core) => Some(usize::from(core)).filter(|&core| core <= last),
            _ => None,
        }
    }

    /// The core that runs one of this node's own services.
    pub fn core_of_own(&self, service: Service) -> usize {
        self.core_of(Endpoint { node: self.settings.setup.node, service })
            .expect("the node runs it")
    }

    /// Where a role keeps its files, if it has any.
    pub fn path_of(&self, service: Service) -> PathBuf {
        role_path(&self.settings.dir, service)
    }

    pub fn send(&self, core: usize, blocking_job: BlockingJob) {
        let sent = self.blocking_jobs.send((core, blocking_job));
        assert!(sent.is_ok() || self.is_stopping(), "the dialler ends only when the node stops");
    }

    /// Waits for room in the mailbox, so a core never calls this.
    pub fn deliver(&self, core: usize, mut delivery: Delivery) {
        let mailbox = &self.mailboxes[core];
        while let Err(refused) = mailbox.deliveries.push(delivery) {
            if self.is_stopping() {
                return;
            }
            delivery = refused;
            thread::sleep(Duration::from_millis(1));
        }
        mailbox.waker.wake();
    }

    /// A core that is too far behind misses it, and is told again after a tick.
    pub fn direct(&self, directive: &Directive) {
        for mailbox in &self.mailboxes {
            let _ = mailbox.directives.push(directive.clone());
            mailbox.waker.wake();
        }
    }

    /// Asks every core. It blocks. A token with a scope sees no client but its own.
    pub fn metrics(&self, pass: Pass) -> NodeMetrics {
        let ask = |mailbox: &Mailbox| {
            let (sender, answer) = mpsc::sync_channel(1);
            // The mailbox of a core that has stalled must keep room for links.
            if mailbox.deliveries.len() < MAILBOX_LINKS / 2 {
                _ = mailbox.deliveries.push(Delivery::Measure(sender));
                mailbox.waker.wake();
            }
            answer
        };
        let (answers, deadline) =
            (Vec::from_iter(self.mailboxes.iter().map(ask)), Instant::now() + MEASURE_TIMEOUT);
        let (clients, forbidden) =
            (self.budget.clients() as u64, self.forbidden.load(Ordering::Relaxed));
        let of_log = |log| NodeMetrics { log, ..NodeMetrics::default() };
        let mut all = of_log(Metrics { clients, forbidden, ..Metrics::default() });
        for answer in answers {
            let own = answer.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            all.add(own.unwrap_or(of_log(Metrics { cores: vec![None], ..Metrics::default() })));
        }
        let (meters, state) = (&self.settings.meters, self.describe_to(pass).map.state);
        (all.clients, all.tokens) = (
            meters.clients(Clock::of_node().now().monotonic),
            meters.tokens(&self.describe().map.state.tokens),
        );
        let stored = std::mem::take(&mut all.log.sequencer.stored_bytes);
        all.stored_bytes = state
            .tokens
            .iter()
            .filter_map(|token| Some((token.name.clone(), *stored.get(&token.number())?)))
            .collect();
        if state.shown_scope.is_some() {
            let is_own = |name: &String| state.tokens.iter().any(|token| token.name == *name);
            all.clients.retain(|client| is_own(&client.name.token));
            all.tokens.retain(|name, _| is_own(name));
        }
        all
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.acceptor.wake();
        self.mailboxes.iter().for_each(|mailbox| mailbox.waker.wake());
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}
