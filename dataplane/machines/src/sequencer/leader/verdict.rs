//! Split entries whose payload is not where it should be.
//!
//! The leader orders a split entry only once f + 1 payload buffers have its payload. If that takes
//! too long, it fences the writer in every node's payload buffer, and counts the nodes that *may*
//! have acknowledged the payload. Of the shard's replicas since it was sent, these are the ones
//! that have it, may have lost it, or do not answer.
//!
//! | That makes                  | And so                                                       |
//! |-----------------------------|--------------------------------------------------------------|
//! | up to f                     | It never can be acknowledged. A *no-op*: its writer expires  |
//! | more, and one has it        | The leader passes it on to the replicas, and then orders it  |
//! | more, and some are silent   | The leader waits for those                                   |
//! | more, and all have answered | More than f nodes have lost it. The log needs a gap          |
//!
//! A no-op takes no position. Neither it nor any later entry of its writer was acknowledged, so a
//! client that is alive sends them again as another writer's, in their order.

use std::collections::BTreeSet;

use tailrace_wire::control::{SequencerReport, Shortage};
use tailrace_wire::limits::MIB;
use tailrace_wire::message::{Await, Entrants, Lack, Span};
use tailrace_wire::record::Ticket;
use tailrace_wire::{ClusterState, Monotonic, NodeId, Outbox, ShardId};
use tracing::debug;
use zerocopy::IntoBytes;

use super::Context;
use super::order::Pending;
use super::payload_buffers::{PayloadBuffer, PayloadBuffers, faults};
use crate::sequencer::ledger::Arrival;

/// How long a split entry may hold the log up before it gets its verdict.
const WAIT_NS: u64 = 200_000_000;
/// One that has only queued for that long, behind full payload buffers, gets this much more.
const GRACE_NS: u64 = 30_000_000;
/// How long it waits for silent payload buffers before it tells the controller.
const UNHEARD_NS: u64 = 2_000_000_000;
/// How often the leader looks at what it waits for.
const LOOK_NS: u64 = 5_000_000;
/// A payload buffer that is this far behind is sent no more, since every look would repeat it.
const BACKLOG_BYTES_MAX: usize = MIB / 4;

/// The leader's search for missing payloads. It is idle while none is missing.
#[derive(Default)]
pub(super) struct PayloadSearch {
    /// The payloads that it asks for at a time. A full payload buffer keeps room for more.
    look_bytes: usize,
    next_look: Option<Monotonic>,
    /// The shards for which it wants to hear from every node's payload buffer.
    queried_shards: BTreeSet<ShardId>,
    shortage: Option<Shortage>,
    short_since: Option<Monotonic>,
    has_news: bool,
    /// These two are kept only for their memory. `spans` is empty between calls.
    spans: Vec<Span>,
    awaited: Vec<(ShardId, Span)>,
}

impl PayloadSearch {
    pub fn new(look_bytes: usize) -> Self {
        Self { look_bytes, ..Self::default() }
    }

    pub fn deadline(&self) -> Option<Monotonic> {
        self.next_look
    }

    pub fn report(&self, report: &mut SequencerReport) {
        report.queried_shards = self.queried_shards.iter().copied().collect();
        report.shortage = self.shortage;
    }

