//! All that a node's threads share: who runs what, and a mailbox for each core.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;
use std::{io, thread};

use crossbeam_queue::ArrayQueue;
use tailrace_nic::rdma::Pools;
use tailrace_nic::{Connection, Pipe, Waker};
use tailrace_wire::ShardId;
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

/// What a core has another thread do, since it may block.
#[derive(Clone, Copy)]
pub(super) enum Errand {
    Dial(Call),
    MakeDirectory(ShardId),
}

/// Something for a core to adopt.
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

pub(super) struct Switchboard {
    pub settings: Settings,
    pub mailboxes: Vec<Mailbox>,
    pub budget: Arc<Budget>,
    /// To the thread that dials, with the asking core. It holds one at most for each call or shard.
    errands: mpsc::Sender<(usize, Errand)>,
    pub control: Box<dyn ControlPort>,
    /// Ends the door's wait.
    pub door: Waker,
    directory: Mutex<Directory>,
    stopping: AtomicBool,
}

impl Switchboard {
    pub fn new(
        settings: Settings,
        directory: Directory,
        errands: mpsc::Sender<(usize, Errand)>,
        control: Box<dyn ControlPort>,
    ) -> io::Result<Self> {
        let mailbox = |_| {
            let (deliveries, waker) = (ArrayQueue::new(MAILBOX_LINKS), Arc::new(Waker::new()?));
            let directives = ArrayQueue::new(MAILBOX_DIRECTIVES);
            Ok(Mailbox { deliveries, directives, waker, pools: Pools::default() })
        };
        let door = Waker::new()?;
        door.arm();
        Ok(Self {
            budget: Budget::new(&settings)?,
            mailboxes: settings.cpus.iter().map(mailbox).collect::<io::Result<_>>()?,
            settings,
            errands,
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

    /// The core of this node that runs `endpoint`, or will once the log has that shard.
    ///
    /// The sequencer and the agent share the first core, which saves a ring append two hops. Shards
    /// are dealt over the other cores, so that their work never delays an acknowledgement.
    pub fn core_of(&self, endpoint: Endpoint) -> Option<usize> {
        let last = self.settings.cpus.len() - 1;
        match endpoint.service {
            _ if endpoint.node != self.settings.setup.node => None,
            Service::Sequencer | Service::Agent | Service::Herald => Some(0),
            Service::Shard(shard) => Some(last - usize::from(shard.0) % last.max(1)),
            Service::Steward(core) => Some(usize::from(core)).filter(|&core| core <= last),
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
        self.settings.dir.join(service.to_string().replace(' ', "-"))
    }

    pub fn send(&self, core: usize, errand: Errand) {
        self.errands.send((core, errand)).expect("the dialler lives as long as the switchboard");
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
