//! The batches that are applied and not yet freed, oldest first.

use std::collections::VecDeque;

use tailrace_ssd::Location;
use tailrace_wire::limits::MIB;
use tailrace_wire::message::Order;

use super::place::Batch;

/// Of freed batches whose vectors are kept for reuse. One `Free` can stand for thousands.
const SPARE_BYTES_MAX: usize = 4 * MIB;

#[derive(Default)]
pub(super) struct Batches {
    unfreed: VecDeque<Batch>,
    spare: Vec<Batch>,
    spare_bytes: usize,
}

impl Batches {
    #[inline]
    pub fn unfreed(&self) -> &VecDeque<Batch> {
        &self.unfreed
    }

    /// A batch with nothing placed yet, in the memory of a freed one if there is any.
    #[inline]
    pub fn begin(&mut self, order: Order, payload: &[u8], location: Location) -> Batch {
        let spare = self.spare.pop().inspect(|batch| self.spare_bytes -= batch.memory_bytes());
        let mut batch = Batch {
            order,
            location,
            has_eager: false,
            stored_bytes: 0,
            ..spare.unwrap_or_default()
        };
        debug_assert!(
            batch.payload.is_empty() && batch.pieces.is_empty() && batch.tails.is_empty()
        );
        batch.payload.extend_from_slice(payload);
        batch
    }

    #[inline]
    pub fn push(&mut self, batch: Batch) {
        self.unfreed.push_back(batch);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Batch> {
        self.unfreed.pop_front()
    }

    /// Keeps the memory of a batch whose pieces and tails have been drained.
    #[inline]
    pub fn recycle(&mut self, mut batch: Batch) {
        if self.spare_bytes + batch.memory_bytes() <= SPARE_BYTES_MAX {
            self.spare_bytes += batch.memory_bytes();
            batch.payload.clear();
            self.spare.push(batch);
        }
    }
}
