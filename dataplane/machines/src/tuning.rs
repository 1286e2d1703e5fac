//! The sizes and periods that the roles go by.

use tailrace_wire::Durability;
use tailrace_wire::limits::{KIB, MIB};

/// The simulator shrinks them, to get to their edges in a short run.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub journal_bytes: u64,
    pub segment_bytes: u64,
    /// Of each of a spool's files.
    pub spool_bytes: u64,
    /// The unfreed entries at which a leader stops admitting.
    pub window_bytes: usize,
    /// An image is sent in parts of about this size, which stay in the CPU's cache.
    pub image_part_bytes: usize,
    /// A writer that no link speaks for expires after about this long.
    pub writer_ticks: u32,
    /// A sequencer that is silent for eight of these is replaced. `None` leaves that to the failure detector.
    pub suspicion_step_ns: Option<u64>,
    /// For all of a node's replicas together.
    pub scrub_bytes_per_tick: usize,
    /// Between the end of one scrub and the start of the next.
    pub scrub_rest_ticks: u32,
    /// What cleaning may read and write, for all of a node's replicas together. It takes only a
    /// quarter of that unless dead records pile up.
    pub clean_bytes_per_tick: usize,
    /// For this many of the controller's rounds, cleaning waits to see whether more will die.
    pub clean_patience_rounds: u32,
}

impl Tuning {
    /// Four of them are longer than the leader waits before it orders.
    pub const SUSPICION_STEP_NS_MIN: u64 = 3_500_000;

    pub fn new(durability: Durability) -> Self {
        let journal_mib = if durability == Durability::Disk { 128 } else { 4 };
        Self {
            journal_bytes: journal_mib * MIB as u64,
            segment_bytes: 64 * MIB as u64,
            spool_bytes: 16 * MIB as u64,
            window_bytes: 32 * MIB,
            image_part_bytes: 128 * KIB,
            writer_ticks: 600,
            suspicion_step_ns: Some(Self::SUSPICION_STEP_NS_MIN),
            scrub_bytes_per_tick: 200 * KIB,
            scrub_rest_ticks: 600,
            clean_bytes_per_tick: 32 * MIB,
            clean_patience_rounds: 8,
        }
    }
}
