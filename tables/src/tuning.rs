//! The sizes and periods that tablets and indexlets go by.

use tailrace_wire::limits::MIB;

/// The simulator shrinks them, to get to their edges in a short run.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// A partition begins a checkpoint when its stream has this much more than twice its memory.
    pub checkpoint_bytes: u64,
    /// The rows or entries in one slice of a scan.
    pub slice_rows: usize,
    /// The results that a tablet keeps for retries.
    pub dedup_records_max: usize,
    /// How often the streams of partitions that are gone are looked for, if nothing has changed.
    pub stream_collector_ticks: u32,
    /// How long a tablet waits for a transaction's client before it closes its writer.
    pub intent_patience_ns: u64,
    /// How often a tablet lets decisions go, and for how long they are kept at least.
    pub release_decisions_ns: u64,
    /// Of the log's segments.
    pub segment_bytes: u64,
}

impl Tuning {
    pub fn new(segment_bytes: u64) -> Self {
        Self {
            checkpoint_bytes: 4 * MIB as u64,
            slice_rows: 512,
            dedup_records_max: 65_536,
            stream_collector_ticks: 1200,
            intent_patience_ns: 1_000_000_000,
            release_decisions_ns: 2_000_000_000,
            segment_bytes,
        }
    }
}
