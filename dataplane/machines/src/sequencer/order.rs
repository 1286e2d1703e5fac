//! The leader's ordering. A batch is final once every follower has it, and only then does anyone
//! outside the sequencers learn of it.

use std::collections::VecDeque;
use std::sync::Arc;

use tailrace_wire::catalog::Amendment;
use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::message::{Demand, Echo, Fetch, Ordered, Outcomes, Span, Stored};
use tailrace_wire::probe::{Bug, has_bug};
use tailrace_wire::{
    Action, BatchNumber, ClusterState, Endpoint, Frame, Handled, LinkId, Malformed, Message,
    Monotonic, NodeId, Now, OpenFrame, Outbox, Round, Service, ShardId, StreamId, ViewNumber,
    WriterId,
};
use tracing::trace;
use zerocopy::IntoBytes;

use super::backup::Backups;
use super::expiry::Expiry;
use super::feed::Feed;
use super::followers::Followers;
use super::ledger::{Arrival, Ledger, Writer};
use super::payload_buffers::PayloadBuffers;
use super::queries::{Answer, Deferred};
use super::relayed::Relayed;
use super::verdict::Inquiry;
use super::{State, follow};
use crate::Tuning;

/// With nobody waiting, entries are ordered when they are this old or this many.
const LAZY_NS: u64 = 10_000_000;
/// Under load, a slice of this size fits the gap before the next appends, and is still in the
/// CPU's cache when it goes to the shards.
const LAZY_BYTES: usize = 64 * KIB;
/// A batch takes no more entries once it is this large.
const BATCH_BYTES: usize = MIB;
/// Past this many batches that are not final, urgent entries gather instead of each taking one.
const URGENT_BATCHES_MAX: u64 = 32;

#[derive(Clone)]
pub(super) struct Pending {
    pub arrival: Arrival,
    /// Its place among all of this leader's, and when it came.
    pub number: u64,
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

pub(super) struct Leader {
    pub relayed: Relayed,
    pub cluster: Arc<ClusterState>,
    followers: Followers,
    pub feed: Feed,
    pub payload_buffers: PayloadBuffers,
    pub inquiry: Inquiry,
    /// The payloads that it asks for at a time. A full payload buffer keeps room for more.
    pub look_bytes: usize,
    pub expiry: Expiry,
    pub backups: Backups,
    /// The stream that the round of retention has got to.
    pub retaining: Option<StreamId>,
    /// Whether its report should not wait for a tick.
    pub has_news: bool,
    pub pending: VecDeque<Pending>,
    pub arrivals: u64,
    pending_bytes: usize,
    /// When the pending entries are ordered at the latest.
    due: Monotonic,
    /// Whether a writer waits for the position of one of them.
    eager: bool,
    final_batch: BatchNumber,
    /// The later batches that place entries, and when the oldest of those came.
    unfinal: VecDeque<(BatchNumber, Monotonic)>,
    /// The last round that was begun.
    pub round: Round,
    pub answers: VecDeque<Answer>,
    pub deferred: VecDeque<Deferred>,
    /// These three are kept only for their memory. `spans` is empty between calls.
    pub spans: Vec<Span>,
    pub awaited: Vec<(ShardId, Span)>,
    payload: Vec<u8>,
}

impl Leader {
    /// The leader of a view that every member has installed, so that all of its batches are final.
    pub fn new(cluster: &Arc<ClusterState>, ledger: &Ledger, tuning: Tuning, now: Now) -> Self {
        let mut leader = Self {
            cluster: cluster.clone(),
            followers: Followers::new(cluster, ledger.head.batch),
            feed: Feed::new(cluster),
            expiry: Expiry::default(),
            backups: Backups::new(),
            payload_buffers: PayloadBuffers::default(),
            relayed: Relayed::default(),
            inquiry: Inquiry::default(),
            look_bytes: tuning.window_bytes / 8,
            retaining: None,
            has_news: false,
            pending: VecDeque::new(),
            arrivals: 0,
            pending_bytes: 0,
            due: Monotonic(0),
            eager: false,
            final_batch: ledger.head.batch,
            unfinal: VecDeque::new(),
            round: Round(0),
            answers: VecDeque::new(),
            deferred: VecDeque::new(),
            spans: Vec::new(),
            awaited: Vec::new(),
            payload: Vec::new(),
        };
        leader.handle_arrivals(ledger.pending(), true, now);
        leader
    }

    pub fn handle_state(&mut self, cluster: &Arc<ClusterState>) {
        self.cluster = cluster.clone();
        self.feed.handle_state(cluster);
    }

    pub fn handle_tick(&mut self, state: &State, outbox: &mut dyn Outbox) {
        let ledger = &state.ledger;
        self.payload_buffers.settle(state, true, outbox);
        self.followers.handle_tick(ledger.head.batch, self.round, outbox);
        self.feed.handle_tick(ledger.counters(self.final_batch).position, outbox);
        if self.pending.front().is_some_and(|next| {
            next.arrival.records > self.cluster.ceiling.since(ledger.head.position)
        }) {
            trace!(name: "CeilingReached", "ordering waits for a higher ceiling");
        }
    }

