//! A cluster as `status --json` prints it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use tailrace_client::admin::{SERVICES, Survey};
use tailrace_flow::schema::Flows;
use tailrace_kafka_store::Brokers;
use tailrace_tables_session::Tables;
use tailrace_wire::control::ChangeTimes;
use tailrace_wire::{
    ClusterId, Durability, Duty, ExternalStore, Level, NodeId, NodeInfo, Position, ShardId,
    ViewNumber,
};

#[derive(Serialize)]
pub struct Status {
    pub cluster_id: ClusterId,
    pub durability: Durability,
    pub level: Level,
    /// `None` if the nodes answer, and take no client yet.
    pub transport: Option<String>,
    pub view: ViewNumber,
    pub leader: NodeId,
    pub sequencers: Vec<NodeId>,
    pub controller: Option<NodeId>,
    /// What keeps the cluster from working, or from getting over a failure.
    pub trouble: Option<String>,
    /// What works for now, and needs an operator.
    pub warnings: Vec<String>,
    /// Whether a backup is on its way into the log.
    pub restoring: bool,
    pub last_change: Option<ChangeTimes>,
    pub nodes: Vec<Node>,
    pub shards: Vec<Shard>,
    pub gaps: Vec<Gap>,
}

#[derive(Serialize)]
pub struct Node {
    pub id: NodeId,
    pub address: String,
    pub pid: Option<u32>,
    pub state: &'static str,
    /// What the operator wants of it.
    pub duty: &'static str,
    /// The version of its program.
    pub release: Option<String>,
    /// The highest that it can run.
    pub level: Option<Level>,
    /// Tablets and indexlets.
    pub parts: usize,
    pub tasks: usize,
    /// Where Kafka's clients reach it.
    pub kafka: Option<String>,
    pub dir: PathBuf,
    pub disk_full: bool,
    /// How far its clock is ahead of the majority's.
    pub clock_skew_ms: Option<i64>,
    /// For tablets, indexlets and the state of flows.
    pub memory_budget_bytes: Option<u64>,
    pub memory_used_bytes: Option<u64>,
    /// Damaged places that are not yet repaired.
    pub damaged: u64,
    /// Of its links to other nodes.
    pub transport: Option<&'static str>,
    pub rdma_fault: Option<String>,
    #[serde(skip)]
    pub is_rdma_wanted: bool,
    pub rdma_counts: BTreeMap<String, u64>,
}

#[derive(Serialize)]
pub struct Shard {
    pub id: ShardId,
    pub state: &'static str,
    pub kind: &'static str,
    /// Its records lie among these positions. There is no end until it is retired.
    pub from: Position,
    pub until: Option<Position>,
    /// For an external store, its gateway.
    pub replicas: Vec<NodeId>,
    /// The replicas that still copy its history.
    pub catching_up: Vec<NodeId>,
    pub jetstream: Option<JetStream>,
}

#[derive(Serialize)]
pub struct JetStream {
    pub servers: Vec<String>,
    pub stream: String,
    /// Whether its gateway has long waited for it in vain.
    pub unreached: bool,
}

#[derive(Serialize)]
pub struct Gap {
    pub from: Position,
    pub until: Position,
}

impl Status {
    pub fn of(survey: &Survey) -> Self {
        let (Survey { map, control_status, .. }, state) = (survey, &survey.map.state);
        Self {
            cluster_id: map.cluster,
            durability: map.durability,
            level: state.level,
            transport: None,
            view: state.view.number,
            leader: state.view.leader(),
            sequencers: state.view.sequencers.clone(),
            controller: control_status.controller,
            trouble: control_status.trouble.clone(),
            warnings: control_status.warnings.clone(),
            restoring: state.restoring.is_some(),
            last_change: control_status.last_change,
            nodes: map.members().map(|node| describe(node, survey)).collect(),
            shards: state.layout.shard_ids().map(|id| describe_shard(id, survey)).collect(),
            gaps: state.gaps.iter().map(|gap| Gap { from: gap.from, until: gap.until }).collect(),
        }
    }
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
