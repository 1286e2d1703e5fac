//! Adding and retiring shards.
//!
//! A shard's positions begin and end only in the state that commits a view, and only where that
//! view starts to order. So a position's shard follows from the committed state alone, and whoever
//! knows of a view knows its layout.
//!
//! A shard is first marked as retiring, and its view change waits until no split entry is pending
//! for it. That much is in the state, so any controller finishes it.

use std::collections::BTreeSet;

use tailrace_wire::control::{Phase, Reshape, Reshaped, STUCK_TICKS};
use tailrace_wire::limits::SHARDS_MAX;
use tailrace_wire::probe::{Rare, reached};
use tailrace_wire::{BlackBox, ClusterState, NodeId, Replica, Shard, ShardId};

use super::Controller;
use super::placement::load;
use crate::roll::{Census, Witness, name_nodes};

/// A request is given up after this long, so that none takes effect when it has been forgotten.
const PATIENCE_TICKS: u32 = 4 * STUCK_TICKS;

pub(super) struct Request {
    reshape: Reshape,
    ticks: u32,
    /// The shard concerned, once the proposal that is out meets the request.
    proposed: Option<ShardId>,
}

impl Controller {
    /// Unless it is turned down at once, the outcome comes from `take_reshaped`.
    pub fn ask(&mut self, state: &ClusterState, reshape: Reshape) -> Result<(), Reshaped> {
        let reason = if self.request.is_some() || self.reshaped.is_some() {
            "another change of the shards is under way. Try again when it is over"
        } else if !state.has_view() {
            "no view is running. `tailrace status` says why"
        } else {
            self.request = Some(Request { reshape, ticks: 0, proposed: None });
            return Ok(());
        };
        Err(Reshaped::Refused(reason.into()))
    }

    pub fn take_reshaped(&mut self) -> Option<Reshaped> {
        self.reshaped.take()
    }

    /// The outcome of the request that it leaves behind.
    pub fn resign(self) -> Option<Reshaped> {
        let left = |its: Request| its.proposed.map_or(Reshaped::Elsewhere, |_| Reshaped::Unknown);
        self.reshaped.or(self.request.map(left))
    }

    fn answer(&mut self, outcome: Reshaped) {
        if self.request.take().is_some() {
            self.reshaped = Some(outcome);
        }
    }

    pub(super) fn refuse(&mut self, reason: &str) {
        if self.request.as_ref().is_some_and(|its| its.proposed.is_none()) {
            self.answer(Reshaped::Refused(reason.into()));
        }
    }

    pub(super) fn age_request(&mut self) {
        let Some(request) = &mut self.request else { return };
        request.ticks = request.ticks.saturating_add(1);
        if request.ticks > PATIENCE_TICKS {
            self.refuse("no new view could be started. The nodes' logs say why");
        }
    }

    /// A proposal that has failed may yet be committed, so its request is never tried again.
    pub(super) fn settle_request(&mut self, committed: bool) {
        if let Some(shard) = self.request.as_ref().and_then(|its| its.proposed) {
            self.answer(if committed { Reshaped::Done(shard) } else { Reshaped::Unknown });
        }
    }

    /// Refuses a request as soon as it cannot be met, and begins a retirement.
    pub(super) fn tend_request(&mut self, next: &mut ClusterState, census: &Census) {
        if let Some(Err(reason)) = self.new_shard(next, census) {
            self.refuse(&reason);
        }
        let Some(Request { reshape: Reshape::Retire(id), proposed, .. }) = &mut self.request else {
            return;
        };
        let (id, shards) = (*id, &mut next.layout.shards);
        let (count, lasting) = (shards.len(), shards.iter().filter(|its| its.is_lasting()).count());
        match shards.get_mut(usize::from(id.0)) {
            None => self.refuse(&format!("there is no shard {id}: the last is {}", count - 1)),
            Some(shard) if !shard.is_lasting() => self.answer(Reshaped::Done(id)),
            Some(_) if lasting == 1 => self.refuse(&format!(
                "shard {id} is the last that takes records. First run `tailrace cluster add-shard`"
            )),
            Some(shard) => {
                (shard.retiring, *proposed) = (true, Some(id));
                self.notes.push(format!("shard {id} is retiring"));
            }
        }
    }

