//! `tailrace status`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use tailrace_client::admin::{SERVICES, Survey};
use tailrace_flow::schema::Flows;
use tailrace_kafka_store::Brokers;
use tailrace_tables_session::Tables;
use tailrace_wire::control::ChangeTimes;
use tailrace_wire::time::describe_skew;
use tailrace_wire::{
    ClusterId, Durability, Duty, ExternalStore, Level, NodeId, NodeInfo, Position, Refusal,
    ShardId, ViewNumber,
};

use crate::connection::Connection;
use crate::output::{counted, json_line, stdout, table};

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
    level: Level,
    /// `None` if the nodes answer, and take no client yet.
    transport: Option<String>,
    view: ViewNumber,
    leader: NodeId,
    sequencers: Vec<NodeId>,
    controller: Option<NodeId>,
    /// What keeps the cluster from working, or from getting over a failure.
    trouble: Option<String>,
    /// What works for now, and needs an operator.
    warnings: Vec<String>,
    /// Whether a backup is on its way into the log.
    restoring: bool,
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
    /// What the operator wants of it.
    duty: &'static str,
    /// The version of its program.
    release: Option<String>,
    /// The highest that it can run.
    level: Option<Level>,
    /// Tablets and indexlets.
    parts: usize,
    tasks: usize,
    /// Where Kafka's clients reach it.
    kafka: Option<String>,
    dir: PathBuf,
    disk_full: bool,
    /// How far its clock is ahead of the majority's.
    clock_skew_ms: Option<i64>,
    /// For tablets, indexlets and the state of flows.
    memory_budget_bytes: Option<u64>,
    memory_used_bytes: Option<u64>,
    /// Damaged places that are not yet repaired.
    damaged: u64,
    /// Of its links to other nodes.
    transport: Option<&'static str>,
    rdma_fault: Option<String>,
    #[serde(skip)]
    is_rdma_wanted: bool,
    rdma_counts: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct Shard {
    id: ShardId,
    state: &'static str,
    kind: &'static str,
    /// Its records lie among these positions. There is no end until it is retired.
    from: Position,
    until: Option<Position>,
    /// For an external store, its gateway.
    replicas: Vec<NodeId>,
    /// The replicas that still copy its history.
    catching_up: Vec<NodeId>,
    jetstream: Option<JetStream>,
}

#[derive(Serialize)]
struct JetStream {
    servers: Vec<String>,
    stream: String,
    /// Whether its gateway has long waited for it in vain.
    unreached: bool,
}

#[derive(Serialize)]
struct Gap {
    from: Position,
    until: Position,
}

pub fn run(Arguments { json, connection }: &Arguments) -> Result<()> {
    let survey = connection.admin()?.survey().clone();
    let (Survey { map, control_status, .. }, state) = (&survey, &survey.map.state);
    // Without a view there is nothing to connect to, and the status matters most.
    let is_working = state.has_view() && control_status.trouble.is_none();
    let client = is_working.then(|| connection.connect()).transpose()?;
    let status = Status {
        cluster_id: map.cluster,
        durability: map.durability,
        level: state.level,
        transport: client.map(|client| client.transport().to_string()),
        view: state.view.number,
        leader: state.view.leader(),
        sequencers: state.view.sequencers.clone(),
        controller: control_status.controller,
        trouble: control_status.trouble.clone(),
        warnings: control_status.warnings.clone(),
        restoring: state.restoring.is_some(),
        last_change: control_status.last_change,
        nodes: map.members().map(|node| describe(node, &survey)).collect(),
        shards: state.layout.shard_ids().map(|id| describe_shard(id, &survey)).collect(),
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
        Some(found) if found.control_status.controller.is_none() => "joining",
        Some(_) => "up",
    };
    Node {
        id: *id,
        address: address.clone(),
        pid: found.map(|found| found.pid),
        state,
        duty: match cluster.members[id].duty {
            Duty::Arriving => "arriving",
            Duty::Serving => "serving",
            Duty::Draining if SERVICES.role_of(cluster, *id).is_none() => "drained",
            Duty::Draining => "draining",
            Duty::Leaving | Duty::Dismissed => "leaving",
        },
        release: found.map(|found| found.release.clone()),
        level: found.map(|status| status.level_max),
        is_rdma_wanted: found.is_some_and(|status| status.rdma.is_wanted),
        parts: Tables::of(cluster)
            .partitions()
            .filter(|(assignment, _)| assignment.node == *id)
            .count(),
        tasks: Flows::of(cluster).tasks().filter(|task| task.node == Some(*id)).count(),
        kafka: Brokers::live(cluster)
            .find(|(node, _)| node == id)
            .map(|(_, own)| format!("{}:{}", own.host, own.port)),
        dir: found.and_then(|found| found.map.node(*id)).map_or(dir, |own| &own.dir).clone(),
        disk_full: found.is_some_and(|found| found.control_status.disk_full),
        clock_skew_ms: found.and_then(|found| found.control_status.clock_skew_ms),
        memory_budget_bytes: found.map(|found| found.control_status.memory.budget_bytes),
        memory_used_bytes: found.map(|found| found.control_status.memory.used_bytes),
        damaged: found.map_or(0, |found| found.control_status.damaged),
        transport: found.map(|found| if found.rdma.is_used { "rdma" } else { "tcp" }),
        rdma_fault: found.and_then(|found| found.rdma.fault.clone()),
        rdma_counts: found.map(|found| found.rdma.counts.clone()).unwrap_or_default(),
    }
}

