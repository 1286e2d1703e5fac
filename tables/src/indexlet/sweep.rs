//! The sweep: asking the tablets about every entry, and dropping those that are stale.
//!
//! A removal is lost only with a tablet, with a link, or before the indexlet is built. Each of those
//! has a whole pass follow it, and otherwise there is none.

use std::collections::BTreeMap;

use tailrace_tables_session::hash;
use tailrace_tables_session::message::{EntryPage, Sift, Tag};
use tailrace_tables_session::page::put_piece;
use tailrace_wire::{Attempt, RequestId, encode};
use tracing::debug;

use super::Indexlet;
use crate::partition::{Context, PAGE_BYTES, Taken, VIEW};

const SLICES_PER_TICK: u32 = 8;

struct Slice {
    attempt: Attempt,
    unanswered: usize,
    /// Where the next starts, if there is more.
    next: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Sweep {
    is_due: bool,
    /// The entry that the pass has got to.
    from: Option<Vec<u8>>,
    asked: Option<Slice>,
    slices_left: u32,
}

impl Sweep {
    pub fn handle_loss(&mut self) {
        (self.is_due, self.asked) = (true, None);
    }

    pub fn is_on(&self) -> bool {
        self.is_due || self.from.is_some()
    }

    pub fn handle_tick(&mut self) {
        self.slices_left = SLICES_PER_TICK;
    }
}

impl Indexlet {
    /// Returns whether it has begun a slice.
    #[inline]
    pub(super) fn sift(&mut self, context: &mut Context) -> bool {
        let sweep = &mut self.sweep;
        if let Some(slice) = sweep.asked.take_if(|slice| slice.unanswered == 0) {
            sweep.from = slice.next;
        }
        if sweep.from.is_none() && std::mem::take(&mut sweep.is_due) {
            debug!(epoch = %self.epoch, entries = self.tree.len(), "beginning a sweep");
            sweep.from = Some(Vec::new());
        }
        let is_ready = sweep.asked.is_none() && sweep.slices_left > 0;
        let Some(from) = sweep.from.as_ref().filter(|_| is_ready) else { return false };
        let (mut shares, mut next) = (BTreeMap::<usize, Vec<u8>>::new(), None);
        let (mut left, mut bytes) = (context.shared.tuning.slice_rows.div_ceil(2), 0);
        self.tree.visit(from, |entry| {
            if left == 0 || bytes >= PAGE_BYTES {
                next = Some(entry.into());
            } else if self.spec.primary_key(entry, &mut self.scratch).is_ok() {
                put_piece(
                    shares.entry(self.table.tablet_of(hash(&self.scratch))).or_default(),
                    entry,
                );
                (left, bytes) = (left - 1, bytes + 2 + entry.len());
            }
            next.is_none()
        });
        (self.attempts, sweep.slices_left) = (self.attempts + 1, sweep.slices_left - 1);
        let attempt = Attempt(self.attempts);
        sweep.asked = Some(Slice { attempt, unanswered: shares.len(), next });
        for (number, entries) in shares {
            let (tablet, tag) =
                (self.table.tablets[number], Tag { request: RequestId(0), attempt });
            let head = Sift { to: context.address(tablet.epoch, tag), from: self.epoch };
            // Without a link it waits, and the link's opening has it ask again.
            context.shared.peers.send(tablet.assignment, context.outbox, |bytes| {
                encode(bytes, VIEW, &head, &entries)
            });
        }
        true
    }

    pub(super) fn take_sifted(
        &mut self,
        (head, stale): (EntryPage, &[u8]),
        context: &mut Context,
    ) -> Taken {
        let Some(slice) =
            self.sweep.asked.as_mut().filter(|slice| slice.attempt == head.to.tag.attempt)
        else {
            return Ok(None);
        };
        slice.unanswered = slice.unanswered.saturating_sub(1);
        let before = self.tree.len();
        self.remove(stale, context)?;
        context.shared.metrics.stale_swept += before.saturating_sub(self.tree.len()) as u64;
        if self.tree.len() < before {
            debug!(name: "EntrySwept", "swept stale entries");
        }
        Ok(None)
    }
}
