//! The one source of chance.

use std::ops::Range;

pub(crate) struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn any(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.u64(..end as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Each doubling within the range is about as likely as any other.
    pub fn spread(&mut self, Range { start, end }: Range<u64>) -> u64 {
        let low = start << self.below(((end - 1) / start).ilog2() as usize + 1);
        self.0.u64(low..end.min(2 * low))
    }
}
