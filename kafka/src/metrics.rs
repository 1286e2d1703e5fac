//! What a broker counts.

#[derive(Clone, Copy, Debug, Default)]
pub struct Metrics {
    pub connections: u64,
    pub requests: u64,
    /// The connections that it has closed for a fault of theirs.
    pub bad_connections: u64,
    pub produced_records: u64,
    pub produced_bytes: u64,
    pub repeated_batches: u64,
    pub refused_batches: u64,
    pub fetched_records: u64,
    pub fetched_bytes: u64,
}
