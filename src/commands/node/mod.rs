//! `tailrace node`

mod heap;
mod jetstream;
pub mod listen;
mod log;
mod memory;

use std::env;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use tailrace_control::Control;
use tailrace_dataplane::{ControlPort, Dataplane, Handle, Settings, Setup, Tuning, cpus};
use tailrace_nic::tls::{Credentials, Stream};
use tailrace_nic::{Network, Transport, rdma};
use tailrace_wire::control::{Directive, RolesReport, Standing};
use tailrace_wire::memory::MemoryBudget;
use tailrace_wire::{Boot, Charter, ClusterMap, ClusterState, NodeId, NodeInfo};

use self::jetstream::JetStream;
use crate::backup::catalog::Copier;
use crate::config::Config;
use crate::metrics::Exporter;
use crate::{credentials, data_dir, signals, workers};

const HANDSHAKE_TIMEOUT_MIN: Duration = Duration::from_secs(1);
/// Unless the config says otherwise, or the host has fewer CPUs to spare.
const WORKERS: usize = 4;
/// The usual limit. RDMA needs more, and so would registered buffers.
pub const MEMLOCK_BYTES_USUAL: u64 = 8 << 20;

#[derive(clap::Args, Clone)]
pub struct Arguments {
    /// The cluster's config, the same on every node
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Which node of the config this is
    #[arg(long, value_name = "N")]
    id: u32,
    /// Write the log as one JSON object a line
    #[arg(long)]
    json: bool,
}

/// Why a node stops, if not for a signal or a failed core.
enum End {
    Failed(String),
    Removed,
    Restart,
}

impl Arguments {
    fn load(&self) -> Result<(Config, ClusterMap, Credentials)> {
        let (config, node) = (Config::load(&self.config)?, NodeId(self.id));
        config.node(node).with_context(|| format!("in {}", self.config.display()))?;
        let credentials = credentials::of_node(&config, &self.config, node)?;
        listen::check(&config, node)?;
        config.map(&self.config).map(|map| (config, map, credentials))
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // Once the file has been replaced, the kernel no longer tells its name.
    let program = env::current_exe()?;
    match serve(arguments, &program)? {
        Some(End::Failed(cause)) => bail!("node {} has failed: {cause}", arguments.id),
        Some(End::Restart) => Err(Command::new(&program).args(env::args_os().skip(1)).exec())
            .with_context(|| format!("cannot start {} again", program.display())),
        Some(End::Removed) | None => Ok(()),
    }
}

fn serve(arguments: &Arguments, program: &Path) -> Result<Option<End>> {
    heap::share_if_addresses_are_limited();
    // A write past `ulimit -f` then fails like any other.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    // Whoever can read the files needs no token.
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let (stop, stops) = signals::catch(signals::STOP)?;
    let (node, (config, map, credentials)) = (NodeId(arguments.id), arguments.load()?);
    let own = config.node(node)?;
    let path = map.node(node).expect("the map has the config's nodes").dir.clone();
    let _lock = data_dir::lock(&path, "node")?;
    let vault = data_dir::open(&path, node, &map)?;
    let listener =
        listen::bind(own.listen.as_ref().unwrap_or(&own.address), "change this node's `address`")?;
    let (transport, rdma) = (config.transport.unwrap_or_default(), config.rdma(own));
    let cpus = choose_cpus(&config, node, listener.local_addr()?.ip())?;
    let failure_timeout = config.failure_timeout()?;
    let handshake_timeout = (2 * failure_timeout).max(HANDSHAKE_TIMEOUT_MIN);
    let network =
        Network::new(transport, rdma, credentials.clone(), &map, Some(node), handshake_timeout);
    if transport == Transport::Rdma {
        network.check(node).context("the config has `transport = \"rdma\"`")?;
    }

    let log = log::start(arguments.json);
    abort_on_panic();
    if let (bytes @ ..MEMLOCK_BYTES_USUAL, _) = getrlimit(Resource::RLIMIT_MEMLOCK)? {
        let memlock_kib = bytes >> 10;
        tracing::warn!(
            memlock_kib,
            "little memory may be locked: the node runs on unregistered buffers, and RDMA will fail. Raise `ulimit -l`"
        );
    }

    let (boot, tuning, control) =
        (Boot(getrandom::u64()?), Tuning::new(map.durability), Control::default());
    let (incarnation, has_jetstream) = (vault.incarnation(), jetstream::IS_BUILT_IN);
    let host = map.node(node).map(NodeInfo::host);
    let neighbours = map.configured.iter().filter(|its| Some(its.host()) == host).count();
    let memory_bytes =
        config.memory_bytes(own)?.map_or_else(|| memory::default_budget_bytes(neighbours), Ok)?;
    let memory = MemoryBudget::new(memory_bytes);
    let setup = Setup {
        node,
        incarnation,
        boot,
        map: map.clone(),
        tuning,
        memory: memory.clone(),
        has_jetstream,
    };
    let (dir, polling) = (path.clone(), config.polling);
    let black_boxes = Arc::new(JetStream(config.logins(&arguments.config)));
    let settings =
        Settings { setup, dir, cpus: cpus.clone(), polling, network, adapter: black_boxes.clone() };
    let client = workers::client(&own.address, credentials.clone());
    let exporter = Box::new(Exporter::new(client.clone(), path.clone(), log.dropped.clone()));
    let (port, on_failure) = (control.port(), stop.clone());
    let saved = vault.state().cloned();
    let mut dataplane = Dataplane::listen(
        settings,
        saved,
        listener,
        Box::new(ToControl(control.port())),
        exporter,
    )?;
    dataplane.open(move || _ = on_failure.send(Signal::SIGTERM))?;
    dataplane.serve();

    let mut spare = cpus::available().context("cannot list this host's CPUs")?;
    spare.retain(|cpu| !cpus.contains(cpu));
    let count = own.workers.map_or(spare.len().clamp(1, WORKERS), |count| count.get().into());
    // Tied to one CPU, a worker could not get out of any other thread's way.
    let spare = if spare.len() > 1 { spare } else { Vec::new() };
    let copier = Copier::start(node, client.clone(), path.clone())?;
    let workers =
        workers::start(workers::Settings { node, boot, client, count, memory, cpus: spare })?;

    let end = Arc::new(Mutex::new(None));
    let start = (arguments.clone(), program.to_owned(), map.charter());
    let to_node = FromControl {
        dataplane: dataplane.handle(),
        workers,
        copier,
        end: end.clone(),
        stop,
        start,
    };
    let (cores, is_guarded) = (cpus.len(), credentials.has_tls());
    let settings = tailrace_control::Settings {
        node,
        boot,
        map,
        cores,
        credentials,
        failure_timeout,
        black_boxes,
    };
    control.start(settings, vault, Box::new(to_node)).context("cannot start the control plane")?;
    let (release, security) =
        (env!("CARGO_PKG_VERSION"), if is_guarded { "TLS and tokens" } else { "none" });
    tracing::info!(
        release,
        security,
        memory_mib = memory_bytes >> 20,
        "node {node} serves on {}, with CPUs {cpus:?}",
        own.address
    );

    while stops.recv_timeout(heap::RELEASE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        heap::release();
    }
    port.retire();
    dataplane.stop().with_context(|| format!("node {node} has failed"))?;
    // A signal that came meanwhile is not to be lost in a restart.
    let is_signalled = stops.try_iter().count() > 0;
    let end = end.lock().expect("a panic ends the process").take();
    let end = end.filter(|end| !(is_signalled && matches!(end, End::Restart)));
    match end {
        Some(End::Failed(_)) => {}
        Some(End::Removed) => {
            data_dir::mark_removed(&path)?;
            tracing::info!(
                "node {node} has been removed from the cluster, and has stopped for good"
            );
        }
        Some(End::Restart) => tracing::info!("node {node} has stopped cleanly, and starts again"),
        None => tracing::info!("node {node} has stopped cleanly"),
    }
    Ok(end)
}

struct ToControl(tailrace_control::Port);

impl ControlPort for ToControl {
    fn report(&self, core: usize, report: RolesReport) {
        self.0.report(core, report);
    }

