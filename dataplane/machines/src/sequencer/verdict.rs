//! Split entries whose payload is not where it should be.
//!
//! The leader orders a split entry only once f + 1 payload buffers have its payload. If that takes too long,
//! it fences the writer in every node's payload buffer, and counts the nodes that *may* have acknowledged the
//! payload. Of the shard's replicas since it was sent, these are the ones that have it, may have
//! lost it, or do not answer.
//!
//! | That makes | And so                                                                       |
//! |------------|------------------------------------------------------------------------------|
//! | up to f    | It never was acknowledged, and never can be. It is a *no-op*: its writer expires |
//! | more, and a payload buffer has it | The leader passes it on to the replicas, and then orders it     |
//! | more, and some are silent | The leader waits for those                                    |
//! | more, and all have answered | More than f nodes have lost it. The log needs a gap         |
//!
//! A no-op takes no position. Neither it nor any later entry of its writer was acknowledged, so a
//! client that is alive sends them again as another writer's, in their order.

use std::collections::BTreeSet;

use tailrace_wire::control::Shortage;
use tailrace_wire::limits::MIB;
use tailrace_wire::message::{Await, Entrants, Fence, Lack, Recall, Span};
use tailrace_wire::probe::{Bug, has_bug};
use tailrace_wire::record::Ticket;
use tailrace_wire::{Action, Duty, Ending, Monotonic, NodeId, Now, Outbox, ShardId};
use tracing::debug;
use zerocopy::IntoBytes;

use super::State;
use super::ledger::Arrival;
use super::order::{Leader, Pending};
use super::payload_buffers::PayloadBuffer;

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

#[derive(Default)]
pub(super) struct Inquiry {
    pub next_look: Option<Monotonic>,
    /// The shards for which it wants to hear from every node's payload buffer.
    pub queried_shards: BTreeSet<ShardId>,
    pub shortage: Option<Shortage>,
    short_since: Option<Monotonic>,
}

impl Leader {
    #[inline]
    pub(super) fn has_payload(&self, arrival: &Arrival) -> bool {
        arrival.ticket.is_none_or(|ticket| {
            let payload_buffers = self.payload_buffers.of(ticket.shard).iter();
            let holders = payload_buffers
                .filter(|payload_buffer| payload_buffer.holds(arrival.writer, arrival.first));
            holders
                .filter(|payload_buffer| self.will_stay(ticket.shard, payload_buffer.node))
                .count()
                > self.faults()
        })
    }

    /// A node that is leaving, and is no replica, may be gone before it has passed a payload on.
    #[inline]
    fn will_stay(&self, shard: ShardId, node: NodeId) -> bool {
        self.cluster.layout.replica(shard, node).is_some()
            || self.cluster.members.get(&node).is_some_and(|member| member.duty < Duty::Leaving)
    }

    fn faults(&self) -> usize {
        self.cluster.view.sequencers.len() - 1
    }

    /// Returns whether it did anything.
    #[inline]
    pub(super) fn inquire(&mut self, state: &mut State, now: Now, outbox: &mut dyn Outbox) -> bool {
        let head = self.pending.front().filter(|head| !self.has_payload(&head.arrival));
        if head.is_none() && self.payload_buffers.lacks(&self.cluster.layout).next().is_none() {
            self.has_news |= !self.inquiry.queried_shards.is_empty();
            self.inquiry = Inquiry::default();
            return false;
        }
        let time = *self.inquiry.next_look.get_or_insert(now.monotonic.plus(LOOK_NS));
        if now.monotonic < time {
            return false;
        }
        let (head, before) =
            (head.cloned(), (self.inquiry.queried_shards.len(), self.inquiry.shortage));
        (self.inquiry.next_look, self.inquiry.shortage) = (Some(now.monotonic.plus(LOOK_NS)), None);
        for (shard, lack) in Vec::from_iter(self.payload_buffers.lacks(&self.cluster.layout)) {
            self.supply_ordered(state, shard, lack, outbox);
        }
        if let Some(Pending { arrival, since, awaited, .. }) = head {
            self.supply_pending(state, now, outbox);
            let has_had_grace = awaited.is_some_and(|time| now.monotonic.since(time) >= GRACE_NS);
            if now.monotonic.since(since) >= WAIT_NS && has_had_grace {
                self.judge(state, &arrival, now, outbox);
            }
        }
        let Inquiry { shortage, short_since, .. } = &mut self.inquiry;
        *short_since = shortage.and(short_since.or(Some(now.monotonic)));
        let is_early = short_since.is_some_and(|since| now.monotonic.since(since) < UNHEARD_NS);
        shortage.take_if(|shortage| *shortage == Shortage::Unheard && is_early);
        self.has_news |= before != (self.inquiry.queried_shards.len(), self.inquiry.shortage);
        true
    }

