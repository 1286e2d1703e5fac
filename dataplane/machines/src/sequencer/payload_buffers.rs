//! What the leader knows of the shards' payload buffers, where the payloads of split entries wait.
//!
//! A payload buffer *joins* with all that it has, and then tells of each addition as it tells the writer. It
//! acknowledges only writers that the leader has *enrolled* on the same link. So a leader that has
//! heard from a payload buffer, and fenced a writer there, knows all that the payload buffer has ever acknowledged or
//! will.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use tailrace_wire::message::{
    Enrol, Enrolled, Entrants, Fence, Held, Join, Lack, Recalled, Settled, Span,
};
use tailrace_wire::record::EntryRange;
use tailrace_wire::{
    EntryNumber, Frame, Layout, LinkId, Malformed, Message, Monotonic, NodeId, Now, Outbox,
    Position, ShardId, ViewNumber, WriterId, items,
};
use zerocopy::IntoBytes;

use super::State;
use super::ledger::Ledger;
use super::queries::{Reply, reply};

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
    pub fence: Option<(WriterId, bool)>,
    /// The ordered entry that its shard cannot go on without.
    pub lacks: Option<Lack>,
    /// Those that it has yet to answer.
    pub recalls: usize,
}

impl PayloadBuffer {
    #[inline]
    pub fn holds(&self, writer: WriterId, entry: EntryNumber) -> bool {
        let range = self.held.range((writer, entry)..).next();
        range.is_some_and(|(&(other, _), &first)| other == writer && first <= entry)
    }

