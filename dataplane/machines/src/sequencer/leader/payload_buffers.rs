//! What the leader knows of the shards' payload buffers, where the payloads of split entries wait.
//!
//! A payload buffer *joins* with all that it has, and then tells of each addition as it tells the
//! writer. It acknowledges only writers that the leader has *enrolled* on the same link. So a
//! leader that has heard from a payload buffer, and fenced a writer there, knows all that the
//! payload buffer has ever acknowledged or will.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use tailrace_wire::message::{Entrants, Fence, Held, Join, Lack, Recall, Recalled, Settled, Span};
use tailrace_wire::record::EntryRange;
use tailrace_wire::{
    ClusterState, Duty, EntryNumber, Frame, Layout, LinkId, Malformed, Message, Monotonic, NodeId,
    Now, Outbox, Position, ShardId, ViewNumber, WriterId, items,
};
use tracing::debug;
use zerocopy::IntoBytes;

use crate::sequencer::ledger::{Arrival, Ledger};
use crate::sequencer::state::State;

/// The ranges that one payload buffer may be known to have. Its memory holds far fewer.
const RANGES_MAX: usize = 1 << 20;

pub(super) struct PayloadBuffer {
    pub node: NodeId,
    pub link: LinkId,
    pub born: ViewNumber,
    pub torn: ViewNumber,
    pub joined: Monotonic,
    /// The first entry of each range, by its writer and its last.
    held: BTreeMap<(WriterId, EntryNumber), EntryNumber>,
    enrolled: BTreeSet<WriterId>,
    /// The last writer that it was told to fence, and whether it has.
    fence: Option<(WriterId, bool)>,
    /// The ordered entry that its shard cannot go on without.
    lacks: Option<Lack>,
    /// The recalls that it has yet to answer.
    recalls: usize,
}

impl PayloadBuffer {
    #[inline]
    pub fn holds(&self, writer: WriterId, entry: EntryNumber) -> bool {
        let range = self.held.range((writer, entry)..).next();
        range.is_some_and(|(&(owner, _), &first)| owner == writer && first <= entry)
    }

    /// Tells it to fence a writer, unless it has been told so or has yet to answer for another.
    pub fn fence(&mut self, view: ViewNumber, writer: WriterId, outbox: &mut dyn Outbox) {
        if self.fence.is_none_or(|(fenced, has)| has && fenced != writer) {
            debug!(%writer, node = %self.node, "fencing a writer in a payload buffer");
            self.fence = Some((writer, false));
            outbox.send(self.link, view, &Fence { writer }, &[]);
        }
    }

    pub fn has_fenced(&self, writer: WriterId) -> bool {
        self.fence == Some((writer, true))
    }

    /// Asks it for payloads, which the leader passes on to the replicas that lack them.
    pub fn recall(&mut self, view: ViewNumber, entrants: Entrants, outbox: &mut dyn Outbox) {
        self.recalls += 1;
        outbox.send(self.link, view, &Recall { entrants }, &[]);
    }

    pub fn is_recalling(&self) -> bool {
        self.recalls > 0
    }

    fn add(&mut self, Entrants { writer, mut first, mut last }: Entrants) -> Result<(), Malformed> {
        if first > last || self.held.len() >= RANGES_MAX {
            return Err(Malformed("a payload buffer has what it cannot have"));
        }
        let before = EntryNumber(first.0.saturating_sub(1));
        while let Some((&(owner, end), &start)) = self.held.range((writer, before)..).next()
            && owner == writer
            && start <= last.next()
        {
            self.held.remove(&(owner, end));
            (first, last) = (first.min(start), last.max(end));
        }
        self.held.insert((writer, last), first);
        Ok(())
    }

    /// Forgets what has been freed, and appends the spans of that.
    fn settle(&mut self, ledger: &Ledger, spans: &mut Vec<Span>) {
        self.held.retain(|&(writer, last), first| {
            let freed = ledger.freed_entry(writer);
            if freed >= *first && spans.last().is_none_or(|span| span.writer != writer) {
                spans.push(Span { writer, last: freed });
            }
            *first = freed.next().max(*first);
            last > freed
        });
    }
}