    /// A replica that is new, or has lost its payload buffer, lacks payloads that are already in the log.
    fn supply_ordered(
        &mut self,
        state: &State,
        shard: ShardId,
        lack: Lack,
        outbox: &mut dyn Outbox,
    ) {
        self.payload_buffers.settle(state, false, outbox);
        self.inquiry.queried_shards.insert(shard);
        let payload_buffers = self.payload_buffers.of(shard);
        let is_ordered = |arrival: &&Arrival| {
            state
                .ledger
                .writers
                .get(&arrival.writer)
                .is_some_and(|writer| arrival.last <= writer.ordered.entry)
        };
        let arrivals = state.ledger.arrivals.iter().filter(is_ordered);
        let is_its =
            |arrival: &&Arrival| arrival.ticket.is_some_and(|ticket| ticket.shard == shard);
        let mut arrivals = arrivals
            .filter(is_its)
            .skip_while(|arrival| (arrival.writer, arrival.first) != (lack.writer, lack.entry))
            .peekable();
        if lack.entry <= state.ledger.freed_entry(lack.writer) || arrivals.peek().is_none() {
            return;
        }
        if payload_buffers
            .iter()
            .any(|payload_buffer| payload_buffer.holds(lack.writer, lack.entry))
        {
            let mut room = Room(self.look_bytes);
            let wanted = Vec::from_iter(arrivals.take_while(|arrival| room.take(arrival)).cloned());
            return self.recall(state, wanted.iter(), outbox);
        }
        // A payload buffer may have let go of it, for an earlier leader that had freed it.
        if self.payload_buffers.freed <= state.ledger.freed.position {
            self.note_shortage(payload_buffers.len());
        }
    }

    fn supply_pending(&mut self, state: &State, now: Now, outbox: &mut dyn Outbox) {
        let (mut room, mut overdue) = (Room(self.look_bytes), Vec::new());
        self.awaited.clear();
        let count = self.pending.iter().take_while(|pending| room.take(&pending.arrival)).count();
        self.pending
            .range_mut(..count)
            .for_each(|pending| _ = pending.awaited.get_or_insert(now.monotonic));
        for Pending { arrival, since, .. } in self.pending.range(..count) {
            let Some(Ticket { shard, .. }) = arrival.ticket.filter(|_| !self.has_payload(arrival))
            else {
                continue;
            };
            self.inquiry.queried_shards.insert(shard);
            self.awaited.pop_if(|(other, span)| (*other, span.writer) == (shard, arrival.writer));
            self.awaited.push((shard, Span { writer: arrival.writer, last: arrival.last }));
            // Its writer may have finished with it before such a payload buffer was a replica.
            let is_new = |payload_buffer: &PayloadBuffer| {
                payload_buffer.joined > *since
                    && self.cluster.layout.replica(shard, payload_buffer.node).is_some()
            };
            if now.monotonic.since(*since) >= WAIT_NS / 2
                || self.payload_buffers.of(shard).iter().any(is_new)
            {
                overdue.push(arrival.clone());
            }
        }
        for &shard in &self.inquiry.queried_shards {
            let spans = &mut self.spans;
            for &(_, span) in self.awaited.iter().filter(|(other, _)| *other == shard) {
                spans.pop_if(|last| last.writer == span.writer);
                spans.push(span);
            }
            for payload_buffer in
                self.payload_buffers.of(shard).iter().filter(|_| !spans.is_empty())
            {
                if outbox.backlog_bytes(payload_buffer.link) < BACKLOG_BYTES_MAX {
                    outbox.send(
                        payload_buffer.link,
                        state.view,
                        &Await::default(),
                        spans.as_bytes(),
                    );
                }
            }
            spans.clear();
        }
        self.recall(state, overdue.iter(), outbox);
    }

