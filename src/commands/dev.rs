//! `tailrace dev`

use std::fs;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tailrace_client::Transport;
use tailrace_kafka_store::Brokers;
use tailrace_nic::{Polling, dial};
use tailrace_node::config::{Config, NodeConfig};
use tailrace_node::host_cpus;
use tailrace_node::listen::bind;
use tailrace_node::{credentials, data_dir};
use tailrace_wire::limits::{NODES_MAX, SHARDS_MAX};
use tailrace_wire::{ClusterId, ClusterState, Durability, Level, NodeId};

use crate::output::{counted, note};
use crate::signals;
use crate::values::size;

pub const DEFAULT_PORT: u16 = 7460;
const CORES_MAX: usize = 256;
const ASK_TIMEOUT: Duration = Duration::from_secs(1);

/// A flag that is left out keeps the value that the directory's cluster has.
#[derive(clap::Args)]
pub struct Arguments {
    /// Where the config and the data go. Data that is there is used again
    #[arg(long, default_value = "tailrace-data")]
    dir: PathBuf,
    /// Node processes [default: 3]
    #[arg(long, value_name = "N", value_parser = from_one_to(NODES_MAX))]
    nodes: Option<usize>,
    /// Whether an acknowledged record is on disk, or only in memory [default: disk]
    #[arg(long, value_parser = durabilities())]
    durability: Option<Durability>,
    /// The first node's port. The others take the next ones [default: 7460]
    #[arg(long, value_name = "P", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Serve Kafka's protocol too, from this port on [default with the flag: 9092]
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "9092")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    kafka: Option<u16>,
    /// With 0.0.0.0, as in a container, listen on every address. Whoever reaches one has every right [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    /// Shards [default: 1]
    #[arg(long, value_name = "N", value_parser = from_one_to(SHARDS_MAX))]
    shards: Option<usize>,
    /// Cores for each node [default: 1]
    #[arg(long, value_name = "N", value_parser = from_one_to(CORES_MAX))]
    cores: Option<usize>,
    /// A busy core never sleeps, and should have a CPU to itself [default: adaptive]
    #[arg(long, value_parser = either(["adaptive", "busy"], [Polling::Adaptive, Polling::Busy]))]
    polling: Option<Polling>,
    /// Each node's memory for tables, indexes and flows, such as 2GiB [default: a share of this machine's]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| size(text).map(|_| text.to_owned()))]
    memory: Option<String>,
}

fn from_one_to(max: usize) -> RangedU64ValueParser<usize> {
    (1..=max as u64).into()
}

pub fn durabilities() -> impl TypedValueParser<Value = Durability> {
    either(["disk", "memory"], [Durability::Disk, Durability::Memory])
}

fn either<T: Copy + Send + Sync + 'static>(
    names: [&'static str; 2],
    values: [T; 2],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).map(move |name| values[usize::from(name == names[1])])
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (_, signals) = signals::catch(signals::STOP.into_iter().chain([Signal::SIGCHLD]))?;
    let _lock = data_dir::lock(&arguments.dir, "`tailrace dev`")?;
    let path = arguments.dir.join("cluster.toml");
    let found = path.exists().then(|| Config::load(&path)).transpose()?;
    let config = configure(arguments, found.clone())?;
    for node in &config.nodes {
        bind(node.listen.as_ref().unwrap_or(&node.address), "pass another --port")?;
        node.kafka_socket()
            .map(|address| bind(address, "pass another port to --kafka"))
            .transpose()?;
    }
    if found.as_ref() != Some(&config) {
        fs::write(&path, toml::to_string(&config)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }

    let mut nodes = Nodes(Vec::new());
    let served = serve(&mut nodes, &config, &path, &signals);
    served.and(nodes.stop())
}