#[derive(Default)]
pub(super) struct PayloadBuffers {
    by_shard: BTreeMap<ShardId, Vec<PayloadBuffer>>,
    shards: FxHashMap<LinkId, ShardId>,
    /// Where this leader has enrolled any writer. A payload buffer may hear first that it is a
    /// replica.
    entrusted: BTreeSet<(ShardId, NodeId)>,
    /// An earlier leader has freed the log to here, and the payload buffers have let go of that.
    freed: Position,
    spans: Vec<Span>,
}

impl PayloadBuffers {
    pub fn takes(kind: u16) -> bool {
        matches!(kind, Join::KIND | Held::KIND | Fence::KIND | Lack::KIND | Recalled::KIND)
    }

    #[inline]
    pub fn of(&self, shard: ShardId) -> &[PayloadBuffer] {
        self.by_shard.get(&shard).map_or(&[], Vec::as_slice)
    }

    pub fn of_mut(&mut self, shard: ShardId) -> &mut [PayloadBuffer] {
        self.by_shard.get_mut(&shard).map_or(&mut [], Vec::as_mut_slice)
    }

    /// Whether an arrival may be ordered: it is inline, or f + 1 payload buffers have its payload.
    #[inline]
    pub fn has_payload(&self, arrival: &Arrival, cluster: &ClusterState) -> bool {
        arrival.ticket.is_none_or(|ticket| {
            let of_shard = self.of(ticket.shard).iter();
            let holders = of_shard.filter(|buffer| buffer.holds(arrival.writer, arrival.first));
            holders.filter(|buffer| Self::will_stay(cluster, ticket.shard, buffer.node)).count()
                > faults(cluster)
        })
    }

    /// A node that is leaving, and is no replica, may be gone before it has passed a payload on.
    #[inline]
    fn will_stay(cluster: &ClusterState, shard: ShardId, node: NodeId) -> bool {
        cluster.layout.replica(shard, node).is_some()
            || cluster.members.get(&node).is_some_and(|member| member.duty < Duty::Leaving)
    }

    /// Lets the payload buffer on `link` acknowledge a writer, if that is open. Returns whether it
    /// may.
    pub fn enrol(&mut self, ledger: &Ledger, link: LinkId, writer: WriterId) -> bool {
        let is_open = ledger.writers().get_open(writer).is_some_and(|writer| !writer.is_closing());
        let Some((shard, buffer)) = self.by_link(link).filter(|_| is_open) else { return false };
        buffer.enrolled.insert(writer);
        let node = buffer.node;
        self.entrusted.insert((shard, node));
        true
    }

    pub fn has_entrusted(&self, shard: ShardId, node: NodeId) -> bool {
        self.entrusted.contains(&(shard, node))
    }

    #[inline]
    pub fn freed(&self) -> Position {
        self.freed
    }

    /// What the replicas lack. A node that has since lost its replica needs nothing.
    pub fn lacks(&self, layout: &Layout) -> impl Iterator<Item = (ShardId, Lack)> {
        self.by_shard.iter().flat_map(move |(&shard, of_shard)| {
            let lack = move |buffer: &PayloadBuffer| {
                buffer.lacks.filter(|_| layout.replica(shard, buffer.node).is_some())
            };
            of_shard.iter().filter_map(lack).map(move |lack| (shard, lack))
        })
    }

    fn by_link(&mut self, link: LinkId) -> Option<(ShardId, &mut PayloadBuffer)> {
        let &shard = self.shards.get(&link)?;
        Some((shard, self.of_mut(shard).iter_mut().find(|buffer| buffer.link == link)?))
    }

    pub fn handle_close(&mut self, link: LinkId) {
        if let Some(shard) = self.shards.remove(&link) {
            self.by_shard
                .entry(shard)
                .and_modify(|of_shard| of_shard.retain(|buffer| buffer.link != link));
        }
    }

