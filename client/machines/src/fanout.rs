//! Sending one append to every sequencer, and counting their acknowledgements.

use tailrace_wire::limits::{MIB, SEQUENCERS_MAX};
use tailrace_wire::message::Placed;
use tailrace_wire::{EntryNumber, LinkId, Outbox};

const BACKLOG_BYTES_MAX: usize = MIB;

/// How far each target has admitted and placed one writer's entries, in one view. The leader is the first.
#[derive(Clone, Copy, Debug)]
pub struct Fanout {
    admitted: [EntryNumber; SEQUENCERS_MAX],
    placed: [EntryNumber; SEQUENCERS_MAX],
    targets: usize,
}

impl Fanout {
    pub fn new(targets: usize) -> Self {
        assert!((1..=SEQUENCERS_MAX).contains(&targets));
        Self { admitted: Default::default(), placed: Default::default(), targets }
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

    /// Takes a target's word on the outcome of `entry`. Returns whether all have placed that, which makes
    /// the outcome final. Each tells every outcome, so none has to be kept until the last one does.
    #[inline]
    pub fn handle_placed(&mut self, target: usize, placed: Placed, entry: EntryNumber) -> bool {
        for holder in [target, if placed.with_leader == 0 { target } else { 0 }] {
            self.placed[holder] = self.placed[holder].max(entry);
        }
        self.placed[..self.targets].iter().all(|&through| through >= entry)
    }

    #[inline]
    fn complete(&self) -> EntryNumber {
        self.admitted[..self.targets].iter().copied().min().unwrap_or_default()
    }
}
