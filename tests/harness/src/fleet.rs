//! A cluster whose nodes are started one by one, so that each can be killed, paused or wiped.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde::Deserialize;
use tailrace_client::{Client, Transport};
use tempfile::TempDir;

use crate::{Hosts, PATIENCE, Ports, Process, await_value, guest, signal};

/// What `tailrace status --json` prints, as far as tests need it.
#[derive(Debug, Deserialize)]
pub struct Status {
    pub view: u64,
    pub leader: u32,
    pub sequencers: Vec<u32>,
    pub controller: Option<u32>,
    pub trouble: Option<String>,
    pub last_change: Option<Change>,
    pub nodes: Vec<NodeStatus>,
    pub shards: Vec<ShardStatus>,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Change {
    pub view: u64,
    pub detected: u64,
    pub seal_us: u64,
    pub install_us: u64,
    pub commit_us: u64,
}

#[derive(Debug, Deserialize)]
pub struct NodeStatus {
    pub state: String,
    pub disk_full: bool,
    pub pid: Option<u32>,
    pub transport: Option<String>,
    pub rdma_fault: Option<String>,
    pub rdma_counts: BTreeMap<String, u64>,
}

#[derive(Debug, Deserialize)]
pub struct ShardStatus {
    pub state: String,
    pub kind: String,
    pub from: u64,
    pub until: Option<u64>,
    pub replicas: Vec<u32>,
    pub catching_up: Vec<u32>,
}

#[derive(Debug, Deserialize)]
pub struct Gap {
    pub from: u64,
    pub until: u64,
}

/// For a question that is asked again if it fails.
fn ask_timeout() -> &'static str {
    if guest::is_inside() { "10s" } else { "1s" }
}

pub struct Fleet {
    /// By id, from 1.
    nodes: Vec<Option<Process>>,
    binary: PathBuf,
    addresses: Vec<String>,
    pub hosts: Option<Hosts>,
    _ports: Option<Ports>,
    pub dir: TempDir,
}

impl Fleet {
    /// Founds a cluster on loopback. `settings` are the config's first lines.
    pub fn start(binary: &Path, parent: &Path, nodes: u32, settings: &str) -> Result<Self> {
        let ports = Ports::claim()?;
        let addresses = (0..nodes).map(|index| ports.address(index as u16)).collect();
        Self::found(binary, parent, addresses, settings, Some(ports), None)
    }

    /// The same, with each node on a host of its own.
    pub fn start_on(hosts: Hosts, binary: &Path, parent: &Path, settings: &str) -> Result<Self> {
        let addresses = hosts.ids().map(|id| format!("{}:7460", Hosts::address(id))).collect();
        Self::found(binary, parent, addresses, settings, None, Some(hosts))
    }

    fn found(
        binary: &Path,
        parent: &Path,
        addresses: Vec<String>,
        settings: &str,
        _ports: Option<Ports>,
        hosts: Option<Hosts>,
    ) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("tailrace-").tempdir_in(parent)?;
        let mut config = format!("cluster_id = \"00000000000000f1\"\n{settings}\n");
        for (id, address) in (1..).zip(&addresses) {
            config +=
                &format!("[[node]]\nid = {id}\naddress = \"{address}\"\ndir = \"node-{id}\"\n");
        }
        fs::write(dir.path().join("cluster.toml"), config)?;
        let nodes = addresses.iter().map(|_| None).collect();
        let mut fleet = Self { nodes, binary: binary.into(), addresses, hosts, _ports, dir };
        fleet.start_nodes(&fleet.ids())?;
        fleet.await_whole()?;
        Ok(fleet)
    }

    pub fn ids(&self) -> Vec<u32> {
        (1..=self.nodes.len() as u32).collect()
    }

    pub fn address(&self, id: u32) -> &str {
        &self.addresses[id as usize - 1]
    }

    pub fn node_dir(&self, id: u32) -> PathBuf {
        self.dir.path().join(format!("node-{id}"))
    }

    pub fn start_nodes(&mut self, ids: &[u32]) -> Result<()> {
        for &id in ids {
            let log =
                File::options().create(true).append(true).open(self.dir.path().join("log"))?;
            let mut command = match self.hosts {
                Some(_) => Hosts::command(id, &self.binary),
                None => Command::new(&self.binary),
            };
            command.arg("node").arg("--config").arg(self.dir.path().join("cluster.toml"));
            let process = Process::spawn(command.args(["--id", &id.to_string()]).stderr(log))?;
            ensure!(
                self.nodes[id as usize - 1].replace(process).is_none(),
                "node {id} was running"
            );
        }
        Ok(())
    }

    pub fn signal(&self, ids: &[u32], with: Signal) -> Result<()> {
        ids.iter().try_for_each(|&id| {
            signal(
                self.nodes[id as usize - 1].as_ref().context("the node is not running")?.0.id(),
                with,
            )
        })
    }

    /// Signals all of them, and then waits until they have ended.
    pub fn end(&mut self, ids: &[u32], with: Signal) -> Result<()> {
        self.signal(ids, with)?;
        for &id in ids {
            let status = self.nodes[id as usize - 1].take().expect("it was signalled").0.wait()?;
            ensure!(
                status.success() || with == Signal::SIGKILL,
                "node {id} failed: {}",
                self.log()
            );
        }
        Ok(())
    }

    /// All that the nodes have written to standard error.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    /// A client command that is pointed at this cluster.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(line.split(' '))
            .env("TAILRACE_CLUSTER", self.addresses.join(","))
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Result<Output> {
        Ok(self.command(line).output()?)
    }

    pub fn client(&self, transport: Transport) -> Result<Client> {
        Ok(Client::builder(&self.addresses.join(","))
            .transport(transport)
            .timeout(PATIENCE)
            .connect()?)
    }

    pub fn status(&self) -> Result<Status> {
        Ok(serde_json::from_slice(
            &self.run(&format!("status --json --timeout {}", ask_timeout()))?.stdout,
        )?)
    }

    pub fn await_status(&self, what: &str, is_so: impl Fn(&Status) -> bool) -> Result<Status> {
        await_value(what, || self.status().ok().filter(&is_so))
            .with_context(|| format!("{:?}\n{}", self.status(), self.log()))
    }

    /// Until a view runs, every node is a member, and every replica has caught up.
    pub fn await_whole(&self) -> Result<Status> {
        let is_answered = || {
            self.run(&format!("check-tail --timeout {}", ask_timeout()))
                .ok()
                .filter(|its| its.status.success())
        };
        await_value("a view", is_answered).with_context(|| self.log())?;
        self.await_status("a whole cluster", |status| {
            status.trouble.is_none()
                && status.nodes.iter().all(|node| node.state == "up")
                && status.shards.iter().all(|shard| shard.catching_up.is_empty())
        })
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
        self.nodes.iter_mut().flatten().for_each(|node| _ = node.0.kill());
    }
}