    pub fn handle_frame(
        &mut self,
        (link, node): (LinkId, NodeId),
        frame: Frame,
        layout: &Layout,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        if frame.kind == Join::KIND {
            return self.join((link, node), frame.split()?, layout, now, outbox);
        }
        // It may have joined again on a later link.
        let Some((shard, buffer)) = self.by_link(link) else { return Ok(()) };
        match frame.kind {
            Held::KIND => {
                buffer.add(frame.head::<Held>()?.entrants)?;
                buffer.lacks = buffer.lacks.filter(|lack| !buffer.holds(lack.writer, lack.entry));
            }
            Fence::KIND => {
                let Fence { writer } = frame.head()?;
                buffer.fence = buffer.fence.map(|(asked, has)| (asked, has || asked == writer));
            }
            Lack::KIND => {
                buffer.lacks = Some(frame.head::<Lack>()?)
                    .filter(|lack| !buffer.holds(lack.writer, lack.entry))
            }
            _ => {
                buffer.recalls = buffer.recalls.saturating_sub(1);
                let (Recalled { writer, first }, records) = frame.split()?;
                let entries =
                    if records.is_empty() { 0 } else { EntryRange::parse(records)?.entries };
                let is_short = |buffer: &&PayloadBuffer| {
                    !(0..entries).all(|at| buffer.holds(writer, first.plus(at)))
                };
                for buffer in self.of(shard).iter().filter(is_short) {
                    if layout.replica(shard, buffer.node).is_some() {
                        outbox.buffer(buffer.link).extend_from_slice(frame.bytes());
                    }
                }
            }
        }
        Ok(())
    }

    fn join(
        &mut self,
        (link, node): (LinkId, NodeId),
        (Join { shard, born, torn, freed }, held): (Join, &[u8]),
        layout: &Layout,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        if shard >= layout.shards.len() as u64 || self.shards.contains_key(&link) {
            return Err(Malformed("a payload buffer that cannot join"));
        }
        let shard = ShardId(shard as u16);
        if let Some(old) =
            self.of(shard).iter().find(|buffer| buffer.node == node).map(|old| old.link)
        {
            outbox.close(old.min(link));
            if old > link {
                return Ok(());
            }
            self.handle_close(old);
        }
        let (held, (ranges, enrolled, fence, lacks, recalls)) = (items(held)?, Default::default());
        let mut buffer = PayloadBuffer {
            node,
            link,
            born,
            torn,
            joined: now.monotonic,
            held: ranges,
            enrolled,
            fence,
            lacks,
            recalls,
        };
        held.into_iter().try_for_each(|entrants| buffer.add(entrants))?;
        self.by_shard.entry(shard).or_default().push(buffer);
        self.shards.insert(link, shard);
        debug!(%shard, %node, %born, %torn, %freed, "a payload buffer has joined");
        self.freed = self.freed.max(freed);
        Ok(())
    }

    /// Tells the payload buffers what they need no longer keep, and with `is_sweep` which writers
    /// are gone.
    pub fn settle(
        &mut self,
        State { view, ledger, .. }: &State,
        is_sweep: bool,
        outbox: &mut dyn Outbox,
    ) {
        for buffer in self.by_shard.values_mut().flatten() {
            buffer.settle(ledger, &mut self.spans);
            if is_sweep {
                let gone = buffer
                    .enrolled
                    .extract_if(.., |&id| ledger.freed_entry(id) == EntryNumber::MAX);
                self.spans.extend(gone.map(|writer| Span { writer, last: EntryNumber::MAX }));
            }
            let lacked = buffer.lacks.take_if(|lack| lack.entry <= ledger.freed_entry(lack.writer));
            if lacked.is_some() || !self.spans.is_empty() {
                outbox.send(
                    buffer.link,
                    *view,
                    &Settled { freed: ledger.freed().position },
                    self.spans.as_bytes(),
                );
            }
            self.spans.clear();
        }
    }
}

/// The f of the view: how many nodes may fail.
#[inline]
pub(super) fn faults(cluster: &ClusterState) -> usize {
    cluster.view.sequencers.len() - 1
}
