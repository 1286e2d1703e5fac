//! `tailrace status`

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use tailrace_text::status::{Gap, JetStream, Node, Shard, Status};
use tailrace_wire::time::describe_skew;
use tailrace_wire::{NodeId, Refusal};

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

pub fn run(Arguments { json, connection }: &Arguments) -> Result<()> {
    let survey = connection.admin()?.survey().clone();
    // Without a view there is nothing to connect to, and the status matters most.
    let is_working = survey.map.state.has_view() && survey.control_status.trouble.is_none();
    let client = is_working.then(|| connection.connect()).transpose()?;
    let status = Status {
        transport: client.map(|client| client.transport().to_string()),
        ..Status::of(&survey)
    };
    let mut out = stdout();
    if *json {
        json_line(&mut out, &status)?
    } else {
        print(&mut out, &status)?
    }
    Ok(out.flush()?)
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
