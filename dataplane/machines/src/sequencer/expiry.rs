//! The leader closes the writers that no link speaks for any more, which frees what they left on
//! the followers.
//!
//! A client that was only idle through a view change loses nothing by it: it asks for a writer
//! that goes on where the expired one ended.

use tailrace_wire::{Ending, LinkId, Now, WriterId};
use tracing::debug;

use super::State;
use super::order::Leader;

/// A writer expires when this many sweeps in a row have found it unattended.
const SWEEPS: u8 = 4;
/// One tick closes this many writers at most.
const SLICE_WRITERS: usize = 256;

#[derive(Default)]
pub(super) struct Expiry {
    ticks: u32,
    due: Vec<WriterId>,
}

impl Leader {
    pub(super) fn expire(
        &mut self,
        state: &mut State,
        writer_ticks: u32,
        is_open: impl Fn(LinkId) -> bool,
        now: Now,
    ) {
        self.expiry.ticks += 1;
        if self.expiry.ticks >= writer_ticks / u32::from(SWEEPS) {
            self.expiry = Expiry::default();
            for (&id, writer) in &mut state.ledger.writers {
                let attended = writer.route.is_some_and(&is_open);
                writer.unattended = if attended { 0 } else { writer.unattended.saturating_add(1) };
                self.expiry.due.extend((writer.unattended > SWEEPS).then_some(id));
            }
            self.expiry.due.sort_unstable();
        }
        for id in self.expiry.due.split_off(self.expiry.due.len().saturating_sub(SLICE_WRITERS)) {
            if state
                .ledger
                .open_writer(id)
                .is_some_and(|writer| !writer.route.is_some_and(&is_open))
            {
                debug!(name: "WriterExpired", "closing a writer whose client has gone");
                self.close(state, id, Ending::Expired, now);
            }
        }
    }
}
