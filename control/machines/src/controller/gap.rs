//! Finding what is lost, when no node that is up has the last view's state.
//!
//! The log is kept as far as the shards have whole entries without a break. The gap runs from
//! there to the ceiling, so no position that was given out is used again.

use std::ops::Range;

use tailrace_wire::control::{STUCK_TICKS, Surveyed};
use tailrace_wire::probe::{Rare, reached, reached_if};
use tailrace_wire::{ClusterState, Durability, Gap, Layout, Position, ShardId, WriterId};

use super::Trouble;
use crate::roll::{Census, Witness, name_nodes};

/// Writer ids go on from a multiple of this after each gap. No view opens as many.
const WRITERS_PER_GAP: u64 = 1 << 40;
const REMEDY: &str = "run `tailrace cluster accept-loss` to go on behind a gap";

/// The search for the last end of an entry, backwards, one stripe at a time.
pub(super) struct Survey {
    /// The end of the gap before.
    floor: Position,
    /// The first position that no shard has.
    missing: Position,
    below: Position,
    waited_ticks: u32,
}

impl Survey {
    pub fn handle_tick(&mut self) {
        self.waited_ticks = self.waited_ticks.saturating_add(1);
    }

    pub fn positions(&self) -> Range<Position> {
        let stripe = self.below.0.saturating_sub(1) / Layout::STRIPE_RECORDS;
        Position(stripe * Layout::STRIPE_RECORDS).max(self.floor)..self.below
    }
}

/// The node that knows the most names of streams. One from an older view may know some that
/// never became final, so it comes second.
pub(super) fn best_names<'a>(state: &ClusterState, census: &Census<'a>) -> Option<Witness<'a>> {
    census.up().max_by_key(|its| (its.sequencer.view.min(state.view.number), its.sequencer.streams))
}

/// Returns the gap once it is known. Every node that is up must have been sealed.
pub(super) fn find(
    survey: &mut Option<Survey>,
    state: &ClusterState,
    next: &ClusterState,
    census: &Census,
    durability: Durability,
    accepted: bool,
) -> Result<Option<Gap>, Trouble> {
    if let Some(text) = objection(next, census, durability).filter(|_| !accepted) {
        *survey = None;
        return Err(Trouble { text, is_loss: true });
    }
    let replicas = || census.up().flat_map(|its| &its.roles.replicas);
    // What a shard says counts once its core has heard of the seal, and its disk is at rest.
    let is_unsettled = census.up().any(|its| its.roles.version < state.version)
        || replicas().any(|replica| replica.writing && replica.disk_lag < STUCK_TICKS);
    if is_unsettled {
        return Ok(None);
    }
    let earlier = state.gaps.last();
    let floor = earlier.map_or(Position(0), |gap| gap.until);
    let first_missing = |shard| {
        let ends = replicas().filter(|replica| replica.shard == shard).map(|replica| replica.end);
        state.layout.first_from(shard, ends.fold(floor, Position::max))
    };
    let missing = state.layout.shard_ids().map(first_missing).min().unwrap_or(floor);
    survey.take_if(|survey| survey.missing != missing);
    let search = survey.get_or_insert(Survey { floor, missing, below: missing, waited_ticks: 0 });

    let (from, timestamp) = loop {
        if search.below <= floor {
            break (floor, earlier.map(|gap| gap.timestamp).unwrap_or_default());
        }
        let start = search.positions().start;
        let holders =
            replicas().filter(|its| its.shard == state.layout.shard_of(start) && its.end > start);
        let is_current = |its: &Surveyed| (its.view, its.below) == (state.attempt, search.below);
        let answers: Vec<_> = holders.map(|its| its.surveyed.filter(is_current)).collect();
        if !answers.iter().flatten().any(|answer| answer.is_whole) {
            // One may yet be mended from another.
            if search.waited_ticks < STUCK_TICKS {
                return Ok(None);
            }
            // Only a replica's own word shows that it lacks the records. Silence does not.
            if !accepted && (census.up().count() < state.members.len() || answers.contains(&None)) {
                let text = format!(
                    "no node that is up can read the log just below position {}: start those \
                     that are down, free any disk that hangs, or {REMEDY}",
                    search.below
                );
                return Err(Trouble { text, is_loss: true });
            }
        }
        let ends = answers.iter().filter_map(|answer| answer.as_ref()?.entry_end);
        if let Some(end) = ends.filter(|end| (floor..=missing).contains(&end.0)).max() {
            break end;
        }
        (search.below, search.waited_ticks) = (start, 0);
    };
    *survey = None;
    reached(Rare::GapRecorded);
    reached_if(from < missing, Rare::GapCutAnEntry);
    let named = best_names(state, census).map(|its| its.sequencer.streams);
    let streams = replicas().map(|replica| replica.highest_stream).chain(named);
    Ok(Some(Gap {
        view: state.view.number,
        from,
        until: state.ceiling.max(from.next()),
        streams: streams.chain(earlier.map(|gap| gap.streams)).max().unwrap_or_default(),
        writers: WriterId((state.gaps.len() as u64 + 1) * WRITERS_PER_GAP),
        timestamp,
    }))
}

/// Why a gap needs the operator's word: it may give up more than `memory` mode allows.
fn objection(state: &ClusterState, census: &Census, durability: Durability) -> Option<String> {
    let view = state.view.number;
    let sequencers = census.down_among(state.view.sequencers.iter().copied());
    if !sequencers.is_empty() {
        let nodes = name_nodes(sequencers);
        return Some(format!(
            "only {nodes} may still have the state of view {view}: start that, or {REMEDY}"
        ));
    }
    if durability == Durability::Disk {
        return Some(format!(
            "every journal of view {view} is lost or damaged: restore one, or {REMEDY}"
        ));
    }
    let down = census.down_among(state.members.keys().copied());
    let is_in_doubt = |&shard: &ShardId| {
        let mut replicas = state.layout.replicas(shard).iter();
        !replicas.any(|replica| replica.complete && census.get(replica.node).is_some())
    };
    let shard = state.layout.shard_ids().find(is_in_doubt).filter(|_| !down.is_empty())?;
    Some(format!(
        "only {} may have all of shard {shard}: start that, or {REMEDY}",
        name_nodes(down)
    ))
}
