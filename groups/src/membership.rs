//! What a worker is: its group, its streams and its choices.

use tailrace_wire::limits::KIB;
use tailrace_wire::{Offset, StreamId};

use crate::ids::WorkerId;
use crate::names::Group;
use crate::settings::Choices;
use crate::state::State;

/// What the simulator makes small.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The least bytes of commands between two checkpoints.
    pub checkpoint_bytes: usize,
    /// The least number of records that a worker admits at once, if so many are at hand.
    pub admission_records: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { checkpoint_bytes: 256 * KIB, admission_records: 64 }
    }
}

/// What joining has found out.
pub(crate) struct Membership {
    pub id: WorkerId,
    pub group: Group,
    pub commands: StreamId,
    pub guard: StreamId,
    pub choices: Choices,
    /// The state to found the group with, if need be.
    pub founding: State,
    /// Where this worker ends.
    pub until: Offset,
    pub tuning: Tuning,
}
