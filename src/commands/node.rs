//! `tailrace node`

use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::{SigSet, Signal};
use tailrace_control::Control;
use tailrace_dataplane::{ControlPort, Dataplane, Handle, Settings, Setup, Tuning, cpus};
use tailrace_nic::{Network, Transport, rdma};
use tailrace_wire::control::{Directive, RolesReport, Standing};
use tailrace_wire::{BlackBox, Boot, ClusterState, NodeId};
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::Config;
use crate::{data_dir, signals, workers};

const HANDSHAKE_TIMEOUT_MIN: Duration = Duration::from_secs(1);
/// Unless the config says otherwise, or the host has fewer CPUs to spare.
const WORKERS: usize = 4;
const ADAPTER: Option<fn(&BlackBox, UnixStream)> = cfg_select! {
    feature = "jetstream" => Some(tailrace_jetstream::serve),
    _ => None,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster's config, the same on every node
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Which node of the config this is
    #[arg(long, value_name = "N")]
    id: u32,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // A write past `ulimit -f` then fails like any other.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let (stop, stops) = signals::catch(signals::STOP)?;
    let (node, config) = (NodeId(arguments.id), Config::load(&arguments.config)?);
    let own = config.nodes.iter().find(|each| each.id == node);
    let own = own.with_context(|| {
        format!("{} has no node with the id {node}", arguments.config.display())
    })?;
    let map = config.map(&arguments.config)?;
    let path = map.node(node).expect("the map has the config's nodes").dir.clone();
    let _lock = data_dir::lock(&path, "node")?;
    let vault = data_dir::open(&path, node, &map)?;
    let listener = listen(&own.address, "change this node's `address`")?;
    let (transport, rdma) = (config.transport.unwrap_or_default(), config.rdma(own));
    let cpus = match &own.cores {
        Some(cores) => cores.clone(),
        None => {
            let ip = listener.local_addr()?.ip();
            let near = (transport != Transport::Tcp).then(|| rdma::numa_node(&rdma, ip)).flatten();
            default_cpus(config.nodes.iter().take_while(|each| each.id != node).count(), near)?
        }
    };
    let failure_timeout = config.failure_timeout()?;
    let handshake_timeout = (2 * failure_timeout).max(HANDSHAKE_TIMEOUT_MIN);
    let network = Network::new(transport, rdma, &map, Some(node), handshake_timeout);
    if transport == Transport::Rdma {
        network.check(node).context("the config has `transport = \"rdma\"`")?;
    }

    let _log = start_log();
    abort_on_panic();

    let (boot, tuning, control) =
        (Boot(getrandom::u64()?), Tuning::new(map.durability), Control::default());
    let (incarnation, has_jetstream) = (vault.incarnation(), ADAPTER.is_some());
    let setup = Setup { node, incarnation, boot, map: map.clone(), tuning, has_jetstream };
    let settings = Settings {
        setup,
        dir: path,
        cpus: cpus.clone(),
        polling: config.polling,
        network,
        adapter: ADAPTER,
    };
    let (port, on_failure) = (control.port(), stop.clone());
    let mut dataplane = Dataplane::listen(settings, listener, Box::new(ToControl(control.port())))?;
    dataplane.open(move || _ = on_failure.send(Signal::SIGTERM))?;
    dataplane.serve();

    let mut spare = cpus::available().context("cannot list this host's CPUs")?;
    spare.retain(|cpu| !cpus.contains(cpu));
    let count = own.workers.map_or(spare.len().clamp(1, WORKERS), |count| count.get().into());
    // Tied to one CPU, a worker could not get out of any other thread's way.
    let (address, spare) = (own.address.clone(), if spare.len() > 1 { spare } else { Vec::new() });
    let workers = workers::start(workers::Settings { node, boot, address, count, cpus: spare })?;

    let failure = Arc::new(OnceLock::new());
    let to_node =
        FromControl { dataplane: dataplane.handle(), workers, failure: failure.clone(), stop };
    let settings =
        tailrace_control::Settings { node, boot, map, cores: cpus.len(), failure_timeout };
    control.start(settings, vault, Box::new(to_node)).context("cannot start the control plane")?;
    tracing::info!("node {node} serves on {}, with CPUs {cpus:?}", own.address);

    stops.recv()?;
    port.retire();
    dataplane.stop().with_context(|| format!("node {node} has failed"))?;
    if let Some(cause) = failure.get() {
        bail!("node {node} has failed: {cause}");
    }
    tracing::info!("node {node} has stopped cleanly");
    Ok(())
}

struct ToControl(tailrace_control::Port);

impl ControlPort for ToControl {
    fn report(&self, core: usize, report: RolesReport) {
        self.0.report(core, report);
    }

    fn connect(&self, from: Option<NodeId>, stream: TcpStream) {
        self.0.connect(from, stream);
    }
}

struct FromControl {
    dataplane: Handle,
    workers: Sender<Arc<ClusterState>>,
    failure: Arc<OnceLock<String>>,
    stop: Sender<Signal>,
}

impl tailrace_control::Node for FromControl {
    fn direct(&self, directive: &Directive) {
        self.dataplane.direct(directive);
        if let Directive::State(state) = directive {
            _ = self.workers.send(state.clone());
        }
    }

    fn publish(&self, standing: Standing) {
        self.dataplane.publish(standing);
    }

    fn fail(&self, cause: String) {
        self.failure.get_or_init(|| cause);
        let _ = self.stop.send(Signal::SIGTERM);
    }
}

pub fn listen(address: &str, remedy: &str) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!(
                "cannot listen on {address}: the port is in use. Stop what uses it, or {remedy}"
            )
        }
        _ => anyhow!(
            "cannot listen on {address}: {error}. Check that it is this host's, or {remedy}"
        ),
    })
}

/// One CPU, on the NIC's NUMA node if it has one. Nodes that share a host take different ones,
/// counting from the last, since the first tend to take the interrupts.
fn default_cpus(node_index: usize, numa_node: Option<usize>) -> Result<Vec<usize>> {
    let available = cpus::available().context("cannot list this host's CPUs")?;
    let available = cpus::near(available, numa_node, Path::new("/sys"));
    Ok(available.into_iter().rev().cycle().skip(node_index).take(1).collect())
}

/// Lines go through a bounded queue, and are dropped if nobody drains standard error.
fn start_log() -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(1024).finish(std::io::stderr());
    let lines = tracing_subscriber::fmt().with_writer(writer).with_target(false).finish();
    lines.with(Targets::new().with_target("tailrace", Level::INFO)).init();
    guard
}

/// A node whose invariant is broken must neither go on nor stop as if it were sound.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