    fn connect(&self, from: Option<NodeId>, stream: Stream) {
        self.0.connect(from, stream);
    }
}

struct FromControl {
    dataplane: Handle,
    workers: Sender<Arc<ClusterState>>,
    copier: Copier,
    end: Arc<Mutex<Option<End>>>,
    stop: Sender<Signal>,
    /// What the node was started with.
    start: (Arguments, PathBuf, Charter),
}

impl FromControl {
    fn end(&self, end: End) {
        let mut first = self.end.lock().expect("a panic ends the process");
        if first.is_none() {
            *first = Some(end);
            _ = self.stop.send(Signal::SIGTERM);
        }
    }

    fn check_restart(&self) -> Result<()> {
        let (arguments, program, charter) = &self.start;
        ensure!(program.exists(), "{} is gone", program.display());
        match charter.difference(&arguments.load()?.1.charter()) {
            Some(difference) => bail!("its config now {difference}. Put that back as it was"),
            None => Ok(()),
        }
    }
}

impl tailrace_control::Node for FromControl {
    fn direct(&self, directive: &Directive) {
        self.dataplane.direct(directive);
        self.copier.handle_directive(directive);
        if let Directive::State(state) = directive {
            _ = self.workers.send(state.clone());
        }
    }

    fn publish(&self, standing: Standing) {
        self.dataplane.publish(standing);
    }

    fn fail(&self, cause: String) {
        self.end(End::Failed(cause));
    }

    fn leave(&self) {
        self.end(End::Removed);
    }

    fn restart(&self) -> Result<(), String> {
        self.check_restart().map(|()| self.end(End::Restart)).map_err(|why| format!("{why:#}"))
    }
}

/// The config's, or else one on the RDMA device's NUMA node if it has one. Nodes that share a host take
/// different ones, counting from the last, since the first tend to take the interrupts.
pub fn choose_cpus(config: &Config, node: NodeId, ip: IpAddr) -> Result<Vec<usize>> {
    let own = config.node(node)?;
    if let Some(cores) = &own.cores {
        return Ok(cores.clone());
    }
    let may_use_rdma = config.transport != Some(Transport::Tcp);
    let near = may_use_rdma.then(|| rdma::examine(&config.rdma(own), ip).ok()?.1).flatten();
    let available = cpus::available().context("cannot list this host's CPUs")?;
    let index = config.nodes.iter().take_while(|each| each.id != node).count();
    let near = cpus::near(available, near, Path::new("/sys"));
    Ok(near.into_iter().rev().cycle().skip(index).take(1).collect())
}

/// A node whose invariant is broken must neither go on nor stop as if it were sound.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
