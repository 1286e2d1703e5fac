//! What a table host counts.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TableMetrics {
    /// Clients' requests.
    pub reads: u64,
    pub writes: u64,
    /// Stale index entries that lookups have met, and that sweeps have removed.
    pub stale_met: u64,
    pub stale_swept: u64,
    /// Indexlets that may have stale entries, since their sweep is not over.
    pub sweeping: u64,
    /// Reads that have waited for a transaction's outcome.
    pub lock_waits: u64,
    /// A transaction counts once for each of its tablets.
    pub commits: u64,
    pub conflicts: u64,
    pub aborts: u64,
    /// Rows.
    pub expired: u64,
}

impl TableMetrics {
    pub fn add(&mut self, other: &Self) {
        self.reads += other.reads;
        self.writes += other.writes;
        self.stale_met += other.stale_met;
        self.stale_swept += other.stale_swept;
        self.sweeping += other.sweeping;
        self.lock_waits += other.lock_waits;
        self.commits += other.commits;
        self.conflicts += other.conflicts;
        self.aborts += other.aborts;
        self.expired += other.expired;
    }
}