    pub fn stuck_on(&self) -> Vec<NodeId> {
        let mut nodes = Vec::from_iter(self.followers.stuck_on().chain(self.feed.stuck_on()));
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    pub fn calls(&self) -> impl Iterator<Item = Endpoint> {
        self.followers.calls().chain(self.feed.calls())
    }

    pub fn handle_open(&mut self, link: LinkId, endpoint: Endpoint) {
        match endpoint.service {
            Service::Sequencer => self.followers.handle_open(link, endpoint),
            _ => self.feed.handle_open(link, endpoint),
        }
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.followers.handle_close(link);
        self.feed.handle_close(link);
        self.payload_buffers.handle_close(link);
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
                number: self.arrivals,
                since: now.monotonic,
                awaited: None,
            };
            (self.arrivals, self.eager) = (self.arrivals + 1, self.eager || eager);
            self.pending_bytes += pending.weight_bytes();
            self.pending.push_back(pending);
        }
    }

    /// Gives up the entries of a writer that is about to be closed.
    pub fn drop_pending(&mut self, writer: WriterId) {
        self.pending.retain(|pending| pending.arrival.writer != writer);
        self.pending_bytes = self.pending.iter().map(Pending::weight_bytes).sum();
    }

    /// Takes a message from a follower or a shard.
    pub fn handle_reply(
        &mut self,
        state: &State,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        match (frame.kind, self.followers.on(link)) {
            (Ordered::KIND, Some(follower)) => {
                follower.handle_ordered(frame.head()?, state.ledger.head.batch)?
            }
            (Echo::KIND, Some(follower)) => {
                follower.handle_echo(frame.head()?, state.ledger.head.batch)
            }
            (Fetch::KIND, Some(_)) => follow::send_entries(state, link, frame.head()?, outbox),
            (Stored::KIND | Demand::KIND, None) => {
                let was_full = self.feed.is_full();
                self.feed.handle_reply(link, frame)?;
                // Until the services hear of it, their writes use up the room that is left.
                self.has_news |= self.feed.is_full() != was_full;
            }
            _ => return Err(Malformed("a message that a leader does not take from this sender")),
        }
        Ok(Handled::Done)
    }

    /// Adds a batch to the order.
    pub fn order(&mut self, state: &mut State, action: Action, now: Now) {
        let head = state.ledger.head;
        let time = state.time.filter(|time| time.is_valid(now));
        let timestamp = time.map_or(head.timestamp, |time| time.timestamp(now).max(head.timestamp));
        let trims = state.ledger.catalog.versions.trims;
        self.payload.clear();
        let order = action.encode(head.batch.next(), head.position, timestamp, &mut self.payload);
        state.order(order, &self.payload);
        self.has_news |= state.ledger.catalog.versions.trims != trims;
    }

    /// Carries out a reset that the view starts with. To do that in two views is no harm.
    pub fn reset_time(&mut self, state: &mut State, now: Now) {
        let (head, reset) = (state.ledger.head, self.cluster.time_resets.last().copied());
        if let Some(reset) = reset.filter(|time_reset| {
            time_reset.position == head.position && time_reset.timestamp < head.timestamp
        }) {
            self.order(
                state,
                Action::Amend(StreamId::LOG, Amendment::ResetTime(reset.timestamp)),
                now,
            );
        }
    }

    /// Orders every pending entry. Returns false if the ceiling, the time or a payload holds one back.
    pub fn order_all(&mut self, state: &mut State, now: Now) -> bool {
        while self.order_some(state, now) {}
        self.pending.is_empty()
    }

    /// Orders one batch of the oldest pending entries, if there are any that may be.
    fn order_some(&mut self, state: &mut State, now: Now) -> bool {
        state.time.take_if(|time| !time.is_valid(now));
        let mut spans = std::mem::take(&mut self.spans);
        let (mut bytes, mut room) = (0, self.room(state));
        let oldest = self.pending.front().map_or(now.monotonic, |pending| pending.since);
        while bytes < BATCH_BYTES && self.is_next_ready(room) {
            let pending = self.pending.pop_front().expect("it is ready");
            let arrival = &pending.arrival;
            (bytes, room) = (bytes + pending.weight_bytes(), room - arrival.records);
            spans.pop_if(|span| span.writer == arrival.writer);
            spans.push(Span { writer: arrival.writer, last: arrival.last });
        }
        if bytes > 0 {
            self.order(state, Action::Place(spans.as_bytes()), now);
            self.unfinal.push_back((state.ledger.head.batch, oldest));
        }
        self.pending_bytes -= bytes;
        self.eager &= !self.pending.is_empty();
        spans.clear();
        self.spans = spans;
        bytes > 0
    }

