//! Adding and retiring shards.

use std::ops::Range;

use anyhow::{Context, Result};
use tailrace_wire::{AdminRequest, AdminResponse, ClusterState, ExternalStore, NodeId, ShardId};

use super::requester::Requester;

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

pub fn add(requester: &mut Requester, nodes: &[u32], servers: &[String]) -> Result<ShardInfo> {
    let nodes = nodes.iter().copied().map(NodeId).collect();
    let outcome = match servers.is_empty() {
        true => ask(requester, &AdminRequest::AddShard { nodes, external_store: None }),
        false => add_on_jetstream(requester, nodes, servers),
    };
    let id = outcome.context("nothing was changed")?.context(
        "the controller gave no answer, so the shard may or may not have been added. Look at \
         `tailrace status` before you try again",
    )?;
    let state = (requester.await_view(|state| usize::from(id.0) < state.layout.shards.len()))
        .with_context(|| format!("shard {id} was added, and then the cluster fell silent"))?;
    Ok(ShardInfo::of(state, id))
}

/// A gateway never makes a stream, so that one which has been lost cannot pass for empty.
fn add_on_jetstream(
    requester: &mut Requester,
    nodes: Vec<NodeId>,
    servers: &[String],
) -> Result<Option<ShardId>> {
    servers
        .iter()
        .try_for_each(|server| ExternalStore::check_server(server))
        .map_err(anyhow::Error::msg)?;
    let stream =
        format!("{}{:08x}", ExternalStore::prefix(requester.survey.map.cluster), getrandom::u32()?);
    let external_store =
        ExternalStore::JetStream { servers: servers.into(), stream: stream.clone() };
    let copies = requester.controller()?.create_external_store(&external_store).map_err(|error| {
        let servers = servers.join(",");
        anyhow::anyhow!(
            "cannot create a stream at {servers}: {error}. Check that the servers run with \
             JetStream on, that three are up if they are a cluster, and that a [[jetstream]] table of the \
             nodes' config lists them all if they ask for credentials"
        )
    })?;
    let outcome = ask(
        requester,
        &AdminRequest::AddShard { nodes, external_store: Some(external_store.clone()) },
    );
    match outcome {
        Err(_)
            if requester
                .controller()
                .is_ok_and(|node| node.delete_external_store(&external_store).is_ok()) => {}
        Err(_) => requester.note(&format!("the empty stream {stream} is left on the NATS servers")),
        Ok(_) if copies == 1 => {
            requester.note("the NATS server is in no cluster, so it has the only copy")
        }
        Ok(_) => {}
    }
    outcome
}

pub fn retire(requester: &mut Requester, id: ShardId) -> Result<ShardInfo> {
    ask(requester, &AdminRequest::RetireShard(id)).context("nothing was changed")?.context(
        "the controller gave no answer, so the shard may or may not be retiring. It is safe to try \
         again",
    )?;
    let is_retired = |state: &ClusterState| {
        state.layout.shards.get(usize::from(id.0)).is_some_and(|shard| shard.is_retired())
    };
    let state = (requester.await_view(is_retired))
        .with_context(|| format!("shard {id} is retiring, and will finish that by itself"))?;
    Ok(ShardInfo::of(state, id))
}

/// Returns the shard concerned, or `None` if the outcome is unknown. An error changes nothing.
fn ask(requester: &mut Requester, admin_request: &AdminRequest) -> Result<Option<ShardId>> {
    Ok(match requester.ask(admin_request)? {
        Some(AdminResponse::Shard(shard)) => Some(shard),
        _ => None,
    })
}
