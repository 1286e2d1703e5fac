//! What a node measures of itself. Each core counts in its own memory, and is asked when someone
//! wants to know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use tailrace_wire::{Position, ShardId, TokenNumber};

/// Of durations. The bounds are whole powers of two, so a count costs a few instructions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    /// The last is of all that are past the highest bound.
    pub counts: [u64; Self::BOUNDS + 1],
    pub sum_ns: u64,
}

impl Histogram {
    /// From 1 µs to 8.4 s.
    pub const BOUNDS: usize = 24;

    /// The longest duration that counts in a bucket.
    pub const fn bound_ns(bucket: usize) -> u64 {
        1000 << bucket
    }

    #[inline]
    pub fn record(&mut self, duration_ns: u64) {
        let bucket = u64::BITS - (duration_ns.saturating_sub(1) / 1000).leading_zeros();
        self.counts[(bucket as usize).min(Self::BOUNDS)] += 1;
        self.sum_ns = self.sum_ns.wrapping_add(duration_ns);
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, count)| *own += count);
        self.sum_ns = self.sum_ns.wrapping_add(other.sum_ns);
    }

    /// The bound below which this share of the counts since an `earlier` reading lie.
    pub fn quantile_ns(&self, earlier: &Self, share: f64) -> Option<u64> {
        let counts =
            self.counts.iter().zip(earlier.counts).map(|(now, was)| now.saturating_sub(was));
        let mut left = counts.clone().map(|count| count as f64).sum::<f64>() * share;
        let is_past = |count| {
            left -= count as f64;
            count > 0 && left <= 0.0
        };
        counts.map(is_past).position(|is_past| is_past).map(Self::bound_ns)
    }
}

/// Counters run from the start of the process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Metrics {
    pub sequencer: SequencerMetrics,
    pub replicas: Vec<ReplicaMetrics>,
    pub disk: DiskMetrics,
    /// By index. One that has not answered is `None`.
    pub cores: Vec<Option<CoreMetrics>>,
    pub clients: u64,
    /// Handshakes, and requests, that lacked the rights.
    pub forbidden: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SequencerMetrics {
    pub records: u64,
    pub bytes: u64,
    /// From an append's arrival until its acknowledgement has left.
    pub ack: Histogram,
    /// As leader: from the arrival of a batch's oldest entry until the batch is final.
    pub ordering: Histogram,
    /// The next position, and the first that is not on all its replicas' disks.
    pub position: Position,
    pub stored: Position,
    /// Records that wait for their position.
    pub pending: u64,
    pub held_bytes: u64,
    /// As leader: what counts toward each token's storage.
    #[serde(skip)]
    pub stored_bytes: BTreeMap<TokenNumber, u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicaMetrics {
    pub shard: ShardId,
    pub stored_bytes: u64,
    /// Of trimmed records that cleaning has found, and of those that it has given back.
    pub dead_bytes: u64,
    pub cleaned_bytes: u64,
    /// Reads that are open.
    pub readers: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskMetrics {
    /// From a write's submission until it is synced.
    pub writes: Histogram,
    pub written_bytes: u64,
    pub read_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CoreMetrics {
    /// The turns of its loop that had work.
    pub turns: Histogram,
    pub stalls: u64,
}

impl DiskMetrics {
    pub fn add(&mut self, other: &Self) {
        self.writes.add(&other.writes);
        self.written_bytes += other.written_bytes;
        self.read_bytes += other.read_bytes;
    }
}

impl Metrics {
    /// Adds the next core's. Only the first has a sequencer.
    pub fn add(&mut self, core: Self) {
        let Self { sequencer, replicas, disk, cores, forbidden, .. } = core;
        if self.cores.is_empty() {
            self.sequencer = sequencer;
        }
        self.replicas.extend(replicas);
        self.disk.add(&disk);
        self.cores.extend(cores);
        self.forbidden += forbidden;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_counts_under_the_lowest_bound_that_holds_it() {
        for (ns, bucket) in [(0, 0), (1000, 0), (1001, 1), (2000, 1), (2001, 2), (u64::MAX, 24)] {
            let mut histogram = Histogram::default();
            histogram.record(ns);
            assert_eq!(histogram.counts[bucket], 1, "{ns}");
        }
    }

    #[test]
    fn a_quantile_is_of_what_has_been_counted_since_an_earlier_reading() {
        let mut now = Histogram::default();
        (0..1000).for_each(|_| now.record(900_000));
        let earlier = now.clone();
        assert_eq!(now.quantile_ns(&earlier, 0.5), None);
        (0..100).for_each(|count| now.record(if count < 98 { 3000 } else { 30_000 }));
        assert_eq!(
            [0.5, 0.99].map(|quantile| now.quantile_ns(&earlier, quantile)),
            [Some(4000), Some(32_000)]
        );
    }
}
