//! What a monitor keeps on its disk beside Raft's log. It is saved now and then, and nothing waits for that.

use serde::{Deserialize, Serialize};
use tailrace_wire::Position;
use tailrace_wire::control::SILENCE_TICKS;

use crate::clocks::SteadyTime;

/// Half a minute, with the default `failure_timeout`.
const STEADY_TICKS: u32 = 60 * SILENCE_TICKS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memo {
    /// The log has been on every replica's disk as far as this. By it a node without records of its own
    /// can tell that another's directory is an old copy.
    pub(crate) stored: Position,
    pub(crate) steady: Option<SteadyTime>,
}

/// Decides when a memo is worth a write.
pub(crate) struct Saving {
    saved: Memo,
    rested_ticks: u32,
}

impl Saving {
    pub fn new(saved: Memo) -> Self {
        Self { saved, rested_ticks: SILENCE_TICKS }
    }

    pub fn handle_tick(&mut self) {
        self.rested_ticks = self.rested_ticks.saturating_add(1);
    }

    /// `has_records` is whether the node's other files show how far the log has got.
    pub fn poll(&mut self, memo: Memo, has_records: bool) -> Option<Memo> {
        let rest_ticks = match self.saved.steady {
            _ if memo == self.saved => return None,
            None if memo.steady.is_some() => 0,
            _ if memo.stored > self.saved.stored && !has_records => SILENCE_TICKS,
            _ => STEADY_TICKS,
        };
        (self.rested_ticks >= rest_ticks).then(|| {
            *self = Self { saved: memo, rested_ticks: 0 };
            memo
        })
    }
}
