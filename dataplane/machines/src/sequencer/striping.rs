//! Which shard each piece of a batch goes to.

use tailrace_wire::{Layout, ShardId, Stripes};

use super::ledger::{Destination, Piece};

pub(super) struct Striping {
    layout: Layout,
    /// Those that were last needed.
    stripes: Stripes,
}

impl Striping {
    pub fn new(layout: &Layout) -> Self {
        Self { layout: layout.clone(), stripes: Stripes::default() }
    }

    #[inline]
    pub fn shard_of(&mut self, piece: &Piece) -> Option<ShardId> {
        match piece.destination {
            Destination::Nowhere => None,
            Destination::PayloadBuffer(shard) => Some(shard),
            Destination::Stripe => {
                if !self.stripes.positions.contains(&piece.position) {
                    self.stripes = self.layout.stripes(piece.position);
                }
                Some(self.stripes.shard_of(piece.position))
            }
        }
    }
}