    /// Asks for the payloads that some payload buffer has and some replica lacks.
    fn recall<'a>(
        &mut self,
        state: &State,
        arrivals: impl Iterator<Item = &'a Arrival>,
        outbox: &mut dyn Outbox,
    ) {
        let mut recalls = Vec::<(ShardId, usize, Entrants)>::new();
        for &Arrival { writer, first, ticket, .. } in arrivals {
            let Some(Ticket { shard, .. }) = ticket else { continue };
            let payload_buffers = self.payload_buffers.of(shard);
            let is_short = |payload_buffer: &PayloadBuffer| {
                !payload_buffer.holds(writer, first)
                    && self.cluster.layout.replica(shard, payload_buffer.node).is_some()
                    && outbox.backlog_bytes(payload_buffer.link) < BACKLOG_BYTES_MAX
            };
            let source = payload_buffers.iter().position(|payload_buffer| {
                payload_buffer.holds(writer, first) && payload_buffer.recalls == 0
            });
            let Some(source) = source.filter(|_| payload_buffers.iter().any(is_short)) else {
                continue;
            };
            match recalls.last_mut() {
                Some((own, from, run))
                    if (*own, *from, run.writer, run.last.next())
                        == (shard, source, writer, first) =>
                {
                    run.last = first
                }
                _ => recalls.push((shard, source, Entrants { writer, first, last: first })),
            }
        }
        for (shard, source, entrants) in recalls {
            debug!(name: "PayloadRecalled", "recalling a payload from a payload buffer");
            let source = &mut self.payload_buffers.of_mut(shard)[source];
            source.recalls += 1;
            outbox.send(source.link, state.view, &Recall { entrants }, &[]);
        }
    }

    fn judge(&mut self, state: &mut State, arrival: &Arrival, now: Now, outbox: &mut dyn Outbox) {
        let &Arrival { writer, first: entry, ticket: Some(ticket), .. } = arrival else { return };
        state.ledger.writers.entry(writer).and_modify(|writer| writer.is_closing = true);
        for payload_buffer in self.payload_buffers.of_mut(ticket.shard) {
            if payload_buffer.fence.is_none_or(|(fenced, has)| has && fenced != writer) {
                payload_buffer.fence = Some((writer, false));
                outbox.send(payload_buffer.link, state.view, &Fence { writer }, &[]);
            }
        }
        let payload_buffers = self.payload_buffers.of(ticket.shard);
        let fenced = || {
            payload_buffers
                .iter()
                .filter(|payload_buffer| payload_buffer.fence == Some((writer, true)))
        };
        let holders = fenced().filter(|payload_buffer| payload_buffer.holds(writer, entry)).count();
        let (mut suspects, mut silent, mut cleared, mut torn) = (0, 0, 0, 0);
        for node in self.suspects(ticket) {
            let payload_buffer = fenced().find(|payload_buffer| payload_buffer.node == node);
            let is_whole = |payload_buffer: &&PayloadBuffer| {
                payload_buffer.born <= ticket.view || has_bug(Bug::TrustEmptiedPayloadBuffer)
            };
            let clear = payload_buffer
                .filter(|payload_buffer| !payload_buffer.holds(writer, entry))
                .filter(is_whole);
            (suspects, silent) = (suspects + 1, silent + usize::from(payload_buffer.is_none()));
            cleared += usize::from(clear.is_some());
            torn +=
                usize::from(clear.is_some_and(|payload_buffer| payload_buffer.torn > ticket.view));
        }
        // A spool that was read at a start may be short, so the others' word comes first.
        cleared -= if (silent > 0 || holders > 0) && !has_bug(Bug::TrustEmptiedPayloadBuffer) {
            torn
        } else {
            0
        };
        let (is_no_op, answered) = (suspects - cleared <= self.faults(), fenced().count());
        if is_no_op || has_bug(Bug::NoOpOnOneWord) && cleared > 0 {
            debug!(name: "NoOp", "a split entry becomes a no-op");
            self.drop_pending(writer);
            self.order(state, Action::CloseWriter(writer, Ending::Expired), now);
        } else if holders == 0 {
            self.note_shortage(answered);
        }
    }

    /// The nodes whose acknowledgement of this payload a client could have had, or may yet get.
    fn suspects(&self, Ticket { shard, view, .. }: Ticket) -> impl Iterator<Item = NodeId> {
        let members = self.cluster.members.iter().filter(move |&(&node, member)| {
            member.served >= view
                || self.cluster.layout.replica(shard, node).is_some()
                || self.payload_buffers.entrusted.contains(&(shard, node))
        });
        members.map(|(&node, _)| node)
    }

    /// No payload buffer has a payload that may have been acknowledged, and this many have said so.
    fn note_shortage(&mut self, answered: usize) {
        let is_lost = answered >= self.cluster.members.len();
        self.inquiry.shortage = self.inquiry.shortage.max(Some(if is_lost {
            Shortage::Lost
        } else {
            Shortage::Unheard
        }));
    }
}

/// The bytes that one look has left to deal with.
struct Room(usize);

impl Room {
    fn take(&mut self, Arrival { bytes, ticket, .. }: &Arrival) -> bool {
        let had_room = self.0 > 0;
        self.0 =
            self.0.saturating_sub(bytes.len() + ticket.map_or(0, |ticket| ticket.bytes as usize));
        had_room
    }
}