fn configure(arguments: &Arguments, found: Option<Config>) -> Result<Config> {
    let Arguments { mut port, mut cores, .. } = *arguments;
    let mut config = match found {
        Some(config) => config,
        None => {
            (port, cores) = (port.or(Some(DEFAULT_PORT)), cores.or(Some(1)));
            let node = |id| NodeConfig {
                id: NodeId(id),
                address: String::new(),
                listen: None,
                kafka: None,
                kafka_listen: None,
                dir: format!("node-{id}").into(),
                cores: None,
                workers: None,
                memory: None,
                rdma: None,
            };
            Config {
                cluster_id: ClusterId(getrandom::u64()?),
                durability: arguments.durability.unwrap_or(Durability::Disk),
                faults: None,
                shards: arguments.shards,
                polling: Polling::default(),
                zero_copy_send: None,
                polled_io: None,
                failure_timeout: None,
                quick_suspicion: None,
                credentials: None,
                insecure: None,
                transport: None,
                level_max: None,
                memory: None,
                jetstream: Vec::new(),
                rdma: None,
                nodes: (1..=arguments.nodes.unwrap_or(3) as u32).map(node).collect(),
            }
        }
    };
    (config.faults, config.shards) = (Some(config.faults()), Some(config.shards()));
    ensure!(
        arguments.nodes.is_none_or(|nodes| nodes == config.nodes.len())
            && arguments.shards.is_none_or(|shards| shards == config.shards())
            && arguments.durability.is_none_or(|durability| durability == config.durability),
        "{} holds a cluster with {} at its founding, which cannot be changed. Leave out --nodes, \
         --shards and --durability, or pass another --dir",
        arguments.dir.display(),
        describe(&config, config.shards())
    );

    config.memory = arguments.memory.clone().or(config.memory);
    config.polling = arguments.polling.unwrap_or(config.polling);
    if let Some(ip) = arguments.listen {
        ensure!(
            ip.is_unspecified() || ip == Ipv4Addr::LOCALHOST,
            "the nodes reach each other at 127.0.0.1, so --listen must be that or 0.0.0.0"
        );
        config.insecure = (!ip.is_loopback() && config.credentials.is_none()).then_some(true);
    }
    let mut cpus =
        host_cpus::available().context("cannot list this host's CPUs")?.into_iter().cycle();
    for (index, node) in (0..).zip(&mut config.nodes) {
        if let Some(first) = port {
            let port =
                first.checked_add(index).context("--port leaves too few ports for the nodes")?;
            node.address = format!("127.0.0.1:{port}");
        }
        if let Some(first) = arguments.kafka {
            let port =
                first.checked_add(index).context("--kafka leaves too few ports for the nodes")?;
            node.kafka = Some(format!("127.0.0.1:{port}"));
        }
        let kept =
            node.listen.as_ref().and_then(|own| own.parse().ok()).map(|own: SocketAddr| own.ip());
        if let Some(ip) = arguments.listen.or(kept.filter(|_| port.or(arguments.kafka).is_some())) {
            let on_ip = |address: &str| {
                Some(SocketAddr::new(ip, address.rsplit(':').next()?.parse().ok()?).to_string())
            };
            (node.listen, node.kafka_listen) =
                (on_ip(&node.address), node.kafka.as_deref().and_then(on_ip));
        }
        node.cores = cores.map(|cores| cpus.by_ref().take(cores).collect()).or(node.cores.take());
    }
    config.check().map(|()| config)
}

fn describe(config: &Config, shards: usize) -> String {
    let (nodes, shards) =
        (counted(config.nodes.len() as u64, "node"), counted(shards as u64, "shard"));
    format!("{nodes}, {shards} and {} durability", config.durability)
}

