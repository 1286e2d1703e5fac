//! Adding and retiring shards.

use std::ops::Range;

use anyhow::{Context, Result};
use tailrace_wire::{BlackBox, ClusterState, NodeId, Petition, Ruling, ShardId};

use super::petitioner::Petitioner;

/// A shard of the log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShardInfo {
    /// From 0.
    pub id: u16,
    /// All its records lie in these. They end at `u64::MAX` until it is retired.
    pub positions: Range<u64>,
    /// The nodes that hold it, or its one gateway.
    pub replicas: Vec<u32>,
}

impl ShardInfo {
    fn of(state: &ClusterState, id: ShardId) -> Self {
        let shard = state.layout.shard(id);
        let replicas = shard.replicas.iter().map(|replica| replica.node.0).collect();
        Self { id: id.0, positions: shard.positions.start.0..shard.positions.end.0, replicas }
    }
}

pub fn add(petitioner: &mut Petitioner, nodes: &[u32], servers: &[String]) -> Result<ShardInfo> {
    let nodes = nodes.iter().copied().map(NodeId).collect();
    let outcome = match servers.is_empty() {
        true => ask(petitioner, &Petition::AddShard { nodes, black_box: None }),
        false => add_on_jetstream(petitioner, nodes, servers),
    };
    let id = outcome.context("nothing was changed")?.context(
        "the controller gave no answer, so the shard may or may not have been added. Look at \
         `tailrace status` before you try again",
    )?;
    let state = (petitioner.await_view(|state| usize::from(id.0) < state.layout.shards.len()))
        .with_context(|| format!("shard {id} was added, and then the cluster fell silent"))?;
    Ok(ShardInfo::of(state, id))
}

/// A gateway never makes a stream, so that one which has been lost cannot pass for empty.
fn add_on_jetstream(
    petitioner: &mut Petitioner,
    nodes: Vec<NodeId>,
    servers: &[String],
) -> Result<Option<ShardId>> {
    let stream =
        format!("{}{:08x}", BlackBox::prefix(petitioner.survey.map.cluster), getrandom::u32()?);
    let black_box = BlackBox::JetStream { servers: servers.into(), stream: stream.clone() };
    let copies = petitioner.controller()?.create_black_box(&black_box).map_err(|error| {
        let servers = servers.join(",");
        anyhow::anyhow!(
            "cannot create a stream at {servers}: {error}. Check that the servers run with \
             JetStream on, that three are up if they are a cluster, and that a [[jetstream]] table of the \
             nodes' config lists them all if they ask for credentials"
        )
    })?;
    let outcome =
        ask(petitioner, &Petition::AddShard { nodes, black_box: Some(black_box.clone()) });
    match outcome {
        Err(_)
            if petitioner
                .controller()
                .is_ok_and(|node| node.delete_black_box(&black_box).is_ok()) => {}
        Err(_) => {
            petitioner.note(&format!("the empty stream {stream} is left on the NATS servers"))
        }
        Ok(_) if copies == 1 => {
            petitioner.note("the NATS server is in no cluster, so it has the only copy")
        }
        Ok(_) => {}
    }
    outcome
}

pub fn retire(petitioner: &mut Petitioner, id: ShardId) -> Result<ShardInfo> {
    ask(petitioner, &Petition::RetireShard(id)).context("nothing was changed")?.context(
        "the controller gave no answer, so the shard may or may not be retiring. It is safe to try \
         again",
    )?;
    let is_retired = |state: &ClusterState| {
        state.layout.shards.get(usize::from(id.0)).is_some_and(|shard| shard.is_retired())
    };
    let state = (petitioner.await_view(is_retired))
        .with_context(|| format!("shard {id} is retiring, and will finish that by itself"))?;
    Ok(ShardInfo::of(state, id))
}

/// Returns the shard concerned, or `None` if the outcome is unknown. An error changes nothing.
fn ask(petitioner: &mut Petitioner, petition: &Petition) -> Result<Option<ShardId>> {
    Ok(match petitioner.ask(petition)? {
        Some(Ruling::Shard(shard)) => Some(shard),
        _ => None,
    })
}