fn describe_shard(id: ShardId, survey: &Survey) -> Shard {
    let shard = survey.map.state.layout.shard(id);
    let (replicas, until) =
        (shard.replicas.iter(), shard.is_retired().then_some(shard.positions.end));
    let gateway = survey.answer(shard.replicas[0].node);
    let unreached = gateway.is_some_and(|status| status.control_status.unreached.contains(&id));
    let jetstream =
        |ExternalStore::JetStream { servers, stream }| JetStream { servers, stream, unreached };
    Shard {
        id,
        state: match until {
            Some(_) => "retired",
            None if shard.retiring => "retiring",
            None => "active",
        },
        kind: if shard.external_store.is_some() { "jetstream" } else { "native" },
        from: shard.positions.start,
        until,
        replicas: replicas.clone().map(|replica| replica.node).collect(),
        catching_up: replicas
            .filter(|replica| !replica.complete)
            .map(|replica| replica.node)
            .collect(),
        jetstream: shard.external_store.clone().map(jetstream),
    }
}

fn roles(&Node { id: node, parts, tasks, ref kafka, .. }: &Node, status: &Status) -> String {
    let part = if node == status.leader { "leader" } else { "follower" };
    let sequencer = status.sequencers.contains(&node).then(|| part.to_owned());
    let controller = (status.controller == Some(node)).then(|| "controller".to_owned());
    let shards = status.shards.iter().filter(|shard| shard.replicas.contains(&node)).map(|shard| {
        let remark = if shard.catching_up.contains(&node) { " (catching up)" } else { "" };
        format!("shard {}{remark}", shard.id)
    });
    let work = [(parts, "table part"), (tasks, "task")].into_iter().filter(|&(count, _)| count > 0);
    let work = work.map(|(count, noun)| counted(count as u64, noun));
    let work = work.chain(kafka.iter().map(|address| format!("Kafka at {address}")));
    Vec::from_iter(sequencer.into_iter().chain(controller).chain(shards).chain(work)).join(", ")
}

fn print(out: &mut impl Write, status: &Status) -> std::io::Result<()> {
    let Status { cluster_id, durability, transport, view, level, .. } = status;
    let reached = transport.as_ref().map(|name| format!(", reached by {name}")).unwrap_or_default();
    writeln!(
        out,
        "cluster {cluster_id}: view {view}, level {level}, {durability} durability{reached}"
    )?;
    if let Some(trouble) = &status.trouble {
        writeln!(out, "trouble: {trouble}")?;
    }
    for warning in &status.warnings {
        writeln!(out, "warning: {warning}")?;
    }
    if status.restoring {
        writeln!(out, "{}", Refusal::Restoring)?;
    }
    for Gap { from, until } in &status.gaps {
        writeln!(out, "gap: any records at positions {from} to {} are lost", until.0 - 1)?;
    }
    for Node { id, disk_full, clock_skew_ms, damaged, .. } in &status.nodes {
        if let Some(skew) = clock_skew_ms.and_then(describe_skew) {
            writeln!(out, "node {id}: {skew}")?;
        }
        if *disk_full {
            writeln!(out, "node {id}: its disk is full")?;
        }
        if *damaged > 0 {
            writeln!(out, "node {id}: {} to repair", counted(*damaged, "damaged place"))?;
        }
    }
    for Shard { id, jetstream, .. } in &status.shards {
        if let Some(JetStream { servers, stream, unreached: true }) = jetstream {
            let servers = servers.join(",");
            writeln!(out, "shard {id}: the stream {stream} at {servers} cannot be reached")?;
        }
    }
    let mut faults = BTreeMap::<_, Vec<_>>::new();
    for Node { id, rdma_fault, .. } in status.nodes.iter().filter(|node| node.is_rdma_wanted) {
        rdma_fault.iter().for_each(|fault| faults.entry(fault).or_default().push(id.to_string()));
    }
    for (fault, ids) in faults {
        writeln!(out, "no RDMA from node {}: {fault}", ids.join(", "))?;
    }
    writeln!(out)?;
    let row = |node @ Node { id, address, state, duty, pid, dir, transport, .. }: &Node| {
        let (pid, dir) = (pid.map_or("-".into(), |pid| pid.to_string()), dir.display().to_string());
        let level = node.level.map_or("-".into(), |level| level.to_string());
        let links = transport.unwrap_or("-").into();
        let state = if *duty == "serving" { (*state).into() } else { format!("{state}, {duty}") };
        [id.to_string(), address.clone(), state, level, pid, links, roles(node, status), dir]
    };
    let head = ["NODE", "ADDRESS", "STATE", "LEVEL", "PID", "LINKS", "ROLES", "DIR"];
    table(out, head, &Vec::from_iter(status.nodes.iter().map(row)))?;
    writeln!(out)?;
    let row = |Shard { id, state, kind, from, until, replicas, .. }: &Shard| {
        let until = until.map_or("-".into(), |until| until.to_string());
        let nodes = Vec::from_iter(replicas.iter().map(NodeId::to_string)).join(",");
        [id.to_string(), (*state).into(), (*kind).into(), from.to_string(), until, nodes]
    };
    let head = ["SHARD", "STATE", "KIND", "FROM", "UNTIL", "NODES"];
    table(out, head, &Vec::from_iter(status.shards.iter().map(row)))
}
