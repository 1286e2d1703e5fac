//! Putting a node together, and taking it apart.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, umask};
use tailrace_client::admin::SERVICES;
use tailrace_control::{Control, Running};
use tailrace_control_machines::Placement;
use tailrace_dataplane::{Dataplane, Settings, cpus};
use tailrace_dataplane_machines::{Setup, Tuning};
use tailrace_flow::FlowPlacement;
use tailrace_http::Server;
use tailrace_kafka_store::{KafkaPlacement, Listener};
use tailrace_nic::tls::Credentials;
use tailrace_nic::{Network, Transport};
use tailrace_tables::TablePlacement;
use tailrace_wire::memory::MemoryBudget;
use tailrace_wire::meter::Meters;
use tailrace_wire::{Boot, ClusterMap, FoundingConfig, Level, NodeId, NodeInfo, Outdated};

use crate::catalog_copy::Copier;
use crate::config::Config;
use crate::control::{End, FromControl, Stopper, ToControl};
use crate::jetstream::{self, JetStream};
use crate::kafka::{self, Kafka};
use crate::metrics::Exporter;
use crate::{choose_cpus, credentials, data_dir, heap, listen, memory, workers};

const PLACEMENTS: &[&dyn Placement] = &[&TablePlacement, &FlowPlacement, &KafkaPlacement];
const HANDSHAKE_TIMEOUT_MIN: Duration = Duration::from_secs(1);
/// Unless the config says otherwise, or the host has fewer CPUs to spare.
const WORKERS: usize = 4;
/// The usual limit. RDMA needs more, and so would registered buffers.
pub const MEMLOCK_BYTES_USUAL: u64 = 8 << 20;

/// What a node needs to know of the program around it.
#[derive(Clone)]
pub struct Options {
    /// The file that is run after [`End::Restart`]. Without one, the node refuses to restart.
    pub program: Option<PathBuf>,
    /// How many lines the program's log has dropped, for the metrics.
    pub dropped_log_lines: Arc<dyn Fn() -> usize + Send + Sync>,
}

impl Default for Options {
    fn default() -> Self {
        Self { program: None, dropped_log_lines: Arc::new(|| 0) }
    }
}

/// A node that serves. To drop it stops it too, but tells of no failure.
#[must_use = "it stops when it is dropped"]
pub struct Node {
    id: NodeId,
    dir: PathBuf,
    http: Server,
    dataplane: Dataplane,
    control: Running,
    stopper: Stopper,
    ends: Receiver<Result<End, String>>,
    /// It is dropped last.
    _lock: File,
}

fn load(path: &Path, node: NodeId) -> Result<(Config, ClusterMap, Credentials)> {
    let config = Config::load(path)?;
    config.node(node).with_context(|| format!("in {}", path.display()))?;
    let credentials = credentials::of_node(&config, path, node)?;
    listen::check(&config, node)?;
    config.map(path).map(|map| (config, map, credentials))
}

fn check_restart(
    program: Option<&Path>,
    config: &Path,
    node: NodeId,
    (founding_config, kafka_port): (&FoundingConfig, Option<u16>),
    level: Level,
) -> Result<()> {
    let program = program.context("it is part of another program, which has to restart it")?;
    ensure!(program.exists(), "{} is gone", program.display());
    let (config, map, _) = load(config, node)?;
    ensure!(level <= config.level_max(), Outdated { cluster: level, node: config.level_max() });
    config
        .node(node)?
        .kafka_socket()
        .map_or(Ok(()), |address| listen::check_free(address, kafka_port))?;
    match founding_config.difference(&map.founding_config()) {
        Some(difference) => bail!("its config now {difference}. Put that back as it was"),
        None => Ok(()),
    }
}

fn warn_of_little_memlock(is_rdma_wanted: bool) -> Result<()> {
    if let (bytes @ ..MEMLOCK_BYTES_USUAL, _) = getrlimit(Resource::RLIMIT_MEMLOCK)? {
        let (memlock_kib, rdma) =
            (bytes >> 10, if is_rdma_wanted { ", and RDMA will fail" } else { "" });
        tracing::warn!(
            memlock_kib,
            "little memory may be locked: the node runs on unregistered buffers{rdma}. Raise `ulimit -l`"
        );
    }
    Ok(())
}

