//! Sending one append to every sequencer, and counting their acknowledgements.

use tailrace_wire::limits::{MIB, SEQUENCERS_MAX};
use tailrace_wire::{EntryNumber, LinkId, Outbox};

const BACKLOG_BYTES_MAX: usize = MIB;

/// How far each target has admitted one writer's entries, in one view.
#[derive(Clone, Copy, Debug)]
pub struct Fanout {
    admitted: [EntryNumber; SEQUENCERS_MAX],
    targets: usize,
}

impl Fanout {
    pub fn new(targets: usize) -> Self {
        assert!((1..=SEQUENCERS_MAX).contains(&targets));
        Self { admitted: Default::default(), targets }
    }

    /// Whether an append may go out now. It goes to all targets or to none, so the slowest one
    /// sets the pace and no copy piles up.
    #[inline]
    pub fn has_room(mut targets: impl Iterator<Item = LinkId>, outbox: &dyn Outbox) -> bool {
        targets.all(|link| outbox.backlog_bytes(link) < BACKLOG_BYTES_MAX)
    }

    /// Returns the last entry that all targets hold, if this acknowledgement has raised it.
    #[inline]
    pub fn handle_admitted(&mut self, target: usize, through: EntryNumber) -> Option<EntryNumber> {
        let before = self.complete();
        self.admitted[target] = self.admitted[target].max(through);
        Some(self.complete()).filter(|&now| now > before)
    }

    #[inline]
    fn complete(&self) -> EntryNumber {
        self.admitted[..self.targets].iter().copied().min().unwrap_or_default()
    }
}