    pub(super) fn reason_to_reshape(
        &self,
        state: &ClusterState,
        census: &Census,
    ) -> Option<String> {
        if let Some(Request { reshape: Reshape::Add { .. }, .. }) = self.request {
            return Some("a shard is to be added".into());
        }
        let leader = census.get(state.view.leader()).filter(|its| {
            its.roles.version == state.version && its.sequencer.phase == Phase::Running
        })?;
        let shard = drained(state, &[leader]).next()?;
        Some(format!("shard {shard} is to be retired"))
    }

    /// `next` commits the view that `members` have installed.
    pub(super) fn reshape(
        &mut self,
        next: &mut ClusterState,
        members: &[Witness],
        census: &Census,
    ) {
        let position = members[0].sequencer.position;
        for id in Vec::from_iter(drained(next, members)) {
            reached(Rare::ShardRetired);
            self.notes.push(format!("shard {id} is retired at position {position}"));
            next.layout.shards[usize::from(id.0)].positions.end = position;
        }
        if let (Some(Ok(mut shard)), Some(request)) =
            (self.new_shard(next, census), &mut self.request)
        {
            reached(Rare::ShardAdded);
            let id = ShardId(next.layout.shards.len() as u16);
            let nodes = name_nodes(shard.replicas.iter().map(|its| its.node));
            self.notes.push(format!("shard {id} begins at position {position}, on {nodes}"));
            (shard.positions.start, request.proposed) = (position, Some(id));
            next.layout.shards.push(shard);
        }
    }

    /// The shard that is asked for, if one is, or why there cannot be one.
    fn new_shard(&self, next: &ClusterState, census: &Census) -> Option<Result<Shard, String>> {
        let Reshape::Add { nodes, black_box } = &self.request.as_ref()?.reshape else {
            return None;
        };
        if next.layout.shards.len() >= SHARDS_MAX {
            let text =
                format!("the log has the limit of {SHARDS_MAX} shards, retired ones included");
            return Some(Err(text));
        }
        if let Some(text) = black_box.as_ref().and_then(|its| objection(its, next, census)) {
            return Some(Err(text));
        }
        let count = if black_box.is_some() { 1 } else { next.view.sequencers.len() };
        Some(self.choose_holders(nodes, count, next, census).map(|nodes| {
            let replica = |node| Replica { node, since: next.version, complete: true };
            let shard = Shard::new(nodes.into_iter().map(replica).collect(), Default::default());
            Shard { black_box: black_box.clone(), ..shard }
        }))
    }

    fn choose_holders(
        &self,
        named: &[NodeId],
        count: usize,
        next: &ClusterState,
        census: &Census,
    ) -> Result<Vec<NodeId>, String> {
        if named.is_empty() {
            let mut up: Vec<_> = census.up().collect();
            up.sort_by_key(|its| {
                (self.evictions.disfavour(its.node), its.is_full(), load(next, its))
            });
            let chosen = up.get(..count).ok_or(format!("fewer than {count} nodes are up"))?;
            return Ok(chosen.iter().map(|its| its.node).collect());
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
        match census.down_among(named.iter().copied()).first() {
            Some(node) => Err(format!("node {node} is down. Start it, or name another")),
            None => Ok(named.into()),
        }
    }
}

/// The retiring shards that none of `sequencers` has a pending split entry for.
fn drained(state: &ClusterState, sequencers: &[Witness]) -> impl Iterator<Item = ShardId> {
    state.layout.shard_ids().filter(move |id| {
        let shard = state.layout.shard(*id);
        let is_awaited = sequencers.iter().any(|its| its.sequencer.awaited_shards.contains(id));
        shard.retiring && !shard.is_retired() && !is_awaited
    })
}

/// Any node may have to become the gateway.
fn objection(black_box: &BlackBox, state: &ClusterState, census: &Census) -> Option<String> {
    if let Err(reason) = black_box.check() {
        return Some(reason.into());
    }
    let without: Vec<_> = census.up().filter(|its| !its.roles.has_jetstream).collect();
    if !without.is_empty() {
        let nodes = name_nodes(without.iter().map(|its| its.node));
        return Some(format!(
            "build {nodes} again with `--features jetstream`, as all nodes must be"
        ));
    }
    let down = census.down_among(state.members.keys().copied());
    (!down.is_empty()).then(|| {
        format!("start {}: every node has to say that it was built for JetStream", name_nodes(down))
    })
}
