//! The leader closes the writers that no link speaks for any more, which frees what they left on
//! the followers.
//!
//! A client that was only idle through a view change loses nothing by it: it asks for a writer
//! that goes on where the expired one ended.

use tailrace_wire::{Ending, LinkId, Now, WriterId};
use tracing::debug;

use super::order::Orderer;
use crate::sequencer::state::State;

/// A writer expires when this many sweeps in a row have found it unattended.
const SWEEPS: u8 = 4;
/// One tick closes this many writers at most.
const SLICE_WRITERS: usize = 256;

#[derive(Default)]
pub(super) struct Expiry {
    ticks: u32,
    due: Vec<WriterId>,
}

impl Expiry {
    pub fn handle_tick(
        &mut self,
        orderer: &mut Orderer,
        state: &mut State,
        writer_ticks: u32,
        is_open: impl Fn(LinkId) -> bool,
        now: Now,
    ) {
        self.ticks += 1;
        if self.ticks >= writer_ticks / u32::from(SWEEPS) {
            *self = Self::default();
            for (&id, writer) in state.ledger.writers_mut() {
                self.due.extend((writer.sweep(&is_open) > SWEEPS).then_some(id));
            }
            self.due.sort_unstable();
        }
        for id in self.due.split_off(self.due.len().saturating_sub(SLICE_WRITERS)) {
            if state
                .ledger
                .writers()
                .get_open(id)
                .is_some_and(|writer| !writer.is_attended(&is_open))
            {
                debug!(name: "WriterExpired", writer = %id, "closing a writer whose client has gone");
                orderer.close(state, id, Ending::Expired, now);
            }
        }
    }
}