/// Starts the nodes, and returns when they are to be stopped.
fn serve(
    nodes: &mut Nodes,
    config: &Config,
    path: &Path,
    signals: &Receiver<Signal>,
) -> Result<()> {
    for node in &config.nodes {
        nodes.start(path, node.id)?;
    }
    let addresses: Vec<&str> = config.nodes.iter().map(|node| node.address.as_str()).collect();
    // Just after a start, nodes still tell of the view that they had before.
    let credentials = credentials::of_node(config, path, config.nodes[0].id)?;
    let builder = credentials::client_of_node(config, path, config.nodes[0].id)?;
    let builder = builder.transport(Transport::Tcp).timeout(ASK_TIMEOUT);
    let client = || builder.clone().connect();
    let has_tail = || client().and_then(|client| client.check_tail(None)).is_ok();
    let brokers = Vec::from_iter(config.nodes.iter().filter_map(|node| node.kafka.as_deref()));
    let has_brokers = |state: &ClusterState| {
        // Those of the last start count for nothing.
        let is_live = |node| Brokers::live(state).any(|(live, _)| live == node);
        state.level < Level::KAFKA
            || config.nodes.iter().all(|node| node.kafka.is_none() || is_live(node.id))
    };
    let mut told = None;
    let state = loop {
        let found: Vec<_> = addresses
            .iter()
            .map_while(|address| dial::status(address, &credentials, ASK_TIMEOUT).ok())
            .collect();
        if found.len() == addresses.len()
            && found
                .iter()
                .all(|status| status.problem().is_none() && has_brokers(&status.map.state))
            && has_tail()
        {
            let states = found.into_iter().map(|status| status.map.state);
            break states.max_by_key(|state| state.version).expect("there is a node");
        }
        let trouble = found
            .into_iter()
            .find_map(|status| status.control_status.controller.and(status.control_status.trouble));
        if let Some(trouble) = trouble.filter(|trouble| told.as_ref() != Some(trouble)) {
            note(format_args!("waiting: {}", told.insert(trouble)));
        }
        if let Some(id) = nodes.reap()?.first() {
            bail!("node {id} could not start, for the reason above");
        }
        if signals
            .recv_timeout(Duration::from_millis(10))
            .is_ok_and(|signal| signal != Signal::SIGCHLD)
        {
            return Ok(());
        }
    };
    let addresses = addresses.join(",");
    let shards = state.layout.shards.iter().filter(|shard| !shard.is_retired()).count();
    // The cluster is of use even if nobody reads this.
    let _ = writeln!(io::stdout(), "ready on {addresses}, with {}", describe(config, shards));
    if !brokers.is_empty() {
        let _ = writeln!(io::stdout(), "Kafka's clients can start at {}", brokers.join(","));
    }
    let scheme = if credentials.has_tls() { "https" } else { "http" };
    let _ = writeln!(io::stdout(), "the console is at {scheme}://{}/", config.nodes[0].address);
    if config.insecure == Some(true) {
        note(
            "whoever reaches these ports has every right. `--listen 127.0.0.1` closes them to other hosts",
        );
    }

    while signals.recv()? == Signal::SIGCHLD {
        for id in nodes.reap()? {
            note(format_args!("node {id} has ended, and is not started again"));
        }
        ensure!(!nodes.0.is_empty(), "every node has ended");
    }
    Ok(())
}

/// The node processes that still run.
struct Nodes(Vec<(NodeId, Child)>);

impl Nodes {
    #[allow(unsafe_code)]
    fn start(&mut self, config: &Path, id: NodeId) -> Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.envs([crate::log::variable()]);
        command.arg("node").arg("--config").arg(config).args(["--id", &id.to_string()]);
        // A group of its own keeps the terminal's signals away, and if this process is killed
        // the node stops cleanly.
        command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
        // SAFETY: `prctl` is a plain system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGTERM)?)) };
        self.0.push((id, command.spawn().with_context(|| format!("cannot start node {id}"))?));
        Ok(())
    }

    /// Forgets the nodes that have ended, and returns them.
    fn reap(&mut self) -> Result<Vec<NodeId>> {
        let mut ended = Vec::new();
        for (id, child) in &mut self.0 {
            ended.extend(child.try_wait()?.map(|_| *id));
        }
        self.0.retain(|(id, _)| !ended.contains(id));
        Ok(ended)
    }

    fn stop(mut self) -> Result<()> {
        for (_, child) in &self.0 {
            for signal in [Signal::SIGTERM, Signal::SIGCONT] {
                kill(Pid::from_raw(child.id() as i32), signal)?;
            }
        }
        let mut unclean = None;
        for (id, child) in &mut self.0 {
            unclean = unclean.or((!child.wait()?.success()).then_some(*id));
        }
        unclean.map_or(Ok(()), |id| bail!("node {id} did not stop cleanly"))
    }
}
