//! The control plane of one node. Internal to Tailrace.
//!
//! It gives a [`Monitor`](tailrace_control_machines::Monitor) what that does without: a clock,
//! connections to the other nodes, and Raft with a [`RaftStore`] on disk. [`Control`] runs all of it on
//! one thread, with a second for the disk, so no core ever waits for it.

mod driver;
mod event;
mod exchange;
mod lines;
mod links;
mod operator;
mod raft;
mod raft_store;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use tailrace_control_machines::Placement;
use tailrace_nic::tls::{Credentials, Stream};
use tailrace_wire::control::{ControlStatus, Directive, RolesReport};
use tailrace_wire::{Boot, ClusterMap, ExternalStore, Level, NodeId, Services};
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;

use self::event::Event;
pub use self::raft_store::{RaftStore, RaftStoreError};

/// What does not fit is dropped, and said again on the next tick.
const EVENTS_MAX: usize = 1024;
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Settings {
    pub node: NodeId,
    pub boot: Boot,
    /// Its state is the founding one.
    pub map: ClusterMap,
    pub cores: usize,
    /// The highest that the node is to run.
    pub level_max: Level,
    pub services: Services,
    /// One for each service.
    pub placements: &'static [&'static dyn Placement],
    pub credentials: Credentials,
    /// A node that is silent for this long has failed.
    pub failure_timeout: Duration,
    pub external_stores: Arc<dyn ExternalStores>,
}

/// Makes and deletes external stores for an operator, since only nodes have the credentials. It may block.
pub trait ExternalStores: fmt::Debug + Send + Sync {
    /// Returns how many copies are kept.
    fn create(&self, external_store: &ExternalStore, timeout: Duration) -> Result<usize, String>;

    fn delete(&self, external_store: &ExternalStore, timeout: Duration) -> Result<(), String>;
}

/// The rest of the node, as the control plane sees it. No call may block for long.
pub trait Node: Send + 'static {
    fn direct(&self, directive: &Directive);

    fn publish(&self, control_status: ControlStatus);

    /// The control plane has ended, and the node must.
    fn fail(&self, cause: String);

    /// The cluster has removed the node, so it is to end for good.
    fn leave(&self);

    /// The node is to stop and start again, unless it can tell that the start would fail. `level` is the cluster's.
    fn restart(&self, level: Level) -> Result<(), String>;
}

/// The way into a control plane. It can be handed out before that runs.
#[derive(Clone)]
pub struct Port(mpsc::Sender<Event>);

impl Port {
    pub fn report(&self, core: usize, report: RolesReport) {
        let _ = self.0.try_send(Event::Report(core, Box::new(report)));
    }

    /// Takes a connection from a node, or with `None` from an operator's command.
    pub fn connect(&self, from: Option<NodeId>, stream: Stream) {
        let _ = self.0.try_send(Event::Accepted(from, stream));
    }
}

pub struct Control {
    port: Port,
    events: mpsc::Receiver<Event>,
}

impl Default for Control {
    fn default() -> Self {
        let (sender, events) = mpsc::channel(EVENTS_MAX);
        Self { port: Port(sender), events }
    }
}

impl Control {
    pub fn port(&self) -> Port {
        self.port.clone()
    }

    pub fn start(
        self,
        settings: Settings,
        raft_store: RaftStore,
        node: Box<dyn Node>,
    ) -> io::Result<Running> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (store, disk) = raft::Storage::start(raft_store)?;
        let port = self.port();
        let run = move || {
            let ended = driver::run(settings, store, &*node, self.port.0, self.events);
            if let Err(cause) = runtime.block_on(ended) {
                node.fail(cause);
            }
            runtime.shutdown_background();
        };
        Ok(Running {
            port,
            threads: [thread::Builder::new().name("control".into()).spawn(run)?, disk],
        })
    }
}

pub struct Running {
    port: Port,
    threads: [JoinHandle<()>; 2],
}

impl Running {
    /// Ends all decisions, and leaves the connections open. So nodes that are stopped together
    /// do not take each other for failed, and a node that stops alone is missed as it exits.
    pub fn retire(&self) {
        self.send(Event::Retire);
    }

    /// Unlike tokio's `blocking_send`, this may be called from within a runtime.
    fn send(&self, mut event: Event) {
        while let Err(TrySendError::Full(refused)) = self.port.0.try_send(event) {
            event = refused;
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Running {
    /// Closes the connections, and waits a moment for the last write. A disk that has hung does not hold it up.
    fn drop(&mut self) {
        self.send(Event::Stop);
        let deadline = Instant::now() + STOP_TIMEOUT;
        while !self.threads.iter().all(JoinHandle::is_finished) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
