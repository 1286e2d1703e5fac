//! Adding and retiring shards.
//!
//! A shard's positions begin and end only in the state that commits a view, and only where that
//! view starts to order. So a position's shard follows from the committed state alone, and whoever
//! knows of a view knows its layout.
//!
//! A shard is first marked as retiring, and its view change waits until no split entry is pending
//! for it. That much is in the state, so any controller finishes it.

use std::collections::BTreeSet;

use tailrace_wire::control::Phase;
use tailrace_wire::limits::SHARDS_MAX;
use tailrace_wire::{
    AdminRequest, AdminResponse, ClusterState, ExternalStore, NodeId, Replica, Shard, ShardId,
};
use tracing::debug;

use super::Controller;
use super::admin_requests::OpenRequest;
use super::replicas::load;
use crate::detector::{LiveNode, LiveNodes, name_nodes};

impl Controller {
    /// Refuses an admin request as soon as it cannot be met, and begins a retirement.
    pub(super) fn tend_shards(&mut self, next: &mut ClusterState, live_nodes: &LiveNodes) {
        if let Some(Err(reason)) = self.new_shard(next, live_nodes) {
            self.refuse(&reason);
        }
        let Some(OpenRequest { admin_request: AdminRequest::RetireShard(id), proposed, .. }) =
            &mut self.open_request
        else {
            return;
        };
        let (id, shards) = (*id, &mut next.layout.shards);
        let (count, lasting) =
            (shards.len(), shards.iter().filter(|shard| shard.is_lasting()).count());
        match shards.get_mut(usize::from(id.0)) {
            None => self.refuse(&format!("there is no shard {id}: the last is {}", count - 1)),
            Some(shard) if !shard.is_lasting() => self.respond(AdminResponse::Shard(id)),
            Some(_) if lasting == 1 => self.refuse(&format!(
                "shard {id} is the last that takes records. First run `tailrace cluster add-shard`"
            )),
            Some(shard) => {
                (shard.retiring, *proposed) = (true, Some(AdminResponse::Shard(id)));
                self.notes.push(format!("shard {id} is retiring"));
            }
        }
    }

    pub(super) fn reason_to_reshape(
        &self,
        state: &ClusterState,
        live_nodes: &LiveNodes,
    ) -> Option<String> {
        if let Some(OpenRequest { admin_request: AdminRequest::AddShard { .. }, .. }) =
            self.open_request
        {
            return Some("a shard is to be added".into());
        }
        let leader = live_nodes.get(state.view.leader()).filter(|live| {
            live.roles.version == state.version && live.sequencer.phase == Phase::Running
        })?;
        let shard = drained(state, &[leader]).next()?;
        Some(format!("shard {shard} is to be retired"))
    }

    /// `next` commits the view that `members` have installed.
    pub(super) fn reshape(
        &mut self,
        next: &mut ClusterState,
        members: &[LiveNode],
        live_nodes: &LiveNodes,
    ) {
        let position = members[0].sequencer.position;
        for id in Vec::from_iter(drained(next, members)) {
            debug!(name: "ShardRetired", shard = %id, "retiring a shard");
            self.notes.push(format!("shard {id} is retired at position {position}"));
            next.layout.shards[usize::from(id.0)].positions.end = position;
        }
        if let (Some(Ok(mut shard)), Some(open_request)) =
            (self.new_shard(next, live_nodes), &mut self.open_request)
        {
            debug!(name: "ShardAdded", "adding a shard");
            let id = ShardId(next.layout.shards.len() as u16);
            let nodes = name_nodes(shard.replicas.iter().map(|replica| replica.node));
            self.notes.push(format!("shard {id} begins at position {position}, on {nodes}"));
            (shard.positions.start, open_request.proposed) =
                (position, Some(AdminResponse::Shard(id)));
            next.layout.shards.push(shard);
        }
    }

    /// The shard that is asked for, if one is, or why there cannot be one.
    fn new_shard(
        &self,
        next: &ClusterState,
        live_nodes: &LiveNodes,
    ) -> Option<Result<Shard, String>> {
        let AdminRequest::AddShard { nodes, external_store } =
            &self.open_request.as_ref()?.admin_request
        else {
            return None;
        };
        if next.layout.shards.len() >= SHARDS_MAX {
            let text =
                format!("the log has the limit of {SHARDS_MAX} shards, retired ones included");
            return Some(Err(text));
        }
        if let Some(text) = external_store
            .as_ref()
            .and_then(|external_store| objection(external_store, next, live_nodes))
        {
            return Some(Err(text));
        }
        let count = if external_store.is_some() { 1 } else { next.view.sequencers.len() };
        Some(self.choose_holders(nodes, count, next, live_nodes).map(|nodes| {
            let replica = |node| Replica { node, since: next.version, complete: true };
            let shard = Shard::new(nodes.into_iter().map(replica).collect(), Default::default());
            Shard { external_store: external_store.clone(), ..shard }
        }))
    }

    fn choose_holders(
        &self,
        named: &[NodeId],
        count: usize,
        next: &ClusterState,
        live_nodes: &LiveNodes,
    ) -> Result<Vec<NodeId>, String> {
        if named.is_empty() {
            let mut up: Vec<_> = live_nodes.up().collect();
            up.sort_by_key(|live| {
                (self.evictions.disfavour(live.node), live.is_full(), load(next, live))
            });
            let chosen = up.get(..count).ok_or(format!("fewer than {count} nodes are up"))?;
            return Ok(chosen.iter().map(|live| live.node).collect());
        }
        if let Some(node) = named.iter().find(|node| !next.members.contains_key(node)) {
            return Err(format!("the cluster has no node {node}"));
        }
        if (named.len(), BTreeSet::from_iter(named).len()) != (count, count) {
            return Err(match count {
                1 => "this shard is on one node, so name one".into(),
                _ => format!("a shard has {count} replicas, so name {count} different nodes"),
            });
        }
        if let Some(node) = named.iter().find(|&&node| next.is_draining(node)) {
            return Err(format!("node {node} is drained. Undrain it, or name another"));
        }
        match live_nodes.down_among(named.iter().copied()).first() {
            Some(node) => Err(format!("node {node} is down. Start it, or name another")),
            None => Ok(named.into()),
        }
    }
}

/// The retiring shards that none of `sequencers` has a pending split entry for.
fn drained(state: &ClusterState, sequencers: &[LiveNode]) -> impl Iterator<Item = ShardId> {
    state.layout.shard_ids().filter(move |id| {
        let shard = state.layout.shard(*id);
        let is_awaited = sequencers.iter().any(|live| live.sequencer.awaited_shards.contains(id));
        shard.retiring && !shard.is_retired() && !is_awaited
    })
}

/// Any node may have to become the gateway.
fn objection(
    external_store: &ExternalStore,
    state: &ClusterState,
    live_nodes: &LiveNodes,
) -> Option<String> {
    if let Err(reason) = external_store.check() {
        return Some(reason.into());
    }
    let without: Vec<_> = live_nodes.up().filter(|live| !live.roles.has_jetstream).collect();
    if !without.is_empty() {
        let nodes = name_nodes(without.iter().map(|live| live.node));
        return Some(format!(
            "build {nodes} again with `--features jetstream`, as all nodes must be"
        ));
    }
    let down = live_nodes.down_among(state.members.keys().copied());
    (!down.is_empty()).then(|| {
        format!("start {}: every node has to say that it was built for JetStream", name_nodes(down))
    })
}
