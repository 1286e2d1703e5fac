//! How large and how old a stream's records are, without the records.
//!
//! A stream keeps a few *milestones*, close together where its retention will cut and further apart
//! elsewhere. Retention only ever trims to one of them, so it may keep more than it must, and never
//! less.

use tailrace_wire::catalog::Retention;
use tailrace_wire::limits::KIB;
use tailrace_wire::{Offset, Timestamp};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Ordering offers a milestone at least this often.
pub(super) const STEP_BYTES: u64 = KIB as u64;
const STEP_NS: u64 = 1_000_000_000;
/// Retention keeps one part in this many too much, at most.
const PARTS: u64 = 16;

/// Of all the records that a stream has ever had below `offset`: their bytes, and the last's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Milestone {
    pub offset: Offset,
    pub bytes: u64,
    pub timestamp: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Milestones {
    /// Oldest first. The first is not past the trim point.
    pub all: Vec<Milestone>,
    after_thinning: usize,
}

impl Milestones {
    pub fn new(all: Vec<Milestone>) -> Self {
        Self { after_thinning: all.len(), all }
    }

    /// `streams` is how many there are. They share the memory that precision takes.
    #[inline]
    pub fn push(&mut self, milestone: Milestone, retention: Retention, streams: usize) {
        self.all.push(milestone);
        if self.all.len() > self.after_thinning + self.after_thinning / 2 + 2 {
            self.thin(milestone, retention, (4096 / streams as u64).clamp(1, PARTS));
        }
    }

    fn thin(&mut self, tail: Milestone, retention: Retention, parts: u64) {
        // How long a stretch may be that ends this far behind the tail. Whatever retention a
        // stream has, it is ready to be given another.
        let longest = |behind: u64, limit: u64, step: u64| {
            let for_any = step.max(behind / parts);
            let for_own = (limit / PARTS).max(behind.saturating_sub(limit) / parts);
            if limit == 0 { for_any } else { for_any.min(for_own) }
        };
        let mut kept = 1;
        for index in 1..self.all.len() {
            let last = self.all[kept - 1];
            let is_needless = self.all.get(index + 1).is_some_and(|next| {
                let (bytes, ns) =
                    (tail.bytes.saturating_sub(next.bytes), tail.timestamp.since(next.timestamp));
                next.bytes.saturating_sub(last.bytes) <= longest(bytes, retention.bytes, STEP_BYTES)
                    && next.timestamp.since(last.timestamp)
                        <= longest(ns, retention.age_ns, STEP_NS)
            });
            self.all[kept] = self.all[index];
            kept += usize::from(!is_needless);
        }
        self.all.truncate(kept);
        self.after_thinning = kept;
    }

    pub fn trim(&mut self, first: Offset) {
        self.all.drain(
            ..self.all.partition_point(|milestone| milestone.offset <= first).saturating_sub(1),
        );
        self.after_thinning = self.after_thinning.min(self.all.len());
    }

    /// The bytes from `first` to `tail`. Between two milestones, records count as equally large.
    pub fn bytes_from(&self, first: Offset, tail: Milestone) -> u64 {
        let (passed, ahead) =
            self.all.split_at(self.all.partition_point(|milestone| milestone.offset <= first));
        let (before, after) =
            (passed.last().copied().unwrap_or_default(), ahead.first().copied().unwrap_or(tail));
        let share = u128::from(after.bytes.saturating_sub(before.bytes))
            * u128::from(first.min(after.offset).since(before.offset))
            / u128::from(after.offset.since(before.offset).max(1));
        tail.bytes.saturating_sub(before.bytes).saturating_sub(share as u64)
    }

    /// The offset below which `retention` wants nothing.
    pub fn due(
        &self,
        Retention { age_ns, bytes }: Retention,
        tail: Milestone,
        now: Timestamp,
    ) -> Offset {
        let is_due = |milestone: &Milestone| {
            age_ns > 0 && now.since(milestone.timestamp) >= age_ns
                || bytes > 0 && tail.bytes.saturating_sub(milestone.bytes) >= bytes
        };
        self.all[..self.all.partition_point(is_due)]
            .last()
            .map_or(Offset(0), |milestone| milestone.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// Records of 1,000 bytes, one a second.
    fn at(offset: u64) -> Milestone {
        Milestone {
            offset: Offset(offset),
            bytes: 1000 * offset,
            timestamp: Timestamp(offset * SECOND),
        }
    }

    #[test]
    fn retention_keeps_all_that_it_must_and_a_sixteenth_more_at_most() {
        let by_size = Retention { age_ns: 0, bytes: 1_600_000 };
        for retention in [by_size, Retention { age_ns: 1600 * SECOND, bytes: 0 }] {
            let mut milestones = Milestones::new(vec![at(0)]);
            for next in 1..20_000 {
                milestones.push(at(next), retention, 1);
                let first = milestones.due(retention, at(next), at(next).timestamp);
                milestones.trim(first);
                assert!((next.min(1600)..=1700).contains(&(next - first.0)), "{first} of {next}");
                assert!(milestones.all.len() < 300);
            }
        }
    }

    #[test]
    fn a_long_stream_has_few_milestones_and_takes_a_tighter_retention_late() {
        let (none, ample) = (Retention::default(), Retention { age_ns: 0, bytes: 1 << 40 });
        for (streams, early, most, kept_max) in
            [(1, none, 600, 10_700), (1, ample, 600, 10_700), (10_000, none, 60, 20_000)]
        {
            let mut milestones = Milestones::new(vec![at(0)]);
            (1..=1_000_000).for_each(|next| milestones.push(at(next), early, streams));
            assert!(milestones.all.len() < most, "{}", milestones.all.len());
            let (tail, retention) = (at(1_000_000), Retention { age_ns: 0, bytes: 10_000_000 });
            let kept = 1_000_000 - milestones.due(retention, tail, Timestamp(0)).0;
            assert!((10_000..=kept_max).contains(&kept), "{kept}");
            assert_eq!(milestones.bytes_from(Offset(123_456), tail), 876_544_000);
        }
    }
}
