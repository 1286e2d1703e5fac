//! `tailrace status`

use std::io::Write;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tailrace_nic::dial;
use tailrace_wire::{ClusterId, Durability, NodeId, NodeInfo, ShardId, ViewNumber};

use crate::connection::Connection;
use crate::output::{json_line, stdout, table};

/// A node that takes longer than this to say who it is counts as down.
const NODE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Status {
    cluster_id: ClusterId,
    durability: Durability,
    transport: String,
    view: ViewNumber,
    leader: NodeId,
    sequencers: Vec<NodeId>,
    /// No node is one while the view is fixed.
    controller: Option<NodeId>,
    nodes: Vec<Node>,
    shards: Vec<Shard>,
}

#[derive(Serialize)]
struct Node {
    id: NodeId,
    address: String,
    pid: Option<u32>,
    state: &'static str,
    dir: PathBuf,
}

#[derive(Serialize)]
struct Shard {
    id: ShardId,
    replicas: Vec<NodeId>,
}

pub fn run(Arguments { json, connection }: &Arguments) -> Result<()> {
    let transport = connection.connect()?.transport().to_string();
    let map = dial::any_directory(&connection.cluster, connection.timeout)?.map;
    let timeout = connection.timeout.min(NODE_TIMEOUT);
    let nodes = thread::scope(|scope| {
        let asked: Vec<_> =
            map.nodes.iter().map(|node| scope.spawn(|| ask(node, map.cluster, timeout))).collect();
        asked.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
    });
    let shards =
        map.layout.shard_ids().map(|id| Shard { id, replicas: map.layout.replicas(id).to_vec() });
    let status = Status {
        cluster_id: map.cluster,
        durability: map.durability,
        transport,
        view: map.view.number,
        leader: map.view.leader(),
        sequencers: map.view.sequencers.clone(),
        controller: None,
        nodes,
        shards: shards.collect(),
    };
    let mut out = stdout();
    if *json {
        json_line(&mut out, &status)?
    } else {
        print(&mut out, &status)?
    }
    Ok(out.flush()?)
}

fn ask(NodeInfo { id, address, dir }: &NodeInfo, cluster: ClusterId, timeout: Duration) -> Node {
    let found = dial::directory(address, timeout)
        .ok()
        .filter(|found| (found.map.cluster, found.node) == (cluster, *id));
    let state =
        found.as_ref().map_or("down", |found| if found.serving { "up" } else { "starting" });
    let own_dir = found.as_ref().and_then(|found| found.map.node(*id)).map_or(dir, |own| &own.dir);
    Node {
        id: *id,
        address: address.clone(),
        dir: own_dir.clone(),
        pid: found.map(|found| found.pid),
        state,
    }
}

fn print(out: &mut impl Write, status: &Status) -> std::io::Result<()> {
    let Status { cluster_id, durability, transport, view, .. } = status;
    writeln!(
        out,
        "cluster {cluster_id}: view {view}, {durability} durability, reached by {transport}\n"
    )?;
    let row = |node: &Node| {
        let part = if node.id == status.leader { "leader" } else { "follower" };
        let sequencer = status.sequencers.contains(&node.id).then(|| part.to_owned());
        let shards = status.shards.iter().filter(|shard| shard.replicas.contains(&node.id));
        let roles: Vec<_> = sequencer
            .into_iter()
            .chain(shards.map(|shard| format!("shard {}", shard.id)))
            .collect();
        let (pid, dir) =
            (node.pid.map_or("-".into(), |pid| pid.to_string()), node.dir.display().to_string());
        [node.id.to_string(), node.address.clone(), node.state.into(), pid, roles.join(", "), dir]
    };
    table(
        out,
        ["NODE", "ADDRESS", "STATE", "PID", "ROLES", "DIR"],
        &status.nodes.iter().map(row).collect::<Vec<_>>(),
    )
}