    /// The positions that it may give out: those under the ceiling, once it knows the time.
    fn room(&self, state: &State) -> u64 {
        state.time.map_or(0, |_| self.cluster.ceiling.since(state.ledger.head.position))
    }

    #[inline]
    fn is_next_ready(&self, room: u64) -> bool {
        let next = self.pending.front().map(|next| &next.arrival);
        next.is_some_and(|next| next.records <= room && self.has_payload(next))
    }

    pub fn deadline(&self, state: &State) -> Option<Monotonic> {
        let due = self.is_next_ready(self.room(state)).then_some(self.due);
        due.into_iter().chain(self.inquiry.next_look).min()
    }

    #[inline]
    pub fn poll(&mut self, state: &mut State, now: Now, outbox: &mut dyn Outbox) -> bool {
        let has_room = state.ledger.head.batch.since(self.final_batch) < URGENT_BATCHES_MAX;
        let urgent =
            (self.eager || self.feed.has_demand() || !self.deferred.is_empty()) && has_room;
        let due = urgent || self.pending_bytes >= LAZY_BYTES || now.monotonic >= self.due;
        let mut worked = !self.pending.is_empty() && due && self.order_some(state, now);
        worked |= self.inquire(state, now, outbox) | self.answer_deferred(state, now, outbox);
        if let Some(first) = self.retaining.take_if(|_| has_room) {
            (self.retaining, worked) = (self.retain(state, first, now), true);
        }
        if self.answers.back().is_some_and(|answer| answer.round > self.round) {
            self.round = self.round.next();
        }
        worked |= self.finalise(state, outbox);
        while let Some((_, since)) = self.unfinal.pop_front_if(|pair| pair.0 <= self.final_batch) {
            state.metrics.ordering.record(now.monotonic.since(since));
        }
        worked |= self.feed.poll(state, self.final_batch, outbox);
        worked | self.free(state, outbox) | self.followers.send(state, self.round, outbox)
    }

    #[inline]
    fn free(&mut self, state: &mut State, outbox: &mut dyn Outbox) -> bool {
        let before = state.ledger.freed.batch;
        while state.ledger.freed.batch < self.final_batch
            && let Some(end) = state.ledger.batches.front().map(|batch| batch.after.position)
            && (self.feed.has_stored(end) || end <= self.payload_buffers.freed)
        {
            state.ledger.free();
        }
        let has_freed = state.ledger.freed.batch > before;
        if has_freed {
            self.payload_buffers.settle(state, false, outbox);
        }
        has_freed
    }

    /// Moves `final_batch` on, and sends the outcomes and answers that waited for it.
    #[inline]
    fn finalise(&mut self, state: &mut State, outbox: &mut dyn Outbox) -> bool {
        let State { view, ledger, journal, .. } = state;
        let applied = self.followers.applied().filter(|_| !has_bug(Bug::ExposeBeforeAllAcks));
        let (applied, before) =
            (applied.fold(ledger.head.batch, Ord::min), (self.final_batch, self.answers.len()));
        while self.final_batch < applied
            && journal.is_durable(ledger.batch(self.final_batch.next()).location)
        {
            self.final_batch = self.final_batch.next();
            let batch = &ledger.batches[self.final_batch.since(ledger.freed.batch) as usize - 1];
            for piece in batch.pieces.iter().filter(|_| batch.has_eager) {
                let writer = ledger.writers.get_mut(&piece.writer).expect("its batch is not freed");
                self.reveal(*view, piece.writer, writer, outbox);
            }
        }
        let echoed = self.followers.echoed().fold(self.round, Ord::min);
        let is_due =
            |answer: &mut Answer| answer.batch <= self.final_batch && answer.round <= echoed;
        while let Some(answer) = self.answers.pop_front_if(is_due) {
            outbox.buffer(answer.link).extend_from_slice(&answer.frame);
        }
        before != (self.final_batch, self.answers.len())
    }

    /// Sends a writer those of its outcomes that are final and that it has not been sent.
    pub fn reveal(
        &self,
        view: ViewNumber,
        id: WriterId,
        writer: &mut Writer,
        outbox: &mut dyn Outbox,
    ) {
        let Some(link) = writer.route else { return };
        let unrevealed =
            writer.outcomes.partition_point(|(_, outcome)| outcome.entry <= writer.revealed);
        let buffer = outbox.buffer(link);
        let frame = OpenFrame::begin(buffer, view, &Outcomes { writer: id });
        for (_, outcome) in
            writer.outcomes.range(unrevealed..).take_while(|(batch, _)| *batch <= self.final_batch)
        {
            buffer.extend_from_slice(outcome.as_bytes());
            writer.revealed = outcome.entry;
        }
        frame.finish_unless_empty(buffer);
    }
}
