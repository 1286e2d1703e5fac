//! The leader's rounds of retention, which go through the streams a slice at a time.

use tailrace_wire::catalog::{Amendment, Retention};
use tailrace_wire::{Action, Now, StreamId};
use tracing::debug;

use super::order::Orderer;
use crate::sequencer::ledger::Facts;
use crate::sequencer::state::State;

/// One slice of a round of retention looks at this many streams.
const SLICE_STREAMS: usize = 128;

#[derive(Default)]
pub(super) struct RetentionRound {
    /// The stream that it has got to, while it is under way.
    next: Option<StreamId>,
}

impl RetentionRound {
    /// Begins a round, unless one is under way.
    pub fn begin(&mut self) {
        self.next.get_or_insert(StreamId::LOG);
    }

    /// Returns whether a round was under way.
    #[inline]
    pub fn poll(&mut self, orderer: &mut Orderer, state: &mut State, now: Now) -> bool {
        let Some(first) = self.next else { return false };
        self.next = trim_slice(orderer, state, first, now);
        true
    }
}

/// Takes the round of retention a slice further, from the stream `first`. Returns where it is
/// to go on.
fn trim_slice(
    orderer: &mut Orderer,
    state: &mut State,
    first: StreamId,
    now: Now,
) -> Option<StreamId> {
    let (catalog, freed_catalog) = (state.ledger.catalog(), state.ledger.freed_catalog());
    let time = state.time.filter(|time| time.is_valid(now));
    let mut streams = catalog.from(first);
    let slice = streams.by_ref().take(SLICE_STREAMS);
    let trims = slice
        .filter(|(_, stream)| stream.facts.retention != Retention::default())
        .filter_map(|(id, stream)| {
            let Facts { retention, tail, .. } = stream.facts;
            let time = time.map(|time| time.for_retention(retention.age_ns)).unwrap_or_default();
            let due = freed_catalog.get(id)?.milestones.due(retention, tail, time);
            let before = stream.holder().map_or(due, |(_, held)| held.min(due));
            (before > stream.facts.wanted).then_some((id, before))
        });
    let (trims, next) = (Vec::from_iter(trims), streams.next().map(|(id, _)| id));
    drop(streams);
    for (id, before) in trims {
        debug!(name: "RetentionTrimmed", stream = %id, %before, "retention trims a stream");
        orderer.order(state, Action::Amend(id, Amendment::Trim(before)), now);
    }
    next
}