    /// Returns whether its report has changed since the last call.
    #[inline]
    pub fn poll_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// The payload buffers in `answered` all lack a payload that may have been acknowledged.
    fn note_shortage<'a>(
        &mut self,
        answered: impl Iterator<Item = &'a PayloadBuffer> + Clone,
        cluster: &ClusterState,
    ) {
        let has_answered = |&node| answered.clone().any(|buffer| buffer.node == node);
        let is_lost = cluster.members.keys().all(has_answered);
        self.shortage =
            self.shortage.max(Some(if is_lost { Shortage::Lost } else { Shortage::Unheard }));
    }

    /// Returns whether it did anything.
    #[inline]
    pub fn poll(&mut self, context: &mut Context, outbox: &mut dyn Outbox) -> bool {
        let Context { orderer, buffers, now, .. } = context;
        let now = *now;
        let head = orderer
            .pending()
            .front()
            .filter(|head| !buffers.has_payload(&head.arrival, orderer.cluster()));
        if head.is_none() && buffers.lacks(&orderer.cluster().layout).next().is_none() {
            self.has_news |= !self.queried_shards.is_empty();
            self.queried_shards.clear();
            (self.next_look, self.shortage, self.short_since) = (None, None, None);
            return false;
        }
        let time = *self.next_look.get_or_insert(now.monotonic.plus(LOOK_NS));
        if now.monotonic < time {
            return false;
        }
        let (head, before) = (head.cloned(), (self.queried_shards.len(), self.shortage));
        (self.next_look, self.shortage) = (Some(now.monotonic.plus(LOOK_NS)), None);
        for (shard, lack) in Vec::from_iter(buffers.lacks(&orderer.cluster().layout)) {
            self.supply_ordered(context, shard, lack, outbox);
        }
        if let Some(Pending { arrival, since, awaited, .. }) = head {
            self.supply_pending(context, outbox);
            let has_had_grace = awaited.is_some_and(|time| now.monotonic.since(time) >= GRACE_NS);
            if now.monotonic.since(since) >= WAIT_NS && has_had_grace {
                self.judge(context, &arrival, outbox);
            }
        }
        let Self { shortage, short_since, .. } = self;
        *short_since = shortage.and(short_since.or(Some(now.monotonic)));
        let is_early = short_since.is_some_and(|since| now.monotonic.since(since) < UNHEARD_NS);
        shortage.take_if(|shortage| *shortage == Shortage::Unheard && is_early);
        if before != (self.queried_shards.len(), self.shortage) {
            debug!(shards = ?self.queried_shards, shortage = ?self.shortage, "payloads are missing");
            self.has_news = true;
        }
        true
    }

    /// A replica that is new, or has lost its payload buffer, lacks payloads that are already in
    /// the log.
    fn supply_ordered(
        &mut self,
        context: &mut Context,
        shard: ShardId,
        lack: Lack,
        outbox: &mut dyn Outbox,
    ) {
        let Context { state, orderer, buffers, .. } = context;
        buffers.settle(state, false, outbox);
        self.queried_shards.insert(shard);
        let of_shard = buffers.of(shard);
        let is_ordered = |arrival: &&Arrival| {
            state
                .ledger
                .writers()
                .get(arrival.writer)
                .is_some_and(|writer| arrival.last <= writer.ordered().entry)
        };
        let arrivals = state.ledger.arrivals().iter().filter(is_ordered);
        let is_of_shard =
            |arrival: &&Arrival| arrival.ticket.is_some_and(|ticket| ticket.shard == shard);
        let mut arrivals = arrivals
            .filter(is_of_shard)
            .skip_while(|arrival| (arrival.writer, arrival.first) != (lack.writer, lack.entry))
            .peekable();
        if lack.entry <= state.ledger.freed_entry(lack.writer) || arrivals.peek().is_none() {
            return;
        }
        if of_shard.iter().any(|buffer| buffer.holds(lack.writer, lack.entry)) {
            let mut budget = Budget(self.look_bytes);
            let wanted =
                Vec::from_iter(arrivals.take_while(|arrival| budget.take(arrival)).cloned());
            return recall(context, wanted.iter(), outbox);
        }
        // A payload buffer may have let go of it, for an earlier leader that had freed it.
        if buffers.freed() <= state.ledger.freed().position {
            self.note_shortage(of_shard.iter(), orderer.cluster());
        }
    }

    fn supply_pending(&mut self, context: &mut Context, outbox: &mut dyn Outbox) {
        let Context { state, orderer, buffers, now } = context;
        let (mut budget, mut overdue) = (Budget(self.look_bytes), Vec::new());
        self.awaited.clear();
        let count =
            orderer.pending().iter().take_while(|pending| budget.take(&pending.arrival)).count();
        orderer.mark_awaited(count, *now);
        for Pending { arrival, since, .. } in orderer.pending().range(..count) {
            let Some(Ticket { shard, .. }) =
                arrival.ticket.filter(|_| !buffers.has_payload(arrival, orderer.cluster()))
            else {
                continue;
            };
            self.queried_shards.insert(shard);
            self.awaited.pop_if(|(awaited_shard, span)| {
                (*awaited_shard, span.writer) == (shard, arrival.writer)
            });
            self.awaited.push((shard, Span { writer: arrival.writer, last: arrival.last }));
            // Its writer may have finished with it before such a payload buffer was a replica.
            let is_new = |buffer: &PayloadBuffer| {
                buffer.joined > *since
                    && orderer.cluster().layout.replica(shard, buffer.node).is_some()
            };
            if now.monotonic.since(*since) >= WAIT_NS / 2 || buffers.of(shard).iter().any(is_new) {
                overdue.push(arrival.clone());
            }
        }
        for &shard in &self.queried_shards {
            let spans = &mut self.spans;
            for &(_, span) in
                self.awaited.iter().filter(|(awaited_shard, _)| *awaited_shard == shard)
            {
                spans.pop_if(|last| last.writer == span.writer);
                spans.push(span);
            }
            for buffer in buffers.of(shard).iter().filter(|_| !spans.is_empty()) {
                if outbox.backlog_bytes(buffer.link) < BACKLOG_BYTES_MAX {
                    outbox.send(buffer.link, state.view, &Await::default(), spans.as_bytes());
                }
            }
            spans.clear();
        }
        recall(context, overdue.iter(), outbox);
    }

    fn judge(&mut self, context: &mut Context, arrival: &Arrival, outbox: &mut dyn Outbox) {
        let Context { state, orderer, buffers, now } = context;
        let &Arrival { writer, first: entry, ticket: Some(ticket), .. } = arrival else { return };
        state.ledger.writer_mut(writer).into_iter().for_each(|writer| writer.begin_closing());
        for buffer in buffers.of_mut(ticket.shard) {
            buffer.fence(state.view, writer, outbox);
        }
        let of_shard = buffers.of(ticket.shard);
        let fenced = || of_shard.iter().filter(|buffer| buffer.has_fenced(writer));
        let holders = fenced().filter(|buffer| buffer.holds(writer, entry)).count();
        let (mut suspects, mut silent, mut cleared, mut torn) = (0, 0, 0, 0);
        for node in self::suspects(orderer.cluster(), buffers, ticket) {
            let buffer = fenced().find(|buffer| buffer.node == node);
            let is_whole = |buffer: &&PayloadBuffer| buffer.born <= ticket.view;
            let clear = buffer.filter(|buffer| !buffer.holds(writer, entry)).filter(is_whole);
            (suspects, silent) = (suspects + 1, silent + usize::from(buffer.is_none()));
            cleared += usize::from(clear.is_some());
            torn += usize::from(clear.is_some_and(|buffer| buffer.torn > ticket.view));
        }
        assert!(torn <= cleared && cleared + silent <= suspects, "a node is counted once");
        // A spool that was read at a start may be short, so the others' word comes first.
        cleared -= if silent > 0 || holders > 0 { torn } else { 0 };
        if suspects - cleared <= faults(orderer.cluster()) {
            debug!(name: "NoOp", %writer, %entry, suspects, cleared, silent, holders, "a split entry becomes a no-op");
            orderer.abandon(state, writer, *now);
        } else if holders == 0 {
            self.note_shortage(fenced(), orderer.cluster());
        }
    }
}