impl Node {
    /// Starts the node with this id in the config, and returns once it has read its files and listens.
    ///
    /// It sets the process's umask to 077, since whoever can read the files needs no token.
    pub fn start(config_path: &Path, id: u32, options: Options) -> Result<Self> {
        umask(Mode::S_IRWXG | Mode::S_IRWXO);
        let node = NodeId(id);
        let (config, map, credentials) = load(config_path, node)?;
        let own = config.node(node)?;
        let dir = map.node(node).expect("the map has the config's nodes").dir.clone();
        let lock = data_dir::lock(&dir, "node")?;
        let raft_store = data_dir::open(&dir, node, &map, config.level_max())?;
        let address = own.listen.as_ref().unwrap_or(&own.address);
        let listener = listen::bind(address, "change this node's `address`")?;
        let kafka_socket =
            own.kafka_socket().map(|at| listen::bind(at, "change this node's `kafka`"));
        let kafka_socket = kafka_socket.transpose()?;
        let kafka_port =
            kafka_socket.as_ref().map(TcpListener::local_addr).transpose()?.map(|own| own.port());
        let cpus = choose_cpus(&config, node, listener.local_addr()?.ip())?;
        let (transport, failure_timeout) =
            (config.transport.unwrap_or_default(), config.failure_timeout()?);
        let handshake_timeout = (2 * failure_timeout).max(HANDSHAKE_TIMEOUT_MIN);
        let network = Network::new(
            transport,
            config.rdma(own),
            credentials.clone(),
            &map,
            Some(node),
            handshake_timeout,
        );
        if transport == Transport::Rdma {
            network.check(node).context("the config has `transport = \"rdma\"`")?;
        }
        warn_of_little_memlock(network.is_rdma_wanted())?;

        let host = map.node(node).map(NodeInfo::host);
        let neighbours = map.configured.iter().filter(|other| Some(other.host()) == host).count();
        let memory_bytes = config
            .memory_bytes(own)?
            .map_or_else(|| memory::default_budget_bytes(neighbours), Ok)?;
        let (boot, memory) = (Boot(getrandom::u64()?), MemoryBudget::new(memory_bytes));
        let external_stores = Arc::new(JetStream(config.logins(config_path)));
        let meters = Meters::default();
        let settings = Settings {
            setup: Setup {
                node,
                incarnation: raft_store.incarnation(),
                boot,
                map: map.clone(),
                services: SERVICES,
                tuning: Tuning {
                    suspicion_step_ns: config.suspicion_step_ns()?,
                    ..Tuning::new(map.durability)
                },
                memory: memory.clone(),
                has_jetstream: jetstream::IS_BUILT_IN,
            },
            dir: dir.clone(),
            cpus: cpus.clone(),
            polling: config.polling,
            uring: config.uring_options(),
            level_max: config.level_max(),
            network,
            adapter: external_stores.clone(),
            meters: meters.clone(),
        };
        let client = credentials::client_of_node(&config, config_path, node)?;
        let counts = kafka::Counts::default();
        let kafka = own.kafka_address().zip(kafka_socket).map(|((host, port), socket)| {
            let broker = (map.cluster, node, Listener { boot, host: host.into(), port });
            Kafka::start(
                broker,
                socket,
                (credentials.clone(), client.clone()),
                (counts.clone(), meters.clone()),
            )
        });
        let kafka = kafka.transpose()?;
        let exporter =
            Exporter::new(client.clone(), dir.clone(), options.dropped_log_lines, counts);
        let (web_port, visits) = tailrace_http::port();
        let (control, (sender, ends)) = (Control::default(), mpsc::channel());
        let (stopper, to_control) = (Stopper(sender), Box::new(ToControl(control.port())));
        let mut dataplane = Dataplane::listen(
            settings,
            raft_store.state().cloned(),
            listener,
            to_control,
            web_port,
        )?;
        let settings = tailrace_http::Settings {
            dataplane: dataplane.handle(),
            own_client: client.clone(),
            token_client: credentials::client_for_tokens(&config, config_path, node)?,
            meters,
            exporter: Box::new(exporter),
        };
        let http = Server::start(settings, visits).context("cannot start the HTTP server")?;
        let on_failure = stopper.clone();
        dataplane.open(move || on_failure.stop())?;
        dataplane.serve();

        let mut spare = cpus::available().context("cannot list this host's CPUs")?;
        spare.retain(|cpu| !cpus.contains(cpu));
        let count = own.workers.map_or(spare.len().clamp(1, WORKERS), |count| count.get().into());
        // Tied to one CPU, a worker could not get out of any other thread's way.
        let spare = if spare.len() > 1 { spare } else { Vec::new() };
        let (path, founding_config) = (config_path.to_owned(), map.founding_config());
        let from_control = FromControl {
            dataplane: dataplane.handle(),
            kafka,
            copier: Copier::start(node, client.clone(), dir.clone())?,
            workers: workers::start(workers::Settings {
                node,
                boot,
                client,
                count,
                memory,
                cpus: spare,
            })?,
            stopper: stopper.clone(),
            check_restart: Box::new(move |level| {
                check_restart(
                    options.program.as_deref(),
                    &path,
                    node,
                    (&founding_config, kafka_port),
                    level,
                )
            }),
        };
        let security = if credentials.has_tls() { "TLS and tokens" } else { "none" };
        let settings = tailrace_control::Settings {
            node,
            boot,
            map,
            cores: cpus.len(),
            level_max: config.level_max(),
            services: SERVICES,
            placements: PLACEMENTS,
            credentials,
            failure_timeout,
            external_stores,
        };
        let control = control.start(settings, raft_store, Box::new(from_control));
        let control = control.context("cannot start the control plane")?;
        tracing::info!(
            release = env!("CARGO_PKG_VERSION"),
            security,
            memory_mib = memory_bytes >> 20,
            "node {node} serves on {}, with CPUs {cpus:?}",
            own.address
        );
        Ok(Self { id: node, dir, http, dataplane, control, stopper, ends, _lock: lock })
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Returns once all that the node answers for is on its disk.
    pub fn stop(self) -> Result<End> {
        self.stopper.stop();
        self.wait()
    }

    /// Serves until the node is stopped, removed or asked to restart, or fails. Meanwhile the calling thread gives
    /// freed memory back to the kernel.
    pub fn wait(self) -> Result<End> {
        let Self { id: node, dir, http, mut dataplane, control, ends, .. } = self;
        let first = loop {
            match ends.recv_timeout(heap::RELEASE_INTERVAL) {
                Ok(end) => break end,
                Err(_) => heap::release(),
            }
        };
        drop(http);
        control.retire();
        let stopped = dataplane.stop();
        drop(control);
        stopped.with_context(|| format!("node {node} has failed"))?;
        // Others may have come meanwhile, and the gravest counts.
        let gravity = |end: &Result<End, String>| match end {
            Ok(End::Restart) => 0,
            Ok(End::Stopped) => 1,
            Ok(End::Removed) => 2,
            Err(_) => 3,
        };
        match ends.try_iter().chain([first]).max_by_key(gravity).expect("there is a first") {
            Err(cause) => bail!("node {node} has failed: {cause}"),
            Ok(End::Removed) => {
                data_dir::mark_removed(&dir)?;
                tracing::info!(
                    "node {node} has been removed from the cluster, and has stopped for good"
                );
                Ok(End::Removed)
            }
            Ok(End::Restart) => {
                tracing::info!("node {node} has stopped cleanly, and starts again");
                Ok(End::Restart)
            }
            Ok(End::Stopped) => {
                tracing::info!("node {node} has stopped cleanly");
                Ok(End::Stopped)
            }
        }
    }
}
