//! The leader's ordering: it queues the entries that it admits, and makes the batches.

use std::collections::VecDeque;
use std::sync::Arc;

use tailrace_wire::catalog::Amendment;
use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::message::Span;
use tailrace_wire::{
    Action, BatchNumber, ClusterState, Ending, Monotonic, Now, StreamId, WriterId,
};
use tracing::{debug, trace};
use zerocopy::IntoBytes;

use super::payload_buffers::PayloadBuffers;
use crate::sequencer::ledger::Arrival;
use crate::sequencer::state::State;

/// With nobody waiting, entries are ordered when they are this old or this many.
const LAZY_NS: u64 = 10_000_000;
/// Under load, a slice of this size fits the gap before the next appends, and is still in the
/// CPU's cache when it goes to the shards.
const LAZY_BYTES: usize = 64 * KIB;
/// A batch takes no more entries once it is this large.
const BATCH_BYTES: usize = MIB;

#[derive(Clone)]
pub(super) struct Pending {
    pub arrival: Arrival,
    /// Its place among all of this leader's, and when it came.
    index: u64,
    pub since: Monotonic,
    /// When the payload buffers were first told to make room for it.
    pub awaited: Option<Monotonic>,
}

impl Pending {
    /// The sequencers never see a payload, but a shard has to copy it.
    fn weight_bytes(&self) -> usize {
        self.arrival.bytes.len() + self.arrival.ticket.map_or(0, |ticket| ticket.bytes as usize / 4)
    }
}

pub(super) struct Orderer {
    cluster: Arc<ClusterState>,
    pending: VecDeque<Pending>,
    pending_bytes: usize,
    /// How many have ever been pending.
    arrivals: u64,
    /// When the pending entries are ordered at the latest.
    due: Monotonic,
    /// Whether a writer waits for the position of one of them.
    eager: bool,
    /// The batches that place entries and are not final, and when the oldest of those came.
    unfinal: VecDeque<(BatchNumber, Monotonic)>,
    has_trimmed: bool,
    /// These two are kept only for their memory. `spans` is empty between calls.
    spans: Vec<Span>,
    payload: Vec<u8>,
}

impl Orderer {
    pub fn new(cluster: &Arc<ClusterState>) -> Self {
        Self {
            cluster: cluster.clone(),
            pending: VecDeque::new(),
            pending_bytes: 0,
            arrivals: 0,
            due: Monotonic(0),
            eager: false,
            unfinal: VecDeque::new(),
            has_trimmed: false,
            spans: Vec::new(),
            payload: Vec::new(),
        }
    }

    /// The state of the cluster that the leader goes by.
    #[inline]
    pub fn cluster(&self) -> &ClusterState {
        &self.cluster
    }

    pub fn handle_state(&mut self, cluster: &Arc<ClusterState>) {
        self.cluster = cluster.clone();
    }

    pub fn handle_tick(&self, state: &State) {
        let (position, ceiling) = (state.ledger.head().position, self.cluster.ceiling);
        if self.pending.front().is_some_and(|next| next.arrival.records > ceiling.since(position)) {
            trace!(name: "CeilingReached", %position, %ceiling, "ordering waits for a higher ceiling");
        }
    }

    /// Oldest first.
    #[inline]
    pub fn pending(&self) -> &VecDeque<Pending> {
        &self.pending
    }

    /// How many arrivals there have been under this leader.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// How many of the first arrivals are no longer pending.
    #[inline]
    pub fn ordered_arrivals(&self) -> u64 {
        self.pending.front().map_or(self.arrivals, |next| next.index)
    }

    /// Takes note that the payload buffers are told to make room for the first `count`.
    pub fn mark_awaited(&mut self, count: usize, now: Now) {
        self.pending
            .range_mut(..count)
            .for_each(|pending| _ = pending.awaited.get_or_insert(now.monotonic));
    }

    /// Returns whether a batch has trimmed or deleted a stream since the last call.
    #[inline]
    pub fn poll_trimmed(&mut self) -> bool {
        std::mem::take(&mut self.has_trimmed)
    }

    /// Closes a writer, if it is open. A close comes after all that the writer may have had
    /// acknowledged, so while any of that is pending this only stops it and returns false.
    pub fn close(&mut self, state: &mut State, id: WriterId, ending: Ending, now: Now) -> bool {
        let Some(writer) = state.ledger.writer_mut(id).filter(|writer| writer.is_open()) else {
            return true;
        };
        writer.begin_closing();
        let is_ordered = writer.admitted() == writer.ordered().entry;
        debug!(writer = %id, ?ending, is_ordered, "closing a writer");
        if is_ordered {
            self.order(state, Action::CloseWriter(id, ending), now);
        }
        is_ordered
    }

    /// Closes a writer without its pending entries, none of which may have been acknowledged.
    pub fn abandon(&mut self, state: &mut State, writer: WriterId, now: Now) {
        self.pending.retain(|pending| pending.arrival.writer != writer);
        self.pending_bytes = self.pending.iter().map(Pending::weight_bytes).sum();
        self.order(state, Action::CloseWriter(writer, Ending::Expired), now);
    }

