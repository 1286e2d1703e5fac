//! The sizes and periods that tasks go by.

use tailrace_wire::limits::{KIB, MIB};

/// The simulator shrinks them, to get to their edges in a short run.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub batch_bytes: usize,
    pub entry_bytes: usize,
    /// How far a task may get ahead of a receiver.
    pub window_bytes: u64,
    /// What a state stream may have beyond twice its store, before it is swept.
    pub dead_bytes: u64,
    /// The work of one turn, in a scope's units.
    pub slice_units: u64,
    /// The least time between two rounds of trims.
    pub release_ns: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            batch_bytes: 64 * KIB,
            entry_bytes: 256 * KIB,
            window_bytes: 4 * MIB as u64,
            dead_bytes: 256 * KIB as u64,
            slice_units: 100_000,
            release_ns: 500_000_000,
        }
    }
}
