//! All that a node's threads share: who runs what, and a mailbox for each core.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;
use std::{io, thread};

use crossbeam_queue::ArrayQueue;
use tailrace_nic::{Connection, Pipe, Waker};
use tailrace_wire::handshake::{Directory, Endpoint, Service};

use super::Settings;
use super::budget::{Budget, Permit};
use crate::Peer;

const MAILBOX_LINKS: usize = 256;

pub(super) enum Carrier {
    Connection(Connection),
    Pipe(Pipe),
}

/// A link for a core to adopt.
pub(super) enum Delivery {
    Link { service: Service, peer: Peer, carrier: Carrier, permit: Option<Permit> },
    Relay { ring: Connection, onward: Connection, permit: Permit },
}

/// A role's wish for a link.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub from: Service,
    pub to: Endpoint,
    /// Whether an earlier link for it has closed.
    pub again: bool,
}

pub(super) struct Mailbox {
    pub deliveries: ArrayQueue<Delivery>,
    pub waker: Arc<Waker>,
}

pub(super) struct Switchboard {
    pub settings: Settings,
    /// This node's services, and the core of each.
    pub placement: Vec<(Service, usize)>,
    pub mailboxes: Vec<Mailbox>,
    pub budget: Arc<Budget>,
    /// To the thread that dials. Never longer than the roles have calls.
    pub calls: mpsc::Sender<Call>,
    /// Ends the door's wait.
    pub door: Waker,
    directory: Mutex<Directory>,
    stopping: AtomicBool,
}

/// The sequencer and the agent share the first core, which saves a ring append two hops. Shard
/// replicas are dealt over the other cores, so that their work never delays an acknowledgement.
fn place(Settings { node, map, cpus, .. }: &Settings) -> Vec<(Service, usize)> {
    let is_sequencer = map.view.sequencers.contains(node);
    let first = usize::from(is_sequencer && cpus.len() > 1);
    let shards =
        map.replicas().filter(|replica| replica.node == *node).map(|replica| replica.service);
    (is_sequencer.then_some((Service::Sequencer, 0)).into_iter())
        .chain([(Service::Agent, 0)])
        .chain(shards.zip((first..cpus.len()).rev().cycle()))
        .collect()
}

impl Switchboard {
    pub fn new(
        settings: Settings,
        directory: Directory,
        calls: mpsc::Sender<Call>,
    ) -> io::Result<Self> {
        let mailbox = |_| {
            let (deliveries, waker) = (ArrayQueue::new(MAILBOX_LINKS), Arc::new(Waker::new()?));
            Ok(Mailbox { deliveries, waker })
        };
        let door = Waker::new()?;
        door.arm();
        let placement = place(&settings);
        Ok(Self {
            budget: Budget::new(&settings, placement.len())?,
            placement,
            mailboxes: settings.cpus.iter().map(mailbox).collect::<io::Result<_>>()?,
            settings,
            calls,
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
        placed.filter(|_| endpoint.node == self.settings.node).map(|&(_, core)| core)
    }

    /// The core that runs one of this node's own services.
    pub fn core_of_own(&self, service: Service) -> usize {
        self.core_of(Endpoint { node: self.settings.node, service }).expect("the node runs it")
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
