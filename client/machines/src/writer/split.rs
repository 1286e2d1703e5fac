//! Split placement: an entry's records go to every replica of one shard, and the sequencers get
//! stubs. The append is complete when all of those have acknowledged their part.

use tailrace_wire::limits::KIB;
use tailrace_wire::message::{Kept, Payloads};
use tailrace_wire::record::Records;
use tailrace_wire::{EntryNumber, Layout, LinkId, Malformed, Outbox, ShardId};

use super::{Entry, Writer};
use crate::{Fanout, Routes};

/// A writer takes turns among this many shards, with this much for each.
const SHARDS_PER_WRITER: usize = 4;
const TURN_BYTES: usize = 512 * KIB;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Inline,
    /// Split, and not sent yet.
    Unchosen,
    /// It is tied to this shard for as long as its writer keeps its id.
    PayloadBuffer(ShardId),
}

impl Entry {
    pub(super) fn forget_payload_buffer(&mut self) {
        if self.way != Way::Inline {
            (self.way, self.awaits_payload_buffers) = (Way::Unchosen, 0);
        }
    }
}

impl Writer {
    fn choose(&self, layout: &Layout) -> Way {
        let open = layout.shard_ids().filter(|&id| layout.shard(id).takes_payloads());
        let turn = self.id.0 as usize % (1 << 32)
            + self.end_of(self.sent) / TURN_BYTES % SHARDS_PER_WRITER;
        let turn = turn.checked_rem(open.clone().count());
        turn.and_then(|turn| open.clone().nth(turn)).map_or(Way::Inline, Way::PayloadBuffer)
    }

    fn index_of(&self, entry: EntryNumber) -> usize {
        entry.since(self.complete) as usize - 1
    }

    /// Sends the payloads of some entries from `first`, all for one shard, and leaves what the
    /// sequencers are to get in `stubs`. Returns the last entry, or `None` if it has to wait.
    pub(super) fn transmit_payloads(
        &mut self,
        first: EntryNumber,
        last: EntryNumber,
        routes: &mut Routes,
        outbox: &mut dyn Outbox,
    ) -> Option<EntryNumber> {
        let (start, end) = (self.index_of(first), self.index_of(last));
        let chosen = self.choose(&routes.cluster.layout);
        let way_of = |entry: &Entry| if entry.way == Way::Unchosen { chosen } else { entry.way };
        let way = way_of(&self.entries[start]);
        let count =
            self.entries.range(start..=end).take_while(|entry| way_of(entry) == way).count();
        let last = first.plus(count as u64 - 1);
        let mut stubs = std::mem::take(&mut self.stubs);
        stubs.clear();
        let (records, view, mut awaits_payload_buffers) =
            (self.records(first, last), routes.cluster.view.number, 0);
        if let Way::PayloadBuffer(shard) = way {
            if !routes.want_payload_buffers(shard)
                || !Fanout::has_room(routes.payload_buffers(shard), outbox)
            {
                self.stubs = stubs;
                return None;
            }
            let (writer, version) = (self.id, routes.cluster.version);
            for link in routes.payload_buffers(shard) {
                let head = Payloads { writer, attempt: self.attempt, first, version };
                outbox.send_bulk(link, view, &head, &[records]);
                awaits_payload_buffers = awaits_payload_buffers << 1 | 1;
            }
            Records(records)
                .flatten()
                .for_each(|record| record.encode_stub(&mut stubs, shard, view));
        } else {
            stubs.extend_from_slice(records);
        }
        for entry in self.entries.range_mut(start..start + count) {
            (entry.way, entry.awaits_payload_buffers) = (way, awaits_payload_buffers);
        }
        self.stubs = stubs;
        Some(last)
    }

    pub(crate) fn handle_kept(
        &mut self,
        shard: ShardId,
        replica: usize,
        kept: Kept,
    ) -> Result<(), Malformed> {
        self.expect_sent(kept.last)?;
        let (first, last) = (kept.first.max(self.complete.next()), kept.last.min(self.sent));
        if kept.attempt == self.attempt && first <= last {
            let range = self.index_of(first)..=self.index_of(last);
            for entry in
                self.entries.range_mut(range).filter(|entry| entry.way == Way::PayloadBuffer(shard))
            {
                entry.awaits_payload_buffers &= !(1 << replica);
            }
            self.advance();
        }
        Ok(())
    }

    /// Whether any entry that is not complete is split.
    pub(crate) fn is_splitting(&self) -> bool {
        self.last_split > self.complete
    }

    /// The links that its oldest entry may be waiting for.
    pub(super) fn awaited_payload_buffers<'a>(
        &self,
        routes: &'a Routes,
    ) -> impl Iterator<Item = LinkId> + Clone + use<'a> {
        let shard = match self.entries.front().map(|entry| entry.way) {
            Some(Way::Unchosen) => Some(self.choose(&routes.cluster.layout)),
            way => way,
        };
        let shard = shard
            .and_then(|way| if let Way::PayloadBuffer(shard) = way { Some(shard) } else { None });
        shard.into_iter().flat_map(|shard| routes.payload_buffers(shard))
    }
}
