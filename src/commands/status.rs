//! `tailrace status`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use tailrace_wire::control::ChangeTimes;
use tailrace_wire::{ClusterId, Durability, NodeId, NodeInfo, Position, ShardId, ViewNumber};

use crate::connection::Connection;
use crate::output::{counted, json_line, stdout, table};
use crate::survey::Survey;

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
    /// `None` if the nodes answer, and take no client yet.
    transport: Option<String>,
    view: ViewNumber,
    leader: NodeId,
    sequencers: Vec<NodeId>,
    controller: Option<NodeId>,
    /// What keeps the cluster from working, or from getting over a failure.
    trouble: Option<String>,
    last_change: Option<ChangeTimes>,
    nodes: Vec<Node>,
    shards: Vec<Shard>,
    gaps: Vec<Gap>,
}

#[derive(Serialize)]
struct Node {
    id: NodeId,
    address: String,
    pid: Option<u32>,
    state: &'static str,
    dir: PathBuf,
    disk_full: bool,
    /// Damaged places that are not yet repaired.
    damaged: u64,
    /// Of its links to other nodes.
    transport: Option<&'static str>,
    rdma_fault: Option<String>,
    rdma_counts: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct Shard {
    id: ShardId,
    replicas: Vec<NodeId>,
    /// The replicas that still copy its history.
    catching_up: Vec<NodeId>,
}

#[derive(Serialize)]
struct Gap {
    from: Position,
    until: Position,
}

pub fn run(Arguments { json, connection }: &Arguments) -> Result<()> {
    let survey = Survey::take(connection)?;
    let (Survey { map, standing, .. }, state) = (&survey, &survey.map.state);
    // Without a view there is nothing to connect to, and the status matters most.
    let is_working = state.has_view() && standing.trouble.is_none();
    let client = is_working.then(|| connection.connect()).transpose()?;
    let shard = |id| {
        let replicas = state.layout.replicas(id).iter();
        let catching_up =
            replicas.clone().filter(|its| !its.complete).map(|its| its.node).collect();
        Shard { id, replicas: replicas.map(|its| its.node).collect(), catching_up }
    };
    let status = Status {
        cluster_id: map.cluster,
        durability: map.durability,
        transport: client.map(|client| client.transport().to_string()),
        view: state.view.number,
        leader: state.view.leader(),
        sequencers: state.view.sequencers.clone(),
        controller: standing.controller,
        trouble: standing.trouble.clone(),
        last_change: standing.last_change,
        nodes: map.nodes.iter().map(|node| describe(node, &survey)).collect(),
        shards: state.layout.shard_ids().map(shard).collect(),
        gaps: state.gaps.iter().map(|gap| Gap { from: gap.from, until: gap.until }).collect(),
    };
    let mut out = stdout();
    if *json {
        json_line(&mut out, &status)?
    } else {
        print(&mut out, &status)?
    }
    Ok(out.flush()?)
}

fn describe(NodeInfo { id, address, dir }: &NodeInfo, survey: &Survey) -> Node {
    let (found, cluster) = (survey.answer(*id), &survey.map.state);
    let incarnation = cluster.members[id].incarnation;
    let state = match found {
        None => "down",
        Some(found) if !found.serving => "starting",
        Some(found) if cluster.is_down(*id) || incarnation != Some(found.incarnation) => "joining",
        Some(found) if found.standing.controller.is_none() => "joining",
        Some(_) => "up",
    };
    Node {
        id: *id,
        address: address.clone(),
        pid: found.map(|found| found.pid),
        state,
        dir: found.and_then(|found| found.map.node(*id)).map_or(dir, |own| &own.dir).clone(),
        disk_full: found.is_some_and(|found| found.standing.disk_full),
        damaged: found.map_or(0, |found| found.standing.damaged),
        transport: found.map(|found| if found.rdma.is_used { "rdma" } else { "tcp" }),
        rdma_fault: found.and_then(|found| found.rdma.fault.clone()),
        rdma_counts: found.map(|found| found.rdma.counts.clone()).unwrap_or_default(),
    }
}

fn roles(node: NodeId, status: &Status) -> String {
    let part = if node == status.leader { "leader" } else { "follower" };
    let sequencer = status.sequencers.contains(&node).then(|| part.to_owned());
    let controller = (status.controller == Some(node)).then(|| "controller".to_owned());
    let shards = status.shards.iter().filter(|shard| shard.replicas.contains(&node)).map(|shard| {
        let remark = if shard.catching_up.contains(&node) { " (catching up)" } else { "" };
        format!("shard {}{remark}", shard.id)
    });
    Vec::from_iter(sequencer.into_iter().chain(controller).chain(shards)).join(", ")
}

fn print(out: &mut impl Write, status: &Status) -> std::io::Result<()> {
    let Status { cluster_id, durability, transport, view, .. } = status;
    let reached = transport.as_ref().map(|name| format!(", reached by {name}")).unwrap_or_default();
    writeln!(out, "cluster {cluster_id}: view {view}, {durability} durability{reached}")?;
    if let Some(trouble) = &status.trouble {
        writeln!(out, "trouble: {trouble}")?;
    }
    for Gap { from, until } in &status.gaps {
        writeln!(out, "gap: any records at positions {from} to {} are lost", until.0 - 1)?;
    }
    for Node { id, disk_full, damaged, .. } in &status.nodes {
        if *disk_full {
            writeln!(out, "node {id}: its disk is full")?;
        }
        if *damaged > 0 {
            writeln!(out, "node {id}: {} to repair", counted(*damaged, "damaged place"))?;
        }
    }
    let mut faults = BTreeMap::<_, Vec<_>>::new();
    for Node { id, rdma_fault, .. } in &status.nodes {
        rdma_fault.iter().for_each(|fault| faults.entry(fault).or_default().push(id.to_string()));
    }
    for (fault, ids) in faults {
        writeln!(out, "no RDMA from node {}: {fault}", ids.join(", "))?;
    }
    writeln!(out)?;
    let row = |Node { id, address, state, pid, dir, transport, .. }: &Node| {
        let (pid, dir) = (pid.map_or("-".into(), |pid| pid.to_string()), dir.display().to_string());
        let links = transport.unwrap_or("-").into();
        [id.to_string(), address.clone(), (*state).into(), pid, links, roles(*id, status), dir]
    };
    let head = ["NODE", "ADDRESS", "STATE", "PID", "LINKS", "ROLES", "DIR"];
    table(out, head, &Vec::from_iter(status.nodes.iter().map(row)))
}
