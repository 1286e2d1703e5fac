//! For how long the leader has waited for a follower or a replica.

use tailrace_wire::control::{SILENCE_TICKS, STUCK_TICKS};
use tailrace_wire::{LinkId, Outbox};
use tracing::debug;

/// The ticks for which the leader has waited for a peer, without progress.
#[derive(Default)]
pub(super) struct Patience(u32);

impl Patience {
    #[inline]
    pub fn note(&mut self, progress: bool) {
        self.0 = if progress { 0 } else { self.0 };
    }

    /// Halfway, it tries a new link: TCP can take far longer to get over a partition.
    pub fn handle_tick(&mut self, waiting: bool, link: Option<LinkId>, outbox: &mut dyn Outbox) {
        self.0 = if waiting { self.0.saturating_add(1) } else { 0 };
        if let Some(link) = link.filter(|_| self.0 % STUCK_TICKS == 2 * SILENCE_TICKS) {
            debug!(?link, ticks = self.0, "trying a new link to a peer that makes no progress");
            outbox.close(link);
        }
    }

    pub fn is_out(&self) -> bool {
        self.0 >= STUCK_TICKS
    }
}
