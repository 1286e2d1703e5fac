//! All that a node's threads share: who runs what, and a mailbox for each core.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;
use std::{io, thread};

use crossbeam_queue::ArrayQueue;
use tailrace_nic::rdma::Pools;
use tailrace_nic::{Connection, Pipe, Waker};
use tailrace_wire::control::Directive;
use tailrace_wire::handshake::{Directory, Endpoint, Service};

use super::budget::{Budget, Permit};
use super::{ControlPort, Settings};
use crate::{Call, Peer};

const MAILBOX_LINKS: usize = 256;
const MAILBOX_DIRECTIVES: usize = 16;

pub(super) enum Carrier {
    Connection(Connection),
    Pipe(Pipe),
}

/// A link for a core to adopt.
pub(super) enum Delivery {
    Link {
        service: Service,
        peer: Peer,
        carrier: Carrier,
        permit: Option<Permit>,
    },
    /// The end of a dial.
    Dialled {
        call: Call,
        carrier: Option<Carrier>,
    },
    Relay {
        ring: Connection,
        onward: Connection,
        permit: Permit,
    },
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

pub(super) struct Switchboard {
    pub settings: Settings,
    /// This node's services, and the core of each.
    pub placement: Vec<(Service, usize)>,
    pub mailboxes: Vec<Mailbox>,
    pub budget: Arc<Budget>,
    /// To the thread that dials, with the calling core. Never longer than the roles have calls.
    pub calls: mpsc::Sender<(usize, Call)>,
    pub control: Box<dyn ControlPort>,
    /// Ends the door's wait.
    pub door: Waker,
    directory: Mutex<Directory>,
    stopping: AtomicBool,
}

/// The sequencer and the agent share the first core, which saves a ring append two hops. Shard
/// replicas are dealt over the other cores, so that their work never delays an acknowledgement.
fn place(Settings { setup, cpus, .. }: &Settings) -> Vec<(Service, usize)> {
    let mut others = (usize::from(cpus.len() > 1)..cpus.len()).rev().cycle();
    let core = |service| match service {
        Service::Shard(_) => (service, others.next().expect("there is a core")),
        _ => (service, 0),
    };
    setup.services().map(core).collect()
}

impl Switchboard {
    pub fn new(
        settings: Settings,
        directory: Directory,
        calls: mpsc::Sender<(usize, Call)>,
        control: Box<dyn ControlPort>,
    ) -> io::Result<Self> {
        let mailbox = |_| {
            let (deliveries, waker) = (ArrayQueue::new(MAILBOX_LINKS), Arc::new(Waker::new()?));
            let directives = ArrayQueue::new(MAILBOX_DIRECTIVES);
            Ok(Mailbox { deliveries, directives, waker, pools: Pools::default() })
        };
        let door = Waker::new()?;
        door.arm();
        let placement = place(&settings);
        Ok(Self {
            budget: Budget::new(&settings)?,
            placement,
            mailboxes: settings.cpus.iter().map(mailbox).collect::<io::Result<_>>()?,
            settings,
            calls,
            control,
            door,
            directory: Mutex::new(directory),
            stopping: AtomicBool::new(false),
        })
    }

    /// Not for cores, which take no lock.
    pub fn directory(&self) -> MutexGuard<'_, Directory> {
        self.directory.lock().expect("a panic ends the process")
    }

    /// The core of this node that runs `endpoint`, if any does.
    pub fn core_of(&self, endpoint: Endpoint) -> Option<usize> {
        let placed = self.placement.iter().find(|(service, _)| *service == endpoint.service);
        placed.filter(|_| endpoint.node == self.settings.setup.node).map(|&(_, core)| core)
    }

    /// The core that runs one of this node's own services.
    pub fn core_of_own(&self, service: Service) -> usize {
        self.core_of(Endpoint { node: self.settings.setup.node, service })
            .expect("the node runs it")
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

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.door.wake();
        self.mailboxes.iter().for_each(|mailbox| mailbox.waker.wake());
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}
