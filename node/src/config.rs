//! `cluster.toml`: the one file that describes a cluster, the same on every node.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::num::NonZeroU8;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tailrace_dataplane_machines::Tuning;
use tailrace_nic::{Polling, Transport, rdma};
use tailrace_wire::external_store::Login;
use tailrace_wire::limits::{FAULTS_MAX, NODES_MAX, SHARDS_MAX};
use tailrace_wire::{ClusterId, ClusterMap, Durability, Level, NodeId, NodeInfo};

use crate::values::{check_address, size};

const FAILURE_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(60);
const FAILURE_TIMEOUT_STEPS: u64 = 150;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub cluster_id: ClusterId,
    pub durability: Durability,
    pub faults: Option<usize>,
    pub shards: Option<usize>,
    #[serde(default)]
    pub polling: Polling,
    pub zero_copy_send: Option<bool>,
    pub polled_io: Option<bool>,
    pub failure_timeout: Option<String>,
    /// Whether a silent sequencer is replaced long before its node counts as failed.
    pub quick_suspicion: Option<bool>,
    /// The directory that `tailrace certs` fills, relative to the config file.
    pub credentials: Option<PathBuf>,
    pub insecure: Option<bool>,
    pub transport: Option<Transport>,
    /// Keeps the nodes from offering a higher level, as an earlier release would.
    pub level_max: Option<Level>,
    /// Of each node, for tablets, indexlets and the state of flows.
    pub memory: Option<String>,
    pub rdma: Option<rdma::Settings>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jetstream: Vec<Login>,
    #[serde(rename = "node")]
    pub nodes: Vec<NodeConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeConfig {
    pub id: NodeId,
    pub address: String,
    /// If that is not `address`.
    pub listen: Option<String>,
    /// Where Kafka's clients reach it, and where it listens for them if that differs.
    pub kafka: Option<String>,
    pub kafka_listen: Option<String>,
    /// Relative to the config file.
    pub dir: PathBuf,
    pub cores: Option<Vec<usize>>,
    /// The threads for flow tasks.
    pub workers: Option<NonZeroU8>,
    pub memory: Option<String>,
    pub rdma: Option<rdma::Settings>,
}

impl NodeConfig {
    pub fn kafka_socket(&self) -> Option<&str> {
        self.kafka_listen.as_deref().or(self.kafka.as_deref())
    }

