//! Runs the roles on real cores, connections and disks.
//!
//! Each core is one pinned thread with its own io_uring, links and roles (`core`). Connections
//! are made elsewhere, by the `acceptor` and by `dial` threads, and reach their core through the
//! `shared`.

mod acceptor;
mod budget;
mod core;
pub mod cpus;
mod dial;
mod passes;
mod roles;
mod shared;
mod stopwatch;

use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use tailrace_dataplane_machines::Setup;
use tailrace_nic::tls::Stream;
use tailrace_nic::{Entrance, Network, Polling, Proof, WebCall};
use tailrace_ssd::StorageError;
use tailrace_uring::Uring;
use tailrace_wire::access::{Pass, Token};
use tailrace_wire::control::{ControlStatus, Directive, RolesReport};
use tailrace_wire::handshake::{Denial, Secret};
use tailrace_wire::meter::Meters;
use tailrace_wire::{ClusterState, ExternalStore, Level, NodeId, NodeStatus};

pub use self::budget::Permit;
use self::core::Core;
use self::passes::Claim;
use self::shared::Shared;
use crate::NodeMetrics;

/// The way to the control plane. Neither call may block.
pub trait ControlPort: Send + Sync {
    fn report(&self, core: usize, report: RolesReport);

    /// Takes a connection from a node, or with `None` from an operator's command.
    fn connect(&self, from: Option<NodeId>, stream: Stream);
}

/// A connection for the node's HTTP server.
pub struct WebVisit {
    pub call: WebCall,
    /// Its share of the node's connections, unless there is none left.
    pub permit: Option<Permit>,
}

/// It must not block.
pub type WebPort = Box<dyn Fn(WebVisit) + Send + Sync>;

/// The way to the external stores.
pub trait Adapter: fmt::Debug + Send + Sync {
    /// Serves an external shard's link, until either end closes it. It has a thread to itself.
    fn serve(&self, external_store: &ExternalStore, link: UnixStream);
}

/// The way from the control plane, and from the HTTP server.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

impl Handle {
    /// Tells every core.
    pub fn direct(&self, directive: &Directive) {
        // A core that hears of a node may call it at once.
        if let Directive::State(state) = directive {
            self.0.settings.network.handle_state(state);
        }
        self.0.direct(directive);
        if let Directive::Lease(lease) = directive {
            self.0.lease_until.store(lease.until.0, Ordering::Relaxed);
        }
        if let Directive::State(state) = directive {
            let earlier = std::mem::replace(&mut self.0.node_status().map.state, state.clone());
            if (earlier.layout.shards.len() != state.layout.shards.len()
                || earlier.members.len() != state.members.len()
                || earlier.sections != state.sections)
                && let Err(error) = self.0.budget.follow(state)
            {
                tracing::warn!("the node may run out of descriptors: {error}");
            }
        }
    }

    pub fn publish(&self, control_status: ControlStatus) {
        self.0.node_status().control_status = control_status;
    }

    pub fn status(&self) -> NodeStatus {
        self.0.describe()
    }

    /// What a client may do that has shown this much.
    pub fn admit(&self, proof: Proof, token: Secret) -> Result<Pass, Denial> {
        self.0.admit(&Claim { proof, from: None, token })
    }

    pub fn token_of(&self, pass: Pass) -> Option<Token> {
        self.0.token_of(pass)
    }

    /// As much of the status as the pass may see.
    pub fn status_for(&self, pass: Pass) -> NodeStatus {
        self.0.describe_to(pass)
    }