/// The bytes that one look has left to deal with.
struct Budget(usize);

impl Budget {
    fn take(&mut self, Arrival { bytes, ticket, .. }: &Arrival) -> bool {
        let had_room = self.0 > 0;
        self.0 =
            self.0.saturating_sub(bytes.len() + ticket.map_or(0, |ticket| ticket.bytes as usize));
        had_room
    }
}

/// Asks for the payloads that some payload buffer has and some replica lacks.
fn recall<'a>(
    context: &mut Context,
    arrivals: impl Iterator<Item = &'a Arrival>,
    outbox: &mut dyn Outbox,
) {
    let Context { state, orderer, buffers, .. } = context;
    let mut recalls = Vec::<(ShardId, usize, Entrants)>::new();
    for &Arrival { writer, first, ticket, .. } in arrivals {
        let Some(Ticket { shard, .. }) = ticket else { continue };
        let of_shard = buffers.of(shard);
        let is_short = |buffer: &PayloadBuffer| {
            !buffer.holds(writer, first)
                && orderer.cluster().layout.replica(shard, buffer.node).is_some()
                && outbox.backlog_bytes(buffer.link) < BACKLOG_BYTES_MAX
        };
        let source = of_shard
            .iter()
            .position(|buffer| buffer.holds(writer, first) && !buffer.is_recalling());
        let Some(source) = source.filter(|_| of_shard.iter().any(is_short)) else {
            continue;
        };
        match recalls.last_mut() {
            Some((last_shard, last_source, entrants))
                if (*last_shard, *last_source, entrants.writer, entrants.last.next())
                    == (shard, source, writer, first) =>
            {
                entrants.last = first
            }
            _ => recalls.push((shard, source, Entrants { writer, first, last: first })),
        }
    }
    for (shard, source, entrants) in recalls {
        debug!(name: "PayloadRecalled", %shard, writer = %entrants.writer, first = %entrants.first, last = %entrants.last, "recalling a payload from a payload buffer");
        buffers.of_mut(shard)[source].recall(state.view, entrants, outbox);
    }
}

/// The nodes whose acknowledgement of this payload a client could have had, or may yet get.
fn suspects(
    cluster: &ClusterState,
    buffers: &PayloadBuffers,
    Ticket { shard, view, .. }: Ticket,
) -> impl Iterator<Item = NodeId> {
    let members = cluster.members.iter().filter(move |&(&node, member)| {
        member.served >= view
            || cluster.layout.replica(shard, node).is_some()
            || buffers.has_entrusted(shard, node)
    });
    members.map(|(&node, _)| node)
}