    /// Takes note of the entries that the ledger has just admitted.
    #[inline]
    pub fn handle_arrivals<'a>(
        &mut self,
        arrivals: impl Iterator<Item = &'a Arrival>,
        eager: bool,
        now: Now,
    ) {
        if self.pending.is_empty() {
            self.due = now.monotonic.plus(LAZY_NS);
        }
        for arrival in arrivals {
            let pending = Pending {
                arrival: arrival.clone(),
                index: self.arrivals,
                since: now.monotonic,
                awaited: None,
            };
            (self.arrivals, self.eager) = (self.arrivals + 1, self.eager || eager);
            self.pending_bytes += pending.weight_bytes();
            self.pending.push_back(pending);
        }
    }

    /// Adds a batch to the order.
    pub fn order(&mut self, state: &mut State, action: Action, now: Now) {
        let head = state.ledger.head();
        let time = state.time.filter(|time| time.is_valid(now));
        let timestamp = time.map_or(head.timestamp, |time| time.timestamp(now).max(head.timestamp));
        let trims = state.ledger.catalog().versions.trims;
        self.payload.clear();
        let order = action.encode(head.batch.next(), head.position, timestamp, &mut self.payload);
        state.order(order, &self.payload);
        self.has_trimmed |= state.ledger.catalog().versions.trims != trims;
    }

    /// Carries out a reset that the view starts with. To do that in two views is no harm.
    pub fn reset_time(&mut self, state: &mut State, now: Now) {
        let (head, reset) = (state.ledger.head(), self.cluster.time_resets.last().copied());
        if let Some(reset) = reset
            .filter(|reset| reset.position == head.position && reset.timestamp < head.timestamp)
        {
            debug!(from = %head.timestamp, to = %reset.timestamp, "resetting the log's time");
            self.order(
                state,
                Action::Amend(StreamId::LOG, Amendment::ResetTime(reset.timestamp)),
                now,
            );
        }
    }

    /// Orders every pending entry. Returns false if the ceiling, the time or a payload holds one
    /// back.
    pub fn order_all(&mut self, state: &mut State, buffers: &PayloadBuffers, now: Now) -> bool {
        while self.order_some(state, buffers, now) {}
        self.pending.is_empty()
    }

    /// Orders one batch of the oldest pending entries, if there are any that may be.
    fn order_some(&mut self, state: &mut State, buffers: &PayloadBuffers, now: Now) -> bool {
        state.time.take_if(|time| !time.is_valid(now));
        let mut spans = std::mem::take(&mut self.spans);
        assert!(spans.is_empty(), "a span is ordered once");
        let (mut bytes, mut room) = (0, self.room(state));
        let oldest = self.pending.front().map_or(now.monotonic, |pending| pending.since);
        while bytes < BATCH_BYTES && self.is_next_ready(buffers, room) {
            let pending = self.pending.pop_front().expect("it is ready");
            let arrival = &pending.arrival;
            (bytes, room) = (bytes + pending.weight_bytes(), room - arrival.records);
            spans.pop_if(|span| span.writer == arrival.writer);
            spans.push(Span { writer: arrival.writer, last: arrival.last });
        }
        if bytes > 0 {
            self.order(state, Action::Place(spans.as_bytes()), now);
            self.unfinal.push_back((state.ledger.head().batch, oldest));
        }
        self.pending_bytes -= bytes;
        assert_eq!(self.pending.is_empty(), self.pending_bytes == 0, "every entry has a weight");
        self.eager &= !self.pending.is_empty();
        spans.clear();
        self.spans = spans;
        bytes > 0
    }

    /// The positions that it may give out: those under the ceiling, once it knows the time.
    fn room(&self, state: &State) -> u64 {
        state.time.map_or(0, |_| self.cluster.ceiling.since(state.ledger.head().position))
    }

    #[inline]
    fn is_next_ready(&self, buffers: &PayloadBuffers, room: u64) -> bool {
        let next = self.pending.front().map(|next| &next.arrival);
        next.is_some_and(|next| next.records <= room && buffers.has_payload(next, &self.cluster))
    }

    pub fn deadline(&self, state: &State, buffers: &PayloadBuffers) -> Option<Monotonic> {
        self.is_next_ready(buffers, self.room(state)).then_some(self.due)
    }

    /// Whether a writer waits for the position of a pending entry.
    #[inline]
    pub fn has_eager(&self) -> bool {
        self.eager
    }

    /// Orders one batch, if that is urgent or due. Returns whether it did.
    #[inline]
    pub fn poll(
        &mut self,
        state: &mut State,
        buffers: &PayloadBuffers,
        is_urgent: bool,
        now: Now,
    ) -> bool {
        let is_due = is_urgent || self.pending_bytes >= LAZY_BYTES || now.monotonic >= self.due;
        !self.pending.is_empty() && is_due && self.order_some(state, buffers, now)
    }

    /// Measures how long the entries of the batches through `final_batch` took to get there.
    #[inline]
    pub fn handle_final(&mut self, state: &mut State, final_batch: BatchNumber, now: Now) {
        while let Some((_, since)) = self.unfinal.pop_front_if(|(batch, _)| *batch <= final_batch) {
            state.metrics.ordering.record(now.monotonic.since(since));
        }
    }
}