    /// Asks every core. It blocks.
    pub fn metrics(&self, pass: Pass) -> NodeMetrics {
        self.0.metrics(pass)
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub setup: Setup,
    /// Locked by the caller.
    pub dir: PathBuf,
    /// The CPU of each core.
    pub cpus: Vec<usize>,
    pub polling: Polling,
    pub uring: tailrace_uring::Options,
    pub level_max: Level,
    pub network: Arc<Network>,
    pub adapter: Arc<dyn Adapter>,
    pub meters: Meters,
}

#[derive(Debug, thiserror::Error)]
pub enum DataplaneError {
    #[error("cannot set up io_uring: {0}. {remedy}", remedy = Uring::remedy(.0))]
    Uring(io::Error),
    #[error("cannot pin a core to CPU {0}: {1}. Set `cores` to CPUs that this process may use")]
    Pin(usize, io::Error),
    #[error("in {dir}: {1}", dir = .0.display())]
    Storage(PathBuf, StorageError),
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
}

fn system(action: &'static str) -> impl Fn(io::Error) -> DataplaneError {
    move |error| DataplaneError::System(action, error)
}

fn spawn<T: Send + 'static>(
    name: String,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, DataplaneError> {
    thread::Builder::new().name(name).spawn(body).map_err(system("start a thread"))
}

/// A node's threads. They start in steps, so that the caller can keep its own records in between:
/// [`listen`](Self::listen), [`open`](Self::open), [`serve`](Self::serve) and [`stop`](Self::stop).
pub struct Dataplane {
    shared: Arc<Shared>,
    cores: Vec<JoinHandle<Result<(), DataplaneError>>>,
    /// A message lets a core serve. A hang-up makes it end without having written anything.
    starts: Vec<mpsc::Sender<()>>,
}

impl Dataplane {
    /// Begins to answer status requests, and no others yet. The `saved` state says whom it lets in, until
    /// the control plane has a later one.
    pub fn listen(
        settings: Settings,
        saved: Option<Arc<ClusterState>>,
        listener: TcpListener,
        control: Box<dyn ControlPort>,
        web: WebPort,
    ) -> Result<Self, DataplaneError> {
        drop(Uring::new().map_err(DataplaneError::Uring)?);
        let entrance = Entrance::new(listener, &settings.dir, settings.network.credentials.clone())
            .map_err(system("make the ring socket"))?;
        let Setup { node, incarnation, boot, map, .. } = settings.setup.clone();
        let node_status = NodeStatus {
            level_max: settings.level_max,
            ..NodeStatus::new(node, incarnation, boot, map)
        };
        let (blocking_jobs, to_dial) = mpsc::channel();
        let shared = Shared::new(settings, node_status, blocking_jobs, (control, web))
            .map_err(system("start the node"))?;
        let shared = Arc::new(shared);
        saved.into_iter().for_each(|state| Handle(shared.clone()).direct(&Directive::State(state)));
        let (for_acceptor, for_dial) = (shared.clone(), shared.clone());
        spawn("accept".into(), move || acceptor::run(&for_acceptor, entrance))?;
        spawn("dial".into(), move || dial::run(&for_dial, &to_dial))?;
        Ok(Self { shared, cores: Vec::new(), starts: Vec::new() })
    }

    pub fn handle(&self) -> Handle {
        Handle(self.shared.clone())
    }

    /// Starts the cores, and waits until they have read their roles' files. `on_failure` is
    /// called if a core later ends by itself.
    pub fn open(
        &mut self,
        on_failure: impl Fn() + Clone + Send + 'static,
    ) -> Result<(), DataplaneError> {
        let (opened, results) = mpsc::channel();
        for index in 0..self.shared.settings.cpus.len() {
            let (shared, opened, on_failure) =
                (self.shared.clone(), opened.clone(), on_failure.clone());
            let (start, started) = mpsc::channel();
            self.starts.push(start);
            self.cores.push(spawn(format!("core-{index}"), move || {
                let (core, result) = match Core::open(shared, index) {
                    Ok(core) => (Some(core), Ok(())),
                    Err(error) => (None, Err(error)),
                };
                match (opened.send(result), core) {
                    (Ok(()), Some(core)) if started.recv().is_ok() => {
                        core.run().inspect_err(|error| {
                            // The stop that follows may wait for ever, if the disk has hung.
                            tracing::error!("stopping: {error}");
                            on_failure();
                        })
                    }
                    _ => Ok(()),
                }
            })?);
        }
        results.iter().take(self.cores.len()).collect()
    }

    pub fn serve(&mut self) {
        for start in self.starts.drain(..) {
            start.send(()).expect("a core that has opened waits for its start");
        }
        self.shared.node_status().serving = true;
    }

    /// Closes every link, and waits until all that the roles answer for is on the disk.
    pub fn stop(&mut self) -> Result<(), DataplaneError> {
        self.starts.clear();
        self.shared.stop();
        let results =
            self.cores.drain(..).map(|core| core.join().expect("a panic ends the process"));
        Vec::from_iter(results).into_iter().collect()
    }
}

/// No core may outlive its owner's lock on the directory.
impl Drop for Dataplane {
    fn drop(&mut self) {
        _ = self.stop();
    }
}