    fn add(&mut self, Entrants { writer, mut first, mut last }: Entrants) -> Result<(), Malformed> {
        if first > last || self.held.len() >= RANGES_MAX {
            return Err(Malformed("a payload buffer has what it cannot have"));
        }
        let before = EntryNumber(first.0.saturating_sub(1));
        while let Some((&key, &start)) = self.held.range((writer, before)..).next()
            && key.0 == writer
            && start <= last.next()
        {
            self.held.remove(&key);
            (first, last) = (first.min(start), last.max(key.1));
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

impl Ledger {
    /// [`EntryNumber::MAX`] once the writer's close is freed. What a payload buffer then has are orphans.
    pub(super) fn freed_entry(&self, id: WriterId) -> EntryNumber {
        let unknown = if id <= self.freed.writer { EntryNumber::MAX } else { EntryNumber(0) };
        self.writers.get(&id).map_or(unknown, |writer| writer.freed.entry)
    }
}

#[derive(Default)]
pub(super) struct PayloadBuffers {
    by_shard: BTreeMap<ShardId, Vec<PayloadBuffer>>,
    shards: FxHashMap<LinkId, ShardId>,
    /// Where this leader has enrolled any writer. A payload buffer may hear first that it is a replica.
    pub entrusted: BTreeSet<(ShardId, NodeId)>,
    /// An earlier leader has freed the log to here, and the payload buffers have let go of that.
    pub freed: Position,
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

    /// Those of the replicas. A node that has since lost its replica needs nothing.
    pub fn lacks(&self, layout: &Layout) -> impl Iterator<Item = (ShardId, Lack)> {
        self.by_shard.iter().flat_map(move |(&shard, payload_buffers)| {
            let lack = move |payload_buffer: &PayloadBuffer| {
                payload_buffer
                    .lacks
                    .filter(|_| layout.replica(shard, payload_buffer.node).is_some())
            };
            payload_buffers.iter().filter_map(lack).map(move |lack| (shard, lack))
        })
    }

    fn by_link(&mut self, link: LinkId) -> Option<(ShardId, &mut PayloadBuffer)> {
        let &shard = self.shards.get(&link)?;
        Some((
            shard,
            self.of_mut(shard).iter_mut().find(|payload_buffer| payload_buffer.link == link)?,
        ))
    }

    pub fn handle_close(&mut self, link: LinkId) {
        if let Some(shard) = self.shards.remove(&link) {
            self.by_shard.entry(shard).and_modify(|payload_buffers| {
                payload_buffers.retain(|payload_buffer| payload_buffer.link != link)
            });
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
        let Some((shard, payload_buffer)) = self.by_link(link) else { return Ok(()) };
        match frame.kind {
            Held::KIND => {
                payload_buffer.add(frame.head::<Held>()?.entrants)?;
                payload_buffer.lacks = payload_buffer
                    .lacks
                    .filter(|lack| !payload_buffer.holds(lack.writer, lack.entry));
            }
            Fence::KIND => {
                let Fence { writer } = frame.head()?;
                payload_buffer.fence =
                    payload_buffer.fence.map(|(asked, has)| (asked, has || asked == writer));
            }
            Lack::KIND => {
                payload_buffer.lacks = Some(frame.head::<Lack>()?)
                    .filter(|lack| !payload_buffer.holds(lack.writer, lack.entry))
            }
            _ => {
                payload_buffer.recalls = payload_buffer.recalls.saturating_sub(1);
                let (Recalled { writer, first }, records) = frame.split()?;
                let entries =
                    if records.is_empty() { 0 } else { EntryRange::parse(records)?.entries };
                let is_short = |payload_buffer: &&PayloadBuffer| {
                    !(0..entries).all(|at| payload_buffer.holds(writer, first.plus(at)))
                };
                for payload_buffer in self.of(shard).iter().filter(is_short) {
                    if layout.replica(shard, payload_buffer.node).is_some() {
                        outbox.buffer(payload_buffer.link).extend_from_slice(frame.bytes());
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
        if let Some(old) = self
            .of(shard)
            .iter()
            .find(|payload_buffer| payload_buffer.node == node)
            .map(|old| old.link)
        {
            outbox.close(old.min(link));
            if old > link {
                return Ok(());
            }
            self.handle_close(old);
        }
        let (held, (ranges, enrolled, fence, lacks, recalls)) = (items(held)?, Default::default());
        let mut payload_buffer = PayloadBuffer {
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
        held.into_iter().try_for_each(|entrants| payload_buffer.add(entrants))?;
        self.by_shard.entry(shard).or_default().push(payload_buffer);
        self.shards.insert(link, shard);
        self.freed = self.freed.max(freed);
        Ok(())
    }

    pub fn enrol(
        &mut self,
        state: &State,
        link: LinkId,
        Enrol { request, writer }: Enrol,
    ) -> Reply {
        let is_open = state.ledger.open_writer(writer).is_some_and(|writer| !writer.is_closing);
        let payload_buffer = self.by_link(link).filter(|_| is_open);
        let place = payload_buffer.map(|(shard, payload_buffer)| {
            payload_buffer.enrolled.insert(writer);
            (shard, payload_buffer.node)
        });
        self.entrusted.extend(place);
        let open = place.is_some().into();
        reply(state.view, Enrolled { request, writer, open }, &[])
    }

    /// Tells the payload buffers what they need no longer keep, and with `is_sweep` which writers are gone.
    pub fn settle(
        &mut self,
        State { view, ledger, .. }: &State,
        is_sweep: bool,
        outbox: &mut dyn Outbox,
    ) {
        for payload_buffer in self.by_shard.values_mut().flatten() {
            payload_buffer.settle(ledger, &mut self.spans);
            if is_sweep {
                let gone = payload_buffer
                    .enrolled
                    .extract_if(.., |&id| ledger.freed_entry(id) == EntryNumber::MAX);
                self.spans.extend(gone.map(|writer| Span { writer, last: EntryNumber::MAX }));
            }
            let lacked =
                payload_buffer.lacks.take_if(|lack| lack.entry <= ledger.freed_entry(lack.writer));
            if lacked.is_some() || !self.spans.is_empty() {
                outbox.send(
                    payload_buffer.link,
                    *view,
                    &Settled { freed: ledger.freed.position },
                    self.spans.as_bytes(),
                );
            }
            self.spans.clear();
        }
    }
}
