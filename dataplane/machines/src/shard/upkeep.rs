//! A replica's background work, and the share of each tick that it gets.

use tailrace_ssd::Store;
use tailrace_wire::{Outbox, StateVersion};

use super::Shard;

impl Shard {
    pub(super) fn handle_tick(&mut self, outbox: &mut dyn Outbox) {
        // Until it knows the gaps, it cannot tell what its runs should hold.
        if self.version == StateVersion(0) {
            return;
        }
        self.runs.finish_whole();
        self.subscriptions.handle_tick();
        self.payload_buffer.handle_tick();
        self.copier.handle_tick(&mut self.runs, outbox);
        self.verification.iter_mut().for_each(|verification| verification.tell(&self.runs, outbox));
        self.cleaner.handle_tick(&mut self.runs, self.shards);
        let (tuning, runs) = (self.setup.tuning, self.runs.all_mut());
        if self.is_replica && !runs.iter().any(Store::is_checking) {
            self.scrub_rest_ticks = self.scrub_rest_ticks.checked_sub(1).unwrap_or_else(|| {
                runs.iter_mut().for_each(|run| run.check_all(false));
                tuning.scrub_rest_ticks
            });
        }
        let share = tuning.scrub_bytes_per_tick / self.shards;
        self.scrub_allowance_bytes = self.scrub_allowance_bytes.min(0) + share as i64;
        self.has_upkeep = true;
    }

    pub(super) fn poll_upkeep(&mut self, outbox: &mut dyn Outbox) -> bool {
        let mut worked =
            self.cleaner.poll(&mut self.runs, &self.trims, self.verification.is_some());
        for run in self.runs.all_mut() {
            worked |= run.poll_upkeep(&mut self.scrub_allowance_bytes);
            if run.damage().is_some() {
                self.copier.stir();
            }
        }
        if let Some(verification) = &mut self.verification {
            let polled =
                verification.poll(&mut self.runs, &self.trims, self.copier.is_at_a_loss(), outbox);
            self.verification.take_if(|_| polled.is_none());
            worked |= polled != Some(false);
        }
        worked
    }
}
