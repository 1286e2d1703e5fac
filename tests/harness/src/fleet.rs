//! A cluster whose nodes are started one by one, so that each can be killed, paused or wiped.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde::Deserialize;
use tailrace_client::{Builder, Client, Transport};
use tempfile::TempDir;

use crate::{Hosts, PATIENCE, Ports, Process, await_value, guest, signal};

/// What `tailrace status --json` prints, as far as tests need it.
#[derive(Debug, Deserialize)]
pub struct Status {
    pub view: u64,
    pub level: u16,
    pub leader: u32,
    pub sequencers: Vec<u32>,
    pub controller: Option<u32>,
    pub trouble: Option<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
    pub last_change: Option<Change>,
    pub restoring: bool,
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
    pub id: u32,
    pub duty: String,
    pub parts: usize,
    pub tasks: usize,
    pub state: String,
    pub level: Option<u16>,
    pub disk_full: bool,
    pub clock_skew_ms: Option<i64>,
    pub memory_budget_bytes: Option<u64>,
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

impl Status {
    pub fn warns(&self, of: &str) -> bool {
        self.warnings.iter().any(|warning| warning.contains(of))
    }
}

/// For a query that is asked again if it fails.
fn ask_timeout() -> &'static str {
    if guest::is_inside() { "10s" } else { "1s" }
}

pub struct Fleet {
    /// By id, from 1.
    nodes: Vec<Option<Process>>,
    binary: PathBuf,
    addresses: Vec<String>,
    pub hosts: Option<Hosts>,
    ports: Option<Ports>,
    /// For the next [`configure`](Self::configure).
    pub settings: String,
    /// An admin's, if the settings have `credentials = "certs"`.
    pub token: Option<String>,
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
        ports: Option<Ports>,
        hosts: Option<Hosts>,
    ) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("tailrace-").tempdir_in(parent)?;
        let (nodes, settings) = (addresses.iter().map(|_| None).collect(), settings.into());
        let mut fleet = Self {
            nodes,
            binary: binary.into(),
            addresses,
            hosts,
            ports,
            settings,
            token: None,
            dir,
        };
        fleet.configure(&fleet.ids())?;
        fleet.start_nodes(&fleet.ids())?;
        if fleet.ca().exists() {
            let line = format!(
                "token create admin --rights admin --node-key {}",
                fleet.dir.path().join("certs/node-1.pem").display()
            );
            fleet.token = Some(
                await_value("a token", || fleet.done(&line).ok()).with_context(|| fleet.log())?,
            );
        }
        fleet.await_whole()?;
        Ok(fleet)
    }

    /// Writes a config that has these nodes, and makes the certificates that it needs.
    pub fn configure(&self, ids: &[u32]) -> Result<()> {
        let mut config = format!("cluster_id = \"00000000000000f1\"\n{}\n", self.settings);
        let is_guarded = config.contains("credentials");
        if self.hosts.is_some() && !is_guarded {
            config.insert_str(0, "insecure = true\n");
        }
        for &id in ids {
            config += &format!(
                "[[node]]\nid = {id}\naddress = \"{}\"\ndir = \"node-{id}\"\n",
                self.address(id)
            );
        }
        fs::write(self.config(), config)?;
        if is_guarded {
            self.done(&format!("certs --config {}", self.config().display()))?;
        }
        Ok(())
    }

    pub fn config(&self) -> PathBuf {
        self.dir.path().join("cluster.toml")
    }

    pub fn ca(&self) -> PathBuf {
        self.dir.path().join("certs/ca.pem")
    }

    /// Starts one more node on loopback, with a config that has it and the `others`. Returns its id once it
    /// answers.
    pub fn start_newcomer(&mut self, others: &[u32]) -> Result<u32> {
        let address =
            self.ports.as_ref().context("it is not on loopback")?.address(self.nodes.len() as u16);
        self.addresses.push(address.clone());
        self.nodes.push(None);
        let id = self.nodes.len() as u32;
        self.configure(&[others, &[id]].concat())?;
        self.start_nodes(&[id])?;
        await_value("the node to listen", || TcpStream::connect(&address).ok()).map(|_| id)
    }

    /// Until the node has ended by itself, and cleanly.
    pub fn await_end(&mut self, id: u32) -> Result<()> {
        let mut node = self.nodes[id as usize - 1].take().context("the node is not running")?;
        let status = await_value("a node to end", || node.0.try_wait().ok().flatten())?;
        ensure!(status.success(), "node {id} failed: {}", self.log());
        Ok(())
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
        ids.iter().try_for_each(|&id| self.start_node_by(id, &[]))
    }

    /// `wrapper` is what `env` takes before the program: variables, or a program such as `prlimit`.
    pub fn start_node_by(&mut self, id: u32, wrapper: &[&str]) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.dir.path().join("log"))?;
        let mut command = match self.hosts {
            Some(_) => Hosts::command(id, "env"),
            None => Command::new("env"),
        };
        command.args(wrapper).arg(&self.binary).arg("node").arg("--config").arg(self.config());
        let process = Process::spawn(command.args(["--id", &id.to_string()]).stderr(log))?;
        ensure!(self.nodes[id as usize - 1].replace(process).is_none(), "node {id} was running");
        Ok(())
    }

    /// Until a node's log has this.
    pub fn await_log(&self, text: &str) -> Result<()> {
        await_value(text, || self.log().contains(text).then_some(())).with_context(|| self.log())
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
            .envs(self.ca().exists().then(|| ("TAILRACE_CA", self.ca())))
            .envs(self.token.iter().map(|token| ("TAILRACE_TOKEN", token)))
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Result<Output> {
        Ok(self.command(line).output()?)
    }

    pub fn builder(&self) -> Result<Builder> {
        let builder = Client::builder(&self.addresses.join(",")).timeout(PATIENCE);
        let Some(token) = &self.token else { return Ok(builder) };
        Ok(builder.ca(&fs::read(self.ca())?).token(token))
    }

    pub fn client(&self, transport: Transport) -> Result<Client> {
        Ok(self.builder()?.transport(transport).connect()?)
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
                .filter(|output| output.status.success())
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