    /// The host and the port that Kafka's clients are sent to. For a host such as `0.0.0.0`, that is the node's own.
    pub fn kafka_address(&self) -> Option<(&str, u16)> {
        fn split(address: &str) -> Option<(&str, u16)> {
            let (host, port) = address.rsplit_once(':')?;
            Some((host.trim_matches(['[', ']']), port.parse().ok()?))
        }
        let (host, port) = split(self.kafka.as_ref()?)?;
        let is_any = host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        Some((if is_any { split(&self.address)?.0 } else { host }, port))
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text =
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&text).with_context(|| format!("in {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let config: Self = toml::from_str(text).map_err(|error| {
            let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count());
            anyhow!("line {}: {}", line + 1, error.message())
        })?;
        config.check()?;
        Ok(config)
    }

    pub fn check(&self) -> Result<()> {
        let (nodes, faults) = (self.nodes.len(), self.faults());
        ensure!((1..=NODES_MAX).contains(&nodes), "there must be 1 to {NODES_MAX} [[node]] tables");
        ensure!(faults <= FAULTS_MAX, "`faults` may be {FAULTS_MAX} at most");
        ensure!(
            nodes > 2 * faults,
            "`faults = {faults}` needs {} nodes, but there are {nodes}",
            2 * faults + 1
        );
        ensure!((1..=SHARDS_MAX).contains(&self.shards()), "`shards` must be 1 to {SHARDS_MAX}");
        self.failure_timeout()?;
        ensure!(
            (Level::LOWEST..=Level::HIGHEST).contains(&self.level_max()),
            "`level_max` must be {} to {}",
            Level::LOWEST,
            Level::HIGHEST
        );
        ensure!(
            self.credentials.is_none() || self.insecure != Some(true),
            "there are both `credentials` and `insecure = true`. Remove one"
        );
        self.jetstream
            .iter()
            .try_for_each(Login::check)
            .map_err(|fault| anyhow!("[[jetstream]]: {fault}"))?;
        let (mut ids, mut addresses) = (BTreeSet::new(), BTreeSet::new());
        for node @ NodeConfig { id, address, listen, cores, .. } in &self.nodes {
            ensure!(id.0 > 0, "node ids start at 1");
            ensure!(ids.insert(id), "two nodes have the id {id}");
            for address in
                listen.iter().chain([address]).chain(&node.kafka).chain(&node.kafka_listen)
            {
                check_address(address).map_err(|cause| anyhow!("node {id}: {cause}"))?;
            }
            self.rdma(node).check().map_err(|fault| anyhow!("node {id}: {fault}"))?;
            self.memory_bytes(node)?;
            ensure!(addresses.insert(address.clone()), "two nodes have the address {address}");
            ensure!(
                node.kafka.is_some() || node.kafka_listen.is_none(),
                "node {id}: `kafka_listen` needs `kafka`"
            );
            if let Some((host, port)) = node.kafka_address() {
                ensure!(
                    addresses.insert(format!("{host}:{port}")),
                    "node {id}: `kafka` has an address that is taken"
                );
            }
            ensure!(
                cores.as_ref().is_none_or(|cores| !cores.is_empty()),
                "node {id}: `cores` is empty"
            );
        }
        Ok(())
    }

    pub fn node(&self, id: NodeId) -> Result<&NodeConfig> {
        let node = self.nodes.iter().find(|node| node.id == id);
        node.with_context(|| format!("the config has no node with the id {id}"))
    }

    pub fn faults(&self) -> usize {
        self.faults.unwrap_or((self.nodes.len().saturating_sub(1) / 2).min(FAULTS_MAX))
    }

    pub fn shards(&self) -> usize {
        self.shards.unwrap_or(1)
    }

    /// The node's own settings, and the cluster's for what they leave out.
    pub fn rdma(&self, node: &NodeConfig) -> rdma::Settings {
        node.rdma.clone().unwrap_or_default().or(self.rdma.clone().unwrap_or_default())
    }

    /// The node's own budget, or else the cluster's, if there is either.
    pub fn memory_bytes(&self, node: &NodeConfig) -> Result<Option<u64>> {
        let text = node.memory.as_ref().or(self.memory.as_ref());
        text.map(|text| size(text).map_err(|why| anyhow!("`memory`: {why}"))).transpose()
    }

    /// For a config that was loaded from `path`.
    pub fn logins(&self, path: &Path) -> Vec<Login> {
        self.jetstream.iter().map(|login| login.clone().within(&path.with_file_name(""))).collect()
    }

    pub fn level_max(&self) -> Level {
        self.level_max.unwrap_or(Level::HIGHEST)
    }

    pub fn uring_options(&self) -> tailrace_uring::Options {
        tailrace_uring::Options {
            busy_poll_us: tailrace_uring::Options::host_busy_poll_us(),
            zero_copy_send: self.zero_copy_send.unwrap_or_default(),
            polled_io: self.polled_io.unwrap_or_default(),
        }
    }

    /// It grows with `failure_timeout`, which tells how slow the network may be.
    pub(crate) fn suspicion_step_ns(&self) -> Result<Option<u64>> {
        let step_ns = self.failure_timeout()?.as_nanos() as u64 / FAILURE_TIMEOUT_STEPS;
        Ok((self.quick_suspicion != Some(false))
            .then_some(step_ns.max(Tuning::SUSPICION_STEP_NS_MIN)))
    }

    pub fn failure_timeout(&self) -> Result<Duration> {
        let timeout =
            tailrace_flow_logic::parse_duration(self.failure_timeout.as_deref().unwrap_or("500ms"));
        (timeout.filter(|timeout| FAILURE_TIMEOUTS.contains(timeout)))
            .context("`failure_timeout` must be from \"50ms\" to \"60s\"")
    }

    /// The map at founding, for a config that was loaded from `path`.
    pub fn map(&self, path: &Path) -> Result<ClusterMap> {
        let base = std::path::absolute(path)?.with_file_name("");
        ensure!(base.to_str().is_some(), "the path {} is not UTF-8", base.display());
        let info = |node: &NodeConfig| NodeInfo {
            id: node.id,
            address: node.address.clone(),
            dir: base.join(&node.dir),
        };
        let nodes = self.nodes.iter().map(info).collect();
        Ok(ClusterMap::founding(
            self.cluster_id,
            self.durability,
            nodes,
            self.faults(),
            self.shards(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "cluster_id = \"5f0c1d0e9b7a4c21\"\ndurability = \"memory\"\n\n\
        [[node]]\nid = 1\naddress = \"a:7460\"\ndir = \"data\"\n\
        [[node]]\nid = 2\naddress = \"b:7460\"\ndir = \"data\"\n\
        [[node]]\nid = 3\naddress = \"c:7460\"\ndir = \"/srv/data\"\n";

    #[test]
    fn three_nodes_default_to_two_sequencers_and_one_shard() {
        let map =
            Config::parse(GOOD).unwrap().map(Path::new("/etc/tailrace/cluster.toml")).unwrap();
        assert_eq!(map.state.view.sequencers, [NodeId(1), NodeId(2)]);
        assert_eq!(Vec::from_iter(map.state.replicas().map(|endpoint| endpoint.node.0)), [3, 1]);
        assert_eq!(map.configured[0].dir, Path::new("/etc/tailrace/data"));
        assert_eq!(map.configured[2].dir, Path::new("/srv/data"));
    }

    #[test]
    fn a_file_saved_on_windows_means_the_same() {
        let saved = format!("\u{feff}{}", GOOD.replace('\n', "\r\n"));
        assert_eq!(Config::parse(&saved).unwrap(), Config::parse(GOOD).unwrap());
    }

    #[test]
    fn a_nodes_rdma_settings_override_the_clusters() {
        let text = GOOD.replacen("\n\n", "\n[rdma]\ndevice = \"mlx5_0\"\nmtu = 1024\n", 1);
        let config = Config::parse(&format!("{text}rdma.device = \"mlx5_1\"\n")).unwrap();
        let of = |index: usize| config.rdma(&config.nodes[index]);
        assert_eq!(
            (of(0).device.unwrap(), of(2).device.unwrap()),
            ("mlx5_0".into(), "mlx5_1".into())
        );
        assert_eq!(of(2).mtu, Some(1024));
    }

    #[test]
    fn each_mistake_is_named() {
        for (from, to, expected) in [
            ("durability", "durabilty", "line 2: unknown field `durabilty`, expected one of"),
            ("durability = \"memory\"", "", "missing field `durability`"),
            ("\"memory\"", "\"ram\"", "line 2: unknown variant `ram`, expected `disk` or `memory`"),
            ("5f0c", "", "line 1: a cluster id is 16 hexadecimal digits"),
            ("\n\n", "\nfaults = 2\n", "`faults = 2` needs 5 nodes, but there are 3"),
            ("\n\n", "\nshards = 0\n", "`shards` must be 1 to 256"),
            ("\n\n", "\nfailure_timeout = \"1ms\"\n", "`failure_timeout` must be from"),
            ("\n\n", "\ntransport = \"roce\"\n", "expected one of `auto`, `rdma`, `tcp`"),
            ("\n\n", "\n[rdma]\nmtu = 1500\n", "node 1: an RDMA MTU is one of [256, "),
            ("\n\n", "\n[rdma]\ngid = 3\n", "line 4: unknown field `gid`, expected one of"),
            (
                "\n\n",
                "\ncredentials = \"c\"\ninsecure = true\n",
                "there are both `credentials` and",
            ),
            ("\n\n", "\nmemory = \"much\"\n", "`memory`: it must be a size"),
            (
                "\n\n",
                "\n[[jetstream]]\nservers = [\"tls://a:1\"]\nuser = \"u\"\n",
                "`user` and `password_file` go",
            ),
            ("id = 2", "id = 1", "two nodes have the id 1"),
            ("b:7460", "b", "node 2: \"b\" is not HOST:PORT"),
            ("id = 2", "id = 2\nkafka = \"9092\"", "node 2: \"9092\" is not HOST:PORT"),
            ("id = 2", "id = 2\nkafka = \"0.0.0.0:7460\"", "`kafka` has an address that is taken"),
            ("id = 2", "id = 2\nkafka_listen = \"b:1\"", "`kafka_listen` needs `kafka`"),
            ("b:7460", "a:7460", "two nodes have the address a:7460"),
        ] {
            let error = Config::parse(&GOOD.replacen(from, to, 1)).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
