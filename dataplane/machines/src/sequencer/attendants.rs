//! The shard replicas that want a follower's word on each batch. With that from all followers, a replica knows
//! that a batch is final half a round trip before the leader could tell it.

use std::collections::BTreeSet;

use tailrace_wire::limits::{KIB, SHARDS_MAX};
use tailrace_wire::message::{Attend, Ordered};
use tailrace_wire::{Layout, LinkId, Malformed, Outbox, ShardId, ViewNumber};

use super::ledger::Batch;
use super::striping::Striping;

/// A replica that reads so little is told no more. It still hears from the leader.
const BACKLOG_BYTES_MAX: usize = 4 * KIB;

pub(super) struct Attendants {
    striping: Striping,
    links: BTreeSet<(ShardId, LinkId)>,
}

impl Attendants {
    pub fn new(layout: &Layout) -> Self {
        Self { striping: Striping::new(layout), links: BTreeSet::new() }
    }

    pub fn handle_attend(
        &mut self,
        link: LinkId,
        Attend { shard }: Attend,
    ) -> Result<(), Malformed> {
        if shard >= SHARDS_MAX as u64 {
            return Err(Malformed("a shard that no log can have"));
        }
        self.links.insert((ShardId(shard as u16), link));
        Ok(())
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.links.retain(|&(_, other)| other != link);
    }

    /// Tells the replicas that the leader offers this batch to.
    #[inline]
    pub fn handle_durable(&mut self, view: ViewNumber, batch: &Batch, outbox: &mut dyn Outbox) {
        if self.links.is_empty() || !batch.is_small() {
            return;
        }
        let mut last = None;
        for shard in batch.pieces.iter().filter_map(|piece| self.striping.shard_of(piece)) {
            if last.replace(shard) == Some(shard) {
                continue;
            }
            for &(_, link) in self.links.range((shard, LinkId(0))..=(shard, LinkId(u64::MAX))) {
                if outbox.backlog_bytes(link) < BACKLOG_BYTES_MAX {
                    outbox.send(link, view, &Ordered { through: batch.order.batch }, &[]);
                }
            }
        }
    }
}
